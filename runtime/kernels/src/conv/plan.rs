//! Where everything is, in the few images that a thread works on.

use super::Convolution;
use crate::Isa;
use crate::buffer::{Aligned, offsets};
use crate::layout::Pixels;
use crate::pool::Windows;
use crate::simd::MOST_LANES;

/// Small images are taken together until they have this many output pixels, so that few tiles are short.
const PIXELS_AT_ONCE: usize = 128;

pub(super) struct Plan {
    pub shape: Convolution,
    pub isa: Isa,
    /// How many images are taken together.
    pub images: usize,
    /// The values of one image in the tensor, and once padded.
    pub input_size: usize,
    pub padded_size: usize,
    /// The pixels of one convolved image, without those that the pooling would leave out, and those of the output.
    pub pixels: usize,
    pub outputs: usize,
    /// The filters, rounded up to whole vectors.
    pub width: usize,
    /// Where each pixel of an image goes in the padded one.
    inputs: Vec<usize>,
    /// For each convolved pixel of all the images: where its patch starts, and where its sums go.
    pub patches: Vec<usize>,
    pub rows: Vec<usize>,
    /// Where each value of a patch is, from its start, in rising order.
    pub taps: Vec<usize>,
    /// The index in `taps` for each weight of a filter.
    pub tap_of_weight: Vec<usize>,
    pub windows: Option<Windows>,
    /// A rough cost of the forward pass.
    pub cycles: usize,
}

impl Plan {
    pub(super) fn new(shape: Convolution, isa: Isa) -> Plan {
        let Convolution { channels, input, kernel, stride, padding, dilation, .. } = shape;
        let convolved = shape.convolved().expect("the kernel fits");
        let size = shape.pool.map_or(convolved, |window| window.reach(convolved));
        let (pixels, width) = (size.0 * size.1, shape.filters.next_multiple_of(isa.lanes()));
        let windows = shape.pool.map(|window| Windows::new(window, size, width));
        let images = PIXELS_AT_ONCE.div_ceil(pixels).next_power_of_two().min(shape.batch).max(1);

        let line = (input.1 + 2 * padding) * channels;
        let padded_size = (input.0 + 2 * padding) * line;
        let grid = |start: usize, (rows, columns): (usize, usize), step: usize| {
            (0..rows).flat_map(move |y| {
                (0..columns).map(move |x| start + (y * line + x * channels) * step)
            })
        };
        let area = kernel.0 * kernel.1;
        Plan {
            shape,
            isa,
            images,
            input_size: channels * input.0 * input.1,
            padded_size,
            pixels,
            outputs: windows.as_ref().map_or(pixels, Windows::count),
            width,
            inputs: grid(padding * (line + channels), input, 1).collect(),
            patches: (0..images)
                .flat_map(|image| grid(image * padded_size, size, stride))
                .collect(),
            rows: offsets(images * pixels, width),
            taps: grid(0, kernel, dilation).flat_map(|pixel| pixel..pixel + channels).collect(),
            tap_of_weight: (0..channels)
                .flat_map(|channel| (0..area).map(move |pixel| pixel * channels + channel))
                .collect(),
            windows,
            cycles: shape.batch * pixels * (area * channels + 8) * width / isa.lanes(),
        }
    }

    /// With room for the last vector of the last patch.
    pub(super) fn padded_images(&self) -> Aligned {
        Aligned::zeros(self.images * self.padded_size + MOST_LANES)
    }

    /// Puts `images` inside their padding, and counts them.
    pub(super) fn pad(&self, images: &[f32], padded: &mut [f32]) -> usize {
        for (image, padded) in
            images.chunks(self.input_size).zip(padded.chunks_mut(self.padded_size))
        {
            self.input_pixels().read_planes(self.isa, image, self.inputs.len(), padded);
        }
        images.len() / self.input_size
    }

    pub(super) fn input_pixels(&self) -> Pixels<'_> {
        Pixels { places: &self.inputs, channels: self.shape.channels }
    }

    pub(super) fn output_pixels(&self) -> Pixels<'_> {
        Pixels { places: &self.rows[..self.outputs], channels: self.shape.filters }
    }

    /// Covers a patch with vectors. Gives where each starts, and each weight's place among all their lanes.
    pub(super) fn patch_vectors(&self) -> (Vec<usize>, Vec<usize>) {
        let (lanes, mut starts) = (self.isa.lanes(), vec![0]);
        let mut lane_of_tap = Vec::with_capacity(self.taps.len());
        for &tap in &self.taps {
            if tap >= starts[starts.len() - 1] + lanes {
                starts.push(tap);
            }
            lane_of_tap.push((starts.len() - 1) * lanes + tap - starts[starts.len() - 1]);
        }
        (starts, self.tap_of_weight.iter().map(|&tap| lane_of_tap[tap]).collect())
    }
}
