//! The gradients of element-wise operations.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::rule::Step;
use crate::op::{BinaryOp, UnaryOp};
use crate::{Result, Tensor};

/// √(2/π), and the factor of the cubic term in GELU's approximation.
const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

/// A view with `value` in each element, and all else as in `like`.
pub fn filled(value: f64, like: &Tensor) -> Result<Tensor> {
    Tensor::new(value, &crate::Device::Cpu)?
        .to_dtype(like.dtype())?
        .to_device(like.device())?
        .broadcast_as(like.shape())
}

/// In half precision, a slope's terms overflow long before the slope does.
fn wide(tensor: Tensor) -> Result<Tensor> {
    Ok(tensor.widened()?.unwrap_or(tensor))
}

fn times(slope: Tensor, step: &Step) -> Result<Tensor> {
    wide(step.gradient.clone())?.mul(&slope)?.to_dtype(step.gradient.dtype())
}

pub fn unary(function: UnaryOp, step: &Step) -> Result<Tensor> {
    if let Some(gradient) = super::kernels::unary_gradient(function, step)? {
        return Ok(gradient);
    }
    let gradient = &step.gradient;
    let (x, y) = (|| wide(step.input(0)?), || wide(step.output()?));
    let slope = match function {
        UnaryOp::Neg => return gradient.neg(),
        UnaryOp::Log => return gradient.div(&step.input(0)?),
        UnaryOp::Sqrt => return gradient.div(&(step.output()? * 2.0)?),
        UnaryOp::Relu => {
            return step.input(0)?.le(0.0)?.where_cond(&filled(0.0, gradient)?, gradient);
        }
        UnaryOp::Exp => y()?,
        UnaryOp::Sin => x()?.cos()?,
        UnaryOp::Cos => x()?.sin()?.neg()?,
        UnaryOp::Abs => x()?.sign()?,
        UnaryOp::Sqr => (x()? * 2.0)?,
        UnaryOp::Recip => y()?.sqr()?.neg()?,
        UnaryOp::Tanh => (1.0 - y()?.sqr()?)?,
        UnaryOp::Erf => (x()?.sqr()?.neg()?.exp()? * FRAC_2_SQRT_PI)?,
        UnaryOp::Silu => {
            let x = x()?;
            let sigmoid = (x.neg()?.exp()? + 1.0)?.recip()?;
            ((x.mul(&(1.0 - &sigmoid)?)? + 1.0)? * sigmoid)?
        }
        UnaryOp::GeluErf => {
            let x = x()?;
            let density = ((x.sqr()? * -0.5)?.exp()? * (GELU_SCALE / 2.0))?;
            ((&x * FRAC_1_SQRT_2)?.erf()?.affine(0.5, 0.5)? + x.mul(&density)?)?
        }
        UnaryOp::Gelu => {
            let x = x()?;
            let square = x.sqr()?;
            let tanh = x.mul(&square.affine(GELU_SCALE * GELU_CUBIC, GELU_SCALE)?)?.tanh()?;
            let inner = square.affine(1.5 * GELU_SCALE * GELU_CUBIC, 0.5 * GELU_SCALE)?;
            (tanh.affine(0.5, 0.5)? + (1.0 - tanh.sqr()?)?.mul(&x)?.mul(&inner)?)?
        }
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round | UnaryOp::Sign => {
            unreachable!("the backward pass stops at a step function")
        }
    };
    times(slope, step)
}

pub fn binary(function: BinaryOp, step: &Step, index: usize) -> Result<Tensor> {
    let gradient = &step.gradient;
    match (function, index) {
        (BinaryOp::Add, _) | (BinaryOp::Sub, 0) => Ok(gradient.clone()),
        (BinaryOp::Sub, _) => gradient.neg(),
        (BinaryOp::Mul, _) => gradient.mul(&step.input(1 - index)?),
        (BinaryOp::Div, 0) => gradient.div(&step.input(1)?),
        (BinaryOp::Div, _) => {
            let divisor = wide(step.input(1)?)?;
            times(wide(step.input(0)?)?.div(&divisor)?.div(&divisor)?.neg()?, step)
        }
        (BinaryOp::Maximum | BinaryOp::Minimum, _) => {
            let (own, other) = (step.input(index)?, step.input(1 - index)?);
            let loses =
                if function == BinaryOp::Maximum { own.lt(&other)? } else { own.gt(&other)? };
            let share = own.eq(&other)?.where_cond(&(gradient * 0.5)?, gradient)?;
            loses.where_cond(&filled(0.0, gradient)?, &share)
        }
    }
}

pub fn elu(alpha: f64, step: &Step) -> Result<Tensor> {
    let x = wide(step.input(0)?)?;
    let below = (x.minimum(1.0)?.exp()? * alpha)?;
    times(x.gt(0.0)?.where_cond(&filled(1.0, &x)?, &below)?, step)
}

pub fn powf(exponent: f64, step: &Step) -> Result<Tensor> {
    if exponent == 0.0 {
        return step.gradient.zeros_like();
    }
    times((wide(step.input(0)?)?.powf(exponent - 1.0)? * exponent)?, step)
}
