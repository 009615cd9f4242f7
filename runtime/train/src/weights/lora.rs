//! Low-rank adaptation of a model that knows nothing of it.
//!
//! The model holds the merged weight W = W₀ + s·B·A as a variable. Its gradient G gives the
//! gradients of the adapters, s·Bᵀ·G for A and s·G·Aᵀ for B, and W is recomputed after each step.

use std::collections::HashMap;
use std::rc::Rc;

use candle_core::{DType, Result, Tensor, TensorId, Var};
use candle_nn::{Init, VarBuilder, VarMap};
use kale_macros::RuntimeStore;

use crate::optim::Names;
use crate::variables;

/// LoRA adapters for some of a model's weight matrices.
#[derive(Clone, Debug, RuntimeStore)]
#[must_use]
pub struct Lora {
    pub(super) names: Names,
    rank: usize,
    alpha: Option<f64>,
}

impl Lora {
    /// Adapters of this `rank` for the weights that `names` select and that have two or more
    /// dimensions.
    pub fn new(names: impl Into<Names>, rank: usize) -> Lora {
        Lora { names: names.into(), rank, alpha: None }
    }

    /// Scales the adapters' product by `alpha / rank`. The default is the rank.
    pub fn alpha(self, alpha: impl Into<f64>) -> Lora {
        Lora { alpha: Some(alpha.into()), ..self }
    }

    pub(crate) fn is_sound(&self) -> bool {
        let is_positive = |alpha: f64| alpha.is_finite() && alpha > 0.0;
        (1..=u32::MAX as usize).contains(&self.rank) && self.alpha.is_none_or(is_positive)
    }
}

/// The adapters, by the id of the merged weight.
#[derive(Clone, Default)]
pub(crate) struct Adapters(Rc<HashMap<TensorId, Adapter>>);

pub(super) struct Adapter {
    name: String,
    merged: Var,
    base: Var,
    a: Tensor,
    b: Tensor,
    scale: f64,
}

impl Adapter {
    /// Adapts the current values of `merged`. A and B are taken from `builder`.
    pub fn new(name: String, merged: Var, lora: &Lora, builder: &VarBuilder) -> Result<Adapter> {
        let (outputs, inputs) = (merged.dim(0)?, merged.dims()[1..].iter().product::<usize>());
        let dtype = if merged.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let get = |part, shape: (usize, usize), init| {
            builder.pp(&name).get_with_hints_dtype(shape, part, init, dtype)
        };
        // B starts at zero, so the model starts unchanged.
        let up = (inputs as f64).sqrt().recip();
        Ok(Adapter {
            a: get("lora_a", (lora.rank, inputs), Init::Uniform { lo: -up, up })?,
            b: get("lora_b", (outputs, lora.rank), Init::Const(0.0))?,
            base: Var::from_tensor(&merged.detach())?,
            scale: lora.alpha.map_or(1.0, |alpha| alpha / lora.rank as f64),
            merged,
            name,
        })
    }
}

impl FromIterator<Adapter> for Adapters {
    fn from_iter<I: IntoIterator<Item = Adapter>>(all: I) -> Adapters {
        Adapters(Rc::new(all.into_iter().map(|it| (it.merged.id(), it)).collect()))
    }
}

impl Adapters {
    /// If the variable `id` is a merged weight, the gradients that its `gradient` gives A and B.
    pub fn gradients(
        &self,
        id: TensorId,
        gradient: &Tensor,
    ) -> Result<Option<[(TensorId, Tensor); 2]>> {
        let Some(Adapter { a, b, scale, .. }) = self.0.get(&id) else { return Ok(None) };
        let whole = gradient.detach().flatten_from(1)?.to_dtype(a.dtype())?.contiguous()?;
        let scaled = |factor: &Tensor| (factor.detach() * *scale)?.t();
        Ok(Some([(a.id(), scaled(b)?.matmul(&whole)?), (b.id(), whole.matmul(&scaled(a)?)?)]))
    }

    /// Brings the merged weights up to date.
    pub fn merge(&self) -> Result<()> {
        self.0.values().try_for_each(|Adapter { merged, base, a, b, scale, .. }| {
            let change = (b.detach() * *scale)?.matmul(&a.detach())?.reshape(base.shape())?;
            merged.set(&(base.detach().to_dtype(a.dtype())? + change)?.to_dtype(merged.dtype())?)
        })
    }

    /// The variables that a checkpoint needs beside the model's.
    pub fn state(&self) -> Result<VarMap> {
        let state = VarMap::new();
        for Adapter { name, base, a, b, .. } in self.0.values() {
            for (part, tensor) in [("base", base.as_tensor()), ("lora_a", a), ("lora_b", b)] {
                variables::insert(&state, &format!("{name}.{part}"), Var::from_tensor(tensor)?);
            }
        }
        Ok(state)
    }
}
