//! No job succeeds, and no checkpoint is written, with weights that are NaN or infinite.

use std::sync::Mutex;

use candle_core::{DType, Result, Tensor};
use candle_nn::VarMap;
use kale_core::lock;

use crate::{failure, number, pieces, variables};

pub(super) fn check(weights: &VarMap) -> Result<()> {
    for (name, weight) in variables::sorted(weights).iter().filter(|it| it.1.dtype().is_float()) {
        let all = weight.as_detached_tensor().flatten_all()?;
        let mut sum = Tensor::zeros((), DType::F32, all.device())?;
        for piece in pieces::split(0..all.elem_count()) {
            // Zero times a value is zero only if the value is finite.
            let zeros = all.narrow(0, piece.start, piece.len())?.affine(0.0, 0.0)?;
            sum = (sum + zeros.to_dtype(DType::F32)?.sum_all()?)?;
        }
        if number(name, &sum)? != 0.0 {
            return Err(failure(format!(
                "the weight `{name}` has values that are NaN or infinite. A gradient can be NaN while the loss is \
                 finite, as that of `sqrt` is at 0. Look for such an operation, or lower the learning rate"
            )));
        }
    }
    Ok(())
}

/// The sets of weights that a worker has most recently built or trained.
#[derive(Default)]
pub(super) struct RecentWeights(Mutex<Vec<VarMap>>);

impl RecentWeights {
    /// Enough for a generator and a critic. More would keep the models of earlier folds in memory.
    const MOST: usize = 2;

    pub fn add(&self, weights: &VarMap) {
        let mut all = lock(&self.0);
        all.retain(|other| !std::ptr::eq(other.data(), weights.data()));
        all.insert(0, weights.clone());
        all.truncate(Self::MOST);
    }

    pub fn check(&self) -> Result<()> {
        lock(&self.0).iter().try_for_each(check)
    }
}
