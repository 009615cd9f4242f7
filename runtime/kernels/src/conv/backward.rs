//! The gradients of a convolution. If the output's gradient is mostly zeros, the matrix products
//! skip the zeros.

use std::ops::Range;
use std::sync::OnceLock;

use super::Convolution;
use super::dense::{AtPoints, Packed};
use super::patches::blocks;
use super::plan::Plan;
use crate::buffer::{Aligned, optional_chunks};
use crate::layout::{Finish, add_rows};
use crate::prefetch::Ahead;
use crate::sparse::Pattern;
use crate::unwritten::{Room, Unwritten};
use crate::{Backward, Cpu, Gradients};

/// How many patches the sparse product adds to the weight's gradient at a time.
const SPARSE_PATCHES: usize = 256;

impl Convolution {
    /// Computes the gradients. `winners` is the pooling argmax that [`Self::forward`] returned.
    pub fn backward(self, cpu: Cpu, given: Backward, winners: Option<&[f32]>) -> Gradients {
        self.backward_by(cpu, given, winners, |dense, sparse| sparse < dense)
    }

    /// `skips_zeros` chooses between the dense products and the sparse ones, given their estimated
    /// cycles.
    #[expect(unsafe_code)]
    pub(crate) fn backward_by(
        self,
        cpu: Cpu,
        given: Backward,
        winners: Option<&[f32]>,
        skips_zeros: fn(usize, usize) -> bool,
    ) -> Gradients {
        let plan = &Plan::new(self, cpu.isa);
        assert_eq!(given.input.len(), self.batch * plan.input_size);
        assert_eq!(given.gradient.len(), self.batch * plan.outputs * self.filters);
        let (dense_weight, sparse_weight, winners) =
            (OnceLock::new(), OnceLock::new(), winners.unwrap_or_default());
        let pass = Pass { plan, given, winners, skips_zeros, dense_weight, sparse_weight };
        // The batch is summed in parts that do not depend on the thread count, so the rounding does
        // not depend on it either.
        let wanted = (self.batch * plan.pixels / 1024).min((1 << 22) / given.weight.len());
        let images = plan.part(1 << wanted.clamp(2, 16).ilog2());
        let mut parts: Vec<Sums> =
            (0..self.batch.div_ceil(images)).map(|_| Sums::default()).collect();
        let mut input = given.wants_input.then(|| Unwritten::new(given.input.len()));
        cpu.for_cycles(plan.cycles).each_with(
            parts
                .iter_mut()
                .enumerate()
                .zip(optional_chunks(input.as_deref_mut(), images * plan.input_size)),
            || Scratch::new(plan, given.wants_input),
            |scratch, ((part, sums), input)| {
                sums.bias = vec![0.0; plan.width];
                let (start, end) = (part * images, self.batch.min((part + 1) * images));
                let mut inputs =
                    input.unwrap_or_default().chunks_mut(plan.images * plan.input_size);
                for first in (start..end).step_by(plan.images) {
                    pass.add(first..end.min(first + plan.images), scratch, sums, inputs.next());
                }
            },
        );
        let (weight, bias) = pass.total(parts);
        // SAFETY: the parts cover the batch, and `Pass::add` passes each image to `write_planes`.
        let input = input.map(|input| unsafe { input.into_values() });
        Gradients { input, weight, bias }
    }
}

/// What all threads share.
struct Pass<'a> {
    plan: &'a Plan,
    given: Backward<'a>,
    winners: &'a [f32],
    skips_zeros: fn(usize, usize) -> bool,
    /// The weight, packed by filter, for each kind of product.
    dense_weight: OnceLock<Packed>,
    sparse_weight: OnceLock<Aligned>,
}

/// One thread's scratch space for the current images.
struct Scratch {
    padded: Aligned,
    padded_gradient: Option<Aligned>,
    pooled: Aligned,
    /// The gradient of the convolved pixels.
    gradient: Aligned,
    by_pixel: Pattern,
    by_filter: Pattern,
    at_points: AtPoints,
    ahead: Ahead,
}

/// The gradients from one part of the batch. The dense and the sparse products each accumulate the
/// weight's gradient in their own packed layout.
#[derive(Default)]
struct Sums {
    dense: Option<Packed>,
    sparse: Option<Packed>,
    bias: Vec<f32>,
}

impl Scratch {
    fn new(plan: &Plan, wants_input: bool) -> Scratch {
        Scratch {
            padded: plan.padded_images(),
            padded_gradient: wants_input.then(|| plan.padded_images()),
            pooled: plan.pooled_image(),
            gradient: plan.convolved_images(),
            by_pixel: Pattern::default(),
            by_filter: Pattern::default(),
            at_points: AtPoints::default(),
            ahead: Ahead::default(),
        }
    }
}

impl Pass<'_> {
    /// Adds the gradients from `images` to `sums`, and writes their input gradient to `input`.
    fn add(
        &self,
        images: Range<usize>,
        scratch: &mut Scratch,
        sums: &mut Sums,
        input: Option<&mut Room>,
    ) {
        let (plan, count) = (self.plan, images.len());
        let nonzero = self.prepare(images.clone(), scratch, &mut sums.bias);
        plan.pad(
            &self.given.input[images.start * plan.input_size..images.end * plan.input_size],
            &mut scratch.padded,
        );
        scratch.padded_gradient.iter_mut().for_each(|padded| padded.fill(0.0));
        self.prefetch_next(images.end, input.as_deref().unwrap_or_default(), &scratch.ahead);

        let pixels = count * plan.pixels;
        let rows = [pixels.div_ceil(SPARSE_PATCHES) * plan.shape.filters, pixels];
        let total = |cycles: [usize; 2]| cycles[0] + if input.is_some() { cycles[1] } else { 0 };
        let sparse = rows.map(|rows| plan.patches.sparse_cycles(nonzero, rows));
        let finding_zeros = pixels * (10 + plan.width / 4);
        if (self.skips_zeros)(total(plan.dense_cycles(count)), total(sparse) + finding_zeros) {
            let sums = sums.sparse.get_or_insert_with(|| vec![plan.patches.zeros_by_filter()]);
            self.add_sparsely(pixels, scratch, &mut sums[0]);
        } else {
            let Scratch { padded, padded_gradient, gradient, at_points, ahead, .. } = scratch;
            let weight =
                || self.dense_weight.get_or_init(|| plan.pack_by_filter(self.given.weight));
            let input = padded_gradient.as_deref_mut().map(|result| (weight(), result));
            let sums = sums.dense.get_or_insert_with(|| plan.zeros_by_tap());
            plan.add_gradients((padded, count), gradient, sums, input, at_points, ahead);
        }
        if let Some((input, padded)) = input.zip(scratch.padded_gradient.as_deref()) {
            for (image, padded) in
                input.chunks_mut(plan.input_size).zip(padded.chunks(plan.padded_size))
            {
                plan.input_pixels().write_planes(plan.isa, padded, Finish::default(), image);
            }
        }
    }

    /// Backpropagates the gradient of `images` through the ReLU, the bias and the pooling. Returns
    /// the number of non-zero elements.
    fn prepare(&self, images: Range<usize>, scratch: &mut Scratch, bias: &mut [f32]) -> usize {
        let (plan, isa) = (self.plan, self.plan.isa);
        let size = plan.outputs * plan.shape.filters;
        let mut nonzero = 0;
        for (image, convolved) in images.zip(scratch.gradient.chunks_mut(plan.pixels * plan.width))
        {
            let output = plan.shape.relu.then(|| &self.given.output[image * size..]);
            let pixels =
                if plan.windows.is_some() { &mut scratch.pooled[..] } else { &mut *convolved };
            plan.output_pixels().read_gated(
                isa,
                &self.given.gradient[image * size..],
                output,
                plan.outputs,
                pixels,
            );
            nonzero += add_rows(isa, pixels, bias);
            if let Some(windows) = &plan.windows {
                let winners = &self.winners[image * scratch.pooled.len()..];
                windows.spread(isa, &scratch.pooled, Some(winners), convolved);
            }
        }
        nonzero
    }

    /// Queues prefetches for the memory that is used after the products: `result`, and then the
    /// images from `next` on.
    fn prefetch_next(&self, next: usize, result: &Room, ahead: &Ahead) {
        let (plan, Backward { input, output, gradient, .. }) = (self.plan, self.given);
        let size = plan.outputs * plan.shape.filters;
        ahead.clear();
        ahead.add(result, 0, result.len());
        for (values, size) in [
            (gradient, size),
            (output, size),
            (input, plan.input_size),
            (self.winners, plan.outputs * plan.width),
        ] {
            ahead.add(values, next * size, plan.images * size);
        }
    }

    fn add_sparsely(&self, pixels: usize, scratch: &mut Scratch, sums: &mut [f32]) {
        let (plan, Scratch { padded, padded_gradient, gradient, by_pixel, by_filter, ahead, .. }) =
            (self.plan, scratch);
        by_pixel.find(plan.isa, &gradient[..pixels * plan.width], plan.width);
        for range in blocks(pixels, SPARSE_PATCHES, 64) {
            by_filter.transpose(plan.isa, by_pixel, range.start, range.len());
            let gradient = &gradient[range.start * plan.width..];
            plan.patches.block(range, ahead).add_sparse_weight_gradient(
                padded,
                (gradient, by_filter),
                sums,
            );
        }
        if let Some(result) = padded_gradient {
            let weight =
                self.sparse_weight.get_or_init(|| plan.patches.pack_by_filter(self.given.weight));
            plan.patches.block(0..pixels, ahead).add_sparse_input_gradient(
                (gradient, by_pixel),
                weight,
                result,
            );
        }
    }

    /// The gradients of the weight and of the bias.
    fn total(&self, mut parts: Vec<Sums>) -> (Vec<f32>, Vec<f32>) {
        let add = |total: &mut [f32], part: &[f32]| {
            total.iter_mut().zip(part).for_each(|(total, part)| *total += part)
        };
        let add_packed = |mut total: Packed, part: Packed| {
            total.iter_mut().zip(&part).for_each(|(total, part)| add(total, part));
            total
        };
        let mut weight = vec![0.0; self.given.weight.len()];
        if let Some(sums) = parts.iter_mut().filter_map(|part| part.dense.take()).reduce(add_packed)
        {
            add(&mut weight, &self.plan.unpack_gradient(&sums));
        }
        if let Some(sums) =
            parts.iter_mut().filter_map(|part| part.sparse.take()).reduce(add_packed)
        {
            add(&mut weight, &self.plan.patches.unpack_by_filter(&sums[0]));
        }
        let mut bias = vec![0.0; self.plan.shape.filters];
        parts.iter().for_each(|part| add(&mut bias, &part.bias));
        (weight, bias)
    }
}
