//! A fully connected layer, with its bias and ReLU.

use crate::buffer::{Aligned, bands, offsets};
use crate::layout::{Finish, Pixels, add_rows};
use crate::prefetch::Ahead;
use crate::product::{Product, Table};
use crate::simd::{Simd, with_simd};
use crate::unwritten::Unwritten;
use crate::{Activation, Backward, Cpu, Gradients};

/// The size of a packed block of the right operand, and the maximum number of rows that one packed
/// block is used for.
const WIDTH: usize = 64;
const DEPTH: usize = 128;
const HEIGHT: usize = 576;

/// The sizes of one call, all non-zero. The weight is `(outputs, inputs)`.
#[derive(Clone, Copy, Debug)]
pub struct Dense {
    /// The number of examples.
    pub batch: usize,
    /// The number of input features.
    pub inputs: usize,
    /// The number of output features.
    pub outputs: usize,
    /// Whether a ReLU follows.
    pub relu: bool,
}

impl Dense {
    pub fn forward(
        self,
        cpu: Cpu,
        input: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
    ) -> Vec<f32> {
        let input = Matrix::new(input, self.batch, self.inputs);
        let weight = Matrix::new(weight, self.outputs, self.inputs);
        multiply(cpu, input, weight.transposed(), Finish { bias, relu: self.relu })
    }

    pub fn backward(self, cpu: Cpu, given: Backward) -> Gradients {
        let gated = self.relu.then(|| Activation::Relu.backward(cpu, given.output, given.gradient));
        let gradient =
            Matrix::new(gated.as_deref().unwrap_or(given.gradient), self.batch, self.outputs);
        let mut bias = vec![0.0; self.outputs];
        add_rows(cpu.isa, gradient.values, &mut bias);
        let input = Matrix::new(given.input, self.batch, self.inputs);
        let weight = Matrix::new(given.weight, self.outputs, self.inputs);
        Gradients {
            weight: multiply(cpu, gradient.transposed(), input, Finish::default()),
            input: given.wants_input.then(|| multiply(cpu, gradient, weight, Finish::default())),
            bias,
        }
    }
}

#[derive(Clone, Copy)]
struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    columns: usize,
    /// The distances between rows and between columns. One of them is 1.
    strides: (usize, usize),
}

impl<'a> Matrix<'a> {
    fn new(values: &'a [f32], rows: usize, columns: usize) -> Self {
        assert_eq!(values.len(), rows * columns);
        Matrix { values, rows, columns, strides: (columns, 1) }
    }

    fn transposed(self) -> Self {
        Matrix {
            rows: self.columns,
            columns: self.rows,
            strides: (self.strides.1, self.strides.0),
            ..self
        }
    }

    /// Queues a prefetch of the block that starts at `row` and `column`, if that block exists.
    fn prefetch_next(self, row: usize, column: usize, ahead: &Ahead) {
        if column < self.columns {
            let (rows, columns) = (DEPTH.min(self.rows - row), WIDTH.min(self.columns - column));
            let (length, count) =
                if self.strides.1 == 1 { (columns, rows) } else { (rows, columns) };
            let stride = self.strides.0.max(self.strides.1);
            ahead.add_block(&self.starting_at(row, column)[..length], stride, count);
        }
    }

    fn starting_at(self, row: usize, column: usize) -> &'a [f32] {
        &self.values[row * self.strides.0 + column * self.strides.1..]
    }
}

#[expect(unsafe_code)]
fn multiply(cpu: Cpu, left: Matrix, right: Matrix, finish: Finish) -> Vec<f32> {
    let (isa, lanes) = (cpu.isa, cpu.isa.lanes());
    let cpu = cpu.for_cycles(left.values.len() * right.columns.div_ceil(lanes));
    // Rows are also split between threads if there are fewer bands than threads. 24 is a multiple
    // of most tile heights.
    let shares =
        cpu.threads.div_ceil(right.columns.div_ceil(WIDTH)).max(left.rows.div_ceil(HEIGHT));
    let height = left.rows.div_ceil(shares).next_multiple_of(24).min(left.rows);
    let (rows, steps) = (offsets(height, left.strides.0), offsets(DEPTH, left.strides.1));
    let (places, columns) = (offsets(height.max(DEPTH), WIDTH), offsets(WIDTH / lanes, lanes));

    let mut result = Unwritten::new(left.rows * right.columns);
    let blocks = result.chunks_mut(height * right.columns).enumerate().flat_map(|(down, block)| {
        let bands = bands(block, right.columns, WIDTH).into_iter().enumerate();
        bands.map(move |(across, band)| (down * height, across * WIDTH, band))
    });
    cpu.each_with(
        blocks,
        || (Aligned::zeros(DEPTH * WIDTH), Aligned::zeros(height * WIDTH)),
        |(packed, sums), (row, column, band)| {
            let (height, width, ahead) = (band.len(), band[0].len(), Ahead::default());
            for step in (0..left.columns).step_by(DEPTH) {
                let (depth, block) =
                    (DEPTH.min(left.columns - step), right.starting_at(step, column));
                if right.strides.1 == 1 {
                    with_simd!(isa, |simd| {
                        for (row, to) in packed.chunks_mut(WIDTH).take(depth).enumerate() {
                            let from = &block[row * right.strides.0..][..width];
                            for (to, from) in
                                to.chunks_exact_mut(simd.lanes()).zip(from.chunks(simd.lanes()))
                            {
                                simd.store(to, simd.load(from));
                            }
                        }
                    });
                } else {
                    Pixels { places: &places[..depth], channels: width }.read_planes(
                        isa,
                        block,
                        right.strides.1,
                        packed,
                    );
                }
                ahead.clear();
                if step + DEPTH < left.columns {
                    right.prefetch_next(step + DEPTH, column, &ahead);
                } else {
                    ahead.add_block(band[0], right.columns, height);
                    // Prefetch the block that this thread will probably take next.
                    right.prefetch_next(0, column + cpu.threads * WIDTH, &ahead);
                }
                let left = Table {
                    values: left.starting_at(row, step),
                    rows: &rows[..height],
                    columns: &steps[..depth],
                };
                let target = Table {
                    values: &mut sums[..],
                    rows: &places[..height],
                    columns: &columns[..width.div_ceil(lanes)],
                };
                Product { left, right: packed, stride: WIDTH, ahead: &ahead }.evaluate(
                    isa,
                    target,
                    step > 0,
                );
            }
            with_simd!(isa, |simd| {
                for (to, from) in band.into_iter().zip(sums.chunks(WIDTH)) {
                    let vectors = to.chunks_mut(simd.lanes()).zip(from.chunks_exact(simd.lanes()));
                    for (index, (to, from)) in vectors.enumerate() {
                        let bias = finish.bias_from(simd, column + index * simd.lanes());
                        simd.put(to, finish.apply(simd, simd.load(from), bias));
                    }
                }
            });
        },
    );
    // SAFETY: the bands cover the result, and each task ends by writing all of its band.
    unsafe { result.into_values() }
}
