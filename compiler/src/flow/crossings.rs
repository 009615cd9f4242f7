//! The variables that pass to and from the Python cells of a pipeline.
//!
//! The first cell of each run of Python cells is a *border*. Here it has a `let` for each variable
//! that comes from Python, which gives the variable a slot and a type, and never runs.

use kale_plan::{Port, Value, names};

use super::reader::Reader;
use super::{Flow, Unit};

/// Stands for the task of the other language that stores a value.
pub(crate) const FOREIGN_TASK: usize = usize::MAX;

/// The port of a value from the other language. Merging the plans names its task.
pub(crate) fn foreign_port(value: &Value) -> Port {
    let Value { name, variable, type_name, .. } = value.clone();
    // Python stores the same bytes for any type that Rust may choose.
    Port { name, variable, shape: type_name.clone(), type_name, ..Port::default() }
}

#[derive(Debug)]
pub(crate) struct Crossing {
    pub variable: usize,
    pub border: usize,
    /// For a variable that Python reads, the last unit above the border that has it.
    pub leaves: Option<usize>,
}

impl Reader<'_> {
    /// Call this before the cell `border` is read.
    pub(super) fn keep_for_python(&mut self, border: usize) {
        for name in self.notebook.borders.get(&border).into_iter().flatten() {
            let Some(&id) = self.live.get(name) else { continue };
            let variable = &mut self.flow.variables[id];
            variable.is_output = true;
            let leaves = variable.users.last().copied().or(Some(variable.unit));
            self.flow.crossings.push(Crossing { variable: id, border, leaves });
        }
    }

    /// Call this after a border has been read.
    pub(super) fn take_from_python(&mut self) {
        let Some(Unit { cell, defines, .. }) = self.flow.units.last() else { return };
        let crossing = |&variable| Crossing { variable, border: *cell, leaves: None };
        self.flow.crossings.extend(defines.iter().map(crossing));
    }
}

impl Flow {
    /// Whether Python reads `variable` as `unit` leaves it.
    pub fn leaves_for_python(&self, variable: usize, unit: usize) -> bool {
        self.crossings.iter().any(|it| (it.variable, it.leaves) == (variable, Some(unit)))
    }

    /// The stored value of the crossing `index`, without its type and its producer.
    pub fn crossing_value(&self, index: usize) -> Value {
        let Crossing { variable, leaves, .. } = &self.crossings[index];
        let name = &self.variables[*variable].name;
        Value {
            name: format!("{}_c{index}", names::label(name, "value", 40).replace('-', "_")),
            variable: format!("({name} from {})", if leaves.is_some() { "Rust" } else { "Python" }),
            type_name: String::new(),
            producer: FOREIGN_TASK,
        }
    }
}
