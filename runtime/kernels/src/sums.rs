//! The sums of a matrix's rows and of its columns.

use crate::Cpu;
use crate::cpu::rows_per_piece;
use crate::simd::{Simd, with_simd};

/// The sum of each row of `width` values.
pub fn row_sums(cpu: Cpu, matrix: &[f32], width: usize) -> Vec<f32> {
    let (mut sums, rows) = (vec![0.0; matrix.len() / width], rows_per_piece(width));
    let pieces = sums.chunks_mut(rows).zip(matrix.chunks(rows * width));
    cpu.for_cycles(matrix.len() / 4).each(pieces, |(sums, piece)| {
        with_simd!(cpu.isa, |simd| {
            for (sum, row) in sums.iter_mut().zip(piece.chunks(width)) {
                // Adding blocks in `f64` keeps the error of a long row small.
                let mut total = 0.0;
                for block in row.chunks(1024) {
                    total += f64::from(sum_of(simd, block));
                }
                *sum = total as f32;
            }
        });
    });
    sums
}

#[inline(always)]
pub(crate) fn sum_of<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut sum = simd.zero();
    for chunk in values.chunks(S::LANES) {
        sum = simd.add(sum, simd.load(chunk));
    }
    simd.sum(sum)
}

/// The sum of each of the `width` columns.
pub fn column_sums(cpu: Cpu, matrix: &[f32], width: usize) -> Vec<f32> {
    const ROWS: usize = 64;
    let blocks = matrix.chunks(ROWS * width.max(1));
    let mut sums = vec![0.0; blocks.len().max(1) * width];
    let tasks = sums.chunks_mut(width.max(1)).zip(blocks);
    cpu.for_cycles(matrix.len() / 4).each(tasks, |(sums, block)| {
        with_simd!(cpu.isa, |_simd| {
            for row in block.chunks(width) {
                for (sum, value) in sums.iter_mut().zip(row) {
                    *sum += value;
                }
            }
        });
    });
    if sums.len() == width { sums } else { column_sums(cpu, &sums, width) }
}
