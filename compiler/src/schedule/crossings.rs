//! The actions that load values from Python steps, and store values for them.
//!
//! Each [crossing](crate::flow::crossings) has a slot of its own, after the environment's. That slot
//! is the variable's, with another codec.

use kale_plan::{Action, Task, Value};

use super::Context;
use super::joins::Groups;
use crate::diagnostic::{Code, Diagnostic};

impl Context<'_> {
    fn crossing(&self, index: usize) -> (usize, Value) {
        let slot = self.types.slot(self.flow.crossings[index].variable);
        let type_name = slot.map(|it| it.type_name.clone()).unwrap_or_default();
        let value = Value { type_name, ..self.flow.crossing_value(index) };
        (self.types.environment_slot + 1 + index, value)
    }

    pub(super) fn load_from_python(&self, variable: Option<usize>, task: &mut Task) {
        let mut all = self.flow.crossings.iter();
        let index = all.position(|it| Some(it.variable) == variable && it.leaves.is_none());
        if let Some((slot, value)) = index.map(|it| self.crossing(it)) {
            task.actions.push(Action::Load { slot, value: value.name.clone() });
            task.inputs.push(value);
        }
    }

    /// A value is stored at the end of its task, since a tensor can change after its cell.
    pub(super) fn store_for_python(
        &self,
        groups: &Groups,
        tasks: &mut [Task],
        diagnostics: &mut Vec<Diagnostic>,
    ) {
        for (index, crossing) in self.flow.crossings.iter().enumerate() {
            let (id, (slot, value)) = (crossing.variable, self.crossing(index));
            let variable = &self.flow.variables[id];
            let name = &variable.name;
            if self.types.slot_at(slot).is_some_and(|it| it.traits.is_none()) {
                let way = if crossing.leaves.is_some() { "to" } else { "from" };
                let type_name = self.types.short_name(id);
                let message =
                    format!("`{name}`, of the type `{type_name}`, cannot pass {way} Python");
                let help = "use numbers, strings, `Option`, `Vec`, tuples, maps, arrays, tensors, \
                            frames or a `Trained`";
                let error = Diagnostic::error(Code::NotPortable, message).at(&variable.span);
                diagnostics.push(error.help(help));
            }
            let writer = crossing.leaves.map(|unit| self.writer_at(id, unit));
            let Some(step) = writer.and_then(|it| self.steps.of_unit[it]) else { continue };
            let (producer, task) = (groups.of_step[step], &mut tasks[groups.of_step[step]]);
            if let Some(control) = task.control {
                let message = format!("`{name}` cannot pass to Python from a `{control}` step");
                let error = Diagnostic::error(Code::NotPortable, message).at(&variable.span);
                diagnostics
                    .push(error.help(format!("add a step below with `let {name} = {name};`")));
            }
            task.actions.push(Action::Save { slot, value: value.name.clone() });
            task.outputs.push(Value { producer, ..value });
        }
    }
}
