//! The gradients of a convolution.
//!
//! Each is one product: the patches, transposed, times the output's gradient gives the weight's, and the output's
//! gradient times the weight gives the patches', which are added up where they overlap. Where that gradient is mostly
//! zeros, the products skip them.

use super::Convolution;
use super::plan::Plan;
use crate::activation::gate;
use crate::buffer::{Aligned, offsets, optional_chunks, row_stride, unwritten};
use crate::layout::{Finish, Pixels, add_rows};
use crate::product::{Product, Table};
use crate::sparse::{Pattern, SparseProduct};
use crate::{Backward, Cpu, Gradients};

/// How many pixels go into the weight's gradient at a time. Their patches should stay in the first-level cache.
const BLOCK: usize = 128;

impl Convolution {
    /// `winners` is what [`Self::forward`] gave beside the output.
    pub fn backward(self, cpu: Cpu, given: Backward, winners: Option<&[f32]>) -> Gradients {
        self.backward_by(cpu, given, winners, |dense, sparse| sparse < dense)
    }

    /// `skips_zeros` chooses between the dense product and the sparse one, given their estimated cycles.
    pub(crate) fn backward_by(
        self,
        cpu: Cpu,
        given: Backward,
        winners: Option<&[f32]>,
        skips_zeros: fn(usize, usize) -> bool,
    ) -> Gradients {
        let pass = Pass::new(Plan::new(self, cpu.isa), given, winners, skips_zeros);
        let plan = &pass.plan;
        assert_eq!(given.gradient.len(), self.batch * plan.outputs * self.filters);
        // The batch is summed in parts that do not depend on the threads, so neither does the rounding.
        let wanted = (self.batch * plan.pixels / 512).min((1 << 23) / given.weight.len());
        let images = self
            .batch
            .div_ceil(1 << wanted.clamp(2, 16).ilog2())
            .max(1)
            .next_multiple_of(plan.images);
        let mut parts: Vec<Sums> =
            (0..self.batch.div_ceil(images)).map(|_| Sums::default()).collect();
        let mut input = given.wants_input.then(|| unwritten(given.input.len()));
        cpu.for_cycles(plan.cycles).each_with(
            parts.iter_mut().enumerate().zip(optional_chunks(&mut input, images * plan.input_size)),
            || Scratch::new(plan),
            |scratch, ((part, sums), mut input)| {
                sums.bias = vec![0.0; plan.width];
                let (start, end) = (part * images, self.batch.min((part + 1) * images));
                for first in (start..end).step_by(plan.images) {
                    let count = plan.images.min(end - first);
                    let nonzero = pass.prepare(first, count, scratch, sums);
                    pass.add_weight_gradient(first, count, nonzero, scratch, sums);
                    if let Some(input) = &mut input {
                        let input = &mut input[(first - start) * plan.input_size..];
                        pass.write_input_gradient(count, nonzero, scratch, input);
                    }
                }
            },
        );
        let (weight, bias) = pass.total(parts);
        Gradients { input, weight, bias }
    }
}

/// What all threads share.
struct Pass<'a> {
    plan: Plan,
    given: Backward<'a>,
    winners: Option<&'a [f32]>,
    skips_zeros: fn(usize, usize) -> bool,
    /// Where the vectors that cover a patch start, and each weight's place among their lanes.
    patch_vectors: Vec<usize>,
    lane_of_weight: Vec<usize>,
    /// The weight in that form, with a row every `stride` values, and the offsets of its rows and vectors.
    weight: Aligned,
    stride: usize,
    filter_rows: Vec<usize>,
    vectors: Vec<usize>,
    /// The offsets of [`Sums::by_tap`]'s rows and vectors.
    tap_rows: Vec<usize>,
    filter_vectors: Vec<usize>,
}

/// What a thread knows of the images at hand.
struct Scratch {
    padded: Aligned,
    padded_gradient: Option<Aligned>,
    gated: Vec<f32>,
    pooled: Aligned,
    /// The gradient of the convolved pixels.
    gradient: Aligned,
    by_pixel: Pattern,
    has_pattern: bool,
    by_filter: Pattern,
}

/// The gradients from one part of the batch. The dense and the sparse product each leave the weight's in their order.
#[derive(Default)]
struct Sums {
    by_tap: Option<Aligned>,
    by_filter: Option<Aligned>,
    bias: Vec<f32>,
}

impl Scratch {
    fn new(plan: &Plan) -> Scratch {
        Scratch {
            padded: plan.padded_images(),
            padded_gradient: None,
            gated: unwritten(plan.outputs * plan.shape.filters),
            pooled: Aligned::zeros(plan.windows.as_ref().map_or(0, |_| plan.outputs * plan.width)),
            gradient: Aligned::zeros(plan.rows.len() * plan.width),
            by_pixel: Pattern::default(),
            has_pattern: false,
            by_filter: Pattern::default(),
        }
    }

    fn find_pattern(&mut self, plan: &Plan, pixels: usize) {
        if !std::mem::replace(&mut self.has_pattern, true) {
            self.by_pixel.find(plan.isa, &self.gradient[..pixels * plan.width], plan.width);
        }
    }
}

impl<'a> Pass<'a> {
    fn new(
        plan: Plan,
        given: Backward<'a>,
        winners: Option<&'a [f32]>,
        skips_zeros: fn(usize, usize) -> bool,
    ) -> Self {
        let (lanes, filters) = (plan.isa.lanes(), plan.shape.filters);
        let (patch_vectors, lane_of_weight) = plan.patch_vectors();
        let stride = row_stride(patch_vectors.len() * lanes, lanes);
        let mut weight = Aligned::zeros(if given.wants_input { filters * stride } else { 0 });
        for (row, filter) in weight.chunks_mut(stride).zip(given.weight.chunks(plan.taps.len())) {
            lane_of_weight.iter().zip(filter).for_each(|(&lane, &value)| row[lane] = value);
        }
        Pass {
            filter_rows: offsets(filters, stride),
            vectors: offsets(patch_vectors.len(), lanes),
            tap_rows: offsets(plan.taps.len(), plan.width),
            filter_vectors: offsets(plan.width / lanes, lanes),
            plan,
            given,
            winners,
            skips_zeros,
            patch_vectors,
            lane_of_weight,
            weight,
            stride,
        }
    }

    /// Takes the gradient of `count` images back through the ReLU, the bias and the pooling. Counts what is not zero.
    fn prepare(&self, first: usize, count: usize, scratch: &mut Scratch, sums: &mut Sums) -> usize {
        let (plan, isa) = (&self.plan, self.plan.isa);
        let size = plan.outputs * plan.shape.filters;
        let mut nonzero = 0;
        for (image, convolved) in
            (first..first + count).zip(scratch.gradient.chunks_mut(plan.pixels * plan.width))
        {
            let mut gradient = &self.given.gradient[image * size..][..size];
            if plan.shape.relu {
                gate(isa, &self.given.output[image * size..], gradient, &mut scratch.gated);
                gradient = &scratch.gated;
            }
            let pixels =
                if plan.windows.is_some() { &mut scratch.pooled[..] } else { &mut *convolved };
            plan.output_pixels().read_planes(isa, gradient, plan.outputs, pixels);
            nonzero += add_rows(isa, pixels, &mut sums.bias);
            if let Some(windows) = &plan.windows {
                let winners =
                    &self.winners.expect("pooling has winners")[image * scratch.pooled.len()..];
                windows.spread(isa, &scratch.pooled, Some(winners), convolved);
            }
        }
        scratch.has_pattern = false;
        nonzero
    }

    /// The cycles that a sparse product takes for its sums, and for adding them to `rows` rows.
    fn sparse_cycles(&self, nonzero: usize, rows: usize) -> usize {
        nonzero * (2 * self.vectors.len() + 4) + rows * (3 * self.vectors.len() + 20)
    }

    fn add_weight_gradient(
        &self,
        first: usize,
        count: usize,
        nonzero: usize,
        scratch: &mut Scratch,
        sums: &mut Sums,
    ) {
        let (plan, isa, pixels) = (&self.plan, self.plan.isa, count * self.plan.pixels);
        plan.pad(
            &self.given.input[first * plan.input_size..][..count * plan.input_size],
            &mut scratch.padded,
        );
        let blocks = pixels.div_ceil(BLOCK);
        let block = pixels.div_ceil(blocks);
        let dense = pixels * plan.taps.len() * self.filter_vectors.len();
        let is_sparse =
            (self.skips_zeros)(dense, self.sparse_cycles(nonzero, blocks * plan.shape.filters));
        if is_sparse {
            scratch.find_pattern(plan, pixels);
        }
        for (index, patches) in plan.patches[..pixels].chunks(block).enumerate() {
            let (values, gradient) =
                (&scratch.padded[..], &scratch.gradient[index * block * plan.width..]);
            if is_sparse {
                scratch.by_filter.transpose(isa, &scratch.by_pixel, index * block, patches.len());
                let sums = sums
                    .by_filter
                    .get_or_insert_with(|| Aligned::zeros(plan.shape.filters * self.stride));
                let right = Table { values, rows: patches, columns: &self.patch_vectors };
                SparseProduct {
                    left: gradient,
                    strides: (1, plan.width),
                    pattern: &scratch.by_filter,
                    right,
                }
                .add_to(
                    isa,
                    Table { values: sums, rows: &self.filter_rows, columns: &self.vectors },
                );
            } else {
                let sums =
                    sums.by_tap.get_or_insert_with(|| Aligned::zeros(plan.taps.len() * plan.width));
                let left = Table { values, rows: &plan.taps, columns: patches };
                Product { left, right: gradient, stride: plan.width }.add_to(
                    isa,
                    Table { values: sums, rows: &self.tap_rows, columns: &self.filter_vectors },
                );
            }
        }
    }

    fn write_input_gradient(
        &self,
        count: usize,
        nonzero: usize,
        scratch: &mut Scratch,
        input: &mut [f32],
    ) {
        let (plan, isa, pixels) = (&self.plan, self.plan.isa, count * self.plan.pixels);
        let dense = pixels * (plan.shape.filters + 3) * self.vectors.len();
        let is_sparse = (self.skips_zeros)(dense, self.sparse_cycles(nonzero, pixels));
        if is_sparse {
            scratch.find_pattern(plan, pixels);
        }
        let padded = scratch.padded_gradient.get_or_insert_with(|| plan.padded_images());
        padded.fill(0.0);
        let target = Table {
            values: &mut padded[..],
            rows: &plan.patches[..pixels],
            columns: &self.patch_vectors,
        };
        if is_sparse {
            let right =
                Table { values: &self.weight[..], rows: &self.filter_rows, columns: &self.vectors };
            SparseProduct {
                left: &scratch.gradient,
                strides: (plan.width, 1),
                pattern: &scratch.by_pixel,
                right,
            }
            .add_to(isa, target);
        } else {
            let filters = offsets(plan.shape.filters, 1);
            let left = Table {
                values: &scratch.gradient[..],
                rows: &plan.rows[..pixels],
                columns: &filters,
            };
            Product { left, right: &self.weight, stride: self.stride }.add_to(isa, target);
        }
        for (image, padded) in
            input.chunks_mut(plan.input_size).zip(padded.chunks(plan.padded_size)).take(count)
        {
            plan.input_pixels().write_planes(isa, padded, Finish::default(), image);
        }
    }

    /// The gradients of the weight and of the bias.
    fn total(&self, mut parts: Vec<Sums>) -> (Vec<f32>, Vec<f32>) {
        let (plan, filters) = (&self.plan, self.plan.shape.filters);
        let add = |mut total: Aligned, part: Aligned| {
            total.iter_mut().zip(&part[..]).for_each(|(total, part)| *total += part);
            total
        };
        let mut weight = vec![0.0; self.given.weight.len()];
        if let Some(sums) = parts.iter_mut().filter_map(|part| part.by_tap.take()).reduce(add) {
            let places: Vec<usize> =
                plan.tap_of_weight.iter().map(|&tap| self.tap_rows[tap]).collect();
            Pixels { places: &places, channels: filters }.write_planes(
                plan.isa,
                &sums,
                Finish::default(),
                &mut weight,
            );
        }
        if let Some(sums) = parts.iter_mut().filter_map(|part| part.by_filter.take()).reduce(add) {
            for (filter, row) in weight.chunks_mut(plan.taps.len()).zip(sums.chunks(self.stride)) {
                filter
                    .iter_mut()
                    .zip(&self.lane_of_weight)
                    .for_each(|(total, &lane)| *total += row[lane]);
            }
        }
        let bias = (0..filters).map(|filter| parts.iter().map(|part| part.bias[filter]).sum());
        (weight, bias.collect())
    }
}
