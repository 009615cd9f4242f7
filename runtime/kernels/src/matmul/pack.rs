//! Copying blocks of the operands into the order in which they are read.

use super::Matrix;
use super::tile::panel_width;
use crate::hints::prefetch;
use crate::layout::transpose;
use crate::simd::{MOST_LANES, Simd};

/// The rows of a transposed left operand that are packed at once: whole tiles and whole vectors.
pub(super) const PACKED_ROWS: usize = 48;

/// A copy with short columns. Those of the original may all map to a few cache sets.
#[inline(always)]
pub(super) fn left<'a, S: Simd>(simd: S, block: Matrix, packed: &'a mut [f32]) -> Matrix<'a> {
    for (column, to) in packed.chunks_exact_mut(PACKED_ROWS).take(block.columns).enumerate() {
        let from = &block.values[column * block.strides.1..];
        copy(simd, from, block.strides.0, &mut to[..block.rows]);
        for line in 1..=PACKED_ROWS / MOST_LANES {
            prefetch(from.as_ptr().wrapping_add(PACKED_ROWS + line * MOST_LANES - 1).addr());
        }
    }
    Matrix { values: packed, strides: (1, PACKED_ROWS), ..block }
}

/// Splits `block` into panels, and writes each panel's rows one after another.
#[inline(always)]
pub(super) fn right<S: Simd>(simd: S, block: Matrix, packed: &mut [f32]) {
    let (Matrix { values, rows, columns, strides }, width) = (block, panel_width(simd));
    let place =
        |row: usize, column: usize| column / width * width * rows + row * width + column % width;
    if strides.0 != 1 {
        for row in 0..rows {
            for column in (0..columns).step_by(width) {
                let from = &values[row * strides.0 + column * strides.1..];
                copy(
                    simd,
                    from,
                    strides.1,
                    &mut packed[place(row, column)..][..width.min(columns - column)],
                );
            }
        }
        return;
    }
    let mut square = [simd.zero(); MOST_LANES];
    for column in (0..columns).step_by(S::LANES) {
        for row in (0..rows).step_by(S::LANES) {
            let count = S::LANES.min(rows - row);
            for (lane, vector) in square[..S::LANES].iter_mut().enumerate() {
                let from = &values[(column + lane).min(columns - 1) * strides.1 + row..];
                *vector = simd.load(from);
                prefetch(from.as_ptr().wrapping_add(S::LANES * strides.1).addr());
            }
            transpose(simd, &mut square);
            let to = &mut packed[place(row, column)..];
            for (lane, &vector) in square[..S::LANES].iter().enumerate() {
                if lane < count {
                    simd.store(&mut to[lane * width..], vector);
                }
            }
        }
    }
}

#[inline(always)]
fn copy<S: Simd>(simd: S, from: &[f32], step: usize, to: &mut [f32]) {
    if step == 1 {
        let from = from[..to.len()].chunks(S::LANES);
        for (to, from) in to.chunks_mut(S::LANES).zip(from) {
            simd.store(to, simd.load(from));
        }
    } else {
        for (index, to) in to.iter_mut().enumerate() {
            *to = from[index * step];
        }
    }
}
