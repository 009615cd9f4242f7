//! Operations that carry their own backward pass, and what any backward pass is given.

use std::sync::Arc;

use super::backward::{differentiate, Leaves};
use super::{in_place, rules};
use crate::op::Op;
use crate::{Error, Result, Tensor};

/// One gradient for each input, or `None` where it has none.
pub type Gradients = Vec<Option<Tensor>>;
type Backward = dyn Fn(&Step) -> Result<Gradients> + Send + Sync;

#[derive(Clone)]
pub struct Rule {
    pub(crate) name: &'static str,
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) backward: Arc<Backward>,
}

impl Rule {
    #[allow(clippy::new_ret_no_self)]
    pub(crate) fn new(
        name: &'static str,
        inputs: Vec<Tensor>,
        backward: impl Fn(&Step) -> Result<Gradients> + Send + Sync + 'static,
    ) -> Op {
        Op::Rule(Rule { name, inputs, backward: Arc::new(backward) })
    }
}

/// One node of a backward pass.
pub(crate) struct Step<'a> {
    pub node: &'a Tensor,
    /// For their shapes. Their values come from [`Step::input`].
    pub inputs: Vec<&'a Tensor>,
    /// Which inputs need a gradient.
    pub wanted: Vec<bool>,
    /// Of the node. It is contiguous, unless the operation is a transpose or a copy.
    pub gradient: Tensor,
    pub keeps_graph: bool,
}

impl Step<'_> {
    /// The values of an input, as the forward pass saw them.
    pub fn input(&self, index: usize) -> Result<Tensor> {
        self.unchanged(self.inputs[index]).map(|it| self.constant_unless_kept(it))
    }

    pub fn output(&self) -> Result<Tensor> {
        self.unchanged(self.node).map(|it| self.constant_unless_kept(it))
    }

    pub fn unchanged<'t>(&self, tensor: &'t Tensor) -> Result<&'t Tensor> {
        if !tensor.memory().has_changed_since(self.node.id()) {
            return Ok(tensor);
        }
        Err(Error::Msg(format!(
            "the backward pass of `{}` needs a tensor of the shape {:?} that has been changed in \
             place since the forward pass. Change a copy of that tensor instead",
            self.node.op().as_ref().map_or("", rules::name),
            tensor.dims()
        )))
    }

    pub fn constant_unless_kept(&self, tensor: &Tensor) -> Tensor {
        if self.keeps_graph {
            tensor.clone()
        } else {
            tensor.detach()
        }
    }

    /// Calls `gradient` with the index of each input that needs one.
    pub fn each(&self, gradient: impl Fn(usize) -> Result<Tensor>) -> Result<Gradients> {
        let wanted = self.wanted.iter().enumerate();
        wanted.map(|(index, is_wanted)| is_wanted.then(|| gradient(index)).transpose()).collect()
    }
}

/// Each of these takes the result of an operation on `inputs`, and gives it a backward pass.
#[doc(hidden)]
impl Tensor {
    /// The backward pass is that of `definition`, which computes the same result from operations
    /// that have one. It runs only then, so inference keeps the speed of a fused kernel.
    pub fn with_definition(
        self,
        name: &'static str,
        inputs: &[&Tensor],
        definition: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Tensor {
        self.with_rule(name, inputs, move |step| {
            let leaf = |index: usize| {
                let input = step.input(index)?;
                let is_wanted = step.wanted[index];
                Ok(if is_wanted { input.with_op(Some(Op::Copy(input.clone()))) } else { input })
            };
            let inputs = (0..step.inputs.len()).map(leaf).collect::<Result<Vec<_>>>()?;
            let wanted = inputs.iter().zip(&step.wanted).filter(|(_, is_wanted)| **is_wanted);
            let leaves = Vec::from_iter(wanted.map(|(input, _)| input.clone()));
            let output = definition(&inputs)?;
            let seed = step.gradient.to_dtype(output.dtype())?;
            let mut found = differentiate(&output, seed, Leaves::These(&leaves), step.keeps_graph)?;
            Ok(inputs.iter().map(|input| found.remove(&input.id())).collect())
        })
    }

    /// `gradient` takes the result and its gradient, and gives the gradient of `input`.
    pub fn with_gradient(
        self,
        name: &'static str,
        input: &Tensor,
        gradient: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Tensor {
        self.with_rule(name, &[input], move |step| {
            step.each(|_| gradient(&step.output()?, &step.gradient))
        })
    }

    /// A backward pass that needs the gradient of an input fails, and names the operation.
    pub fn without_gradient(self, name: &'static str, inputs: &[&Tensor]) -> Tensor {
        self.with_rule(name, inputs, move |_| {
            Err(Error::Msg(format!(
                "`{name}` has no backward pass, but its input needs a gradient. Use an operation \
                 that has one, or call `detach` on the input if no gradient is meant to pass"
            )))
        })
    }

    pub(crate) fn with_rule(
        self,
        name: &'static str,
        inputs: &[&Tensor],
        backward: impl Fn(&Step) -> Result<Gradients> + Send + Sync + 'static,
    ) -> Tensor {
        if !inputs.iter().any(|input| input.track_op()) {
            return self;
        }
        let inputs = inputs.iter().map(|&input| input.clone()).collect();
        self.with_op(in_place::recorded(Rule::new(name, inputs, backward)))
    }
}
