//! Softmax over each row of a matrix, its logarithm, and the cross-entropy.

use crate::Cpu;
use crate::cpu::rows_per_piece;
use crate::simd::{Simd, with_simd};
use crate::sums::sum_of;
use crate::unwritten::{Room, Unwritten};

#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    /// The length of a row, which is not zero.
    pub width: usize,
    /// Whether the result is the logarithm.
    pub is_log: bool,
}

impl Softmax {
    #[expect(unsafe_code)]
    pub fn forward(self, cpu: Cpu, scores: &[f32]) -> Vec<f32> {
        let (width, mut result) = (self.width, Unwritten::new(scores.len()));
        let piece = rows_per_piece(width) * width;
        let tasks = result.chunks_mut(piece).zip(scores.chunks(piece));
        cpu.for_cycles(scores.len()).each(tasks, |(result, scores)| {
            with_simd!(cpu.isa, |simd| {
                for (to, row) in result.chunks_mut(width).zip(scores.chunks(width)) {
                    let (highest, lanes) = (simd.splat(highest(simd, row)), simd.lanes());
                    let sum = powers(simd, row, highest, to);
                    // SAFETY: `powers` has written the whole row.
                    let to = unsafe { to.assume_init_mut() };
                    let operand = simd.splat(if self.is_log { sum.ln() } else { 1.0 / sum });
                    for (to, scores) in to.chunks_mut(lanes).zip(row.chunks(lanes)) {
                        let value = match self.is_log {
                            true => simd.sub(simd.sub(simd.load(scores), highest), operand),
                            false => simd.mul(simd.load(to), operand),
                        };
                        simd.store(to, value);
                    }
                }
            });
        });
        // SAFETY: the tasks cover all rows.
        unsafe { result.into_values() }
    }

    #[expect(unsafe_code)]
    pub fn backward(self, cpu: Cpu, output: &[f32], gradient: &[f32]) -> Vec<f32> {
        assert_eq!(output.len(), gradient.len());
        let (width, mut result) = (self.width, Unwritten::new(output.len()));
        let piece = rows_per_piece(width) * width;
        let tasks = result.chunks_mut(piece).zip(output.chunks(piece).zip(gradient.chunks(piece)));
        cpu.for_cycles(output.len()).each(tasks, |(result, (output, gradient))| {
            with_simd!(cpu.isa, |simd| {
                let rows = output.chunks(width).zip(gradient.chunks(width));
                for (to, (output, gradient)) in result.chunks_mut(width).zip(rows) {
                    let pairs = output.chunks(simd.lanes()).zip(gradient.chunks(simd.lanes()));
                    let total = simd.splat(if self.is_log {
                        sum_of(simd, gradient)
                    } else {
                        let mut dot = simd.zero();
                        for (y, g) in pairs.clone() {
                            dot = simd.mul_add(simd.load(y), simd.load(g), dot);
                        }
                        simd.sum(dot)
                    });
                    for (to, (y, g)) in to.chunks_mut(simd.lanes()).zip(pairs) {
                        let (y, g) = (simd.load(y), simd.load(g));
                        let value = match self.is_log {
                            true => simd.sub(g, simd.mul(simd.exp(y), total)),
                            false => simd.mul(y, simd.sub(g, total)),
                        };
                        simd.put(to, value);
                    }
                }
            });
        });
        // SAFETY: the tasks cover all rows, and each row has been written.
        unsafe { result.into_values() }
    }
}

/// The mean cross-entropy of logits, and what its backward pass needs besides them.
pub struct CrossEntropy {
    pub loss: f32,
    labels: Vec<usize>,
    /// Each row's highest score, and the sum of its powers relative to that.
    rows: Vec<(f32, f32)>,
}

impl CrossEntropy {
    /// Each row of `scores` has one label, which is less than the row's length.
    pub fn new(cpu: Cpu, scores: &[f32], labels: Vec<usize>) -> CrossEntropy {
        let (classes, mut rows) = (scores.len() / labels.len(), vec![(0.0, 0.0); labels.len()]);
        assert_eq!(scores.len(), classes * labels.len());
        let count = rows_per_piece(classes);
        let tasks = rows.chunks_mut(count).zip(scores.chunks(count * classes));
        let scratch = || Unwritten::new(classes);
        cpu.for_cycles(scores.len()).each_with(tasks, scratch, |scratch, (rows, scores)| {
            with_simd!(cpu.isa, |simd| {
                for (row, scores) in rows.iter_mut().zip(scores.chunks(classes)) {
                    let highest = highest(simd, scores);
                    *row = (highest, powers(simd, scores, simd.splat(highest), scratch));
                }
            });
        });
        let losses = rows.iter().zip(&labels).zip(scores.chunks(classes));
        let losses = losses.map(|(((highest, sum), &label), scores)| {
            f64::from(sum.ln()) - f64::from(scores[label] - highest)
        });
        CrossEntropy { loss: (losses.sum::<f64>() / labels.len() as f64) as f32, labels, rows }
    }

    /// The gradient of the scores, given that of the loss.
    #[expect(unsafe_code)]
    pub fn backward(&self, cpu: Cpu, scores: &[f32], gradient: f32) -> Vec<f32> {
        let (classes, share) = (scores.len() / self.rows.len(), gradient / self.rows.len() as f32);
        assert_eq!(scores.len(), classes * self.rows.len());
        let (count, mut result) = (rows_per_piece(classes), Unwritten::new(scores.len()));
        let tasks = result.chunks_mut(count * classes).zip(scores.chunks(count * classes));
        cpu.for_cycles(scores.len()).each(
            tasks.zip(self.rows.chunks(count)),
            |((to, scores), rows)| {
                with_simd!(cpu.isa, |simd| {
                    let pairs = to.chunks_mut(classes).zip(scores.chunks(classes));
                    for ((to, scores), &(highest, sum)) in pairs.zip(rows) {
                        let (highest, factor) = (simd.splat(highest), simd.splat(share / sum));
                        for (to, scores) in
                            to.chunks_mut(simd.lanes()).zip(scores.chunks(simd.lanes()))
                        {
                            simd.put(
                                to,
                                simd.mul(simd.exp(simd.sub(simd.load(scores), highest)), factor),
                            );
                        }
                    }
                });
            },
        );
        // SAFETY: the tasks cover all rows, and each row has been written.
        let mut result = unsafe { result.into_values() };
        result.chunks_mut(classes).zip(&self.labels).for_each(|(row, &label)| row[label] -= share);
        result
    }
}

/// A NaN may be ignored here, since it makes the sum of the powers NaN.
#[inline(always)]
fn highest<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let mut highest = simd.splat(f32::MIN);
    for chunk in row.chunks(S::LANES) {
        highest = simd.max(simd.load_or(chunk, f32::MIN), highest);
    }
    let (mut lanes, mut count) = (simd.to_array(highest), S::LANES);
    while count > 1 {
        count /= 2;
        for lane in 0..count {
            lanes[lane] =
                if lanes[lane] > lanes[lane + count] { lanes[lane] } else { lanes[lane + count] };
        }
    }
    lanes[0]
}

/// Writes `exp(score - highest)` for each score, and returns the sum.
#[inline(always)]
fn powers<S: Simd>(simd: S, row: &[f32], highest: S::Vector, to: &mut Room) -> f32 {
    assert_eq!(row.len(), to.len());
    let mut sum = simd.zero();
    for (to, scores) in to.chunks_mut(S::LANES).zip(row.chunks(S::LANES)) {
        let power = simd.exp(simd.sub(simd.load_or(scores, f32::NEG_INFINITY), highest));
        simd.put(to, power);
        sum = simd.add(sum, power);
    }
    simd.sum(sum)
}
