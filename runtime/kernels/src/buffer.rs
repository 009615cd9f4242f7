//! Scratch buffers, and functions that split them.

use std::ops::{Deref, DerefMut};

use crate::simd::MOST_LANES;

/// A buffer that is aligned to a cache line, so that no vector straddles two lines.
pub(crate) struct Aligned {
    values: Vec<f32>,
    start: usize,
}

impl Aligned {
    pub(crate) fn zeros(length: usize) -> Aligned {
        let mut values = vec![0.0; length + MOST_LANES];
        let start = values.as_ptr().addr().wrapping_neg() / size_of::<f32>() % MOST_LANES;
        values.truncate(start + length);
        Aligned { values, start }
    }
}

impl Deref for Aligned {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &self.values[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..]
    }
}

/// `0, step, 2 × step, …`
pub(crate) fn offsets(count: usize, step: usize) -> Vec<usize> {
    (0..count).map(|index| index * step).collect()
}

/// The stride for rows of `length` values that are read in narrow columns. With a stride of an even
/// number of cache lines, a column would map to only a few cache sets.
pub(crate) fn row_stride(length: usize, lanes: usize) -> usize {
    match length.div_ceil(MOST_LANES) {
        ..=4 => length.next_multiple_of(lanes),
        lines => (lines | 1) * MOST_LANES,
    }
}

/// Splits a matrix with rows of `length` values into vertical bands that are `width` wide. Each
/// band holds one slice of every row.
pub(crate) fn bands<T>(matrix: &mut [T], length: usize, width: usize) -> Vec<Vec<&mut [T]>> {
    let rows = matrix.len() / length;
    let mut bands: Vec<_> = (0..length.div_ceil(width)).map(|_| Vec::with_capacity(rows)).collect();
    for row in matrix.chunks_mut(length) {
        bands.iter_mut().zip(row.chunks_mut(width)).for_each(|(band, piece)| band.push(piece));
    }
    bands
}

/// Yields chunks of `length` values, or `None` indefinitely if `values` is `None`.
pub(crate) fn optional_chunks<T: Send>(
    values: Option<&mut [T]>,
    length: usize,
) -> impl Iterator<Item = Option<&mut [T]>> + Send {
    let mut chunks = values.map(|values| values.chunks_mut(length));
    std::iter::repeat_with(move || chunks.as_mut()?.next())
}
