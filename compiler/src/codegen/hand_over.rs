//! What happens to a cell's variables when the cell ends.
//!
//! A variable is dropped by the cell that defined it, after all later cells of the process have
//! run. As in evcxr, a later cell that shadows the variable drops it earlier.

use super::{Generator, Origin, RUNTIME, Repair};
use crate::reach::DESTRUCTOR_MARKER;

impl Generator<'_> {
    /// Writes the code that follows the variable's `let`.
    pub(super) fn note_definition(&mut self, id: usize) {
        let variable = &self.flow.variables[id];
        let name = self.notebook.text(&variable.span);
        if variable.has_slot() {
            self.out.line(format!("let __kale_owner_{id} = __kale_{id}.owner();"));
        }
        let mark =
            format!("{RUNTIME}::__mark_destructor!({DESTRUCTOR_MARKER}{id}, {id}usize, {name});");
        self.guess(Repair::NoValue(id), mark);
    }

    /// Whether `unit` shadows the variable `id` of an earlier cell.
    pub(super) fn is_rebound(&self, unit: usize, id: usize) -> bool {
        let variables = &self.flow.variables;
        variables[id].is_shadowed
            && self.flow.units[unit]
                .defines
                .iter()
                .any(|&new| variables[new].name == variables[id].name)
    }

    /// Puts variables back in their slots, and probes which of the other variables have been moved.
    pub(super) fn store_variables(&mut self, index: usize) {
        let (flow, unit) = (self.flow, &self.flow.units[index]);
        let (rebound, mut held): (Vec<usize>, _) =
            unit.uses.keys().partition(|&&id| self.is_rebound(index, id));
        held.extend(&unit.defines);
        held.retain(|&id| !flow.variables[id].is_list());
        let mut puts = Vec::new();
        for variable in held.into_iter().rev() {
            let found = &flow.variables[variable];
            let name = self.notebook.text(&found.span);
            let next = found.users.get(found.users.partition_point(|&user| user <= index));
            let put = format!("__kale_{variable}.put({name});");
            let is_moved = self.repairs.contains(&Repair::Moved { unit: index, variable });
            let is_borrowed = self.repairs.contains(&Repair::Borrowed { unit: index, variable });
            match next.map(|&next| flow.units[next].uses[&variable].only_drops) {
                _ if unit.metrics.contains(&variable) => puts.push((variable, put)),
                _ if unit.outputs.contains_key(&variable) => puts.push((variable, put)),
                _ if flow.leaves_for_python(variable, index) => puts.push((variable, put)),
                Some(false) => puts.push((variable, put)),
                Some(true) if is_moved && found.unit == index && found.parameter.is_none() => {
                    self.out.line(format!("__kale_{variable}.put(());"));
                }
                None if found.has_slot() && !found.is_needed() && (is_moved || is_borrowed) => {
                    self.out.line(format!("__kale_{variable}.put(());"));
                }
                _ if found.has_slot() => self.unless_moved(index, variable, put),
                _ if self.repairs.contains(&Repair::DropEarly(variable)) => {
                    self.unless_moved(index, variable, format!("::core::mem::drop({name});"));
                }
                _ => self.unless_moved(index, variable, format!("&{name};")),
            }
        }
        for (variable, put) in puts {
            self.out.line_for(Origin::StoresVariable { unit: index, variable }, put);
        }
        for id in rebound.into_iter().rev() {
            match unit.uses[&id].only_drops {
                true => self.out.line(format!("::core::mem::drop(__kale_old_{id});")),
                false => self.unless_moved(index, id, format!("__kale_drop_{id}!();")),
            }
        }
    }

    fn unless_moved(&mut self, unit: usize, variable: usize, line: String) {
        if !self.repairs.contains(&Repair::Borrowed { unit, variable }) {
            self.guess(Repair::Moved { unit, variable }, line);
        }
    }
}
