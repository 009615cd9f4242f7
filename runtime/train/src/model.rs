//! Models that take several tensors.

use candle_core::{ModuleT, Result, Tensor};

use crate::Batch;

/// A model whose input is a [`Batch`]. Every `Module` and `ModuleT` is such a model, for batches
/// with one tensor beside the labels.
pub trait BatchModel {
    /// The model's outputs. `train` is false in validation.
    fn forward_batch(&self, batch: &Batch, train: bool) -> Result<Tensor>;
}

impl<M: ModuleT> BatchModel for M {
    fn forward_batch(&self, batch: &Batch, train: bool) -> Result<Tensor> {
        self.forward_t(batch.only_input()?, train)
    }
}

/// Makes a model from a closure, as `candle_nn::func_t` does for a single tensor.
pub fn batch_func<F: Fn(&Batch, bool) -> Result<Tensor>>(forward: F) -> BatchFunc<F> {
    BatchFunc(forward)
}

/// The model that [`batch_func`] makes.
#[derive(Clone)]
pub struct BatchFunc<F>(F);

impl<F: Fn(&Batch, bool) -> Result<Tensor>> BatchModel for BatchFunc<F> {
    fn forward_batch(&self, batch: &Batch, train: bool) -> Result<Tensor> {
        self.0(batch, train)
    }
}
