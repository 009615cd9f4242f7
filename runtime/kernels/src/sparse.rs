//! A matrix product that skips the zeros of its left operand.
//!
//! After backpropagation through a 2×2 max pooling, three quarters of a gradient are zero, and a
//! ReLU or dropout zeroes more.
#![expect(unsafe_code)]

use crate::Isa;
use crate::prefetch::Ahead;
use crate::product::{Table, Target};
use crate::simd::{Simd, with_simd};

const WORD: usize = u64::BITS as usize;

/// The sparsity pattern of a matrix: one bit for each element, set if the element is non-zero. Each
/// row is padded to whole words.
#[derive(Default)]
pub(crate) struct Pattern {
    bits: Vec<u64>,
    words: usize,
}

impl Pattern {
    /// Sets `self` to the pattern of `matrix`, whose row `width` is a whole number of vectors.
    pub(crate) fn find(&mut self, isa: Isa, matrix: &[f32], width: usize) {
        self.words = width.div_ceil(WORD);
        self.bits.resize(matrix.len() / width * self.words, 0);
        with_simd!(isa, |simd| {
            for (words, row) in self.bits.chunks_mut(self.words).zip(matrix.chunks(width)) {
                for (word, values) in words.iter_mut().zip(row.chunks(WORD)) {
                    let mut bits = 0;
                    for (index, vector) in values.chunks_exact(simd.lanes()).enumerate() {
                        bits |= simd.nonzero(simd.load(vector)) << (index * simd.lanes());
                    }
                    *word = bits;
                }
            }
        });
    }

    /// Sets `self` to the transpose of `count` rows of `other`, from the row `first` on.
    pub(crate) fn transpose(&mut self, isa: Isa, other: &Pattern, first: usize, count: usize) {
        self.words = count.div_ceil(WORD);
        self.bits.resize(other.words * WORD * self.words, 0);
        let rows = &other.bits[first * other.words..(first + count) * other.words];
        with_simd!(isa, |_simd| {
            for (down, rows) in rows.chunks(WORD * other.words).enumerate() {
                for (across, bits) in self.bits.chunks_mut(WORD * self.words).enumerate() {
                    let mut square = [0; WORD];
                    for (word, row) in square.iter_mut().zip(rows.chunks(other.words)) {
                        *word = row[across];
                    }
                    transpose_square(&mut square);
                    for (word, row) in square.into_iter().zip(bits.chunks_mut(self.words)) {
                        row[down] = word;
                    }
                }
            }
        });
    }
}

/// Transposes a bit matrix by swapping the off-diagonal blocks of the whole square, then of each
/// quarter, and so on.
#[inline(always)]
fn transpose_square(square: &mut [u64; WORD]) {
    #[inline(always)]
    fn swap_corners<const HALF: usize>(square: &mut [u64; WORD]) {
        let lower_halves = u64::MAX / ((1 << HALF) + 1);
        for block in square.chunks_exact_mut(2 * HALF) {
            let (top, bottom) = block.split_at_mut(HALF);
            for (top, bottom) in top.iter_mut().zip(bottom) {
                let difference = ((*top >> HALF) ^ *bottom) & lower_halves;
                *top ^= difference << HALF;
                *bottom ^= difference;
            }
        }
    }
    swap_corners::<32>(square);
    swap_corners::<16>(square);
    swap_corners::<8>(square);
    swap_corners::<4>(square);
    swap_corners::<2>(square);
    swap_corners::<1>(square);
}

/// A sparse matrix times `right`, whose columns are vectors.
#[derive(Clone, Copy)]
pub(crate) struct SparseProduct<'a> {
    pub left: &'a [f32],
    /// The distances between the rows of `left`, and between its columns.
    pub strides: (usize, usize),
    pub pattern: &'a Pattern,
    pub right: Table<'a, &'a [f32]>,
    pub ahead: &'a Ahead,
}

impl SparseProduct<'_> {
    /// Adds the product to `target`, whose columns are vectors that may overlap.
    pub(crate) fn add_to(self, isa: Isa, mut target: Target) {
        with_simd!(isa, |simd| self.in_panels(simd, &mut target));
    }

    #[inline(always)]
    fn in_panels<S: Simd>(self, simd: S, target: &mut Target) {
        assert_eq!(self.right.columns.len(), target.columns.len());
        self.right.check(S::LANES);
        target.check(S::LANES);
        let mut first = 0;
        while first < target.columns.len() {
            let panel = match target.columns.len() - first {
                18.. if S::REGISTERS == 32 => panel::<S, 18>,
                12.. => panel::<S, 12>,
                9.. => panel::<S, 9>,
                5.. => panel::<S, 5>,
                3.. => panel::<S, 3>,
                _ => panel::<S, 1>,
            };
            // SAFETY: both tables have been checked.
            first += unsafe { panel(simd, &self, target, first) };
        }
    }
}

/// Computes the columns `first..first + WIDTH`, and returns `WIDTH`.
///
/// # Safety
/// Both tables must have passed `Table::check` for the width of a vector.
#[allow(clippy::needless_range_loop)]
unsafe fn panel<S: Simd, const WIDTH: usize>(
    simd: S,
    product: &SparseProduct,
    target: &mut Target,
    first: usize,
) -> usize {
    let SparseProduct { left, strides, pattern, right, ahead } = *product;
    let (from, to) = (&right.columns[first..first + WIDTH], &target.columns[first..first + WIDTH]);
    let (places, output) = (target.rows, target.values.as_mut_ptr());
    simd.run(
        #[inline(always)]
        // SAFETY: every offset is a row plus a column of a table that has been checked.
        move || unsafe {
            for (row, (&place, words)) in
                places.iter().zip(pattern.bits.chunks(pattern.words)).enumerate()
            {
                let count: u32 = words.iter().map(|word| word.count_ones()).sum();
                if count == 0 {
                    continue;
                }
                let (factors, mut walk) = (&left[row * strides.0..], ahead.take(count as usize));
                let mut sums = [simd.zero(); WIDTH];
                for (number, mut word) in words.iter().copied().enumerate() {
                    while word != 0 {
                        let index = number * WORD + word.trailing_zeros() as usize;
                        word &= word - 1;
                        walk.step();
                        let factor = simd.splat(factors[index * strides.1]);
                        let start = right.values.as_ptr().add(right.rows[index]);
                        for column in 0..WIDTH {
                            let vector = simd.read(start.add(*from.get_unchecked(column)));
                            sums[column] = simd.mul_add(factor, vector, sums[column]);
                        }
                    }
                }
                for column in 0..WIDTH {
                    let to = output.add(place + *to.get_unchecked(column));
                    simd.write(to, simd.add(simd.read(to), sums[column]));
                }
            }
        },
    );
    WIDTH
}
