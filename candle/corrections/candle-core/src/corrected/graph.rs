//! The edges of the graph of operations, and its topological order.

use std::collections::HashSet;

use super::rule::Rule;
use crate::op::Op;
use crate::Tensor;

/// No pattern is a wildcard, so an operation that a new candle adds is a compile error.
macro_rules! inputs_of {
    ($op:expr) => {
        match $op {
            Op::Cat(all, _) | Op::Rule(Rule { inputs: all, .. }) => Vec::from_iter(all),
            Op::WhereCond(a, b, c)
            | Op::Scatter(a, b, c, _)
            | Op::ScatterAdd(a, b, c, _)
            | Op::IndexAdd(a, b, c, _)
            | Op::CustomOp3(a, b, c, _) => vec![a, b, c],
            Op::Binary(a, b, _)
            | Op::Matmul(a, b)
            | Op::Gather(a, b, _)
            | Op::IndexSelect(a, b, _)
            | Op::SliceScatter0(a, b, _)
            | Op::CustomOp2(a, b, _)
            | Op::Conv1D { arg: a, kernel: b, .. }
            | Op::Conv2D { arg: a, kernel: b, .. }
            | Op::ConvTranspose1D { arg: a, kernel: b, .. }
            | Op::ConvTranspose2D { arg: a, kernel: b, .. } => vec![a, b],
            Op::Unary(a, _)
            | Op::Elu(a, _)
            | Op::Powf(a, _)
            | Op::Affine { arg: a, .. }
            | Op::Cmp(a, _)
            | Op::Reduce(a, ..)
            | Op::ToDType(a)
            | Op::ToDevice(a)
            | Op::Copy(a)
            | Op::Reshape(a)
            | Op::Broadcast(a)
            | Op::Narrow(a, ..)
            | Op::Transpose(a, ..)
            | Op::Permute(a, _)
            | Op::CustomOp1(a, _)
            | Op::AvgPool2D { arg: a, .. }
            | Op::MaxPool2D { arg: a, .. }
            | Op::UpsampleNearest1D { arg: a, .. }
            | Op::UpsampleNearest2D { arg: a, .. }
            | Op::UpsampleBilinear2D { arg: a, .. } => vec![a],
        }
    };
}

pub fn inputs(node: &Tensor) -> Vec<&Tensor> {
    node.op().as_ref().map_or_else(Vec::new, |op| inputs_of!(op))
}

pub fn inputs_mut(op: &mut Op) -> Vec<&mut Tensor> {
    inputs_of!(op)
}

/// `root` and the tensors that it comes from, each after its inputs. The inputs of a tensor are
/// visited only if it `is_entered`. A graph may be deeper than the stack, so this does not recurse.
pub fn inputs_first<'a>(root: &'a Tensor, is_entered: impl Fn(&Tensor) -> bool) -> Vec<&'a Tensor> {
    let (mut order, mut seen, mut stack) = (Vec::new(), HashSet::new(), vec![(root, false)]);
    while let Some((node, has_inputs_done)) = stack.pop() {
        if has_inputs_done {
            order.push(node);
        } else if seen.insert(node.id()) {
            stack.push((node, true));
            if is_entered(node) {
                stack.extend(inputs(node).into_iter().rev().map(|input| (input, false)));
            }
        }
    }
    order
}
