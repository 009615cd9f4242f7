//! Two-dimensional convolution, fused with its bias, ReLU and max pooling.
//!
//! A few images at a time pass through all these stages while they are in the cache.

mod backward;
mod dense;
mod patches;
mod plan;
mod winograd;

use crate::buffer::optional_chunks;
use crate::layout::Finish;
use crate::prefetch::Ahead;
use crate::unwritten::Unwritten;
use crate::{Cpu, Window};
use dense::AtPoints;
use plan::Plan;

/// The sizes of one call. Pairs are (height, width), and the weight is
/// `(filters, channels, height, width)`.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// The number of images.
    pub batch: usize,
    /// The channels of the input.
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
    /// The size of the output before any pooling, or `None` if the kernel does not fit.
    pub fn convolved(self) -> Option<(usize, usize)> {
        let along = |size: usize, kernel: usize| {
            let reach = self.dilation * kernel.checked_sub(1)? + 1;
            Some((size + 2 * self.padding).checked_sub(reach)?.checked_div(self.stride)? + 1)
        };
        let counts = [self.channels, self.filters, self.input.0, self.input.1, self.dilation];
        let size = along(self.input.0, self.kernel.0).zip(along(self.input.1, self.kernel.1));
        size.filter(|_| !counts.contains(&0))
    }

    /// Returns the output and, with pooling, each window's argmax for the backward pass.
    #[expect(unsafe_code)]
    pub fn forward(
        self,
        cpu: Cpu,
        input: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
    ) -> (Vec<f32>, Option<Vec<f32>>) {
        let (isa, plan) = (cpu.isa, Plan::new(self, cpu.isa));
        assert_eq!(input.len(), self.batch * plan.input_size);
        assert_eq!(weight.len(), self.filters * self.channels * self.kernel.0 * self.kernel.1);
        let (weight, finish) = (plan.pack_by_tap(weight), Finish { bias, relu: self.relu });
        let (pooled_size, output_size) = (plan.outputs * plan.width, plan.outputs * self.filters);
        let mut output = Unwritten::new(self.batch * output_size);
        let mut winners = self.pool.map(|_| Unwritten::new(self.batch * pooled_size));
        // A thread takes several consecutive groups of images, so that it knows what to prefetch.
        let (images, turn) = (plan.part(8 * cpu.threads), plan.images * plan.input_size);
        let parts =
            input.chunks(images * plan.input_size).zip(output.chunks_mut(images * output_size));
        cpu.for_cycles(plan.cycles).each_with(
            parts.zip(optional_chunks(winners.as_deref_mut(), images * pooled_size)),
            || {
                (
                    plan.padded_images(),
                    plan.convolved_images(),
                    plan.pooled_image(),
                    AtPoints::default(),
                )
            },
            |(padded, sums, pooled, at_points), ((input, output), winners)| {
                let (ahead, winners) = (Ahead::default(), winners.unwrap_or_default());
                for (number, output) in output.chunks_mut(plan.images * output_size).enumerate() {
                    let (first, count) = (number * plan.images, output.len() / output_size);
                    plan.pad(&input[number * turn..][..count * plan.input_size], padded);
                    ahead.clear();
                    ahead.add(output, 0, output.len());
                    ahead.add(input, (number + 1) * turn, turn);
                    ahead.add(winners, first * pooled_size, count * pooled_size);
                    plan.convolve((padded, count), &weight, sums, at_points, &ahead);
                    for (image, output) in output.chunks_mut(output_size).enumerate() {
                        let mut result = &sums[image * plan.pixels * plan.width..];
                        if let Some(windows) = &plan.windows {
                            windows.maxima(
                                isa,
                                result,
                                pooled,
                                &mut winners[(first + image) * pooled_size..][..pooled_size],
                            );
                            result = pooled;
                        }
                        plan.output_pixels().write_planes(isa, result, finish, output);
                    }
                }
            },
        );
        // SAFETY: `write_planes` has written each image's output, and `maxima` any winners.
        unsafe { (output.into_values(), winners.map(|it| it.into_values())) }
    }
}
