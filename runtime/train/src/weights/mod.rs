//! A model's weights, divided into those that are trained, frozen and adapted.

mod lora;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};

use candle_core::{DType, Device, Result, Shape, Tensor, Var};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder, VarMap};
use kale_macros::RuntimeStore;

use self::lora::Adapter;
pub(crate) use self::lora::Adapters;
pub use self::lora::Lora;
use crate::optim::Names;
use crate::{Worker, failure, nn, variables};

type Pretrained = BTreeMap<String, Tensor>;

/// The builder's settings that decide which weights are trained.
#[derive(Clone, Default, RuntimeStore)]
pub(crate) struct Tuning {
    pub frozen: Names,
    pub lora: Vec<Lora>,
}

pub(crate) struct Weights {
    /// All that the model has taken from its builder.
    pub all: VarMap,
    /// Those of `all` that are not frozen.
    pub changing: VarMap,
    /// What the optimiser updates: the model's own parameters, and the adapters'.
    pub trained: VarMap,
    pub adapters: Adapters,
}

enum Role<'a> {
    Trained,
    Frozen,
    Adapted(&'a Lora),
}

struct Roles {
    tuning: Tuning,
    pretrained: HashSet<String>,
}

impl Roles {
    fn of(&self, name: &str, shape: &Shape) -> Role<'_> {
        let Tuning { frozen, lora } = &self.tuning;
        let is_frozen_by_default = !lora.is_empty() && self.pretrained.contains(name);
        match lora.iter().rfind(|it| shape.rank() > 1 && it.names.contains(name)) {
            _ if variables::is_statistic(name) => Role::Trained,
            Some(lora) => Role::Adapted(lora),
            None if frozen.decide(name).unwrap_or(is_frozen_by_default) => Role::Frozen,
            None => Role::Trained,
        }
    }
}

impl Weights {
    /// Calls `create` with a builder, and returns the model with its weights. This call is
    /// collective.
    pub fn of_model<M>(
        worker: &mut Worker,
        tuning: &Tuning,
        pretrained: Option<Pretrained>,
        create: impl FnOnce(VarBuilder<'static>) -> Result<M>,
    ) -> Result<(M, Weights)> {
        let (all, changing, trained) = (VarMap::new(), VarMap::new(), VarMap::new());
        let names = pretrained.iter().flat_map(|it| it.keys().cloned()).collect();
        let roles = Arc::new(Roles { tuning: tuning.clone(), pretrained: names });
        let pretrained = pretrained.map(Arc::new);
        let backend = Backend {
            builder: worker.var_builder(&all),
            roles: roles.clone(),
            pretrained: pretrained.as_ref().map(Arc::downgrade).unwrap_or_default(),
        };
        let device = worker.device().clone();
        let model = create(VarBuilder::from_backend(Box::new(backend), DType::F32, device))?;
        if let Some(pretrained) = pretrained {
            let new = nn::start_from(&all, &*pretrained)?;
            if worker.rank() == 0 && !new.is_empty() {
                println!("starting from the given weights, but afresh for {}", new.join(", "));
            }
        }
        check_patterns(tuning, &all)?;

        let mut adapted = Vec::new();
        for (name, variable) in variables::sorted(&all) {
            match roles.of(&name, variable.shape()) {
                Role::Frozen => continue,
                Role::Trained => variables::insert(&trained, &name, variable.clone()),
                Role::Adapted(lora) => adapted.push((name.clone(), variable.clone(), lora)),
            }
            variables::insert(&changing, &name, variable);
        }
        // The seed already makes the workers' weights equal, unless the model function has set some
        // weights in another way.
        worker.broadcast_variables(&changing, 0)?;
        let builder = worker.var_builder(&trained);
        let adapters =
            adapted.into_iter().map(|(name, it, lora)| Adapter::new(name, it, lora, &builder));
        let adapters = adapters.collect::<Result<_>>()?;

        let [whole, part] = [&all, &trained].map(|weights| {
            let parameters = variables::parameters(weights).unwrap_or_default();
            parameters.iter().map(|(_, it)| it.elem_count()).sum::<usize>()
        });
        if part == 0 {
            return Err(failure(
                "there is nothing to train, since every parameter is frozen. Exempt some, as in `.freeze(\"!head\")`",
            ));
        }
        if worker.rank() == 0 && (part != whole || !tuning.lora.is_empty()) {
            println!("training {part} parameters of a model that has {whole}");
        }
        Ok((model, Weights { all, changing, trained, adapters }))
    }

    /// Fails if a pattern matches no parameter of the model or of its adapters.
    pub fn check(&self, names: &Names, place: &str) -> Result<()> {
        let mut known = [&self.all, &self.trained].map(variables::parameter_names).concat();
        known.sort();
        known.dedup();
        names.check(place, "parameter", &known)
    }
}

fn check_patterns(tuning: &Tuning, all: &VarMap) -> Result<()> {
    let matrices = variables::parameters(all)?.into_iter().filter(|(_, it)| it.rank() > 1);
    let matrices = Vec::from_iter(matrices.map(|(name, _)| name));
    tuning
        .lora
        .iter()
        .try_for_each(|it| it.names.check("`.lora(…)`", "weight matrix", &matrices))?;
    tuning.frozen.check("`.freeze(…)`", "parameter", &variables::parameter_names(all))
}

/// Gives the model its frozen weights as constants, so that autograd never follows them.
struct Backend {
    builder: VarBuilder<'static>,
    roles: Arc<Roles>,
    /// Weak, because a model may keep its builder.
    pretrained: Weak<Pretrained>,
}

impl SimpleBackend for Backend {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let given = self.pretrained.upgrade().and_then(|all| all.get(name).cloned());
        let given = given.filter(|it| *it.shape() == shape && !self.builder.contains_tensor(name));
        let init = if given.is_some() { Init::Const(0.0) } else { init };
        let weight = self.builder.get_with_hints_dtype(&shape, name, init, dtype)?;
        // The values are needed now, since a model may derive tensors from a constant as it is built.
        if let Some(given) = given {
            Var::from_tensor(&weight)?.set(&given.to_dtype(dtype)?.to_device(weight.device())?)?;
        }
        match self.roles.of(name, &shape) {
            Role::Frozen => weight.detach().to_device(device),
            Role::Trained | Role::Adapted(_) => weight.to_device(device),
        }
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        self.builder.get_unchecked_dtype(name, dtype)?.to_device(device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.builder.contains_tensor(name)
    }
}
