//! Two-dimensional convolution, with its bias, ReLU and max pooling.
//!
//! A few images at a time go through all of these while they are in the cache.

mod backward;
mod plan;

use crate::buffer::{Aligned, offsets, optional_chunks, row_stride, unwritten};
use crate::layout::{Finish, Pixels};
use crate::product::{Product, Table};
use crate::{Cpu, Window};
use plan::Plan;

/// The sizes of one call. Pairs are (height, width), and the weight is `(filters, channels, height, width)`.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// The number of images.
    pub batch: usize,
    /// Of the input.
    pub channels: usize,
    /// The channels of the output.
    pub filters: usize,
    /// The size of an image.
    pub input: (usize, usize),
    /// The size of a filter.
    pub kernel: (usize, usize),
    /// The distance between patches.
    pub stride: usize,
    /// Zeros at each edge.
    pub padding: usize,
    /// The distance between the pixels of a patch.
    pub dilation: usize,
    /// Whether a ReLU follows.
    pub relu: bool,
    /// The max pooling that follows, without padding.
    pub pool: Option<Window>,
}

impl Convolution {
    /// The size of the output before any pooling, unless the kernel does not fit.
    pub fn convolved(self) -> Option<(usize, usize)> {
        let along = |size: usize, kernel: usize| {
            let reach = self.dilation * kernel.checked_sub(1)? + 1;
            Some((size + 2 * self.padding).checked_sub(reach)?.checked_div(self.stride)? + 1)
        };
        let counts = [self.channels, self.filters, self.input.0, self.input.1, self.dilation];
        let size = along(self.input.0, self.kernel.0).zip(along(self.input.1, self.kernel.1));
        size.filter(|_| !counts.contains(&0))
    }

    /// The output, and what the backward pass needs to know of the pooling.
    pub fn forward(
        self,
        cpu: Cpu,
        input: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
    ) -> (Vec<f32>, Option<Vec<f32>>) {
        let (isa, plan) = (cpu.isa, Plan::new(self, cpu.isa));
        let (patch, filters) = (plan.taps.len(), self.filters);
        assert_eq!((input.len(), weight.len()), (self.batch * plan.input_size, filters * patch));
        let stride = row_stride(filters, isa.lanes());
        let mut packed = Aligned::zeros(patch * stride);
        let places: Vec<usize> = plan.tap_of_weight.iter().map(|tap| tap * stride).collect();
        Pixels { places: &places, channels: filters }.read_planes(isa, weight, patch, &mut packed);

        let (pooled_size, output_size) = (plan.outputs * plan.width, plan.outputs * filters);
        let mut output = unwritten(self.batch * output_size);
        let mut winners = self.pool.map(|_| unwritten(self.batch * pooled_size));
        let chunks = input
            .chunks(plan.images * plan.input_size)
            .zip(output.chunks_mut(plan.images * output_size));
        let (finish, columns) =
            (Finish { bias, relu: self.relu }, offsets(plan.width / isa.lanes(), isa.lanes()));
        cpu.for_cycles(plan.cycles).each_with(
            chunks.zip(optional_chunks(&mut winners, plan.images * pooled_size)),
            || {
                (
                    plan.padded_images(),
                    Aligned::zeros(plan.rows.len() * plan.width),
                    Aligned::zeros(pooled_size),
                )
            },
            |(padded, sums, pooled), ((input, output), mut winners)| {
                let count = plan.pad(input, padded) * plan.pixels;
                let left = Table {
                    values: &padded[..],
                    rows: &plan.patches[..count],
                    columns: &plan.taps,
                };
                let target =
                    Table { values: &mut sums[..], rows: &plan.rows[..count], columns: &columns };
                Product { left, right: &packed, stride }.write_to(isa, target);
                for (image, output) in output.chunks_mut(output_size).enumerate() {
                    let mut result = &sums[image * plan.pixels * plan.width..];
                    if let Some((windows, winners)) = plan.windows.as_ref().zip(winners.as_mut()) {
                        windows.maxima(isa, result, pooled, &mut winners[image * pooled_size..]);
                        result = pooled;
                    }
                    plan.output_pixels().write_planes(isa, result, finish, output);
                }
            },
        );
        (output, winners)
    }
}
