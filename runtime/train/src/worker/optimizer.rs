//! An optimiser that keeps all workers' weights equal.

use std::ops::{Deref, DerefMut};

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor};
use kale_nn::clip_on_device;

use super::Worker;
use super::gradients::Part;
use crate::optim::{Optimizer, clip_gradient_norm};

/// An optimiser that averages the gradients over all workers before each step. `learning_rate` and
/// `state()` belong to the wrapped optimiser. Every step is collective.
pub struct DistributedOptimizer {
    inner: Optimizer,
    max_grad_norm: Option<f64>,
}

/// The outcome of a step.
pub(crate) enum Stepped {
    /// The weights have been updated. This is the mean loss.
    Loss(f64),
    /// The loss had zero weight on every worker, so nothing has changed.
    NoWeight,
    NoData,
}

impl DistributedOptimizer {
    /// Wraps any optimiser of `kale::optim`. For a candle-nn optimiser, use [`Worker::backward`].
    pub fn new(optimizer: impl Into<Optimizer>) -> Self {
        DistributedOptimizer { inner: optimizer.into(), max_grad_norm: None }
    }

    /// Scales the averaged gradients down whenever their norm, taken over all parameters, is above
    /// `most`.
    pub fn clip_gradient_norm(self, most: f64) -> Self {
        DistributedOptimizer { max_grad_norm: Some(most), ..self }
    }

    /// Takes a step on the mean of the workers' losses, and gives that mean.
    pub fn backward_step(&mut self, worker: &mut Worker, loss: &Tensor) -> Result<f64> {
        self.backward_step_weighted(worker, loss, 1.0)
    }

    /// As `backward_step`, where this worker's loss is a mean with the total `weight`, such as its
    /// number of tokens. If the weight is 0 on all workers, changes nothing and returns 0.
    pub fn backward_step_weighted(
        &mut self,
        worker: &mut Worker,
        loss: &Tensor,
        weight: f64,
    ) -> Result<f64> {
        match self.take_step(worker, Part::Loss(loss, weight))? {
            Stepped::Loss(mean) => Ok(mean),
            Stepped::NoWeight | Stepped::NoData => Ok(0.0),
        }
    }

    /// Takes a step on the mean of the workers' gradients.
    pub fn step(&mut self, worker: &mut Worker, gradients: GradStore) -> Result<()> {
        self.take_step(worker, Part::Gradients(gradients)).map(drop)
    }

    /// For workers whose data differs in length. Each worker calls this when it has run out of
    /// data, and then takes part in the other workers' steps until all workers have run out.
    pub fn join(&mut self, worker: &mut Worker) -> Result<()> {
        while !matches!(self.take_step(worker, Part::Nothing)?, Stepped::NoData) {}
        Ok(())
    }

    pub(crate) fn take_step(&mut self, worker: &mut Worker, part: Part<'_>) -> Result<Stepped> {
        let weights = self.inner.weights();
        let Some(mut means) = worker.average(&weights, part)? else { return Ok(Stepped::NoData) };
        if !means.has_weight {
            return Ok(Stepped::NoWeight);
        }
        match self.max_grad_norm {
            Some(most) if worker.is_on_device() => {
                clip_on_device(&weights, &mut means.gradients, most)?
            }
            Some(most) => _ = clip_gradient_norm(&weights, &mut means.gradients, most)?,
            None => {}
        }
        self.inner.step(&means.gradients)?;
        Ok(Stepped::Loss(means.loss))
    }
}

impl Deref for DistributedOptimizer {
    type Target = Optimizer;

    fn deref(&self) -> &Optimizer {
        &self.inner
    }
}

impl DerefMut for DistributedOptimizer {
    fn deref_mut(&mut self) -> &mut Optimizer {
        &mut self.inner
    }
}
