//! The softmax and dropout of a block of queries. A matrix here has a row of [`BLOCK`] values for
//! each key.

use super::Attention;
use crate::Isa;
use crate::simd::{MOST_LANES, Simd, with_simd};

/// The most queries in a block.
pub(super) const BLOCK: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Block {
    shape: Attention,
    pub example: usize,
    pub head: usize,
    /// The first query.
    pub first: usize,
    pub count: usize,
    /// The number of keys that any of the queries sees, but at least 1.
    pub keys: usize,
}

impl Block {
    /// The blocks of one head, from the last.
    pub fn all(shape: Attention, example: usize, head: usize) -> impl Iterator<Item = Block> {
        // Smaller blocks skip more of a short causal sequence.
        let size = if shape.causal && shape.queries <= 2 * BLOCK { BLOCK / 2 } else { BLOCK };
        (0..shape.queries).step_by(size).rev().map(move |first| {
            let count = size.min(shape.queries - first);
            Block { shape, example, head, first, count, keys: seen(shape, first + count).max(1) }
        })
    }

    /// Turns scores into weights.
    pub fn softmax(self, isa: Isa, scores: &mut [f32]) {
        let rows = &mut scores.as_chunks_mut::<BLOCK>().0[..self.keys];
        with_simd!(isa, |simd| {
            let (lanes, hidden) = (simd.lanes(), simd.splat(f32::NEG_INFINITY));
            for column in (0..self.count).step_by(lanes) {
                let query = self.first + column;
                let counts: [f32; MOST_LANES] =
                    std::array::from_fn(|lane| seen(self.shape, query + lane + 1) as f32);
                let (common, end) = (seen(self.shape, query + 1), seen(self.shape, query + lanes));
                let (rows, unseen) = rows.split_at_mut(end.min(self.keys));
                for (key, row) in rows.iter_mut().enumerate().skip(common) {
                    let (score, key) = (simd.load(&row[column..]), simd.splat(key as f32));
                    simd.store(
                        &mut row[column..],
                        simd.if_above(simd.load(&counts), key, score, hidden),
                    );
                }
                let (mut highest, mut sum) = (simd.splat(f32::MIN), simd.zero());
                for row in rows.iter() {
                    highest = simd.max(simd.load(&row[column..]), highest);
                }
                for row in rows.iter_mut() {
                    let power = simd.exp(simd.sub(simd.load(&row[column..]), highest));
                    simd.store(&mut row[column..], power);
                    sum = simd.add(sum, power);
                }
                // The sum is at least 1, unless the query sees no key.
                let inverse = simd.load(&simd.to_array(sum).map(|sum| 1.0 / sum.max(1.0)));
                for row in rows.iter_mut() {
                    let weight = simd.mul(simd.load(&row[column..]), inverse);
                    simd.store(&mut row[column..], weight);
                }
                for row in unseen {
                    simd.store(&mut row[column..], simd.zero());
                }
            }
        });
    }

    /// Turns the gradient of the weights into the gradient of the scores.
    pub fn softmax_backward(self, isa: Isa, weights: &[f32], gradient: &mut [f32]) {
        let weights = &weights.as_chunks::<BLOCK>().0[..self.keys];
        let gradient = gradient.as_chunks_mut::<BLOCK>().0;
        with_simd!(isa, |simd| {
            for column in (0..self.count).step_by(simd.lanes()) {
                let mut mean = simd.zero();
                for (weights, row) in weights.iter().zip(gradient.iter()) {
                    mean = simd.mul_add(
                        simd.load(&weights[column..]),
                        simd.load(&row[column..]),
                        mean,
                    );
                }
                for (weights, row) in weights.iter().zip(gradient.iter_mut()) {
                    let centred = simd.sub(simd.load(&row[column..]), mean);
                    simd.store(
                        &mut row[column..],
                        simd.mul(simd.load(&weights[column..]), centred),
                    );
                }
            }
        });
    }

    pub fn drop_out(self, isa: Isa, matrix: &mut [f32]) {
        let Attention { heads, queries, keys, dropout: Some(mask), .. } = self.shape else {
            return;
        };
        let start = ((self.example * heads + self.head) * queries + self.first) * keys;
        with_simd!(isa, |_simd| {
            let factor = mask.factors();
            for (key, row) in matrix.chunks_mut(BLOCK).take(self.keys).enumerate() {
                for (query, value) in row[..self.count].iter_mut().enumerate() {
                    *value *= factor(start + key, (query as u32).wrapping_mul(keys as u32));
                }
            }
        });
    }
}

/// The number of keys that the last of the first `count` queries sees.
#[inline(always)]
fn seen(shape: Attention, count: usize) -> usize {
    let hidden = if shape.causal { shape.queries.saturating_sub(count) } else { 0 };
    shape.keys.saturating_sub(hidden)
}
