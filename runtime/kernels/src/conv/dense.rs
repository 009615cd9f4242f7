//! The dense products, which skip no zeros. They use Winograd's method if the plan selects it, and
//! otherwise direct convolution.

use super::patches::{Patches, blocks};
use super::plan::{Plan, TILES_AT_ONCE};
use super::winograd::{Way, Winograd};
use crate::buffer::Aligned;
use crate::prefetch::Ahead;

/// How many patches are added to the weight's gradient at a time. They should fit in the L1 cache.
const PATCHES_AT_ONCE: usize = 128;

/// A weight or its gradient, in one of the packed layouts. It has one part for each Winograd point,
/// or a single part for direct convolution.
pub(super) type Packed = Vec<Aligned>;

/// One thread's values at Winograd's points.
#[derive(Default)]
pub(super) struct AtPoints {
    inputs: Option<Aligned>,
    outputs: Option<Aligned>,
    input_gradients: Option<Aligned>,
}

fn room(buffer: &mut Option<Aligned>, length: usize) -> &mut [f32] {
    buffer.get_or_insert_with(|| Aligned::zeros(length))
}

impl Plan {
    fn pack(&self, weight: &[f32], pack: fn(&Patches, &[f32]) -> Aligned) -> Packed {
        match &self.winograd {
            Some((winograd, patches)) => {
                winograd.split_weight(weight).iter().map(|part| pack(patches, part)).collect()
            }
            None => vec![pack(&self.patches, weight)],
        }
    }

    pub(super) fn pack_by_tap(&self, weight: &[f32]) -> Packed {
        self.pack(weight, Patches::pack_by_tap)
    }

    pub(super) fn pack_by_filter(&self, weight: &[f32]) -> Packed {
        self.pack(weight, Patches::pack_by_filter)
    }

    pub(super) fn zeros_by_tap(&self) -> Packed {
        match &self.winograd {
            Some((winograd, patches)) => {
                (0..winograd.points).map(|_| patches.zeros_by_tap()).collect()
            }
            None => vec![self.patches.zeros_by_tap()],
        }
    }

    pub(super) fn unpack_gradient(&self, packed: &Packed) -> Vec<f32> {
        match &self.winograd {
            Some((winograd, patches)) => winograd.join_weight(
                &packed.iter().map(|part| patches.unpack_by_tap(part)).collect::<Vec<_>>(),
            ),
            None => self.patches.unpack_by_tap(&packed[0]),
        }
    }

    /// The estimated cycles that `count` images cost for the weight's gradient and for the input's.
    pub(super) fn dense_cycles(&self, count: usize) -> [usize; 2] {
        match &self.winograd {
            // A quarter more, for the transforms.
            Some((winograd, patches)) => patches
                .dense_cycles()
                .map(|each| each * winograd.points * self.tiles(winograd, count).1 * 5 / 4),
            None => self.patches.dense_cycles().map(|each| each * count * self.pixels),
        }
    }

    /// How many tiles the input and the output of `count` images have.
    fn tiles(&self, Winograd { inputs, outputs, .. }: &Winograd, count: usize) -> (usize, usize) {
        (inputs.places.len() / self.images * count, outputs.places.len() / self.images * count)
    }

    /// Sets the `sums` of the `count` images in `padded`.
    pub(super) fn convolve(
        &self,
        (padded, count): (&[f32], usize),
        by_tap: &Packed,
        sums: &mut [f32],
        scratch: &mut AtPoints,
        ahead: &Ahead,
    ) {
        let Some((winograd, patches)) = &self.winograd else {
            return self
                .patches
                .block(0..count * self.pixels, ahead)
                .convolve(padded, &by_tap[0], sums);
        };
        let (strides, tiles) =
            ((winograd.inputs.stride, winograd.outputs.stride), self.tiles(winograd, count));
        let inputs = room(&mut scratch.inputs, winograd.points * strides.0);
        let outputs = room(&mut scratch.outputs, winograd.points * strides.1);
        winograd.transform_inputs(tiles.0, Way::ToPoints { pixels: padded, points: inputs });
        for range in blocks(tiles.1, TILES_AT_ONCE, 18) {
            let block = patches.block(range.clone(), ahead);
            for ((inputs, outputs), weight) in
                inputs.chunks(strides.0).zip(outputs.chunks_mut(strides.1)).zip(by_tap)
            {
                block.convolve(inputs, weight, outputs);
            }
            winograd.transform_outputs(range, Way::ToPixels { points: outputs, pixels: sums });
        }
    }

    /// Accumulates the weight's gradient in `by_tap`. If `input` gives the weight packed by filter,
    /// also accumulates the padded images' gradient.
    pub(super) fn add_gradients(
        &self,
        (padded, count): (&[f32], usize),
        gradient: &[f32],
        by_tap: &mut Packed,
        input: Option<(&Packed, &mut [f32])>,
        scratch: &mut AtPoints,
        ahead: &Ahead,
    ) {
        let Some((winograd, patches)) = &self.winograd else {
            for range in blocks(count * self.pixels, PATCHES_AT_ONCE, 1) {
                let gradient = &gradient[range.start * self.width..];
                self.patches.block(range, ahead).add_weight_gradient(
                    padded,
                    gradient,
                    &mut by_tap[0],
                );
            }
            if let Some((by_filter, result)) = input {
                self.patches.block(0..count * self.pixels, ahead).add_input_gradient(
                    gradient,
                    &by_filter[0],
                    result,
                );
            }
            return;
        };
        let (strides, tiles) =
            ((winograd.inputs.stride, winograd.outputs.stride), self.tiles(winograd, count));
        let inputs = room(&mut scratch.inputs, winograd.points * strides.0);
        let outputs = room(&mut scratch.outputs, winograd.points * strides.1);
        let results =
            room(&mut scratch.input_gradients, if input.is_some() { inputs.len() } else { 0 });
        results.fill(0.0);
        winograd.transform_inputs(tiles.0, Way::ToPoints { pixels: padded, points: inputs });
        for range in blocks(tiles.1, TILES_AT_ONCE, 8) {
            winograd.transform_outputs(
                range.clone(),
                Way::ToPoints { pixels: gradient, points: outputs },
            );
            let block = patches.block(range, ahead);
            for (point, gradient) in outputs.chunks(strides.1).enumerate() {
                block.add_weight_gradient(
                    &inputs[point * strides.0..],
                    gradient,
                    &mut by_tap[point],
                );
                if let Some((by_filter, _)) = &input {
                    block.add_input_gradient(
                        gradient,
                        &by_filter[point],
                        &mut results[point * strides.0..],
                    );
                }
            }
        }
        if let Some((_, pixels)) = input {
            winograd.transform_inputs(tiles.0, Way::ToPixels { points: results, pixels });
        }
    }
}
