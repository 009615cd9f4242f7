//! The outputs of an earlier run, for a notebook and for `runs get`.

use std::any::type_name;
use std::io;

use kale_core::context::{Run, run_key};
use kale_core::storage::{Directory, Storage};
use kale_core::task::value_path;
use kale_core::value::{self, Store};

use super::CacheEntry;
use crate::Value;

/// The last of `values` that matches `wanted`: a variable's name, or `STEP.VARIABLE`.
pub fn choose<'a>(values: &'a [Value], run: &str, wanted: &str) -> io::Result<&'a Value> {
    let full = |value: &Value| format!("{}.{}", value.port.step, value.port.variable);
    let is_it = |value: &&Value| value.port.variable == wanted || full(value) == wanted;
    values.iter().rfind(is_it).ok_or_else(|| {
        let known: Vec<String> = values.iter().map(full).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        io::Error::other(format!(
            "the run {run} has no output `{wanted}`; it has {known}. \
             A variable is stored only if a later step uses it"
        ))
    })
}

/// Loads the output `name` of the run with the id `run`.
pub fn earlier_output<T: Store<M>, M>(run: &str, name: &str) -> io::Result<T> {
    if run.is_empty() || !run.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(io::Error::other(format!("`{run}` is no run's id; `kale-rs runs` lists them")));
    }
    // A run's outputs never change, so they need not be traced as inputs.
    let _hidden = kale_core::trace::hide();
    // A kernel belongs to no run, but its working directory holds the notebook's run history.
    let (own, beside) = (Run::current()?, Directory::new(".kale")?);
    for store in [&*own.store, &beside as &dyn Storage] {
        let entries = CacheEntry::all(store, run)?;
        if entries.is_empty() {
            continue;
        }
        let values = in_notebook_order(&entries);
        let port = &choose(&values, run, name)?.port;
        let fault = |cause| io::Error::other(format!("`{name}` of the run {run} {cause}"));
        if port.type_name != type_name::<T>() {
            return Err(fault(format!("is a `{}`, not a `{}`", port.type_name, type_name::<T>())));
        }
        let blob = store.read(&run_key(run, &value_path(&port.name)))?;
        let mut blob = blob.ok_or_else(|| fault("has been removed".into()))?;
        return value::read(&mut blob).map_err(|error| fault(format!("cannot be read: {error}")));
    }
    Err(io::Error::other(format!(
        "the store {} has no results of a run {run}; give the whole id of a run that used it",
        own.store_address
    )))
}

/// Sorts values by cell, since the cells of joined steps may surround another task's cells.
fn in_notebook_order(entries: &[CacheEntry]) -> Vec<Value> {
    let mut values = Vec::new();
    for CacheEntry { values: own, cells, .. } in entries {
        values.extend(own.iter().map(|value| (cells.get(value.port.position), value)));
    }
    values.sort_by_key(|(cell, _)| *cell);
    values.into_iter().map(|(_, value)| value.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Port;

    #[test]
    fn a_variable_is_as_its_last_cell_stored_it() {
        let entry = |step: &str, cells: &[usize]| {
            let port = Port { variable: "x".into(), step: step.into(), ..Port::default() };
            let values = vec![Value { port, content: Default::default() }];
            CacheEntry { cells: cells.into(), values, ..CacheEntry::default() }
        };
        let values = in_notebook_order(&[entry("between", &[3]), entry("joined", &[1, 5])]);
        assert_eq!(choose(&values, "run", "x").unwrap().port.step, "between");
        assert_eq!(choose(&values, "run", "joined.x").unwrap().port.step, "joined");
    }
}
