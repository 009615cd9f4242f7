//! Functions of each element. They are plain loops, which the compiler turns into vectors.

use crate::simd::with_simd;
use crate::{Cpu, Isa};

/// A function of each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `max(x, 0)`, with a slope of 0 at 0.
    Relu,
    /// `x` above zero, and otherwise this multiple of it.
    LeakyRelu(f32),
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x × sigmoid(x)`
    Silu,
    /// In its approximation by `tanh`.
    Gelu,
}

/// `gelu(x) = x × sigmoid(x × (LINEAR + CUBIC × x²))`
const GELU_LINEAR: f32 = 1.595_769_2;
const GELU_CUBIC: f32 = GELU_LINEAR * 0.044_715;

impl Activation {
    /// Whether [`Self::backward`] takes the output, and not the input.
    pub fn keeps_output(self) -> bool {
        matches!(self, Activation::Relu | Activation::Sigmoid | Activation::Tanh)
    }

    /// The output.
    pub fn forward(self, cpu: Cpu, input: &[f32]) -> Vec<f32> {
        cpu.fill(input.len(), |start, output| {
            let (isa, x) = (cpu.isa, &input[start..]);
            match self {
                Activation::Relu => gate(isa, x, x, output),
                Activation::LeakyRelu(slope) => leak(isa, slope, x, x, output),
                Activation::Sigmoid => map(isa, x, x, output, |x, _| sigmoid(x)),
                Activation::Tanh => map(isa, x, x, output, |x, _| tanh(x)),
                Activation::Silu => map(isa, x, x, output, |x, _| x * sigmoid(x)),
                Activation::Gelu => map(isa, x, x, output, |x, _| {
                    x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x))
                }),
            }
        })
    }

    /// The gradient of the input.
    pub fn backward(self, cpu: Cpu, kept: &[f32], gradient: &[f32]) -> Vec<f32> {
        assert_eq!(kept.len(), gradient.len());
        cpu.fill(kept.len(), |start, result| {
            let (isa, kept, gradient) = (cpu.isa, &kept[start..], &gradient[start..]);
            match self {
                Activation::Relu => gate(isa, kept, gradient, result),
                Activation::LeakyRelu(slope) => leak(isa, slope, kept, gradient, result),
                Activation::Sigmoid => map(isa, kept, gradient, result, |y, g| g * y * (1.0 - y)),
                Activation::Tanh => map(isa, kept, gradient, result, |y, g| g * (1.0 - y * y)),
                Activation::Silu => map(isa, kept, gradient, result, |x, g| {
                    let share = sigmoid(x);
                    g * share * (1.0 + x * (1.0 - share))
                }),
                Activation::Gelu => map(isa, kept, gradient, result, |x, g| {
                    let share = sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
                    g * share * (1.0 + x * (1.0 - share) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x))
                }),
            }
        })
    }
}

/// The sum of each pair of elements.
pub fn add(cpu: Cpu, a: &[f32], b: &[f32]) -> Vec<f32> {
    cpu.fill(a.len(), |start, sums| map(cpu.isa, &a[start..], &b[start..], sums, |a, b| a + b))
}

/// Keeps `values` where `output` is what a ReLU lets through.
fn gate(isa: Isa, output: &[f32], values: &[f32], result: &mut [f32]) {
    map(isa, output, values, result, |output, value| if output <= 0.0 { 0.0 } else { value });
}

fn leak(isa: Isa, slope: f32, input: &[f32], values: &[f32], result: &mut [f32]) {
    map(isa, input, values, result, move |x, value| if x > 0.0 { value } else { value * slope });
}

fn map(isa: Isa, a: &[f32], b: &[f32], result: &mut [f32], function: impl Fn(f32, f32) -> f32) {
    let (a, b) = (&a[..result.len()], &b[..result.len()]);
    with_simd!(isa, |_simd| {
        for (result, (&a, &b)) in result.iter_mut().zip(a.iter().zip(b)) {
            *result = function(a, b);
        }
    });
}

/// The library's `exp` is a call, which keeps a loop from becoming vectors.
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
    // Near zero, the formula would subtract nearly equal numbers.
    let mut series = 62.0 / 2835.0;
    for coefficient in [-17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0] {
        series = series * (x * x) + coefficient;
    }
    let formula = (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.3 { x * series } else { formula }
}
