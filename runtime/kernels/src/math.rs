//! Functions without calls or branches, so that loops over them are auto-vectorised.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

/// Adding this leaves the nearest integer in the lowest bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;
/// ln 2, split so that small multiples of the first part are exact.
pub(crate) const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
/// Taylor's series of `exp`, from the highest power.
pub(crate) const EXP_SERIES: [f32; 8] =
    [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f32; N], x: f32) -> f32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, coefficient| sum * x + coefficient)
}

#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    let x = x.clamp(-104.0, 89.0);
    let rounded = x * LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    let rest = x - twos * LN_2.0 - twos * LN_2.1;
    // With two factors, the result overflows and underflows exactly where it should.
    let exponent = rounded.to_bits().wrapping_sub(ROUNDER.to_bits() - 2 * 127);
    let power = |exponent: u32| f32::from_bits(exponent << 23);
    polynomial(EXP_SERIES, rest) * power(exponent / 2) * power(exponent - exponent / 2)
}

/// The standard normal distribution's cumulative probability and density. The first is formula
/// 7.1.26 of Abramowitz and Stegun, whose error is below 10⁻⁷.
#[inline(always)]
pub(crate) fn normal(x: f32) -> (f32, f32) {
    let (t, bell) = (1.0 / (1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.abs()), exp(-0.5 * x * x));
    let coefficients = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let tail = 0.5 * t * polynomial(coefficients, t) * bell;
    (if x > 0.0 { 1.0 - tail } else { tail }, bell * (0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2))
}

#[inline(always)]
pub(crate) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub(crate) fn silu_slope(x: f32) -> f32 {
    let share = sigmoid(x);
    share * (1.0 + x * (1.0 - share))
}

#[inline(always)]
pub(crate) fn tanh(x: f32) -> f32 {
    // Near zero, the formula suffers from cancellation, so a series is used.
    let series = polynomial([62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0], x * x);
    let formula = (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.3 { x * series } else { formula }
}
