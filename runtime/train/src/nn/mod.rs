//! Layers and helpers with candle-nn's vocabulary. They work on ordinary tensors, and mix with candle's own.

mod conv;
#[cfg(test)]
mod gradient_check;
mod init;
mod matrix;
mod pool;

use candle_core::{CpuStorage, D, DType, Layout, ModuleT, Result, Tensor, WithDType};

pub use conv::{Conv2d, conv2d};
pub use init::seeded_builder;
pub use pool::{max_pool2d, max_pool2d_with_stride};

use crate::examples::Examples;

/// The share of `inputs` for which the model's highest score is that of the right label.
pub fn accuracy(model: &dyn ModuleT, inputs: &Tensor, labels: &Tensor) -> Result<f64> {
    /// Bounds the memory that the activations take.
    const BATCH: usize = 250;
    let examples = Examples::new(inputs.clone(), labels.clone())?;
    let mut correct = 0.0;
    for batch in (0..examples.len() as u32).collect::<Vec<_>>().chunks(BATCH) {
        let (inputs, labels) = examples.select(batch)?;
        correct += count_correct(&model.forward_t(&inputs, false)?, &labels)?;
    }
    Ok(correct / examples.len() as f64)
}

/// How many rows of `scores` are highest at their label, which is a `u32`.
pub(crate) fn count_correct(scores: &Tensor, labels: &Tensor) -> Result<f64> {
    scores.argmax(D::Minus1)?.eq(labels)?.to_dtype(DType::F64)?.sum_all()?.to_scalar()
}

/// The elements of a contiguous tensor, as a custom operation is given them.
fn elements<'a, T: WithDType>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [T]> {
    let (start, end) = layout
        .contiguous_offsets()
        .ok_or(candle_core::Error::RequiresContiguous { op: "kale::nn" })?;
    Ok(&T::cpu_storage_as_slice(storage)?[start..end])
}

pub(crate) fn to_vec<T: WithDType>(tensor: &Tensor) -> Result<Vec<T>> {
    tensor.detach().flatten_all()?.to_vec1()
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn accuracy_counts_every_example_once() -> Result<()> {
        // The model always says 1, which is right for the last 101 of 601.
        let scores = Tensor::new(&[[0f32, 1.]], &Device::Cpu)?.repeat((601, 1))?;
        let labels = Tensor::from_iter((0..601).map(|index| u8::from(index >= 500)), &Device::Cpu)?;
        assert_eq!(
            accuracy(&|scores: &Tensor| Ok(scores.clone()), &scores, &labels)?,
            101.0 / 601.0
        );
        Ok(())
    }
}
