//! Batch normalisation, fused with a residual addition and a ReLU.
//!
//! A thread runs every pass over one channel of all images, so only the first pass reads from main
//! memory.

use crate::buffer::bands;
use crate::hints::prefetch;
use crate::simd::{Simd, with_simd};
use crate::unwritten::{Room, Unwritten};
use crate::{Backward, Cpu, Gradients};

/// The statistics of one channel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistic {
    pub mean: f32,
    /// The mean squared distance from the mean.
    pub variance: f32,
}

/// The sizes of one call, all non-zero.
#[derive(Clone, Copy, Debug)]
pub struct Normalisation {
    /// The number of examples.
    pub batch: usize,
    /// The number of channels in an example.
    pub channels: usize,
    /// The values in each channel of an example.
    pub area: usize,
    /// What is added to the variance.
    pub epsilon: f64,
    /// Whether the statistics are computed from the batch instead of supplied by the caller.
    pub measures: bool,
    /// Whether a ReLU comes last.
    pub relu: bool,
}

impl Normalisation {
    /// Computes the output, with `shortcut` added before the ReLU. Overwrites `statistics` if
    /// `measures` is set.
    #[expect(unsafe_code)]
    pub fn forward(
        self,
        cpu: Cpu,
        input: &[f32],
        (weight, bias): (&[f32], &[f32]),
        shortcut: Option<&[f32]>,
        statistics: &mut [Statistic],
    ) -> Vec<f32> {
        assert_eq!(
            (input.len(), statistics.len()),
            (self.batch * self.channels * self.area, self.channels)
        );
        let mut output = Unwritten::new(input.len());
        let channels = self.by_channel(&mut output).into_iter().zip(statistics).enumerate();
        cpu.for_cycles(input.len()).each(channels, |(channel, (planes, statistic))| {
            with_simd!(cpu.isa, |simd| {
                if self.measures {
                    *statistic = self.measure(simd, input, channel);
                }
                let (mean, bias) = (simd.splat(statistic.mean), simd.splat(bias[channel]));
                let scale = simd.splat(weight[channel] * self.inverse_spread(*statistic));
                for (image, output) in planes.into_iter().enumerate() {
                    let input = self.plane(input, image, channel);
                    let shortcut = shortcut.map(|shortcut| self.plane(shortcut, image, channel));
                    for at in (0..self.area).step_by(simd.lanes()) {
                        self.prefetch_next(output, at);
                        let mut value =
                            simd.mul_add(simd.sub(simd.load(&input[at..]), mean), scale, bias);
                        if let Some(shortcut) = shortcut {
                            self.prefetch_next(shortcut, at);
                            value = simd.add(value, simd.load(&shortcut[at..]));
                        }
                        simd.put(
                            &mut output[at..],
                            if self.relu { simd.gate(value, value) } else { value },
                        );
                    }
                }
            });
        });
        // SAFETY: there is a task for each channel, which writes that plane of every image.
        unsafe { output.into_values() }
    }

    /// Returns the gradients, always including the input's, and the shortcut's gradient if it is
    /// requested. If there was no shortcut, `given.output` may be empty: recomputing the output is
    /// faster than reading it.
    #[expect(unsafe_code)]
    pub fn backward(
        self,
        cpu: Cpu,
        given: Backward,
        (bias, statistics): (&[f32], &[Statistic]),
        wants_shortcut: bool,
    ) -> (Gradients, Option<Vec<f32>>) {
        let length = given.input.len();
        assert_eq!(length, self.batch * self.channels * self.area);
        let (mut input, mut shortcut) =
            (Unwritten::new(length), wants_shortcut.then(|| Unwritten::new(length)));
        let mut shortcuts = shortcut.as_mut().map(|all| self.by_channel(all)).unwrap_or_default();
        shortcuts.resize_with(self.channels, Vec::new);
        let mut sums = vec![(0.0, 0.0); self.channels];
        let channels = self.by_channel(&mut input).into_iter().zip(shortcuts).zip(&mut sums);
        cpu.for_cycles(length).each(channels.enumerate(), |(channel, (results, sums))| {
            let known = (bias[channel], statistics[channel]);
            *sums = with_simd!(cpu.isa, |simd| self
                .backward_channel(simd, given, channel, known, results));
        });
        let (weight, bias) = sums.into_iter().unzip();
        // SAFETY: there is a task for each channel, which writes that plane of every image in both
        // buffers.
        let (input, shortcut) =
            unsafe { (input.into_values(), shortcut.map(|it| it.into_values())) };
        (Gradients { input: Some(input), weight, bias }, shortcut)
    }

    /// Writes the gradients of the input and of any shortcut, and returns those of the weight and
    /// the bias.
    #[inline(always)]
    fn backward_channel<S: Simd>(
        self,
        simd: S,
        given: Backward,
        channel: usize,
        (bias, statistic): (f32, Statistic),
        (results, mut shortcuts): (Vec<&mut Room>, Vec<&mut Room>),
    ) -> (f32, f32) {
        let inverse_spread = self.inverse_spread(statistic);
        let scale = given.weight[channel] * inverse_spread;
        let line = Line {
            mean: simd.splat(statistic.mean),
            scale: simd.splat(scale),
            bias: simd.splat(bias),
        };
        let planes = |image: usize| Planes {
            input: self.plane(given.input, image, channel),
            gradient: self.plane(given.gradient, image, channel),
            output: (!given.output.is_empty()).then(|| self.plane(given.output, image, channel)),
            relu: self.relu,
        };
        let mut totals = [simd.zero(); 2];
        for planes in (0..self.batch).map(planes) {
            let mut sums = [simd.zero(); 2];
            for at in (0..self.area).step_by(S::LANES) {
                for plane in [planes.input, planes.gradient, planes.output.unwrap_or(planes.input)]
                {
                    self.prefetch_next(plane, at);
                }
                let (centred, gradient) = planes.read(simd, at, &line);
                sums = [simd.mul_add(gradient, centred, sums[0]), simd.add(sums[1], gradient)];
            }
            totals = [simd.add(totals[0], sums[0]), simd.add(totals[1], sums[1])];
        }
        let (weight, bias) =
            (simd.total(totals[0]) as f32 * inverse_spread, simd.total(totals[1]) as f32);

        // Batch statistics also depend on the input.
        let share = if self.measures { -scale / (self.batch * self.area) as f32 } else { 0.0 };
        let (offset, slope) =
            (simd.splat(share * bias), simd.splat(share * weight * inverse_spread));
        for (image, result) in results.into_iter().enumerate() {
            let (planes, mut shortcut) = (planes(image), shortcuts.get_mut(image));
            for at in (0..self.area).step_by(S::LANES) {
                let (centred, gradient) = planes.read(simd, at, &line);
                self.prefetch_next(result, at);
                simd.put(
                    &mut result[at..],
                    simd.mul_add(gradient, line.scale, simd.mul_add(centred, slope, offset)),
                );
                if let Some(shortcut) = &mut shortcut {
                    self.prefetch_next(shortcut, at);
                    simd.put(&mut shortcut[at..], gradient);
                }
            }
        }
        (weight, bias)
    }

    /// Uses two passes, so that a large mean does not swamp a small variance.
    #[inline(always)]
    fn measure<S: Simd>(self, simd: S, input: &[f32], channel: usize) -> Statistic {
        let count = (self.batch * self.area) as f64;
        let mut total = simd.zero();
        for image in 0..self.batch {
            let mut sum = simd.zero();
            for values in self.plane(input, image, channel).chunks(S::LANES) {
                self.prefetch_next(values, 0);
                sum = simd.add(sum, simd.load(values));
            }
            total = simd.add(total, sum);
        }
        let mean = (simd.total(total) / count) as f32;
        let mut total = simd.zero();
        for image in 0..self.batch {
            let mut sum = simd.zero();
            for values in self.plane(input, image, channel).chunks(S::LANES) {
                let centred = simd.sub(simd.load_or(values, mean), simd.splat(mean));
                sum = simd.mul_add(centred, centred, sum);
            }
            total = simd.add(total, sum);
        }
        Statistic { mean, variance: (simd.total(total) / count) as f32 }
    }

    /// The hardware prefetcher does not predict the jump to the same plane of the next image.
    #[inline(always)]
    fn prefetch_next<T>(self, plane: &[T], at: usize) {
        let images = if self.area < 256 { 4 } else { 1 };
        prefetch(plane.as_ptr().wrapping_add(at + images * self.channels * self.area).addr());
    }

    fn inverse_spread(self, statistic: Statistic) -> f32 {
        1.0 / (statistic.variance + self.epsilon as f32).sqrt()
    }

    #[inline(always)]
    fn plane(self, values: &[f32], image: usize, channel: usize) -> &[f32] {
        &values[(image * self.channels + channel) * self.area..][..self.area]
    }

    fn by_channel(self, values: &mut Room) -> Vec<Vec<&mut Room>> {
        bands(values, self.channels * self.area, self.area)
    }
}

/// The affine map that normalises one channel: `(x - mean) × scale + bias`.
struct Line<Vector> {
    mean: Vector,
    scale: Vector,
    bias: Vector,
}

/// One channel of one image, in the backward pass.
struct Planes<'a> {
    input: &'a [f32],
    gradient: &'a [f32],
    output: Option<&'a [f32]>,
    relu: bool,
}

impl Planes<'_> {
    /// Returns the centred input, and the gradient backpropagated through the ReLU.
    #[inline(always)]
    fn read<S: Simd>(&self, simd: S, at: usize, line: &Line<S::Vector>) -> (S::Vector, S::Vector) {
        let (centred, gradient) =
            (simd.sub(simd.load(&self.input[at..]), line.mean), simd.load(&self.gradient[at..]));
        let output = match self.output {
            Some(output) => simd.load(&output[at..]),
            None => simd.mul_add(centred, line.scale, line.bias),
        };
        (centred, if self.relu { simd.gate(output, gradient) } else { gradient })
    }
}
