//! Element-wise activation functions, each with a backward pass of one loop.

use candle_core::{Result, Tensor};
use kale_kernels::Activation;

use crate::graph::Output;
use crate::machine::cpu;
use crate::values::{is_cpu_f32, values};

/// `max(x, 0)`. As in PyTorch, and unlike in candle, the derivative at 0 is 0 and NaN stays NaN.
pub fn relu(input: &Tensor) -> Result<Tensor> {
    apply(input, Activation::Relu, |x| x.le(0.0)?.where_cond(&x.zeros_like()?, x))
}

/// `x` above zero, and otherwise `negative_slope × x`.
pub fn leaky_relu(input: &Tensor, negative_slope: f64) -> Result<Tensor> {
    apply(input, Activation::LeakyRelu(negative_slope as f32), |x| {
        x.gt(0.0)?.where_cond(x, &(x * negative_slope)?)
    })
}

/// `1 / (1 + exp(-x))`
pub fn sigmoid(input: &Tensor) -> Result<Tensor> {
    apply(input, Activation::Sigmoid, candle_nn::ops::sigmoid)
}

/// The hyperbolic tangent.
pub fn tanh(input: &Tensor) -> Result<Tensor> {
    apply(input, Activation::Tanh, Tensor::tanh)
}

/// `x × sigmoid(x)`
pub fn silu(input: &Tensor) -> Result<Tensor> {
    apply(input, Activation::Silu, Tensor::silu)
}

/// GELU in its `tanh` approximation, like `Tensor::gelu`.
pub fn gelu(input: &Tensor) -> Result<Tensor> {
    apply(input, Activation::Gelu, Tensor::gelu)
}

pub(super) fn relu_if(wanted: bool, input: Tensor) -> Result<Tensor> {
    if wanted { relu(&input) } else { Ok(input) }
}

fn apply(
    input: &Tensor,
    activation: Activation,
    general: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if !is_cpu_f32(input) {
        return general(input);
    }
    let (input, is_kept) = (input.contiguous()?, activation.keeps_output());
    let result = activation.forward(cpu(), &values(&input)?);
    let saved = (!is_kept).then(|| input.detach());
    Output { values: result, shape: input.shape().clone(), is_kept }.record(
        [Some(&input)],
        saved.clone().as_slice(),
        move |pass| {
            let input = saved.as_ref().map(values).transpose()?;
            Ok([Some(activation.backward(
                cpu(),
                input.as_deref().unwrap_or(pass.output),
                pass.gradient,
            ))])
        },
    )
}
