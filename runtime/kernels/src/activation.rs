//! The activation functions and their derivatives.

use crate::Cpu;
use crate::elementwise::map;

/// An element-wise activation function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `max(x, 0)`, with a derivative of 0 at 0.
    Relu,
    /// `x` above zero, and otherwise `x` times this slope.
    LeakyRelu(f32),
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    Tanh,
    /// `x × sigmoid(x)`
    Silu,
    /// GELU, in its `tanh` approximation.
    Gelu,
}

/// `gelu(x) = x × sigmoid(x × (LINEAR + CUBIC × x²))`
const GELU_LINEAR: f32 = 1.595_769_2;
const GELU_CUBIC: f32 = GELU_LINEAR * 0.044_715;

impl Activation {
    /// Whether [`Self::backward`] takes the forward pass's output instead of its input.
    pub fn keeps_output(self) -> bool {
        matches!(self, Activation::Relu | Activation::Sigmoid | Activation::Tanh)
    }

    pub fn forward(self, cpu: Cpu, x: &[f32]) -> Vec<f32> {
        match self {
            Activation::Relu => gate(cpu, x, x),
            Activation::LeakyRelu(slope) => leak(cpu, slope, x, x),
            Activation::Sigmoid => map(cpu, x, x, |x, _| sigmoid(x)),
            Activation::Tanh => map(cpu, x, x, |x, _| tanh(x)),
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
            Activation::LeakyRelu(slope) => leak(cpu, slope, kept, gradient),
            Activation::Sigmoid => map(cpu, kept, gradient, |y, g| g * y * (1.0 - y)),
            Activation::Tanh => map(cpu, kept, gradient, |y, g| g * (1.0 - y * y)),
            Activation::Silu => map(cpu, kept, gradient, |x, g| {
                let share = sigmoid(x);
                g * share * (1.0 + x * (1.0 - share))
            }),
            Activation::Gelu => map(cpu, kept, gradient, |x, g| {
                let share = sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
                g * share * (1.0 + x * (1.0 - share) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x))
            }),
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

/// The standard library's `exp` is a function call, which prevents auto-vectorisation.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Adding this leaves the nearest integer in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    /// ln 2, split so that small multiples of the first part are exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    let x = x.clamp(-87.0, 89.0);
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    let rest = x - twos * LN_2.0 - twos * LN_2.1;
    let mut series = 1.0 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * rest + 1.0 / factorial;
    }
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
fn tanh(x: f32) -> f32 {
    // Near zero, the formula suffers from cancellation, so a series is used.
    let mut series = 62.0 / 2835.0;
    for coefficient in [-17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0] {
        series = series * (x * x) + coefficient;
    }
    let formula = (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.3 { x * series } else { formula }
}
