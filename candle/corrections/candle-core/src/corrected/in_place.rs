//! Gradients through writes in place, such as `slice_set` and the key-value caches built on it.
//!
//! A tensor's operation is fixed when the tensor is created, and any number of views may share its
//! storage. So the first write of a value that needs a gradient gives the storage a [`History`]: a
//! chain of graph nodes, each of which stands for all of its elements after one write. From then
//! on, an operation that reads the storage records a copy of the values, which depends on the
//! newest node. Later writes therefore never invalidate what was read.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::graph;
use super::memory::Memory;
use super::rule::Rule;
use crate::op::Op;
use crate::{Error, Layout, Result, Tensor, TensorId};

const READ: &str = "a read of a tensor that was written in place";

pub struct History {
    /// The values from before the first write.
    before: Arc<Memory>,
    /// A flat node with no values of its own. It reaches as far as any write has.
    newest: Mutex<Option<Tensor>>,
}

fn history(tensor: &Tensor) -> Option<&History> {
    tensor.memory().history.get()
}

/// `op` as the graph should hold it. A view needs no record, since it shares the history.
pub fn recorded(mut op: Op) -> Option<Op> {
    let is_view =
        matches!(op, Op::Narrow(..) | Op::Transpose(..) | Op::Permute(..) | Op::Broadcast(_));
    for input in graph::inputs_mut(&mut op).into_iter().filter(|it| history(it).is_some()) {
        if is_view {
            return None;
        }
        match current(input) {
            Ok(copy) => *input = copy,
            // Recording cannot fail, so the error waits for the backward pass.
            Err(error) => {
                let cause = error.to_string();
                return Some(Rule::new(READ, Vec::new(), move |_| Err(Error::Msg(cause.clone()))));
            }
        }
    }
    Some(op)
}

/// The values of `tensor` in a storage of their own, if its storage has a history.
pub fn detached_copy(tensor: &Tensor) -> Result<Option<Tensor>> {
    if history(tensor).is_none() {
        return Ok(None);
    }
    // SAFETY: the copy fills every element.
    let mut storage = unsafe { tensor.device().alloc_uninit(tensor.shape(), tensor.dtype())? };
    tensor.storage().copy_strided_src(&mut storage, 0, tensor.layout())?;
    Ok(Some((storage, tensor.shape()).into()))
}

/// `tensor` with the gradient of what has been written to it.
pub fn current(tensor: &Tensor) -> Result<Tensor> {
    let Some(copy) = detached_copy(tensor)? else { return Ok(tensor.clone()) };
    let Some(newest) = history(tensor).and_then(|it| it.newest.lock().clone()) else {
        return Ok(copy);
    };
    let layout = tensor.layout().clone();
    Ok(copy.with_rule(READ, &[&newest], move |step| {
        let (gradient, length) = (step.gradient.flatten_all()?, step.inputs[0].elem_count());
        let all = Tensor::zeros(length.max(end(&layout)), gradient.dtype(), gradient.device())?;
        let all = all.index_add(&positions(&layout, &all)?, &gradient, 0)?;
        Ok(vec![Some(all.narrow(0, 0, length)?)])
    }))
}

pub fn before_slice_set(target: &Tensor, source: &Tensor, dim: usize, start: usize) -> Result<()> {
    match is_followed(target, &[source])? {
        true => record(&target.narrow(dim, start, source.dim(dim)?)?, source),
        false => Ok(()),
    }
}

/// `result` computes what all of `target` will hold after a write that reads `sources`.
pub fn before_write(
    target: &Tensor,
    sources: &[&Tensor],
    result: impl FnOnce() -> Result<Tensor>,
) -> Result<()> {
    if is_followed(target, sources)? {
        record(target, &result()?)
    } else {
        Ok(())
    }
}

/// For a custom operation, whose effect is unknown.
pub fn before_custom(target: &Tensor, sources: &[&Tensor], name: &'static str) -> Result<()> {
    // An optimiser of the user's may update a variable from other variables.
    if target.memory().holds_variable {
        return Ok(());
    }
    before_write(target, sources, || {
        Ok(placeholder(target, target.dims())?
            .without_gradient(name, &[&[target], sources].concat()))
    })
}

/// A write to a variable sets a new starting value, as `Var::set` does, so no gradient can pass.
fn is_followed(target: &Tensor, sources: &[&Tensor]) -> Result<bool> {
    let needs_gradient = sources.iter().any(|source| source.track_op());
    match target.memory().holds_variable {
        true if needs_gradient => crate::bail!(
            "a value that needs a gradient cannot be written into a variable in place; \
             call `detach` on the value, or write into a plain tensor"
        ),
        true => Ok(false),
        false => Ok((needs_gradient || target.track_op()) && !target.dtype().is_int()),
    }
}

fn record(region: &Tensor, source: &Tensor) -> Result<()> {
    let source = current(source)?;
    let is_first = history(region).is_none();
    if is_first {
        let before = Arc::new(region.memory().snapshot(region.layout())?);
        region.memory().history.get_or_init(|| History { before, newest: Mutex::default() });
    }
    let mut newest = history(region).expect("it has been set").newest.lock();
    if is_first {
        let owner = owner_of(region);
        *newest = written(None, owner.layout(), &released(owner))?;
    }
    *newest = written(newest.take(), region.layout(), &released(&source))?;
    Ok(())
}

/// The tensor whose operation has filled the storage that `view` shares.
fn owner_of(mut view: &Tensor) -> &Tensor {
    while let Some(base) = graph::inputs(view).into_iter().find(|it| it.same_storage(view)) {
        view = base;
    }
    view
}

/// The node after `source` has been written to the places of `layout`.
fn written(previous: Option<Tensor>, layout: &Layout, source: &Tensor) -> Result<Option<Tensor>> {
    let is_replaced = |it: &Tensor| {
        layout.contiguous_offsets().is_some_and(|(from, to)| from == 0 && to >= it.elem_count())
    };
    let previous = previous.filter(|previous| !is_replaced(previous));
    if previous.is_none() && !source.track_op() {
        return Ok(None);
    }
    let length = previous.iter().map(Tensor::elem_count).fold(end(layout), usize::max);
    let (inputs, layout) = (Vec::from_iter([source].into_iter().chain(&previous)), layout.clone());
    let node =
        placeholder(source, &[length])?.with_rule("a write in place", &inputs, move |step| {
            let (gradient, places) = (&step.gradient, positions(&layout, &step.gradient)?);
            step.each(|index| {
                let input = step.inputs[index];
                if index == 0 {
                    return gradient.index_select(&places, 0)?.reshape(input.shape());
                }
                let zeros = Tensor::zeros(places.shape(), gradient.dtype(), gradient.device())?;
                gradient.scatter(&places, &zeros, 0)?.narrow(0, 0, input.elem_count())
            })
        });
    Ok(Some(node))
}

/// `root`, with each storage in its graph that has a history replaced by its earlier values.
///
/// A history that held its own storage could never be freed.
fn released(root: &Tensor) -> Tensor {
    let is_read = |node: &Tensor| matches!(node.op(), Some(Op::Rule(rule)) if rule.name == READ);
    let mut moved = HashMap::<TensorId, Tensor>::new();
    for node in graph::inputs_first(root, |node| !is_read(node)) {
        let has_moved_input = graph::inputs(node).iter().any(|it| moved.contains_key(&it.id()));
        if has_moved_input || history(node).is_some() {
            let mut op = node.op().clone();
            for input in op.iter_mut().flat_map(graph::inputs_mut) {
                *input = moved.get(&input.id()).unwrap_or(input).clone();
            }
            let memory = history(node).map_or(node.memory(), |history| &history.before);
            moved.insert(node.id(), node.moved(memory.clone(), op));
        }
    }
    moved.remove(&root.id()).unwrap_or_else(|| root.clone())
}

/// A tensor whose values are never read.
fn placeholder(like: &Tensor, dims: &[usize]) -> Result<Tensor> {
    Tensor::zeros((), like.dtype(), like.device())?.broadcast_as(dims)
}

fn positions(layout: &Layout, beside: &Tensor) -> Result<Tensor> {
    Tensor::from_iter(layout.strided_index().map(|at| at as i64), beside.device())
}

/// One more than the last position of `layout`.
fn end(layout: &Layout) -> usize {
    let reach = layout.dims().iter().zip(layout.stride());
    layout.start_offset() + reach.map(|(n, stride)| n.saturating_sub(1) * stride).sum::<usize>() + 1
}
