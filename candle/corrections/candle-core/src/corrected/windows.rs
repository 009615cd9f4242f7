//! The gradients of pooling, upsampling and `unfold`, whose outputs each read a few inputs.

use super::rule::{Rule, Step};
use crate::op::{BackpropOp, Op};
use crate::{Result, Tensor};

type Pair = (usize, usize);

/// Adds each slice of `gradient` along `dim` to the slice of the input that it was read from.
fn spread(
    gradient: &Tensor,
    dim: usize,
    length: usize,
    source: impl Fn(usize) -> usize,
) -> Result<Tensor> {
    let mut dims = gradient.dims().to_vec();
    let count = std::mem::replace(&mut dims[dim], length);
    let sources = Tensor::from_iter((0..count).map(|at| source(at) as i64), gradient.device())?;
    Tensor::zeros(dims, gradient.dtype(), gradient.device())?.index_add(&sources, gradient, dim)
}

/// `windows` has the windows along `dim`, and their elements along the next dimension.
fn fold(windows: &Tensor, dim: usize, length: usize, stride: usize) -> Result<Tensor> {
    let size = windows.dim(dim + 1)?;
    spread(&windows.flatten(dim, dim + 1)?, dim, length, |at| at / size * stride + at % size)
}

pub fn unfold(input: &Tensor, dim: usize, stride: usize) -> BackpropOp {
    BackpropOp::new1(input, |input| {
        Rule::new("unfold", vec![input], move |step| {
            let (rank, length) = (step.inputs[0].rank(), step.inputs[0].dim(dim)?);
            let order = Vec::from_iter((0..=dim).chain([rank]).chain(dim + 1..rank));
            step.each(|_| fold(&step.gradient.permute(&order[..])?, dim, length, stride))
        })
    })
}

pub fn avg_pool(size: Pair, stride: Pair, step: &Step) -> Result<Tensor> {
    let mut gradient = (&step.gradient / (size.0 * size.1) as f64)?;
    for (dim, size, stride) in [(3, size.1, stride.1), (2, size.0, stride.0)] {
        let mut dims = gradient.dims().to_vec();
        dims.insert(dim + 1, size);
        let windows = gradient.unsqueeze(dim + 1)?.broadcast_as(dims)?;
        gradient = fold(&windows, dim, step.inputs[0].dim(dim)?, stride)?;
    }
    Ok(gradient)
}

/// As in PyTorch, the first of a window's largest elements gets the gradient.
pub fn max_pool(size: Pair, stride: Pair, step: &Step) -> Result<Tensor> {
    let (input, output) = (step.input(0)?.detach(), step.output()?.detach());
    let ((batch, channels, height, width), device) = (input.dims4()?, input.device());
    let windows = |all: &Tensor| all.unfold(2, size.0, stride.0)?.unfold(3, size.1, stride.1);
    let is_largest = windows(&input)?.flatten_from(4)?.broadcast_eq(&output.unsqueeze(4)?)?;
    // `argmin` breaks ties differently on each device, so this takes the least position instead.
    let beyond = (height * width) as u32;
    let places = Tensor::arange(0, beyond, device)?.reshape((1, 1, height, width))?;
    let places = windows(&places)?.flatten_from(4)?.broadcast_as(is_largest.shape())?;
    // Scattering skips this index, which a window gets if its result is NaN.
    let nowhere = Tensor::new(u32::MAX, device)?.broadcast_as(is_largest.shape())?;
    let first = is_largest.where_cond(&places, &nowhere)?.min(4)?.flatten_from(2)?;
    Tensor::zeros((batch, channels, height * width), step.gradient.dtype(), device)?
        .scatter_add(&first, &step.gradient.flatten_from(2)?, 2)?
        .reshape(input.shape())
}

pub fn nearest(step: &Step) -> Result<Tensor> {
    let dims = step.inputs[0].dims();
    (2..dims.len()).try_fold(step.gradient.clone(), |gradient, dim| {
        let (length, ratio) = (dims[dim], dims[dim] as f64 / gradient.dim(dim)? as f64);
        spread(&gradient, dim, length, |at| ((at as f64 * ratio) as usize).min(length - 1))
    })
}

/// candle's own record of this operation lacks the factors.
pub fn bilinear_by(input: &Tensor, factors: [f64; 2], align_corners: bool) -> BackpropOp {
    let rule = |input| -> Op {
        Rule::new("upsample_bilinear2d", vec![input], move |step| {
            step.each(|_| bilinear(Some(factors), align_corners, step))
        })
    };
    BackpropOp::new1(input, rule)
}

pub fn bilinear(factors: Option<[f64; 2]>, align_corners: bool, step: &Step) -> Result<Tensor> {
    let mut gradient = step.gradient.clone();
    for dim in [2, 3] {
        let (length, count) = (step.inputs[0].dim(dim)?, gradient.dim(dim)?);
        let ratio = factors.map_or(length as f64 / count as f64, |all| all[dim - 2].recip());
        let place = |at: usize| match align_corners {
            true => at as f64 * ((length - 1) as f64 / (count.max(2) - 1) as f64),
            false => ((at as f64 + 0.5) * ratio - 0.5).max(0.0),
        };
        let mut dims = [1; 4];
        dims[dim] = count;
        let shares =
            Tensor::from_iter((0..count).map(|at| place(at).fract()), &crate::Device::Cpu)?;
        let shares = shares.to_dtype(gradient.dtype())?.to_device(gradient.device())?;
        let upper = gradient.broadcast_mul(&shares.reshape(&dims)?)?;
        let neighbour = |offset: usize| move |at| (place(at) as usize + offset).min(length - 1);
        let lower = spread(&gradient.sub(&upper)?, dim, length, neighbour(0))?;
        gradient = lower.add(&spread(&upper, dim, length, neighbour(1))?)?;
    }
    Ok(gradient)
}
