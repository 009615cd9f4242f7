//! The innermost loop: a tile of the result, whose sums stay in registers.
#![expect(unsafe_code)]

use super::Matrix;
use crate::hints::prefetch;
use crate::layout::Finish;
use crate::simd::Simd;
use crate::unwritten::Room;

/// The rows of a tile.
pub(super) const HEIGHT: usize = 6;

/// The columns of a tile.
#[inline(always)]
pub(super) fn panel_width<S: Simd>(_: S) -> usize {
    S::REGISTERS / 8 * S::LANES
}

/// A packed block of the right operand, and what to do with its products.
#[derive(Clone, Copy)]
pub(super) struct Tiles<'a> {
    pub right: &'a [f32],
    pub columns: usize,
    /// Whether the products are added to the result.
    pub adds: bool,
    pub finish: Finish<'a>,
}

impl Tiles<'_> {
    /// # Safety
    /// With `adds`, all of `result` must be initialised.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd>(&self, simd: S, left: Matrix, result: &mut [&mut Room]) {
        let width = panel_width(simd);
        let last = (left.rows - 1) * left.strides.0 + (left.columns - 1) * left.strides.1;
        assert!(last < left.values.len() && left.rows == result.len());
        assert!(self.columns.next_multiple_of(width) * left.columns <= self.right.len());
        for (number, rows) in result.chunks_mut(HEIGHT).enumerate() {
            let left = left.block((number * HEIGHT, 0), (HEIGHT, left.columns));
            for column in (0..self.columns).step_by(width) {
                // SAFETY: the bounds have been checked, and the rest is the caller's guarantee.
                unsafe {
                    match width.min(self.columns - column).div_ceil(S::LANES) {
                        4 if S::REGISTERS == 32 => self.tile::<S, 4>(simd, left, rows, column),
                        3 if S::REGISTERS == 32 => self.tile::<S, 3>(simd, left, rows, column),
                        2 => self.tile::<S, 2>(simd, left, rows, column),
                        _ => self.tile::<S, 1>(simd, left, rows, column),
                    }
                }
            }
        }
    }

    /// # Safety
    /// The operands must have passed the checks of [`Self::multiply`].
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        left: Matrix,
        result: &mut [&mut Room],
        column: usize,
    ) {
        let width = panel_width(simd);
        // A partial tile repeats its last row, and stores that row once.
        let starts: [_; HEIGHT] = std::array::from_fn(|row| {
            left.values.as_ptr().wrapping_add(row.min(left.rows - 1) * left.strides.0)
        });
        for row in result.iter() {
            for line in (0..width).step_by(16) {
                prefetch(row.as_ptr().wrapping_add(column + line).addr());
            }
        }
        // Each of the first tiles prefetches one row of the next tiles' left operand.
        let ahead = left.values.as_ptr().wrapping_add((HEIGHT + column / width) * left.strides.0);
        let mut right = self.right[column * left.columns..].as_ptr();
        let (mut sums, mut step) = ([[simd.zero(); VECTORS]; HEIGHT], 0);
        for _ in 0..left.columns {
            // SAFETY: the offsets lie within `left`, and within the panel.
            unsafe {
                let mut vectors = [simd.zero(); VECTORS];
                for index in 0..VECTORS {
                    vectors[index] = simd.read(right.add(index * S::LANES));
                }
                for row in 0..HEIGHT {
                    let factor = simd.splat(*starts[row].add(step));
                    for index in 0..VECTORS {
                        sums[row][index] = simd.mul_add(factor, vectors[index], sums[row][index]);
                    }
                }
            }
            prefetch(ahead.wrapping_add(step).addr());
            (right, step) = (right.wrapping_add(width), step + left.strides.1);
        }
        for row in 0..HEIGHT {
            let Some(to) = result.get_mut(row) else { break };
            for index in 0..VECTORS {
                let (at, mut sum) = (column + index * S::LANES, sums[row][index]);
                if self.adds {
                    // SAFETY: the caller guarantees that the result is initialised.
                    sum = simd.add(sum, simd.load(unsafe { to[at..].assume_init_ref() }));
                }
                simd.put(
                    &mut to[at..],
                    self.finish.apply(simd, sum, self.finish.bias_from(simd, at)),
                );
            }
        }
    }
}
