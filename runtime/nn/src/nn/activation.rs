//! Element-wise activation functions, each with a backward pass of one loop.

use candle_core::{Result, Tensor};
use kale_backend::Activation;

use crate::device::{backend, check_alike};
use crate::failure;

/// `max(x, 0)`. As in PyTorch, and unlike in candle, the derivative at 0 is 0 and NaN stays NaN.
pub fn relu(input: &Tensor) -> Result<Tensor> {
    backend(input).activation(input, Activation::Relu)
}

/// `x` above zero, and otherwise `negative_slope × x`.
pub fn leaky_relu(input: &Tensor, negative_slope: f64) -> Result<Tensor> {
    backend(input).activation(input, Activation::LeakyRelu(negative_slope))
}

/// `1 / (1 + exp(-x))`
pub fn sigmoid(input: &Tensor) -> Result<Tensor> {
    backend(input).activation(input, Activation::Sigmoid)
}

/// The hyperbolic tangent.
pub fn tanh(input: &Tensor) -> Result<Tensor> {
    backend(input).activation(input, Activation::Tanh)
}

/// `x × sigmoid(x)`
pub fn silu(input: &Tensor) -> Result<Tensor> {
    backend(input).activation(input, Activation::Silu)
}

/// GELU in its `tanh` approximation, like `Tensor::gelu`.
pub fn gelu(input: &Tensor) -> Result<Tensor> {
    backend(input).activation(input, Activation::Gelu)
}

/// GELU without the approximation, which is PyTorch's default.
pub fn gelu_erf(input: &Tensor) -> Result<Tensor> {
    backend(input).activation(input, Activation::GeluErf)
}

/// `silu(gate) × up`, in one pass. The two may be halves of one tensor.
pub fn swiglu(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    check_alike("swiglu", gate, &[Some(up)])?;
    if gate.dims() != up.dims() {
        let (gate, up) = (gate.dims(), up.dims());
        return Err(failure(format!(
            "swiglu takes two tensors of one shape, not {gate:?} and {up:?}"
        )));
    }
    backend(gate).swiglu(gate, up)
}
