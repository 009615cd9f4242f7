//! The gradients of `scatter`, in which the last write to a place is the one that counts.

use super::pointwise::filled;
use super::rule::Step;
use crate::{DType, Result, Tensor};

pub fn scatter(dim: usize, step: &Step, index: usize) -> Result<Tensor> {
    let (gradient, indexes) = (&step.gradient, step.input(1)?);
    if index == 0 {
        return gradient.scatter(&indexes, &step.inputs[2].zeros_like()?, dim);
    }
    // Each source is numbered from 1, and has counted if its number is found at its place.
    let (count, device) = (indexes.dim(dim)?, gradient.device());
    let mut dims = vec![1; indexes.rank()];
    dims[dim] = count;
    let numbers = Tensor::arange(1, count as u32 + 1, device)?.reshape(dims)?;
    let numbers = numbers.broadcast_as(indexes.shape())?.contiguous()?;
    let written = Tensor::zeros(gradient.shape(), DType::U32, device)?;
    let found = written.scatter(&indexes, &numbers, dim)?.gather(&indexes, dim)?;
    let gathered = gradient.gather(&indexes, dim)?;
    found.eq(&numbers)?.where_cond(&gathered, &filled(0.0, &gathered)?)
}
