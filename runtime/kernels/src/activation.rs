//! The activation functions and their derivatives.

use crate::Cpu;
use crate::elementwise::map;
use crate::math::{exp, normal, sigmoid, silu_slope, tanh};

/// An element-wise activation function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `max(x, 0)`, with a derivative of 0 at 0.
    Relu,
    /// `x` above zero, and otherwise `x` times this slope.
    LeakyRelu(f64),
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    Tanh,
    /// `x × sigmoid(x)`
    Silu,
    /// GELU, in its `tanh` approximation.
    Gelu,
    /// GELU, as `x` times the normal distribution function.
    GeluErf,
    /// The exponential function.
    Exp,
}

/// `gelu(x) = x × sigmoid(x × (LINEAR + CUBIC × x²))`
const GELU_LINEAR: f32 = 1.595_769_2;
const GELU_CUBIC: f32 = GELU_LINEAR * 0.044_715;

impl Activation {
    /// Whether [`Self::backward`] takes the forward pass's output instead of its input.
    pub fn keeps_output(self) -> bool {
        matches!(self, Activation::Relu | Activation::Sigmoid | Activation::Tanh | Activation::Exp)
    }

    pub fn forward(self, cpu: Cpu, x: &[f32]) -> Vec<f32> {
        match self {
            Activation::Relu => gate(cpu, x, x),
            Activation::LeakyRelu(slope) => leak(cpu, slope as f32, x, x),
            Activation::Sigmoid => map(cpu, x, x, |x, _| sigmoid(x)),
            Activation::Tanh => map(cpu, x, x, |x, _| tanh(x)),
            Activation::GeluErf => map(
                cpu,
                x,
                x,
                #[inline(always)]
                |x, _| x * normal(x).0,
            ),
            Activation::Exp => map(cpu, x, x, |x, _| exp(x)),
            Activation::Silu => map(cpu, x, x, |x, _| x * sigmoid(x)),
            Activation::Gelu => {
                map(cpu, x, x, |x, _| x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)))
            }
        }
    }

    /// The gradient of the input.
    pub fn backward(self, cpu: Cpu, kept: &[f32], gradient: &[f32]) -> Vec<f32> {
        match self {
            Activation::Relu => gate(cpu, kept, gradient),
            Activation::LeakyRelu(slope) => leak(cpu, slope as f32, kept, gradient),
            Activation::Sigmoid => map(cpu, kept, gradient, |y, g| g * y * (1.0 - y)),
            Activation::Tanh => map(cpu, kept, gradient, |y, g| g * (1.0 - y * y)),
            Activation::Silu => map(
                cpu,
                kept,
                gradient,
                #[inline(always)]
                |x, g| g * silu_slope(x),
            ),
            Activation::GeluErf => map(
                cpu,
                kept,
                gradient,
                #[inline(always)]
                |x, g| {
                    let (probability, density) = normal(x);
                    g * (probability + x * density)
                },
            ),
            Activation::Exp => map(cpu, kept, gradient, |y, g| g * y),
            Activation::Gelu => map(
                cpu,
                kept,
                gradient,
                #[inline(always)]
                |x, g| {
                    let share = sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
                    g * share * (1.0 + x * (1.0 - share) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x))
                },
            ),
        }
    }
}

/// Keeps `values` where the ReLU's `output` is active, and gives zero elsewhere.
fn gate(cpu: Cpu, output: &[f32], values: &[f32]) -> Vec<f32> {
    map(cpu, output, values, |output, value| if output <= 0.0 { 0.0 } else { value })
}

fn leak(cpu: Cpu, slope: f32, input: &[f32], values: &[f32]) -> Vec<f32> {
    map(cpu, input, values, move |x, value| if x > 0.0 { value } else { value * slope })
}
