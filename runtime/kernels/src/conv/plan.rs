//! The memory layout of the group of images that a thread works on.

use super::Convolution;
use super::patches::Patches;
use super::winograd::{TILE, Tiles, Winograd};
use crate::Isa;
use crate::buffer::{Aligned, offsets, row_stride};
use crate::layout::Pixels;
use crate::pool::Windows;
use crate::simd::MOST_LANES;

/// Small images are grouped until they have this many output pixels, so that few tiles of a product
/// are partial.
const PIXELS_AT_ONCE: usize = 192;
/// How many of Winograd's tiles go through the products at a time.
pub(super) const TILES_AT_ONCE: usize = 72;

pub(super) struct Plan {
    pub shape: Convolution,
    pub isa: Isa,
    /// The number of images in a group.
    pub images: usize,
    /// The number of values in one image, without and with padding.
    pub input_size: usize,
    pub padded_size: usize,
    /// The number of pixels in one convolved image, excluding any that the pooling ignores, and in
    /// one output image.
    pub pixels: usize,
    pub outputs: usize,
    /// The number of filters, rounded up to whole vectors.
    pub width: usize,
    /// The offset of each pixel in a padded image, and in an output image.
    input_places: Vec<usize>,
    output_places: Vec<usize>,
    pub patches: Patches,
    /// The Winograd transforms and the convolution at each point, if that method is faster.
    pub winograd: Option<(Winograd, Patches)>,
    pub windows: Option<Windows>,
    /// A rough cost of the forward pass.
    pub cycles: usize,
}

/// The offsets of a grid of `size` points, with `steps` between its rows and between its columns.
fn grid(start: usize, size: (usize, usize), steps: (usize, usize)) -> impl Iterator<Item = usize> {
    (0..size.0).flat_map(move |y| (0..size.1).map(move |x| start + y * steps.0 + x * steps.1))
}

impl Plan {
    pub(super) fn new(shape: Convolution, isa: Isa) -> Plan {
        let Convolution { channels, filters, input, kernel, stride, padding, dilation, .. } = shape;
        let convolved = shape.convolved().expect("the kernel fits");
        let size = shape.pool.map_or(convolved, |window| window.reach(convolved));
        let (pixels, width) = (size.0 * size.1, filters.next_multiple_of(isa.lanes()));
        let windows = shape.pool.map(|window| Windows::new(window, size, width));
        let outputs = windows.as_ref().map_or(pixels, Windows::count);
        let images = PIXELS_AT_ONCE.div_ceil(pixels).next_power_of_two().min(shape.batch).max(1);

        // Winograd's method must save enough multiplications to pay for its transforms.
        let (across, points) = (size.1.div_ceil(TILE), kernel.1 + TILE - 1);
        let has_tiles = (stride, dilation) == (1, 1)
            && matches!(kernel.1, 3 | 5)
            && channels * kernel.0 >= 24
            && 8 * across * points <= 5 * size.1 * kernel.1;
        let columns =
            (input.1 + 2 * padding).max(if has_tiles { across * TILE + kernel.1 - 1 } else { 0 });
        let line = columns * channels;
        let padded_size = (input.0 + 2 * padding) * line;
        let each_image = |distance: usize, size, steps| {
            (0..images).flat_map(move |image| grid(image * distance, size, steps))
        };

        let winograd = has_tiles.then(|| {
            let (rows, tile_line) = (size.0 + kernel.0 - 1, across * channels);
            let inputs = each_image(padded_size, (rows, across), (line, TILE * channels));
            let outputs =
                each_image(pixels * width, (size.0, across), (size.1 * width, TILE * width));
            let outputs =
                outputs.enumerate().map(|(tile, place)| (place, size.1 - tile % across * TILE));
            let tiles = |places, count: usize, width| Tiles {
                places,
                width,
                stride: row_stride(count * width + MOST_LANES, MOST_LANES),
            };
            let inputs = tiles(
                inputs.map(|place| (place, points)).collect(),
                images * rows * across,
                channels,
            );
            let outputs = tiles(outputs.collect(), TILES_AT_ONCE, width);
            let starts =
                each_image(rows * tile_line, (size.0, across), (tile_line, channels)).collect();
            let patches =
                Patches::new(isa, (channels, filters), &offsets(kernel.0, tile_line), starts);
            (Winograd { isa, points, inputs, outputs }, patches)
        });
        let patch: Vec<usize> = grid(0, kernel, (line * dilation, channels * dilation)).collect();
        let starts = each_image(padded_size, size, (line * stride, channels * stride)).collect();
        Plan {
            shape,
            isa,
            images,
            input_size: channels * input.0 * input.1,
            padded_size,
            pixels,
            outputs,
            width,
            input_places: grid(padding * (line + channels), input, (line, channels)).collect(),
            output_places: offsets(outputs, width),
            patches: Patches::new(isa, (channels, filters), &patch, starts),
            winograd,
            windows,
            cycles: shape.batch * pixels * (patch.len() * channels + 8) * width / isa.lanes(),
        }
    }

    /// Allocates the padded images, with extra space for the last vector of the last patch.
    pub(super) fn padded_images(&self) -> Aligned {
        Aligned::zeros(self.images * self.padded_size + MOST_LANES)
    }

    pub(super) fn convolved_images(&self) -> Aligned {
        Aligned::zeros(self.images * self.pixels * self.width)
    }

    pub(super) fn pooled_image(&self) -> Aligned {
        Aligned::zeros(self.windows.as_ref().map_or(0, |_| self.outputs * self.width))
    }

    /// Copies `images` into the interior of the `padded` buffer.
    pub(super) fn pad(&self, images: &[f32], padded: &mut [f32]) {
        for (image, padded) in
            images.chunks(self.input_size).zip(padded.chunks_mut(self.padded_size))
        {
            self.input_pixels().read_planes(self.isa, image, self.input_places.len(), padded);
        }
    }

    pub(super) fn input_pixels(&self) -> Pixels<'_> {
        Pixels { places: &self.input_places, channels: self.shape.channels }
    }

    pub(super) fn output_pixels(&self) -> Pixels<'_> {
        Pixels { places: &self.output_places, channels: self.shape.filters }
    }

    /// The number of images in each part when the batch is split into about `parts` parts.
    pub(super) fn part(&self, parts: usize) -> usize {
        self.shape.batch.div_ceil(parts).max(1).next_multiple_of(self.images)
    }
}
