//! The backward pass of each of candle's operations.

use super::backward::not_differentiable;
use super::convolution::Convolution;
use super::rule::{Gradients, Step};
use super::{indexing, pointwise, windows};
use crate::op::{Op, ReduceOp, UnaryOp};
use crate::{Result, Tensor};

/// Whether its gradient is zero wherever it has one.
pub fn is_step_function(op: &Op) -> bool {
    use UnaryOp::{Ceil, Floor, Round, Sign};
    matches!(op, Op::Unary(_, Ceil | Floor | Round | Sign))
}

/// For messages. Only operations that read a value in their backward pass have a name of their own.
pub fn name(op: &Op) -> &'static str {
    match op {
        Op::Rule(rule) => rule.name,
        Op::CustomOp1(_, op) => op.name(),
        Op::CustomOp2(.., op) => op.name(),
        Op::CustomOp3(.., op) => op.name(),
        Op::Matmul(..) => "matmul",
        Op::Conv1D { .. } | Op::Conv2D { .. } => "conv",
        Op::ConvTranspose1D { .. } | Op::ConvTranspose2D { .. } => "conv_transpose",
        Op::MaxPool2D { .. } => "max_pool2d",
        Op::Reduce(_, op, _) => op.name(),
        Op::WhereCond(..) => "where_cond",
        Op::Gather(..) => "gather",
        Op::Scatter(..) | Op::ScatterAdd(..) => "scatter",
        Op::IndexSelect(..) => "index_select",
        Op::IndexAdd(..) => "index_add",
        _ => "an element-wise operation",
    }
}

pub fn gradients(op: &Op, step: &Step) -> Result<Gradients> {
    let Step { node, inputs, gradient, .. } = step;
    match op {
        Op::Rule(rule) => (rule.backward)(step),
        Op::CustomOp1(a, op) => custom(step, || Ok(vec![op.bwd(a, node, gradient)?])),
        Op::CustomOp2(a, b, op) => {
            custom(step, || op.bwd(a, b, node, gradient).map(|all| <[_; 2]>::from(all).into()))
        }
        Op::CustomOp3(a, b, c, op) => {
            custom(step, || op.bwd(a, b, c, node, gradient).map(|all| <[_; 3]>::from(all).into()))
        }
        Op::Cat(_, dim) => {
            let mut start = 0;
            let pieces = inputs.iter().map(|input| {
                let length = input.dims()[*dim];
                start += length;
                gradient.narrow(*dim, start - length, length).map(Some)
            });
            pieces.collect()
        }
        _ => step.each(|index| gradient_of_input(op, step, index)),
    }
}

/// There is no telling which values a custom backward pass reads, so none may have changed.
fn custom(step: &Step, backward: impl Fn() -> Result<Gradients>) -> Result<Gradients> {
    step.inputs.iter().chain([&step.node]).try_for_each(|it| step.unchanged(it).map(drop))?;
    let mark = |it: Tensor| match step.keeps_graph && !it.track_op() {
        true => not_differentiable(&it),
        false => it,
    };
    Ok(backward()?.into_iter().map(|gradient| gradient.map(mark)).collect())
}

fn gradient_of_input(op: &Op, step: &Step, index: usize) -> Result<Tensor> {
    let (gradient, input) = (&step.gradient, step.inputs[index]);
    match *op {
        Op::Copy(_) => Ok(gradient.clone()),
        Op::Reshape(_) => gradient.reshape(input.shape()),
        Op::ToDType(_) => gradient.to_dtype(input.dtype()),
        Op::ToDevice(_) => gradient.to_device(input.device()),
        Op::Transpose(_, first, second) => gradient.transpose(first, second),
        Op::Permute(_, ref order) => {
            let mut inverse = Vec::from_iter(0..order.len());
            inverse.sort_by_key(|&place| order[place]);
            gradient.permute(inverse)
        }
        Op::Broadcast(_) => sum_to(gradient, input.dims()),
        Op::Reduce(_, ReduceOp::Sum, _) => gradient.broadcast_as(input.shape()),
        // Ties share the gradient evenly, as with PyTorch's `amax`.
        Op::Reduce(_, ReduceOp::Max | ReduceOp::Min, ref kept) => {
            let ties = step.input(0)?.broadcast_eq(&step.output()?)?.to_dtype(input.dtype())?;
            ties.broadcast_mul(&gradient.div(&sum_to(&ties, kept)?)?)
        }
        Op::Matmul(..) if index == 0 => gradient.matmul(&step.input(1)?.t()?),
        // The gradient of a transposed operand is then contiguous after its own transpose.
        Op::Matmul(..) if input.t()?.is_contiguous() => gradient.t()?.matmul(&step.input(0)?)?.t(),
        Op::Matmul(..) => step.input(0)?.t()?.matmul(gradient),
        Op::Affine { mul, .. } if mul == 1.0 => Ok(gradient.clone()),
        Op::Affine { mul, .. } => gradient.affine(mul, 0.0),
        Op::Unary(_, function) => pointwise::unary(function, step),
        Op::Binary(_, _, function) => pointwise::binary(function, step, index),
        Op::Elu(_, alpha) => pointwise::elu(alpha, step),
        Op::Powf(_, exponent) => pointwise::powf(exponent, step),
        Op::WhereCond(..) => {
            let zeros = pointwise::filled(0.0, gradient)?;
            let (chosen, other) = if index == 1 { (gradient, &zeros) } else { (&zeros, gradient) };
            step.input(0)?.where_cond(chosen, other)
        }
        Op::Gather(_, _, dim) => input.zeros_like()?.scatter_add(&step.input(1)?, gradient, dim),
        Op::IndexSelect(_, _, dim) => input.zeros_like()?.index_add(&step.input(1)?, gradient, dim),
        Op::ScatterAdd(..) | Op::IndexAdd(..) if index == 0 => Ok(gradient.clone()),
        Op::ScatterAdd(.., dim) => gradient.gather(&step.input(1)?, dim),
        Op::IndexAdd(.., dim) => gradient.index_select(&step.input(1)?, dim),
        Op::Scatter(.., dim) => indexing::scatter(dim, step, index),
        Op::SliceScatter0(_, ref source, start) => match index {
            0 => gradient.slice_scatter0(&source.zeros_like()?, start),
            _ => gradient.narrow(0, start, source.dim(0)?),
        },
        Op::Conv1D { padding, stride, dilation, .. }
        | Op::Conv2D { padding, stride, dilation, .. } => {
            Convolution { padding, stride, dilation }.gradient(step, index)
        }
        Op::ConvTranspose1D { padding, stride, dilation, .. }
        | Op::ConvTranspose2D { padding, stride, dilation, .. } => {
            Convolution { padding, stride, dilation }.gradient_of_transposed(step, index)
        }
        Op::AvgPool2D { kernel_size, stride, .. } => windows::avg_pool(kernel_size, stride, step),
        Op::MaxPool2D { kernel_size, stride, .. } => windows::max_pool(kernel_size, stride, step),
        Op::UpsampleNearest1D { .. } | Op::UpsampleNearest2D { .. } => windows::nearest(step),
        Op::UpsampleBilinear2D { align_corners, .. } => {
            windows::bilinear(None, align_corners, step)
        }
        Op::Narrow(..) => unreachable!("the backward pass collects slices itself"),
        Op::Cmp(..) | Op::Reduce(_, ReduceOp::ArgMin | ReduceOp::ArgMax, _) => {
            unreachable!("an integer result has no gradient")
        }
        Op::Rule(_) | Op::Cat(..) | Op::CustomOp1(..) | Op::CustomOp2(..) | Op::CustomOp3(..) => {
            unreachable!("`gradients` handles all inputs of these at once")
        }
    }
}

/// The reverse of broadcasting a tensor of the shape `dims`.
fn sum_to(tensor: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let added = tensor.rank() - dims.len();
    let is_summed = |&dim: &usize| dim < added || dims[dim - added] != tensor.dims()[dim];
    match Vec::from_iter((0..tensor.rank()).filter(is_summed)) {
        summed if summed.is_empty() => Ok(tensor.clone()),
        summed => tensor.sum_keepdim(summed)?.reshape(dims),
    }
}
