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

/// Every name of a trainable variable, sorted.
pub fn parameter_names(variables: &VarMap) -> Vec<String> {
    sorted(variables).into_iter().map(|(name, _)| name).filter(|it| !is_statistic(it)).collect()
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
/// silently never learn.
pub fn gradients_of(parameters: &[(String, Var)], gradients: &GradStore) -> Result<Vec<Tensor>> {
    let found = any_gradients_of(parameters, gradients)?;
    let missing = parameters.iter().zip(&found).filter(|(_, gradient)| gradient.is_none());
    require_none(&Vec::from_iter(missing.map(|((name, _), _)| &**name)))?;
    Ok(found.into_iter().flatten().collect())
}

/// The gradient of each parameter that has one. A gradient of the wrong shape is an error, because
/// its values would update the wrong elements.
pub fn any_gradients_of(
    parameters: &[(String, Var)],
    gradients: &GradStore,
) -> Result<Vec<Option<Tensor>>> {
    let of = |(name, parameter): &(String, Var)| match gradients.get(parameter) {
        Some(gradient) if gradient.dims() != parameter.dims() => Err(failure(format!(
            "`{name}` has the shape {:?}, but its gradient has {:?}",
            parameter.dims(),
            gradient.dims()
        ))),
        gradient => Ok(gradient.map(Tensor::detach)),
    };
    parameters.iter().map(of).collect()
}

/// Fails unless the list of parameters without a gradient is empty.
pub fn require_none(without_gradient: &[&str]) -> Result<()> {
    match without_gradient {
        [] => Ok(()),
        names => Err(failure(format!(
            "{}. Remove that operation, or keep what is not to be trained out of the `VarMap`",
            no_gradient(names)
        ))),
    }
}

/// Says that the parameters `names` have no gradient, and why that can be.
pub fn no_gradient(names: &[&str]) -> String {
    const MOST: usize = 8;
    let listed = Vec::from_iter(names.iter().take(MOST).map(|name| format!("`{name}`"))).join(", ");
    let more = match names.len().saturating_sub(MOST) {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    format!(
        "no gradient reaches {listed}{more}. The loss does not depend on {}, or does so only through `detach`, an \
         integer type or a copy into plain numbers such as `to_vec1`",
        if names.len() == 1 { "it" } else { "them" }
    )
}
