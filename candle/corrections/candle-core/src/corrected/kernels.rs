//! candle's basic operations on `f32` on the CPU, by `kale-kernels`. Each function gives `None` for
//! what is left to candle's own code.

use kale_kernels::{Activation, Arithmetic, Cpu, Elementwise, Isa, Matrix, View};

use super::rule::Step;
use crate::op::{ReduceOp, UnaryOp};
use crate::{CpuStorage, Layout, Result, Storage};

type Operand<'a> = (&'a Storage, &'a Layout);

/// Below this many elements, candle's simpler loops are as fast.
const FEWEST: usize = 1024;

fn cpu() -> Cpu {
    Cpu::shared(crate::utils::get_num_threads)
}

fn view((storage, layout): Operand<'_>) -> Option<View<'_>> {
    let Storage::Cpu(CpuStorage::F32(values)) = storage else { return None };
    Some(View { values: values.get(layout.start_offset()..)?, strides: layout.stride() })
}

fn contiguous(operand: Operand<'_>) -> Option<&[f32]> {
    view(operand)
        .filter(|_| operand.1.is_contiguous())?
        .values
        .get(..operand.1.shape().elem_count())
}

/// The kernels work on runs of neighbouring elements, and gain nothing if those are short.
fn elementwise<const N: usize>(operands: [Operand<'_>; N]) -> Option<Elementwise<'_>> {
    let dims = operands[0].1.dims();
    let is_uniform = |it: &Operand| it.1.is_contiguous() || it.1.stride().iter().all(|&it| it == 0);
    let has_long_runs = dims.last() >= Some(&16) || operands.iter().all(is_uniform);
    let is_large = dims.iter().product::<usize>() >= FEWEST;
    (is_large && has_long_runs).then(|| Elementwise { cpu: cpu(), dims })
}

fn stored(values: Vec<f32>) -> Option<Storage> {
    Some(Storage::Cpu(CpuStorage::F32(values)))
}

pub fn affine(input: Operand, factor: f64, offset: f64) -> Option<Storage> {
    let values = view(input)?;
    stored(elementwise([input])?.affine(values, factor as f32, offset as f32))
}

pub fn binary([left, right]: [Operand; 2], name: &str) -> Option<Storage> {
    let operation = match name {
        "add" => Arithmetic::Add,
        "sub" => Arithmetic::Sub,
        "mul" => Arithmetic::Mul,
        "div" => Arithmetic::Div,
        _ => return None,
    };
    let operands = [view(left)?, view(right)?];
    stored(elementwise([left, right])?.arithmetic(operation, operands))
}

/// This applies to any size and layout, so that a value's result does not depend on them.
pub fn unary(input: Operand, name: &str) -> Option<Storage> {
    let activation = match name {
        "exp" => Activation::Exp,
        "tanh" => Activation::Tanh,
        "silu" => Activation::Silu,
        "gelu" => Activation::Gelu,
        "gelu_erf" => Activation::GeluErf,
        _ => return None,
    };
    if let Some(values) = contiguous(input) {
        return stored(activation.forward(cpu(), values));
    }
    let (from, mut copy) = (view(input)?, vec![0.0; input.1.shape().elem_count()]);
    Elementwise { cpu: cpu(), dims: input.1.dims() }.copy(from, &mut copy);
    stored(activation.forward(cpu(), &copy))
}

/// The gradient of the input, in one pass.
pub fn unary_gradient(function: UnaryOp, step: &Step) -> Result<Option<crate::Tensor>> {
    let activation = match function {
        _ if step.keeps_graph
            || contiguous((&step.gradient.storage(), step.gradient.layout())).is_none() =>
        {
            return Ok(None)
        }
        UnaryOp::Relu => Activation::Relu,
        UnaryOp::Tanh => Activation::Tanh,
        UnaryOp::Silu => Activation::Silu,
        UnaryOp::Gelu => Activation::Gelu,
        UnaryOp::GeluErf => Activation::GeluErf,
        _ => return Ok(None),
    };
    // A ReLU's input is positive where its output is.
    let kept =
        if function == UnaryOp::Tanh { step.output()? } else { step.input(0)?.contiguous()? };
    let (storage, gradient) = (kept.storage(), step.gradient.storage());
    let both =
        contiguous((&storage, kept.layout())).zip(contiguous((&gradient, step.gradient.layout())));
    let found =
        both.and_then(|(kept, gradient)| stored(activation.backward(cpu(), kept, gradient)));
    Ok(found.map(|storage| (storage, kept.shape()).into()))
}

pub fn select(operands: [Operand; 3]) -> Option<Storage> {
    let [(mask, layout), yes, no] = operands;
    let (Storage::Cpu(CpuStorage::U8(mask)), yes, no) = (mask, view(yes)?, view(no)?) else {
        return None;
    };
    let shape = elementwise(operands)?;
    let last: usize =
        layout.dims().iter().zip(layout.stride()).map(|(size, stride)| (size - 1) * stride).sum();
    let mask =
        Vec::from_iter(mask[layout.start_offset()..][..=last].iter().map(|&it| f32::from(it)));
    stored(shape.select([View { values: &mask, strides: layout.stride() }, yes, no]))
}

pub fn copy(from: Operand, to: &mut Storage, offset: usize) -> Option<()> {
    let (values, Storage::Cpu(CpuStorage::F32(to))) = (view(from)?, to) else { return None };
    let to = to.get_mut(offset..offset + from.1.shape().elem_count())?;
    elementwise([from]).map(|shape| shape.copy(values, to))
}

/// Sums over the first dimensions, or over the last.
pub fn sum(input: Operand, operation: ReduceOp, summed: &[usize]) -> Option<Storage> {
    let values = contiguous(input).filter(|it| operation == ReduceOp::Sum && it.len() >= FEWEST)?;
    let dims = input.1.dims();
    let (over, kept): (Vec<_>, Vec<_>) =
        (0..dims.len()).filter(|&dim| dims[dim] > 1).partition(|dim| summed.contains(dim));
    let count = |part: &[usize]| part.iter().map(|&dim| dims[dim]).product();
    if kept.last() < over.first() {
        return stored(kale_kernels::row_sums(cpu(), values, count(&over)));
    }
    (over.last() < kept.first())
        .then(|| stored(kale_kernels::column_sums(cpu(), values, count(&kept))))?
}

pub fn matmul([left, right]: [Operand; 2]) -> Option<Storage> {
    let (left, right) = (matrices(left)?, matrices(right)?);
    // Packing an operand does not pay for a few rows or columns.
    let is_worthwhile =
        left.first()?.rows >= 4 && right.first()?.columns >= 8 && left[0].columns >= 4;
    let has_better =
        cfg!(any(feature = "mkl", feature = "accelerate")) || cpu().isa == Isa::Portable;
    let pairs = Vec::from_iter(left.into_iter().zip(right));
    (is_worthwhile && !has_better).then(|| stored(kale_kernels::matmul(cpu(), &pairs)))?
}

fn matrices(operand: Operand<'_>) -> Option<Vec<Matrix<'_>>> {
    let View { values, strides } = view(operand)?;
    let (&[ref batch @ .., rows, columns], &[.., down, across]) = (operand.1.dims(), strides)
    else {
        return None;
    };
    let mut starts = vec![0];
    for (&size, stride) in batch.iter().zip(strides) {
        starts =
            starts.iter().flat_map(|start| (0..size).map(move |at| start + at * stride)).collect();
    }
    let matrix =
        |start: usize| Matrix { values: &values[start..], rows, columns, strides: (down, across) };
    Some(starts.into_iter().map(matrix).collect())
}
