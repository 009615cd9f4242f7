//! Backward passes in which the layers report their weights' gradients as soon as they are
//! computed.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, TensorId};

type Listener<'a> = &'a mut dyn FnMut(&Tensor, &Tensor, Tensor) -> Result<Option<Tensor>>;

thread_local! {
    /// Set while [`backward_with`] runs.
    static LISTENER: Cell<Option<Listener<'static>>> = const { Cell::new(None) };
}

/// Passes the `gradient` of a variable that is an input of `node` to the listener, if there is one.
/// Any other gradient is returned, for candle to accumulate.
pub fn offer(node: &Tensor, input: &Tensor, gradient: Tensor) -> Result<Option<Tensor>> {
    let Some(listener) = input.is_variable().then(|| LISTENER.take()).flatten() else {
        return Ok(Some(gradient));
    };
    let outcome = listener(node, input, gradient);
    LISTENER.set(Some(listener));
    outcome
}

/// Like `loss.backward()`, without its copy of each weight's gradient.
pub fn backward(loss: &Tensor) -> Result<GradStore> {
    let mut parts = HashMap::<TensorId, Tensor>::new();
    let mut gradients = backward_with(loss, |variable, part| {
        match parts.entry(variable.id()) {
            Entry::Occupied(mut sum) => *sum.get_mut() = (sum.get() + part)?,
            Entry::Vacant(place) => drop(place.insert(part)),
        }
        Ok(())
    })?;
    for (id, part) in parts {
        let sum = match gradients.get_id(id) {
            Some(rest) => (rest + part)?,
            None => part,
        };
        gradients.insert_id(id, sum);
    }
    Ok(gradients)
}

/// Like `loss.backward()`, but calls `take` whenever a fused layer has computed its part of a
/// variable's gradient. `take` gets the variable and that part before the earlier layers are
/// processed, so an all-reduce can overlap the rest of the pass.
///
/// A variable's full gradient is the sum of these parts and of its entry in the result, which comes
/// from candle's own operations.
#[expect(unsafe_code)]
pub fn backward_with(
    loss: &Tensor,
    mut take: impl FnMut(&Tensor, Tensor) -> Result<()>,
) -> Result<GradStore> {
    struct Restore(Option<Listener<'static>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            LISTENER.set(self.0.take());
        }
    }

    // A custom operation may run a pass of its own, which must keep its gradients.
    let own = HashSet::<_>::from_iter(loss.sorted_nodes().into_iter().map(Tensor::id));
    let mut take = |node: &Tensor, variable: &Tensor, part| match own.contains(&node.id()) {
        true => take(variable, part).map(|()| None),
        false => Ok(Some(part)),
    };
    // SAFETY: only this thread sees the reference, and `Restore` removes it before `take` is
    // dropped, even in a panic.
    let listener = unsafe { std::mem::transmute::<Listener<'_>, Listener<'static>>(&mut take) };
    let _restore = Restore(LISTENER.replace(Some(listener)));
    loss.backward()
}
