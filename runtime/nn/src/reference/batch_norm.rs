//! Batch normalisation. candle's own layer cannot train in half precision.

use candle_core::{Result, Tensor};
use kale_backend::{Normalisation, Statistics, Weighted};

use super::{relu_if, wide_type};

pub(crate) fn batch_norm(
    Weighted { input, weight, bias }: Weighted,
    shortcut: Option<&Tensor>,
    [mut mean, mut variance]: Statistics,
    shape: Normalisation,
    removes_mean: bool,
) -> Result<(Tensor, Statistics)> {
    let column = |values: &Tensor| values.to_dtype(wide_type(input))?.reshape((shape.channels, 1));
    let planes =
        input.to_dtype(wide_type(input))?.reshape((shape.batch, shape.channels, shape.area))?;
    if shape.measures && removes_mean {
        mean = planes.mean(2)?.mean(0)?;
    }
    let is_centred = removes_mean || !shape.measures;
    let centred = if is_centred { planes.broadcast_sub(&column(&mean)?)? } else { planes };
    if shape.measures {
        variance = centred.sqr()?.mean(2)?.mean(0)?;
    }
    let scale = (column(weight)? / (column(&variance)? + shape.epsilon)?.sqrt()?)?;
    let mut output = centred.broadcast_mul(&scale)?;
    if let Some(bias) = bias {
        output = output.broadcast_add(&column(bias)?)?;
    }
    let output = output.to_dtype(input.dtype())?.reshape(input.shape())?;
    let output = relu_if(shape.relu, shortcut.into_iter().try_fold(output, |sum, it| sum + it)?)?;
    Ok((output, [mean, variance]))
}
