//! Outputs and targets that can be concatenated across batches and workers.

use candle_core::{Device, Result, Tensor};
use kale_macros::RuntimeStore;

/// A model's outputs for some examples, and their targets.
#[derive(Clone, RuntimeStore)]
#[store(stable)]
pub(super) struct Predictions {
    pub outputs: Tensor,
    pub targets: Tensor,
}

/// The shapes and types of one example's outputs and targets.
pub(super) type Form = String;

impl Predictions {
    pub fn examples(&self) -> usize {
        self.targets.dims().first().copied().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        [&self.outputs, &self.targets]
            .iter()
            .map(|it| it.elem_count() * it.dtype().size_in_bytes())
            .sum()
    }

    /// The relative error that rounding may cause in a score or in its gradient. `usual` applies
    /// unless the outputs have less than single precision.
    pub fn tolerance(&self, usual: f64) -> f64 {
        if self.outputs.dtype().size_in_bytes() < 4 { 2e-2 } else { usual }
    }

    /// The number of output rows for each example: one, or one for each position of a flattened
    /// sequence. `None` if the rows do not correspond to examples, as when a model returns its own
    /// loss.
    fn rows_each(&self) -> Option<usize> {
        let rows = *self.outputs.dims().first()?;
        let is_flattened = |rank| self.targets.dims()[..rank].iter().product::<usize>() == rows;
        (1..=self.targets.rank()).any(is_flattened).then(|| rows.checked_div(self.examples()))?
    }

    /// Predictions with equal forms can be concatenated.
    pub fn form(&self) -> Option<Form> {
        let rows = self.rows_each()?;
        let parts = [&self.outputs, &self.targets].map(|it| (it.dtype(), &it.dims()[1..]));
        Some(format!("{rows} {parts:?}"))
    }

    /// A range of the examples. `self` must have a `form`.
    pub fn part(&self, first: usize, count: usize) -> Result<Predictions> {
        let rows = self.rows_each().unwrap_or(1);
        let outputs = self.outputs.narrow(0, first * rows, count * rows)?.contiguous()?;
        Ok(Predictions { outputs, targets: self.targets.narrow(0, first, count)?.contiguous()? })
    }

    pub fn joined(all: &[Predictions]) -> Result<Predictions> {
        let join = |part: fn(&Predictions) -> &Tensor| {
            Tensor::cat(&Vec::from_iter(all.iter().map(part)), 0)?.contiguous()
        };
        Ok(Predictions { outputs: join(|it| &it.outputs)?, targets: join(|it| &it.targets)? })
    }

    /// Crops `all` to their common sizes, if each has one output row for each example.
    pub fn cropped_alike(all: &[Predictions]) -> Option<Vec<Predictions>> {
        let crop = |own: &Predictions, part: fn(&Predictions) -> &Tensor| {
            (1..part(own).rank()).try_fold(part(own).clone(), |tensor, dim| {
                let size = all.iter().map(|it| part(it).dims().get(dim)).min()??;
                tensor.narrow(dim, 0, *size).and_then(|it| it.contiguous()).ok()
            })
        };
        let cropped = all.iter().map(|it| {
            it.rows_each().filter(|&rows| rows == 1)?;
            Some(Predictions {
                outputs: crop(it, |it| &it.outputs)?,
                targets: crop(it, |it| &it.targets)?,
            })
        });
        cropped.collect()
    }

    /// Detached copies on `device`, which keep no other tensors alive.
    pub fn copied_to(&self, device: &Device) -> Result<Predictions> {
        let copy = |it: &Tensor| it.detach().force_contiguous()?.to_device(device);
        Ok(Predictions { outputs: copy(&self.outputs)?, targets: copy(&self.targets)? })
    }
}
