//! Direct convolution of cached, channels-last images: the three matrix products, and the packed
//! layouts of the weight.
//!
//! The patches times the weight give the output. The transposed patches times the output's gradient
//! give the weight's gradient. The output's gradient times the weight gives the patches' gradients,
//! which are summed where patches overlap.

use std::ops::Range;

use crate::Isa;
use crate::buffer::{Aligned, offsets, row_stride};
use crate::layout::{Finish, Pixels};
use crate::prefetch::Ahead;
use crate::product::{Product, Table};
use crate::sparse::{Pattern, SparseProduct};
use crate::unwritten::Unwritten;

/// The weight has two layouts here: *by tap*, with a row for each value of a patch, and *by
/// filter*, with a row for each filter that is laid out like the vectors that cover a patch. Sums
/// and their gradients have a row for each patch.
pub(super) struct Patches {
    isa: Isa,
    /// Where each patch starts, in all the images.
    starts: Vec<usize>,
    /// The offset of each value within a patch, in ascending order, and the offsets of the vectors
    /// that cover those values.
    taps: Vec<usize>,
    cover: Vec<usize>,
    /// For each weight of a filter: its row in the by-tap layout, and its position within a row of
    /// the by-filter layout.
    row_of_weight: Vec<usize>,
    lane_of_weight: Vec<usize>,
    /// For each layout: the row stride, and the offset of each row.
    by_tap: (usize, Vec<usize>),
    by_filter: (usize, Vec<usize>),
    sums: (usize, Vec<usize>),
    /// The offsets of the vectors in a by-filter row, and of the vectors and the single values in a
    /// row of the other layouts.
    cover_columns: Vec<usize>,
    filter_columns: Vec<usize>,
    filters: Vec<usize>,
}

impl Patches {
    /// `pixels` holds the offset of each pixel within a patch.
    pub(super) fn new(
        isa: Isa,
        (channels, filters): (usize, usize),
        pixels: &[usize],
        starts: Vec<usize>,
    ) -> Patches {
        let lanes = isa.lanes();
        let taps: Vec<usize> = pixels.iter().flat_map(|&pixel| pixel..pixel + channels).collect();
        let (mut cover, mut lane_of_tap) = (vec![0], Vec::with_capacity(taps.len()));
        for &tap in &taps {
            if tap >= cover[cover.len() - 1] + lanes {
                cover.push(tap);
            }
            lane_of_tap.push((cover.len() - 1) * lanes + tap - cover[cover.len() - 1]);
        }
        let tap_of_weight =
            || (0..channels).flat_map(|channel| (channel..taps.len()).step_by(channels));
        let rows = |count: usize, stride: usize| (stride, offsets(count, stride));
        let by_tap = rows(taps.len(), row_stride(filters, lanes));
        Patches {
            isa,
            row_of_weight: tap_of_weight().map(|tap| by_tap.1[tap]).collect(),
            lane_of_weight: tap_of_weight().map(|tap| lane_of_tap[tap]).collect(),
            by_tap,
            by_filter: rows(filters, row_stride(cover.len() * lanes, lanes)),
            sums: rows(starts.len(), filters.next_multiple_of(lanes)),
            cover_columns: offsets(cover.len(), lanes),
            filter_columns: offsets(filters.div_ceil(lanes), lanes),
            filters: offsets(filters, 1),
            starts,
            taps,
            cover,
        }
    }

    pub(super) fn zeros_by_tap(&self) -> Aligned {
        Aligned::zeros(self.taps.len() * self.by_tap.0)
    }

    pub(super) fn zeros_by_filter(&self) -> Aligned {
        Aligned::zeros(self.filters.len() * self.by_filter.0)
    }

    fn weight_pixels(&self) -> Pixels<'_> {
        Pixels { places: &self.row_of_weight, channels: self.filters.len() }
    }

    pub(super) fn pack_by_tap(&self, weight: &[f32]) -> Aligned {
        let mut packed = self.zeros_by_tap();
        self.weight_pixels().read_planes(self.isa, weight, self.taps.len(), &mut packed);
        packed
    }

    pub(super) fn pack_by_filter(&self, weight: &[f32]) -> Aligned {
        let mut packed = self.zeros_by_filter();
        for (row, filter) in packed.chunks_mut(self.by_filter.0).zip(weight.chunks(self.taps.len()))
        {
            self.lane_of_weight.iter().zip(filter).for_each(|(&lane, &value)| row[lane] = value);
        }
        packed
    }

    #[expect(unsafe_code)]
    pub(super) fn unpack_by_tap(&self, packed: &[f32]) -> Vec<f32> {
        let mut weight = Unwritten::new(self.filters.len() * self.taps.len());
        self.weight_pixels().write_planes(self.isa, packed, Finish::default(), &mut weight);
        // SAFETY: `write_planes` writes its whole destination.
        unsafe { weight.into_values() }
    }

    pub(super) fn unpack_by_filter(&self, packed: &[f32]) -> Vec<f32> {
        let mut weight = Vec::with_capacity(self.filters.len() * self.taps.len());
        for row in packed.chunks(self.by_filter.0) {
            weight.extend(self.lane_of_weight.iter().map(|&lane| row[lane]));
        }
        weight
    }

    /// The estimated cycles that each patch costs for the weight's gradient and for the input's.
    pub(super) fn dense_cycles(&self) -> [usize; 2] {
        [self.taps.len() * self.filter_columns.len(), (self.filters.len() + 3) * self.cover.len()]
    }

    /// The cycles that a sparse product takes for its sums, and for adding them to `rows` rows.
    pub(super) fn sparse_cycles(&self, nonzero: usize, rows: usize) -> usize {
        nonzero * (2 * self.cover.len() + 8) + rows * (3 * self.cover.len() + 20)
    }

    /// The products for a `range` of the patches. Sums and their gradients are indexed from the
    /// first patch of the range.
    pub(super) fn block<'a>(&'a self, range: Range<usize>, ahead: &'a Ahead) -> Block<'a> {
        Block { all: self, rows: &self.sums.1[..range.len()], starts: &self.starts[range], ahead }
    }
}

pub(super) struct Block<'a> {
    all: &'a Patches,
    starts: &'a [usize],
    rows: &'a [usize],
    ahead: &'a Ahead,
}

impl Block<'_> {
    pub(super) fn convolve(&self, images: &[f32], by_tap: &[f32], sums: &mut [f32]) {
        let Block { all, starts, rows, ahead } = *self;
        let left = Table { values: images, rows: starts, columns: &all.taps };
        Product { left, right: by_tap, stride: all.by_tap.0, ahead }
            .write_to(all.isa, Table { values: sums, rows, columns: &all.filter_columns });
    }

    pub(super) fn add_weight_gradient(&self, images: &[f32], gradient: &[f32], by_tap: &mut [f32]) {
        let Block { all, starts, ahead, .. } = *self;
        let left = Table { values: images, rows: &all.taps, columns: starts };
        Product { left, right: gradient, stride: all.sums.0, ahead }.add_to(
            all.isa,
            Table { values: by_tap, rows: &all.by_tap.1, columns: &all.filter_columns },
        );
    }

    pub(super) fn add_input_gradient(
        &self,
        gradient: &[f32],
        by_filter: &[f32],
        images: &mut [f32],
    ) {
        let Block { all, starts, rows, ahead } = *self;
        let left = Table { values: gradient, rows, columns: &all.filters };
        Product { left, right: by_filter, stride: all.by_filter.0, ahead }
            .add_to(all.isa, Table { values: images, rows: starts, columns: &all.cover });
    }

    /// `pattern` has a row for each filter.
    pub(super) fn add_sparse_weight_gradient(
        &self,
        images: &[f32],
        (gradient, pattern): (&[f32], &Pattern),
        by_filter: &mut [f32],
    ) {
        let Block { all, starts, ahead, .. } = *self;
        let right = Table { values: images, rows: starts, columns: &all.cover };
        SparseProduct { left: gradient, strides: (1, all.sums.0), pattern, right, ahead }.add_to(
            all.isa,
            Table { values: by_filter, rows: &all.by_filter.1, columns: &all.cover_columns },
        );
    }

    /// `pattern` has a row for each patch.
    pub(super) fn add_sparse_input_gradient(
        &self,
        (gradient, pattern): (&[f32], &Pattern),
        by_filter: &[f32],
        images: &mut [f32],
    ) {
        let Block { all, starts, ahead, .. } = *self;
        let right =
            Table { values: by_filter, rows: &all.by_filter.1, columns: &all.cover_columns };
        SparseProduct { left: gradient, strides: (all.sums.0, 1), pattern, right, ahead }
            .add_to(all.isa, Table { values: images, rows: starts, columns: &all.cover });
    }
}

/// Splits `0..count` into nearly equal ranges of at most `most` elements. `most` is a multiple of
/// `unit`, and so is the length of every range but the last.
pub(super) fn blocks(count: usize, most: usize, unit: usize) -> impl Iterator<Item = Range<usize>> {
    let size = count.div_ceil(count.div_ceil(most)).next_multiple_of(unit);
    (0..count).step_by(size).map(move |start| start..count.min(start + size))
}
