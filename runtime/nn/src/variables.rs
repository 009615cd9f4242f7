//! Access to a `VarMap` in an order that is the same on all workers.

use std::collections::HashSet;

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var};
use candle_nn::VarMap;

use crate::{failure, lock};

/// All variables, sorted by name. A `VarMap`'s own order differs between processes.
pub fn sorted(variables: &VarMap) -> Vec<(String, Var)> {
    let map = lock(variables.data());
    let mut sorted: Vec<_> =
        map.iter().map(|(name, variable)| (name.clone(), variable.clone())).collect();
    sorted.sort_by(|left, right| left.0.cmp(&right.0));
    sorted
}

/// The trainable variables, sorted by name. A variable that is tied to several names appears once,
/// under the first name.
pub fn parameters(variables: &VarMap) -> Result<Vec<(String, Var)>> {
    let (mut parameters, mut seen) = (sorted(variables), HashSet::new());
    parameters.retain(|(name, variable)| !is_statistic(name) && seen.insert(variable.id()));
    if parameters.is_empty() {
        return Err(failure(
            "there is nothing to train: the model took no weights from its `VarBuilder`",
        ));
    }
    Ok(parameters)
}

/// Whether `name` is a running statistic. Batch normalisation keeps these among the variables, and
/// updates them without gradients.
pub fn is_statistic(name: &str) -> bool {
    matches!(name.rsplit('.').next(), Some("running_mean" | "running_var"))
}

/// Adds `variable`, replacing any variable with the same name.
pub fn insert(variables: &VarMap, name: &str, variable: Var) {
    lock(variables.data()).insert(name.to_owned(), variable);
}

/// The gradient of each parameter. A missing gradient is an error, because that parameter would
/// silently never learn. A gradient of the wrong shape is also an error, because its values would
/// update the wrong elements.
pub fn gradients_of(parameters: &[(String, Var)], gradients: &GradStore) -> Result<Vec<Tensor>> {
    for (name, parameter) in parameters {
        let own = parameter.dims();
        if let Some(other) = gradients.get(parameter).map(Tensor::dims).filter(|&it| it != own) {
            return Err(failure(format!(
                "`{name}` has the shape {own:?}, but its gradient has {other:?}"
            )));
        }
    }
    let found = parameters
        .iter()
        .map(|(_, parameter)| Some(gradients.get(parameter)?.detach()))
        .collect::<Option<_>>();
    found.ok_or_else(|| {
        let missing = parameters.iter().filter(|(_, parameter)| gradients.get(parameter).is_none());
        let names: Vec<String> = missing.map(|(name, _)| format!("`{name}`")).collect();
        failure(format!(
            "no gradient reaches {}. The loss does not depend on it, or does so only through `detach`, an integer \
             type or a copy into plain numbers such as `to_vec1`",
            names.join(", ")
        ))
    })
}
