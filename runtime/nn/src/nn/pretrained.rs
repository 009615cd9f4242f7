//! Initialisation from pretrained weights.

use std::cell::RefCell;
use std::collections::BTreeMap;

use candle_core::{Result, Tensor};
use candle_nn::VarMap;

use crate::{failure, variables};

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = RefCell::default();
}

/// Sets each variable to the tensor with the same name. Returns the names of the variables that
/// have no such tensor, such as those of a new head.
///
/// Tensors that match no variable cause a warning. If a shape differs or no name matches, the
/// function fails and changes nothing.
pub fn start_from<'a>(
    variables: &VarMap,
    tensors: impl IntoIterator<Item = (&'a String, &'a Tensor)>,
) -> Result<Vec<String>> {
    let tensors = BTreeMap::from_iter(tensors);
    let (known, new): (Vec<_>, Vec<_>) =
        variables::sorted(variables).into_iter().partition(|(name, _)| tensors.contains_key(name));
    let new: Vec<String> = new.into_iter().map(|(name, _)| name).collect();
    if known.is_empty() {
        let example = |name: Option<&String>| name.map_or("none".into(), |it| format!("`{it}`"));
        return Err(failure(format!(
            "none of the weights to start from has a name that the model uses. They have {}, and it has {}: \
             add or remove a prefix with `pp`",
            example(tensors.keys().next().copied()),
            example(new.first()),
        )));
    }
    if let Some((name, variable)) =
        known.iter().find(|(name, it)| it.dims() != tensors[name].dims())
    {
        return Err(failure(format!(
            "`{name}` has the shape {:?} in the model, and {:?} in the weights to start from. \
             To train it afresh, remove it from those",
            variable.dims(),
            tensors[name].dims()
        )));
    }
    for (name, variable) in &known {
        let values = tensors[name].to_dtype(variable.dtype())?.to_device(variable.device())?;
        variable.set(&values)?;
    }
    let unused = tensors.keys().filter(|&&name| known.iter().all(|(known, _)| known != name));
    let unused = Vec::from_iter(unused.map(|name| format!("`{name}`")));
    if !unused.is_empty() {
        let names = unused.join(", ");
        let warning =
            format!("these pretrained tensors match no parameter, and are not used: {names}");
        eprintln!("warning: {warning}");
        WARNINGS.with_borrow_mut(|all| all.push(warning));
    }
    Ok(new)
}

/// The warnings that this thread has printed since the last call. A worker passes them to its step.
pub fn take_warnings() -> Vec<String> {
    WARNINGS.take()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use candle_core::{DType, Device};

    use super::*;
    use crate::nn::{linear, seeded_builder};
    use crate::to_vec;

    #[test]
    fn weights_are_taken_by_name_or_not_at_all() -> Result<()> {
        let variables = VarMap::new();
        let layer = linear(2, 1, seeded_builder(&variables, 0, &Device::Cpu).pp("body"))?;
        let start = |given: &[(&str, &[usize])]| {
            let ones = |dims: &[usize]| Tensor::ones(dims, DType::F16, &Device::Cpu).unwrap();
            let given = given.iter().map(|&(name, dims)| (name.to_owned(), ones(dims)));
            start_from(&variables, &given.collect::<HashMap<_, _>>())
        };
        let bias = to_vec::<f32>(layer.bias().unwrap())?;

        let error = start(&[("bert.body.bias", &[1])]).unwrap_err().to_string();
        assert!(error.contains("They have `bert.body.bias`, and it has `body.bias`"), "{error}");
        let error = start(&[("body.bias", &[1]), ("body.weight", &[2, 1])]).unwrap_err();
        assert!(error.to_string().contains("`body.weight` has the shape [1, 2] in"), "{error}");

        assert_eq!(start(&[("body.weight", &[1, 2]), ("unused", &[3])])?, ["body.bias"]);
        assert!(matches!(&take_warnings()[..], [only] if only.ends_with("not used: `unused`")));
        assert_eq!(to_vec::<f32>(layer.weight())?, [1.0, 1.0]);
        assert_eq!(to_vec::<f32>(layer.bias().unwrap())?, bias);
        Ok(())
    }
}
