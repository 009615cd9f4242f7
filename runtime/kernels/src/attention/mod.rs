//! Scaled dot-product attention, in memory that is linear in the sequence length.
//!
//! A task is one head of keys and values. It takes a block of queries at a time, and keeps their
//! scores with a row for each key, so that the softmax needs no sum across a vector. The backward
//! pass computes the scores again.

mod head;
mod weights;

use crate::buffer::bands;
use crate::unwritten::{Room, Unwritten};
use crate::{Cpu, Mask, View};
use head::Head;

/// The sizes of one call, all non-zero.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub batch: usize,
    /// The query heads, a multiple of `key_heads`.
    pub heads: usize,
    pub key_heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// The length of a query and of a key.
    pub size: usize,
    pub value_size: usize,
    pub scale: f32,
    /// Whether a query sees no later key. The last query is at the position of the last key.
    pub causal: bool,
    /// Applied to the weights, as `(batch, heads, queries, keys)`.
    pub dropout: Option<Mask>,
}

/// All strides of a last dimension are 1. Results are contiguous, and in the same order of
/// dimensions as the queries, keys and values.
#[derive(Clone, Copy)]
pub struct AttentionInputs<'a> {
    /// Each is `(batch, time, heads, size)`.
    pub queries_keys_values: [View<'a>; 3],
    /// Added to the scores, as `(batch, heads, queries, keys)`. A query that sees no key gives 0.
    pub bias: Option<View<'a>>,
}

impl Attention {
    /// The sizes for queries, keys and values of the shape `(batch, heads, time, size)`, if they
    /// fit, with the usual scale and no mask.
    pub fn of(dims: [&[usize]; 3]) -> Option<Attention> {
        let [&[batch, heads, queries, size], of_keys, &[_, key_heads, keys, value_size]] = dims
        else {
            return None;
        };
        let fits = of_keys == [batch, key_heads, keys, size]
            && dims[2][0] == batch
            && heads.is_multiple_of(key_heads);
        let (scale, causal, dropout) = ((size as f32).powf(-0.5), false, None);
        let shape = Attention {
            batch,
            heads,
            key_heads,
            queries,
            keys,
            size,
            value_size,
            scale,
            causal,
            dropout,
        };
        (fits && !dims.concat().contains(&0)).then_some(shape)
    }

    #[expect(unsafe_code)]
    pub fn forward(self, cpu: Cpu, inputs: AttentionInputs) -> Vec<f32> {
        let width = self.heads * self.value_size;
        let mut output = Unwritten::new(self.batch * self.queries * width);
        self.threads(cpu).each_with(
            self.by_task(&mut output, width).into_iter().enumerate(),
            || Head::new(self, cpu.isa, inputs),
            |head, (task, mut output)| head.forward(task, &mut output),
        );
        // SAFETY: the tasks cover the output, and each writes all of its rows.
        unsafe { output.into_values() }
    }

    /// The gradients of the queries, the keys and the values.
    #[expect(unsafe_code)]
    pub fn backward(self, cpu: Cpu, inputs: AttentionInputs, gradient: View) -> [Vec<f32>; 3] {
        let Attention { heads, key_heads, queries, keys, size, value_size, .. } = self;
        let shapes =
            [(queries, heads * size), (keys, key_heads * size), (keys, key_heads * value_size)];
        let mut results = shapes.map(|(rows, width)| Unwritten::new(self.batch * rows * width));
        let mut widths = shapes.into_iter();
        let [a, b, c] = results.each_mut().map(|it| self.by_task(it, widths.next().unwrap().1));
        self.threads(cpu).each_with(
            a.into_iter().zip(b).zip(c).enumerate(),
            || Head::new(self, cpu.isa, inputs),
            |head, (task, ((a, b), c))| head.backward(task, gradient, [a, b, c]),
        );
        // SAFETY: the tasks cover the results, and each writes all of its rows.
        results.map(|result| unsafe { result.into_values() })
    }

    fn threads(self, cpu: Cpu) -> Cpu {
        cpu.for_cycles(self.batch * self.heads * self.queries * self.keys * self.size / 8)
    }

    /// For each task, its part of each row of its example.
    fn by_task(self, result: &mut Room, width: usize) -> Vec<Vec<&mut Room>> {
        let examples = result.chunks_mut(result.len() / self.batch);
        examples.flat_map(|example| bands(example, width, width / self.key_heads)).collect()
    }
}
