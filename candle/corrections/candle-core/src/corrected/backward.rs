//! The backward pass. It computes only the gradients that lead to a variable.

use std::collections::{HashMap, HashSet};

use super::pending::Pending;
use super::rule::{Rule, Step};
use super::{graph, in_place, rules};
use crate::backprop::GradStore;
use crate::op::Op;
use crate::{Error, Result, Tensor, TensorId};

const CHANGED_WEIGHT: &str =
    "has been changed since the forward pass that used it, so its gradient \
    would be wrong. Compute all gradients before any optimiser takes a step, call `detach` on \
    tensors that are kept from one step to the next, and derive tensors from weights in each \
    forward pass, not when the model is built";
const SECOND_DERIVATIVE: &str = "backward cannot pass through a gradient that an earlier backward \
    has computed. Call `detach` on that gradient to treat it as a constant. For second derivatives, \
    set CANDLE_GRAD_DO_NOT_DETACH=1 and use candle's own layers";

/// The tensors for which a pass computes gradients.
#[derive(Clone, Copy)]
pub enum Leaves<'a> {
    Variables,
    These(&'a [Tensor]),
}

impl Leaves<'_> {
    fn contains(self, node: &Tensor) -> bool {
        match self {
            Leaves::Variables => node.is_variable(),
            Leaves::These(leaves) => leaves.iter().any(|leaf| leaf.id() == node.id()),
        }
    }
}

/// With `keeps_graph`, the gradients can be differentiated in their turn.
pub fn backward(loss: &Tensor, keeps_graph: bool) -> Result<GradStore> {
    let loss = &in_place::current(loss)?;
    let mut store = GradStore::default();
    for (id, gradient) in differentiate(loss, loss.ones_like()?, Leaves::Variables, keeps_graph)? {
        // Callers scale and average gradients in place.
        let is_ready = gradient.is_contiguous() && gradient.is_exclusive();
        let gradient = if is_ready { gradient } else { gradient.force_contiguous()? };
        store.insert_id(id, if keeps_graph { gradient } else { not_differentiable(&gradient) });
    }
    Ok(store)
}

/// Marks a gradient that depends on variables in a way that has not been recorded.
pub fn not_differentiable(gradient: &Tensor) -> Tensor {
    let rule = Rule::new("backward", Vec::new(), |_| Err(Error::Msg(SECOND_DERIVATIVE.into())));
    gradient.with_op(Some(rule))
}

/// The tensors between `root` and `leaves`, each before its inputs.
pub fn sorted<'a>(root: &'a Tensor, leaves: Leaves) -> Vec<&'a Tensor> {
    let mut nodes = graph::inputs_first(root, |it| !it.dtype().is_int() && !leaves.contains(it));
    let mut needed = HashSet::new();
    nodes.retain(|node| {
        let inputs = graph::inputs(node);
        let refuses = matches!(node.op(), Some(Op::Rule(_))) && inputs.is_empty();
        let is_needed = leaves.contains(node)
            || refuses
            || !node.dtype().is_int() && inputs.iter().any(|it| needed.contains(&it.id()));
        is_needed && needed.insert(node.id())
    });
    nodes.reverse();
    nodes
}

/// The gradient of each of `leaves` that `root` depends on, given `seed` as that of `root`.
pub fn differentiate(
    root: &Tensor,
    seed: Tensor,
    leaves: Leaves,
    keeps_graph: bool,
) -> Result<HashMap<TensorId, Tensor>> {
    let nodes = sorted(root, leaves);
    let needed: HashSet<TensorId> = nodes.iter().map(|node| node.id()).collect();
    // Custom operations may hand over gradients as they go, so this comes before any of them.
    nodes.iter().try_for_each(|node| check_weights(node))?;

    let (mut pending, mut gradients) = (HashMap::<TensorId, Pending>::new(), HashMap::new());
    pending.entry(root.id()).or_default().add(seed)?;
    // The tensors below a step function, whose gradient from there is zero and needs no computing.
    let mut below_steps = HashSet::new();
    for &node in &nodes {
        let gradient = pending.remove(&node.id()).unwrap_or_default().total(node.dims())?;
        let (Some(op), false) = (node.op(), leaves.contains(node)) else {
            let zeros = || below_steps.contains(&node.id()).then(|| node.zeros_like());
            gradients
                .extend(gradient.map(Ok).or_else(zeros).transpose()?.map(|it| (node.id(), it)));
            continue;
        };
        let inputs = graph::inputs(node);
        let is_step_function = rules::is_step_function(op);
        if is_step_function || below_steps.contains(&node.id()) {
            below_steps.extend(inputs.iter().map(|input| input.id()));
        }
        let Some(gradient) = gradient.filter(|_| !is_step_function) else { continue };
        if let Op::Narrow(ref whole, dim, start, _) = *op {
            pending.entry(whole.id()).or_default().add_slice(whole.dims(), dim, start, gradient)?;
            continue;
        }
        // Two transposes cancel, if nothing between them copies the gradient.
        let is_view = matches!(op, Op::Transpose(..) | Op::Permute(..) | Op::Copy(_));
        let gradient = if is_view { gradient } else { gradient.contiguous()? };
        let wanted = inputs.iter().map(|input| needed.contains(&input.id())).collect();
        let step = Step { node, inputs, wanted, gradient, keeps_graph };
        for (index, part) in rules::gradients(op, &step)?.into_iter().enumerate() {
            let Some(part) = part.filter(|_| step.wanted[index]) else { continue };
            let (input, part) = (step.inputs[index], step.constant_unless_kept(&part));
            if part.dims() != input.dims() {
                return Err(Error::Msg(format!(
                    "the backward pass of `{}` gave a gradient of the shape {:?} for an input of {:?}",
                    rules::name(op),
                    part.dims(),
                    input.dims()
                )));
            }
            pending.entry(input.id()).or_default().add(part)?;
        }
    }
    Ok(gradients)
}

/// A view follows its variable's changes. Any other result is of the values that it was made from.
fn check_weights(node: &Tensor) -> Result<()> {
    let has_changed = |input: &&Tensor| {
        let memory = input.memory();
        let is_weight = memory.holds_variable && input.track_op();
        is_weight && memory.has_changed_since(node.id()) && !node.same_storage(input)
    };
    match graph::inputs(node).into_iter().find(has_changed) {
        None => Ok(()),
        Some(weight) => {
            Err(Error::Msg(format!("a weight of the shape {:?} {CHANGED_WEIGHT}", weight.dims())))
        }
    }
}
