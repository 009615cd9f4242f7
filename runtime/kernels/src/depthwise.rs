//! A convolution in which each channel has its own filters.
//!
//! A padded plane is split into `stride²` smaller planes, in each of which neighbouring outputs
//! read neighbouring pixels. With output rows as wide as those planes, a tap is one offset for the
//! whole output.

use crate::buffer::{Aligned, bands};
use crate::simd::{MOST_LANES, Simd, with_simd};
use crate::unwritten::{Room, Unwritten};
use crate::{Backward, Convolution, Cpu, Gradients, Isa};

/// The vectors that are computed together.
const UNROLL: usize = 4;

pub struct Depthwise {
    shape: Convolution,
    groups: usize,
    output: (usize, usize),
    /// The size of each smaller plane.
    part: (usize, usize),
    taps: Vec<usize>,
}

impl Depthwise {
    /// `shape` is that of one group. It has one channel, and neither a ReLU nor a pooling.
    pub fn new(shape: Convolution, groups: usize) -> Depthwise {
        assert!(shape.channels == 1 && !shape.relu && shape.pool.is_none());
        let Convolution { input, kernel, stride, padding, dilation, .. } = shape;
        let part =
            ((input.0 + 2 * padding).div_ceil(stride), (input.1 + 2 * padding).div_ceil(stride));
        let output = shape.convolved().expect("the kernel fits");
        let mut plan = Depthwise { shape, groups, output, part, taps: Vec::new() };
        let tap = |tap| plan.place(tap / kernel.1 * dilation, tap % kernel.1 * dilation);
        plan.taps = (0..kernel.0 * kernel.1).map(tap).collect();
        plan
    }

    #[expect(unsafe_code)]
    pub fn forward(
        &self,
        cpu: Cpu,
        input: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
    ) -> Vec<f32> {
        let Convolution { batch, filters, input: (height, width), .. } = self.shape;
        assert_eq!(input.len(), batch * self.groups * height * width);
        let area = self.output.0 * self.output.1;
        let mut output = Unwritten::new(batch * self.groups * filters * area);
        let cpu = cpu.for_cycles(output.len() * self.taps.len() / 8);
        let count = crate::cpu::rows_per_piece(height * width);
        let tasks =
            output.chunks_mut(count * filters * area).zip(input.chunks(count * height * width));
        let scratch = || (Aligned::zeros(self.padded()), Aligned::zeros(self.padded()));
        cpu.each_with(tasks.enumerate(), scratch, |(padded, sums), (number, (output, input))| {
            let planes = output.chunks_mut(filters * area).zip(input.chunks(height * width));
            for (index, (output, plane)) in (number * count..).zip(planes) {
                self.pad(plane, padded);
                for (filter, output) in
                    (index % self.groups * filters..).zip(output.chunks_mut(area))
                {
                    let weight = &weight[filter * self.taps.len()..];
                    let sums = &mut sums[..self.flat()];
                    sums.fill(bias.map_or(0.0, |bias| bias[filter]));
                    add_taps(cpu.isa, padded, &self.taps, weight, sums);
                    for (to, from) in output.chunks_mut(self.output.1).zip(sums.chunks(self.part.1))
                    {
                        to.write_copy_of_slice(&from[..self.output.1]);
                    }
                }
            }
        });
        // SAFETY: each row of each output plane has been written.
        unsafe { output.into_values() }
    }

    #[expect(unsafe_code)]
    pub fn backward(&self, cpu: Cpu, given: Backward) -> Gradients {
        let Convolution { filters, input: (height, width), stride, .. } = self.shape;
        let (taps, area, part) =
            (self.taps.len(), self.output.0 * self.output.1, self.part.0 * self.part.1);
        let mut input = Unwritten::new(given.input.len());
        let (mut weight, mut bias) =
            (vec![0.0; given.weight.len()], vec![0.0; self.groups * filters]);
        let planes = bands(&mut input, self.groups * height * width, height * width);
        let tasks = weight.chunks_mut(filters * taps).zip(bias.chunks_mut(filters)).zip(planes);
        // The gradient of each smaller plane is a convolution of the output's, with its own taps.
        let mirrored = Vec::from_iter((0..stride * stride).map(|index| {
            let own = (0..taps).filter(|&tap| self.taps[tap] / part == index);
            own.map(|tap| (tap, part - self.taps[tap] % part)).unzip::<_, _, Vec<_>, Vec<_>>()
        }));
        let scratch = || ([(); 3].map(|()| Aligned::zeros(part + self.padded())), Vec::new());
        let cpu = cpu.for_cycles(given.gradient.len() * taps / 4);
        cpu.each_with(tasks.enumerate(), scratch, |scratch, (group, ((weight, bias), planes))| {
            let ([padded, gradient, sums], factors) = scratch;
            for (index, plane) in (group..).step_by(self.groups).zip(planes) {
                self.pad(&given.input[index * height * width..][..height * width], padded);
                sums.fill(0.0);
                for (filter, (weight, bias)) in
                    weight.chunks_mut(taps).zip(bias.iter_mut()).enumerate()
                {
                    let rows = given.gradient[(index * filters + filter) * area..][..area]
                        .chunks(self.output.1);
                    for (to, from) in gradient[part..].chunks_mut(self.part.1).zip(rows) {
                        to[..from.len()].copy_from_slice(from);
                    }
                    *bias += add_dots(
                        cpu.isa,
                        padded,
                        &self.taps,
                        &gradient[part..][..self.flat()],
                        weight,
                    );
                    for (index, (own, offsets)) in mirrored.iter().enumerate() {
                        factors.clear();
                        factors.extend(
                            own.iter()
                                .map(|tap| given.weight[(group * filters + filter) * taps + tap]),
                        );
                        add_taps(
                            cpu.isa,
                            gradient,
                            offsets,
                            factors,
                            &mut sums[index * part..][..part],
                        );
                    }
                }
                self.crop(sums, plane);
            }
        });
        // SAFETY: `crop` has written each plane.
        Gradients { input: Some(unsafe { input.into_values() }), weight, bias }
    }

    /// Where a pixel of the padded plane is.
    fn place(&self, row: usize, column: usize) -> usize {
        let stride = self.shape.stride;
        ((row % stride * stride + column % stride) * self.part.0 + row / stride) * self.part.1
            + column / stride
    }

    /// The length of an output plane whose rows are as wide as the smaller planes.
    fn flat(&self) -> usize {
        self.output.0 * self.part.1
    }

    /// The length of a buffer, with room for reads beyond the last pixel.
    fn padded(&self) -> usize {
        (self.shape.stride.pow(2) + 1) * self.part.0 * self.part.1 + UNROLL * MOST_LANES
    }

    fn pad(&self, plane: &[f32], padded: &mut [f32]) {
        let Convolution { input: (_, width), stride, padding, .. } = self.shape;
        for (row, from) in plane.chunks(width).enumerate() {
            if stride == 1 {
                padded[(row + padding) * self.part.1 + padding..][..width].copy_from_slice(from);
                continue;
            }
            for first in 0..stride.min(width) {
                let to = &mut padded[self.place(row + padding, first + padding)..];
                to.iter_mut()
                    .zip(from[first..].iter().step_by(stride))
                    .for_each(|(to, from)| *to = *from);
            }
        }
    }

    fn crop(&self, padded: &[f32], plane: &mut Room) {
        let Convolution { input: (_, width), stride, padding, .. } = self.shape;
        for (row, to) in plane.chunks_mut(width).enumerate() {
            if stride == 1 {
                to.write_copy_of_slice(&padded[(row + padding) * self.part.1 + padding..][..width]);
                continue;
            }
            for first in 0..stride.min(width) {
                let from = &padded[self.place(row + padding, first + padding)..];
                for (index, to) in to[first..].iter_mut().step_by(stride).enumerate() {
                    to.write(from[index]);
                }
            }
        }
    }
}

/// Adds `weights[tap] × from[taps[tap] + i]` to each `sums[i]`.
fn add_taps(isa: Isa, from: &[f32], taps: &[usize], weights: &[f32], sums: &mut [f32]) {
    with_simd!(isa, |simd| {
        let lanes = simd.lanes();
        for (number, sums) in sums.chunks_mut(UNROLL * lanes).enumerate() {
            let mut found = [simd.zero(); UNROLL];
            for (tap, &weight) in taps.iter().zip(weights) {
                let from = &from[number * UNROLL * lanes + tap..][..UNROLL * lanes];
                for (found, from) in found.iter_mut().zip(from.chunks_exact(lanes)) {
                    *found = simd.mul_add(simd.splat(weight), simd.load(from), *found);
                }
            }
            for (sums, found) in sums.chunks_mut(lanes).zip(found) {
                simd.store(sums, simd.add(simd.load(sums), found));
            }
        }
    });
}

/// Adds the product of `gradient` and `from` at each tap to `dots`, and returns the gradient's sum.
fn add_dots(isa: Isa, from: &[f32], taps: &[usize], gradient: &[f32], dots: &mut [f32]) -> f32 {
    with_simd!(isa, |simd| {
        for (taps, dots) in taps.chunks(3).zip(dots.chunks_mut(3)) {
            let rows: [_; 3] = std::array::from_fn(|at| &from[taps[at.min(taps.len() - 1)]..]);
            let mut found = [simd.zero(); 3];
            for (number, gradient) in gradient.chunks(simd.lanes()).enumerate() {
                let (start, gradient) = (number * simd.lanes(), simd.load(gradient));
                for (found, row) in found.iter_mut().zip(rows) {
                    *found =
                        simd.mul_add(gradient, simd.load(&row[start..][..simd.lanes()]), *found);
                }
            }
            for (dot, found) in dots.iter_mut().zip(found) {
                *dot += simd.sum(found);
            }
        }
        crate::sums::sum_of(simd, gradient)
    })
}
