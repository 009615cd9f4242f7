//! The fused normalisations.

use candle::{CustomOp2, CustomOp3, DType, Result, Tensor};
use num_traits::AsPrimitive;

use crate::ops::{layer_norm_slow, rms_norm_slow};

/// The CPU's kernels have no `f64`.
fn has_kernel(input: &Tensor) -> bool {
    !(input.device().is_cpu() && input.dtype() == DType::F64)
}

pub fn rms(input: &Tensor, weight: &Tensor, eps: f32, kernel: &impl CustomOp2) -> Result<Tensor> {
    if !has_kernel(input) {
        return rms_norm_slow(input, weight, eps);
    }
    let output = input.contiguous()?.apply_op2_no_bwd(&weight.contiguous()?, kernel)?;
    let definition = move |inputs: &[Tensor]| rms_norm_slow(&inputs[0], &inputs[1], eps);
    Ok(output.with_definition("rms_norm", &[input, weight], definition))
}

pub fn layer(inputs: [&Tensor; 3], eps: f32, kernel: &impl CustomOp3) -> Result<Tensor> {
    let [input, weight, bias] = inputs;
    // A GPU's kernel loses the variance of values with a large mean, so training does without it.
    let trains_on_gpu = !input.device().is_cpu() && inputs.iter().any(|it| it.track_op());
    if !has_kernel(input) || trains_on_gpu {
        return layer_norm_slow(input, weight, bias, eps);
    }
    let (weight, bias) = (weight.contiguous()?, bias.contiguous()?);
    let output = input.contiguous()?.apply_op3_no_bwd(&weight, &bias, kernel)?;
    let definition =
        move |inputs: &[Tensor]| layer_norm_slow(&inputs[0], &inputs[1], &inputs[2], eps);
    Ok(output.with_definition("layer_norm", &inputs, definition))
}

/// The mean and the variance of a row, in two passes. With one, a large mean cancels the variance.
pub fn moments<T: AsPrimitive<f32>>(row: &[T]) -> (f32, f32) {
    let mean = mean_of(row, |value| value);
    (mean, mean_of(row, |value| (value - mean) * (value - mean)))
}

/// Independent partial sums let the compiler use vector instructions.
fn mean_of<T: AsPrimitive<f32>>(row: &[T], term: impl Fn(f32) -> f32) -> f32 {
    let (mut sums, chunks) = ([0.0; 8], row.chunks_exact(8));
    let rest: f32 = chunks.remainder().iter().map(|value| term(value.as_())).sum();
    for chunk in chunks {
        sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += term(value.as_()));
    }
    (sums.iter().sum::<f32>() + rest) / row.len() as f32
}
