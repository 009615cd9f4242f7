//! Layer normalisation and RMS normalisation, over each row of a matrix.

use crate::cpu::rows_per_piece;
use crate::simd::{Simd, with_simd};
use crate::sums::{column_sums, sum_of};
use crate::unwritten::Unwritten;
use crate::{Backward, Cpu, Gradients};

/// A row is as long as the weight.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    pub epsilon: f32,
    /// `false` for RMS normalisation.
    pub removes_mean: bool,
}

impl LayerNorm {
    #[expect(unsafe_code)]
    pub fn forward(
        self,
        cpu: Cpu,
        input: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
    ) -> Vec<f32> {
        let (width, zeros) = (weight.len(), vec![0.0; weight.len()]);
        let (bias, mut result) = (bias.unwrap_or(&zeros), Unwritten::new(input.len()));
        assert!(bias.len() == width && input.len().is_multiple_of(width));
        let piece = rows_per_piece(width) * width;
        let tasks = result.chunks_mut(piece).zip(input.chunks(piece));
        cpu.for_cycles(input.len()).each(tasks, |(result, input)| {
            with_simd!(cpu.isa, |simd| {
                for (to, row) in result.chunks_mut(width).zip(input.chunks(width)) {
                    let (mean, scale) = self.statistics(simd, row);
                    for ((to, x), (weight, bias)) in
                        to.iter_mut().zip(row).zip(weight.iter().zip(bias))
                    {
                        to.write((x - mean) * scale * weight + bias);
                    }
                }
            });
        });
        // SAFETY: all rows are as long as the weight and the bias, so each has been written.
        unsafe { result.into_values() }
    }

    #[expect(unsafe_code)]
    pub fn backward(self, cpu: Cpu, given: Backward) -> Gradients {
        let Backward { input, weight, gradient, .. } = given;
        let (width, mut result) = (weight.len(), Unwritten::new(input.len()));
        assert!(gradient.len() == input.len() && input.len().is_multiple_of(width));
        let piece = rows_per_piece(width).max(32) * width;
        // For each task, its share of the weight's gradient and then of the bias's.
        let mut shares = vec![0.0; input.len().div_ceil(piece) * 2 * width];
        let tasks = result.chunks_mut(piece).zip(shares.chunks_mut(2 * width));
        let tasks = tasks.zip(input.chunks(piece).zip(gradient.chunks(piece)));
        cpu.for_cycles(input.len()).each(tasks, |((result, shares), (input, gradient))| {
            let (of_weight, of_bias) = shares.split_at_mut(width);
            with_simd!(cpu.isa, |simd| {
                let rows = input.chunks(width).zip(gradient.chunks(width));
                for (to, (row, gradient)) in result.chunks_mut(width).zip(rows) {
                    let ((mean, scale), lanes) = (self.statistics(simd, row), simd.lanes());
                    let (mut sum, mut dot) = (simd.zero(), simd.zero());
                    let pairs = gradient.chunks(lanes).zip(weight.chunks(lanes));
                    for (x, (g, weight)) in row.chunks(lanes).zip(pairs) {
                        let scaled = simd.mul(simd.load(g), simd.load(weight));
                        sum = simd.add(sum, scaled);
                        dot = simd.mul_add(scaled, simd.sub(simd.load(x), simd.splat(mean)), dot);
                    }
                    let offset = if self.removes_mean { simd.sum(sum) / width as f32 } else { 0.0 };
                    let slope = simd.sum(dot) * scale / width as f32;
                    let sums = of_weight.iter_mut().zip(of_bias.iter_mut());
                    let given = row.iter().zip(gradient).zip(weight);
                    for ((to, (of_weight, of_bias)), ((x, g), weight)) in
                        to.iter_mut().zip(sums).zip(given)
                    {
                        let normal = (x - mean) * scale;
                        to.write(scale * (g * weight - offset - normal * slope));
                        *of_weight += g * normal;
                        *of_bias += g;
                    }
                }
            });
        });
        let mut weight = column_sums(cpu, &shares, 2 * width);
        let bias = weight.split_off(width);
        // SAFETY: all rows have the same length, so each has been written.
        Gradients { input: Some(unsafe { result.into_values() }), weight, bias }
    }

    /// The mean and the inverse of the standard deviation. In one pass, a large mean would cancel
    /// the variance.
    #[inline(always)]
    fn statistics<S: Simd>(self, simd: S, row: &[f32]) -> (f32, f32) {
        let count = row.len() as f32;
        let (mean, mut squares) =
            (if self.removes_mean { sum_of(simd, row) / count } else { 0.0 }, simd.zero());
        for chunk in row.chunks(S::LANES) {
            let centred = simd.sub(simd.load_or(chunk, mean), simd.splat(mean));
            squares = simd.mul_add(centred, centred, squares);
        }
        (mean, 1.0 / (simd.sum(squares) / count + self.epsilon).sqrt())
    }
}
