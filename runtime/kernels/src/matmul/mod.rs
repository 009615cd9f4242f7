//! The general matrix product.
//!
//! A task is a block of the result. It packs the right operand into a block that stays in the L2
//! cache, and multiplies that by a few rows of the left operand at a time. The sum is split in the
//! same places for any number of threads.

mod pack;
mod tile;

use std::cell::RefCell;

use crate::Cpu;
use crate::buffer::{Aligned, bands};
use crate::layout::Finish;
use crate::simd::{Simd, with_simd};
use crate::unwritten::{Room, Unwritten};
use pack::PACKED_ROWS;
use tile::{HEIGHT, Tiles};

/// The most terms of a sum that one pass adds.
const DEPTH: usize = 384;
/// The most panels in a packed block.
const PANELS: usize = 6;

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    /// The distances between rows and between columns.
    pub strides: (usize, usize),
}

impl<'a> Matrix<'a> {
    pub(crate) fn new(values: &'a [f32], rows: usize, columns: usize) -> Self {
        assert_eq!(values.len(), rows * columns);
        Matrix { values, rows, columns, strides: (columns, 1) }
    }

    pub(crate) fn transposed(self) -> Self {
        let Matrix { values, rows, columns, strides } = self;
        Matrix { values, rows: columns, columns: rows, strides: (strides.1, strides.0) }
    }

    /// At most `size` rows and columns, from `start` on.
    fn block(self, start: (usize, usize), size: (usize, usize)) -> Self {
        let values = &self.values[start.0 * self.strides.0 + start.1 * self.strides.1..];
        let (rows, columns) = (size.0.min(self.rows - start.0), size.1.min(self.columns - start.1));
        Matrix { values, rows, columns, ..self }
    }
}

/// The product of each pair, one after another. All pairs have the same sizes.
pub fn matmul(cpu: Cpu, pairs: &[(Matrix, Matrix)]) -> Vec<f32> {
    multiply(cpu, pairs, Finish::default())
}

#[expect(unsafe_code)]
pub(crate) fn multiply(cpu: Cpu, pairs: &[(Matrix, Matrix)], finish: Finish) -> Vec<f32> {
    let sizes =
        |(left, right): &(Matrix, Matrix)| [left.rows, left.columns, right.rows, right.columns];
    let [rows, depth, _, columns] = pairs.first().map_or([0; 4], sizes);
    assert!(pairs.iter().all(|pair| sizes(pair) == [rows, depth, depth, columns]));
    let count = pairs.len() * rows * columns;
    if count * depth == 0 {
        let bias = |index: usize| finish.bias.map_or(0.0, |bias| bias[index % columns]);
        return (0..count).map(bias).map(|it| if finish.relu { it.max(0.0) } else { it }).collect();
    }
    let cpu = cpu.for_cycles(count * depth / cpu.isa.lanes());
    let panel = with_simd!(cpu.isa, |simd| tile::panel_width(simd));
    let (height, width) = block_size(cpu.threads, pairs.len(), (rows, columns), panel);
    let mut result = Unwritten::new(count);
    let tasks = result.chunks_mut(rows * columns).zip(pairs).flat_map(|(result, &pair)| {
        result.chunks_mut(height * columns).enumerate().flat_map(move |(down, block)| {
            let bands = bands(block, columns, width).into_iter().enumerate();
            bands.map(move |(across, band)| (pair, down * height, across * width, band))
        })
    });
    cpu.each(tasks, |((left, right), row, column, mut band)| {
        let (left, right) =
            (left.block((row, 0), (height, depth)), right.block((0, column), (depth, width)));
        let finish = Finish { bias: finish.bias.map(|bias| &bias[column..]), ..finish };
        PACKED.with_borrow_mut(|packed| {
            with_simd!(cpu.isa, |simd| compute(simd, (left, right), finish, packed, &mut band));
        });
    });
    // SAFETY: the bands cover the result, and `compute` writes all of its band.
    unsafe { result.into_values() }
}

thread_local! {
    /// The packed blocks of the left and of the right operand.
    static PACKED: RefCell<[Aligned; 2]> =
        RefCell::new([PACKED_ROWS, PANELS * 64].map(|width| Aligned::zeros(DEPTH * width)));
}

/// The size of a task with which the last thread ends soonest. Smaller tasks pack more in all.
fn block_size(
    threads: usize,
    batch: usize,
    (rows, columns): (usize, usize),
    panel: usize,
) -> (usize, usize) {
    /// Packing a row or a column takes as long as multiplying it by this many others.
    const PACKING: usize = 16;
    let fewest = columns.div_ceil(PANELS * panel);
    let widths = (fewest..fewest + threads.min(8))
        .map(|parts| columns.div_ceil(parts).next_multiple_of(panel));
    let sizes = widths.flat_map(|width| {
        (1..=threads).map(move |parts| (rows.div_ceil(parts).next_multiple_of(HEIGHT), width))
    });
    let time = |&(height, width): &(usize, usize)| {
        let tasks = batch * rows.div_ceil(height) * columns.div_ceil(width);
        tasks.div_ceil(threads) * (height + PACKING) * (width + PACKING)
    };
    let (height, width) = sizes.min_by_key(time).expect("there is a thread");
    // With several tasks each, a thread that is interrupted delays the others less.
    (height.div_ceil(height.div_ceil(1024)).next_multiple_of(HEIGHT), width)
}

#[inline(always)]
fn compute<S: Simd>(
    simd: S,
    (left, right): (Matrix, Matrix),
    finish: Finish,
    [packed_left, packed_right]: &mut [Aligned; 2],
    result: &mut [&mut Room],
) {
    let depth = left.columns.div_ceil(left.columns.div_ceil(DEPTH));
    for step in (0..left.columns).step_by(depth) {
        pack::right(simd, right.block((step, 0), (depth, right.columns)), packed_right);
        let finish = if step + depth < left.columns { Finish::default() } else { finish };
        let tiles = Tiles { right: packed_right, columns: right.columns, adds: step > 0, finish };
        if left.strides.1 == 1 {
            let left = left.block((0, step), (left.rows, depth));
            // SAFETY: the first pass has written the result that later passes add to.
            #[expect(unsafe_code)]
            unsafe {
                tiles.multiply(simd, left, result)
            };
            continue;
        }
        for (number, result) in result.chunks_mut(PACKED_ROWS).enumerate() {
            let rows = left.block((number * PACKED_ROWS, step), (PACKED_ROWS, depth));
            // SAFETY: as above.
            #[expect(unsafe_code)]
            unsafe {
                tiles.multiply(simd, pack::left(simd, rows, packed_left), result)
            };
        }
    }
}
