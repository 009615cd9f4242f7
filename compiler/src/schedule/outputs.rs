//! The variables that are stored for the user, whether or not a later step reads them.

use std::collections::BTreeSet;

use super::Context;
use crate::diagnostic::{Code, Diagnostic};

/// A variable, with the unit that leaves it as it is stored.
type Kept = BTreeSet<(usize, usize)>;

impl Context<'_> {
    /// The unit that has last written the variable `id`, when `unit`, which has it, ends.
    pub(super) fn writer_at(&self, id: usize, unit: usize) -> usize {
        match self.order.reads.iter().find(|it| (it.variable, it.reader) == (Some(id), unit)) {
            Some(read) if !self.types.is_writer(id, unit) => read.writer,
            _ => unit,
        }
    }

    /// The variables that `output:` tags name.
    pub(super) fn exports(&self, diagnostics: &mut Vec<Diagnostic>) -> Kept {
        let Context { flow, types, .. } = self;
        let mut exports = Kept::new();
        for (index, unit) in flow.units.iter().enumerate() {
            for (&id, &cell) in &unit.outputs {
                let writer = self.writer_at(id, index);
                let (name, type_name) = (&flow.variables[id].name, types.short_name(id));
                let (cause, help) = if flow.units[writer].is_border {
                    ("it comes from Python".into(), "put the tag on the step that defines it")
                } else if flow.units[writer].is_replayed {
                    (
                        "it is a parameter".into(),
                        "remove the tag: a run's record has its parameters",
                    )
                } else if types.is_unstorable(id) {
                    let cause = format!("a value of the type `{type_name}` cannot be stored");
                    (cause, "name a variable of plain data, or write a file")
                } else {
                    exports.insert((writer, id));
                    continue;
                };
                let message = format!("`{name}` cannot be an output: {cause}");
                let error = Diagnostic::error(Code::NotAnOutput, message).in_cell(cell);
                diagnostics.push(error.help(help));
            }
        }
        exports
    }

    /// The variables that get a trained model from a job.
    pub(super) fn models(&self) -> Kept {
        let Context { flow, types, .. } = self;
        let is_model = |&id: &usize| {
            flow.variables[id].may_be_model
                && types.short_name(id) == "Trained"
                && !types.is_unstorable(id)
        };
        // If its own cell has moved the variable, the slot has another type.
        flow.slotted().filter(is_model).map(|id| (flow.variables[id].unit, id)).collect()
    }
}
