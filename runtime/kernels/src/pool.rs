//! Max and average pooling.

use crate::buffer::{Aligned, offsets, optional_chunks};
use crate::layout::{Finish, Pixels};
use crate::simd::{MOST_LANES, Simd, with_simd};
use crate::unwritten::{Room, Unwritten};
use crate::{Cpu, Isa};

/// Planes are pooled this many at a time, whichever images they belong to.
const GROUP: usize = MOST_LANES;

/// How a pooling window moves. Pairs are (height, width).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub kernel: (usize, usize),
    /// The distance between windows.
    pub stride: (usize, usize),
    /// How far a window may extend beyond each edge. Only for max pooling.
    pub padding: (usize, usize),
}

impl Window {
    /// The output size for an image of `size`, or `None` if no window fits.
    pub fn output(self, size: (usize, usize)) -> Option<(usize, usize)> {
        let along = |size: usize, kernel: usize, stride: usize, padding: usize| {
            let room = (size + 2 * padding)
                .checked_sub(kernel)
                .filter(|_| size > 0 && padding < kernel)?;
            Some(room.checked_div(stride)? + 1)
        };
        let Window { kernel, stride, padding } = self;
        along(size.0, kernel.0, stride.0, padding.0)
            .zip(along(size.1, kernel.1, stride.1, padding.1))
    }

    /// The part of an image of `size` that the windows cover.
    pub(crate) fn reach(self, size: (usize, usize)) -> (usize, usize) {
        let (rows, columns) = self.output(size).expect("the window fits");
        (
            size.0.min((rows - 1) * self.stride.0 + self.kernel.0 - self.padding.0),
            size.1.min((columns - 1) * self.stride.1 + self.kernel.1 - self.padding.1),
        )
    }

    /// The row-major pixel indices of each window in turn. The nearest pixel replaces padding,
    /// which changes no maximum.
    pub fn pixels(self, size: (usize, usize)) -> Vec<usize> {
        let (rows, columns) = self.output(size).expect("the window fits");
        let mut pixels = Vec::with_capacity(rows * columns * self.kernel.0 * self.kernel.1);
        for top in (0..rows).map(|row| row * self.stride.0) {
            for left in (0..columns).map(|column| column * self.stride.1) {
                for y in top..top + self.kernel.0 {
                    let start = y.saturating_sub(self.padding.0).min(size.0 - 1) * size.1;
                    let across = left..left + self.kernel.1;
                    pixels.extend(
                        across.map(|x| start + x.saturating_sub(self.padding.1).min(size.1 - 1)),
                    );
                }
            }
        }
        pixels
    }
}

/// The windows over one image whose pixels are each `width` values, a whole number of vectors.
pub(crate) struct Windows {
    places: Vec<usize>,
    area: usize,
    width: usize,
    overlap: bool,
}

impl Windows {
    pub(crate) fn new(window: Window, size: (usize, usize), width: usize) -> Windows {
        let Window { kernel, stride, padding } = window;
        Windows {
            places: window.pixels(size).into_iter().map(|pixel| pixel * width).collect(),
            area: kernel.0 * kernel.1,
            width,
            overlap: stride.0 < kernel.0 || stride.1 < kernel.1 || padding != (0, 0),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.places.len() / self.area
    }

    /// Finds each window's maximum, and its index within the window. The first of equal values
    /// wins, and NaN counts as the maximum. Writes every element of `winners`.
    pub(crate) fn maxima(&self, isa: Isa, image: &[f32], maxima: &mut [f32], winners: &mut Room) {
        assert!(maxima.len() == self.count() * self.width && winners.len() == maxima.len());
        let rows = maxima.chunks_exact_mut(self.width).zip(winners.chunks_exact_mut(self.width));
        with_simd!(isa, |simd| {
            let (lanes, one) = (simd.lanes(), simd.splat(1.0));
            for (places, (maxima, winners)) in self.places.chunks_exact(self.area).zip(rows) {
                let vectors = maxima.chunks_exact_mut(lanes).zip(winners.chunks_exact_mut(lanes));
                for (index, (maximum, winner)) in vectors.enumerate() {
                    let image = &image[index * lanes..];
                    let mut highest = simd.load(&image[places[0]..][..lanes]);
                    let (mut best, mut number) = (simd.zero(), one);
                    for &place in &places[1..] {
                        let value = simd.load(&image[place..][..lanes]);
                        best = simd.if_above(value, highest, number, best);
                        highest = simd.if_above(value, highest, value, highest);
                        number = simd.add(number, one);
                    }
                    simd.store(maximum, highest);
                    simd.put(winner, best);
                }
            }
        });
    }

    fn averages(&self, isa: Isa, image: &[f32], averages: &mut [f32]) {
        with_simd!(isa, |simd| {
            let (lanes, share) = (simd.lanes(), simd.splat(1.0 / self.area as f32));
            for (places, row) in self.places.chunks(self.area).zip(averages.chunks_mut(self.width))
            {
                for (index, average) in row.chunks_exact_mut(lanes).enumerate() {
                    let mut sum = simd.zero();
                    for &place in places {
                        sum = simd.add(sum, simd.load(&image[place + index * lanes..][..lanes]));
                    }
                    simd.store(average, simd.mul(sum, share));
                }
            }
        });
    }

    /// Routes each window's gradient to its argmax, or distributes it equally if `winners` is
    /// `None`. Pixels of `image` that are in no window must already be zero.
    pub(crate) fn spread(
        &self,
        isa: Isa,
        gradient: &[f32],
        winners: Option<&[f32]>,
        image: &mut [f32],
    ) {
        if self.overlap {
            image.fill(0.0);
        }
        let (overlap, width) = (self.overlap, self.width);
        with_simd!(isa, |simd| {
            let (lanes, one, share) =
                (simd.lanes(), simd.splat(1.0), simd.splat(1.0 / self.area as f32));
            for (window, places) in self.places.chunks_exact(self.area).enumerate() {
                for channel in (0..width).step_by(lanes) {
                    let start = window * width + channel;
                    let value = simd.load(&gradient[start..][..lanes]);
                    // In average pooling, every pixel is treated as the winner.
                    let (value, winner, step) = match winners {
                        Some(winners) => (value, simd.load(&winners[start..][..lanes]), one),
                        None => (simd.mul(value, share), simd.zero(), simd.zero()),
                    };
                    let mut number = simd.zero();
                    for &place in places {
                        let (to, own) = (
                            &mut image[place + channel..][..lanes],
                            simd.if_equal(winner, number, value),
                        );
                        simd.store(to, if overlap { simd.add(simd.load(to), own) } else { own });
                        number = simd.add(number, step);
                    }
                }
            }
        });
    }
}

/// Pooling as a standalone layer.
#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    /// Images times channels.
    pub planes: usize,
    /// The height and width of each plane.
    pub size: (usize, usize),
    /// The window, which must fit the planes.
    pub window: Window,
    /// Whether to take averages instead of maxima.
    pub averages: bool,
}

impl Pooling {
    /// Returns the output and, for max pooling, each window's argmax for the backward pass.
    #[expect(unsafe_code)]
    pub fn forward(self, cpu: Cpu, input: &[f32]) -> (Vec<f32>, Option<Vec<f32>>) {
        let (windows, places, area) = self.plan();
        let count = windows.count();
        assert_eq!(input.len(), self.planes * area);
        let mut output = Unwritten::new(self.planes * count);
        let mut winners =
            (!self.averages).then(|| Unwritten::new(self.planes.next_multiple_of(GROUP) * count));
        let groups = input.chunks(GROUP * area).zip(output.chunks_mut(GROUP * count));
        cpu.for_cycles(input.len()).each_with(
            groups.zip(optional_chunks(winners.as_deref_mut(), GROUP * count)),
            || (Aligned::zeros(GROUP * area), Aligned::zeros(GROUP * count)),
            |(image, pooled), ((input, output), winners)| {
                let channels = input.len() / area;
                Pixels { places: &places[..area], channels }
                    .read_planes(cpu.isa, input, area, image);
                match winners {
                    Some(winners) => windows.maxima(cpu.isa, image, pooled, winners),
                    None => windows.averages(cpu.isa, image, pooled),
                }
                let pixels = Pixels { places: &places[..count], channels };
                pixels.write_planes(cpu.isa, pooled, Finish::default(), output);
            },
        );
        // SAFETY: there is a task for each group. The task writes its part of the output with
        // `write_planes`, and its part of any winners with `maxima`.
        unsafe { (output.into_values(), winners.map(|it| it.into_values())) }
    }

    /// The gradient of the input.
    #[expect(unsafe_code)]
    pub fn backward(self, cpu: Cpu, gradient: &[f32], winners: Option<&[f32]>) -> Vec<f32> {
        let (windows, places, area) = self.plan();
        let count = windows.count();
        assert_eq!(gradient.len(), self.planes * count);
        let mut result = Unwritten::new(self.planes * area);
        cpu.for_cycles(result.len()).each_with(
            gradient.chunks(GROUP * count).zip(result.chunks_mut(GROUP * area)).enumerate(),
            || (Aligned::zeros(GROUP * area), Aligned::zeros(GROUP * count)),
            |(image, pooled), (group, (gradient, result))| {
                let channels = gradient.len() / count;
                Pixels { places: &places[..count], channels }
                    .read_planes(cpu.isa, gradient, count, pooled);
                windows.spread(
                    cpu.isa,
                    pooled,
                    winners.map(|all| &all[group * GROUP * count..]),
                    image,
                );
                let pixels = Pixels { places: &places[..area], channels };
                pixels.write_planes(cpu.isa, image, Finish::default(), result);
            },
        );
        // SAFETY: there is a task for each group, which writes its part with `write_planes`.
        unsafe { result.into_values() }
    }

    fn plan(self) -> (Windows, Vec<usize>, usize) {
        let (windows, area) =
            (Windows::new(self.window, self.size, GROUP), self.size.0 * self.size.1);
        let places = offsets(area.max(windows.count()), GROUP);
        (windows, places, area)
    }
}
