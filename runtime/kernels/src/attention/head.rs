//! The matrix products of one task.

use super::weights::{BLOCK, Block};
use super::{Attention, AttentionInputs};
use crate::buffer::{Aligned, offsets};
use crate::hints::prefetch;
use crate::layout::Pixels;
use crate::prefetch::Ahead;
use crate::product::{Product, Table};
use crate::simd::{Simd, with_simd};
use crate::unwritten::Room;
use crate::{Isa, View};

/// A scratch matrix whose rows are whole vectors.
struct Buffer {
    isa: Isa,
    values: Aligned,
    rows: Vec<usize>,
    columns: Vec<usize>,
    vectors: Vec<usize>,
    stride: usize,
}

type Left<'a> = Table<'a, &'a [f32]>;

impl Buffer {
    fn new(isa: Isa, rows: usize, columns: usize) -> Buffer {
        let (lanes, stride) = (isa.lanes(), columns.next_multiple_of(isa.lanes()));
        let (values, vectors) = (Aligned::zeros(rows * stride), offsets(stride / lanes, lanes));
        Buffer {
            isa,
            values,
            rows: offsets(rows, stride),
            columns: offsets(columns, 1),
            vectors,
            stride,
        }
    }

    fn part(&self, rows: usize, columns: usize) -> Left<'_> {
        Table { values: &self.values, rows: &self.rows[..rows], columns: &self.columns[..columns] }
    }

    fn transposed(&self, rows: usize, columns: usize) -> Left<'_> {
        Table { values: &self.values, rows: &self.columns[..columns], columns: &self.rows[..rows] }
    }

    /// Writes or adds `left` times the first `width` columns of `right`.
    fn multiply(&mut self, left: Left, right: &Buffer, width: usize, adds: bool) {
        let columns = &self.vectors[..width.div_ceil(self.isa.lanes())];
        let target =
            Table { values: &mut self.values[..], rows: &self.rows[..left.rows.len()], columns };
        let product =
            Product { left, right: &right.values, stride: right.stride, ahead: &Ahead::default() };
        product.evaluate(self.isa, target, adds);
    }

    /// Reads `count` rows of one head, times `scale`. `at` is the example, the time and the head.
    fn read(&mut self, from: View, at: [usize; 3], count: usize, scale: f32) {
        let start: usize = at.iter().zip(from.strides).map(|(index, stride)| index * stride).sum();
        let ahead = 12 * from.strides[1];
        with_simd!(self.isa, |simd| {
            for (row, to) in self.values.chunks_mut(self.stride).take(count).enumerate() {
                let from = &from.values[start + row * from.strides[1]..][..self.columns.len()];
                for (to, from) in to.chunks_exact_mut(simd.lanes()).zip(from.chunks(simd.lanes())) {
                    // The processor does not foresee reads of short rows that are far apart.
                    prefetch(from.as_ptr().wrapping_add(ahead).addr());
                    simd.store(to, simd.mul(simd.load(from), simd.splat(scale)));
                }
            }
        });
    }

    /// Writes each row, times `scale`, to a row of `to` from `column` on.
    fn write(&self, to: &mut [&mut Room], column: usize, scale: f32) {
        with_simd!(self.isa, |simd| {
            for (to, from) in to.iter_mut().zip(self.values.chunks(self.stride)) {
                let to = &mut to[column..][..self.columns.len()];
                for (to, from) in to.chunks_mut(simd.lanes()).zip(from.chunks_exact(simd.lanes())) {
                    simd.put(to, simd.mul(simd.load(from), simd.splat(scale)));
                }
            }
        });
    }

    fn transpose(&mut self, from: &Buffer, count: usize) {
        let pixels = Pixels { places: &self.rows, channels: count };
        pixels.read_planes(self.isa, &from.values, from.stride, &mut self.values);
    }
}

/// One thread's buffers.
pub(super) struct Head<'a> {
    shape: Attention,
    isa: Isa,
    inputs: AttentionInputs<'a>,
    keys: Buffer,
    values: Buffer,
    queries: Buffer,
    queries_across: Buffer,
    outputs: Buffer,
    weights: Buffer,
    /// The gradient of the weights, and then of the scores.
    slopes: Buffer,
    gradients: Option<Gradients>,
}

struct Gradients {
    outputs_across: Buffer,
    keys: Buffer,
    values: Buffer,
}

impl<'a> Head<'a> {
    pub fn new(shape: Attention, isa: Isa, inputs: AttentionInputs<'a>) -> Self {
        let Attention { keys, size, value_size, .. } = shape;
        let buffer = |rows, columns| Buffer::new(isa, rows, columns);
        Head {
            shape,
            isa,
            inputs,
            keys: buffer(keys, size),
            values: buffer(keys, value_size),
            queries: buffer(BLOCK, size),
            queries_across: buffer(size, BLOCK),
            outputs: buffer(BLOCK, value_size),
            weights: buffer(keys, BLOCK),
            slopes: buffer(keys, BLOCK),
            gradients: None,
        }
    }

    pub fn forward(&mut self, task: usize, output: &mut [&mut Room]) {
        let Attention { heads, key_heads, value_size, .. } = self.shape;
        for block in self.begin(task) {
            self.weigh(block);
            block.drop_out(self.isa, &mut self.weights.values);
            let weights = self.weights.transposed(block.keys, block.count);
            self.outputs.multiply(weights, &self.values, value_size, false);
            let column = block.head % (heads / key_heads) * value_size;
            self.outputs.write(&mut output[block.first..][..block.count], column, 1.0);
        }
    }

    pub fn backward(&mut self, task: usize, gradient: View, results: [Vec<&mut Room>; 3]) {
        let Attention { heads, key_heads, keys, size, value_size, scale, .. } = self.shape;
        let [mut of_queries, mut of_keys, mut of_values] = results;
        let mut sums = self.gradients.take().unwrap_or_else(|| Gradients {
            outputs_across: Buffer::new(self.isa, value_size, BLOCK),
            keys: Buffer::new(self.isa, keys, size),
            values: Buffer::new(self.isa, keys, value_size),
        });
        // The first block is the last of its head and sees all keys, so it overwrites the sums.
        for (number, block) in self.begin(task).enumerate() {
            let Block { example, head, first, count, keys, .. } = block;
            self.weigh(block);
            self.outputs.read(gradient, [example, first, head], count, 1.0);
            sums.outputs_across.transpose(&self.outputs, count);
            self.slopes.multiply(
                self.values.part(keys, value_size),
                &sums.outputs_across,
                count,
                false,
            );
            block.drop_out(self.isa, &mut self.slopes.values);
            block.softmax_backward(self.isa, &self.weights.values, &mut self.slopes.values);
            block.drop_out(self.isa, &mut self.weights.values);
            sums.values.multiply(
                self.weights.part(keys, count),
                &self.outputs,
                value_size,
                number > 0,
            );
            sums.keys.multiply(self.slopes.part(keys, count), &self.queries, size, number > 0);
            self.queries.multiply(self.slopes.transposed(keys, count), &self.keys, size, false);
            let column = head % (heads / key_heads) * size;
            self.queries.write(&mut of_queries[first..][..count], column, scale);
        }
        sums.keys.write(&mut of_keys, 0, 1.0);
        sums.values.write(&mut of_values, 0, 1.0);
        self.gradients = Some(sums);
    }

    /// Reads the keys and values of `task`, and returns its blocks.
    fn begin(&mut self, task: usize) -> impl Iterator<Item = Block> + use<> {
        let (shape, [_, keys, values]) = (self.shape, self.inputs.queries_keys_values);
        let (example, key_head) = (task / shape.key_heads, task % shape.key_heads);
        self.keys.read(keys, [example, 0, key_head], shape.keys, 1.0);
        self.values.read(values, [example, 0, key_head], shape.keys, 1.0);
        let group = shape.heads / shape.key_heads;
        (key_head * group..(key_head + 1) * group)
            .flat_map(move |head| Block::all(shape, example, head))
    }

    /// Reads the queries of `block`, and computes their weights.
    fn weigh(&mut self, block: Block) {
        let Block { example, head, first, count, keys, .. } = block;
        let [queries, ..] = self.inputs.queries_keys_values;
        self.queries.read(queries, [example, first, head], count, self.shape.scale);
        self.queries_across.transpose(&self.queries, count);
        if let Some(View { values, strides }) = self.inputs.bias {
            let bias = &values[example * strides[0] + head * strides[1] + first * strides[2]..];
            if strides[2] == 0 {
                let rows = self.weights.values.as_chunks_mut::<BLOCK>().0.iter_mut();
                rows.zip(&bias[..keys]).for_each(|(row, &bias)| *row = [bias; BLOCK]);
            } else {
                let pixels = Pixels { places: &self.weights.rows[..keys], channels: count };
                pixels.read_planes(self.isa, bias, strides[2], &mut self.weights.values);
            }
        }
        let (all_keys, adds) = (self.keys.part(keys, self.shape.size), self.inputs.bias.is_some());
        self.weights.multiply(all_keys, &self.queries_across, count, adds);
        block.softmax(self.isa, &mut self.weights.values);
    }
}
