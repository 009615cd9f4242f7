//! Compares an operation's backward pass with finite differences.

use candle_core::{Device, Result, Shape, Tensor, Var};
use rand::seq::SliceRandom;

use super::to_vec;
use crate::random::generator;

/// Evenly spaced `f64` values in -1..1, shuffled: no two are close enough for a small step to change a maximum.
pub(super) fn distinct(shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    let count = shape.elem_count();
    let mut values: Vec<f64> =
        (0..count).map(|index| (2 * index + 1) as f64 / count as f64 - 1.0).collect();
    values.shuffle(&mut generator(0, &format!("{shape:?}")));
    Tensor::from_vec(values, shape, &Device::Cpu)
}

pub(super) fn largest_difference(left: &Tensor, right: &Tensor) -> Result<f64> {
    (left - right)?.abs()?.max_all()?.to_dtype(candle_core::DType::F64)?.to_scalar()
}

/// Checks the gradient of a weighted sum of the outputs, with respect to every element of every input.
pub(super) fn check(
    inputs: &[Tensor],
    operation: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    const STEP: f64 = 1e-6;
    let weights = (distinct(operation(inputs)?.shape())? + 2.0)?;
    let loss = |inputs: &[Tensor]| (operation(inputs)? * &weights)?.sum_all();
    let variables = inputs
        .iter()
        .map(|input| Ok(Var::from_tensor(input)?.into_inner()))
        .collect::<Result<Vec<_>>>()?;
    let gradients = loss(&variables)?.backward()?;
    for (number, variable) in variables.iter().enumerate() {
        let gradient = gradients.get(variable).expect("every input has a gradient");
        for (index, computed) in to_vec::<f64>(gradient)?.into_iter().enumerate() {
            let moved = |step: f64| {
                let (mut inputs, mut values) = (inputs.to_vec(), to_vec::<f64>(variable)?);
                values[index] += step;
                inputs[number] = Tensor::from_vec(values, variable.shape(), &Device::Cpu)?;
                loss(&inputs)?.to_scalar::<f64>()
            };
            let measured = (moved(STEP)? - moved(-STEP)?) / (2.0 * STEP);
            assert!(
                (computed - measured).abs() < 1e-5,
                "input {number}[{index}]: {computed} is not {measured}"
            );
        }
    }
    Ok(())
}
