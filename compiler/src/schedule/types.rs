//! What is known about the variables' types: nothing before a build, and everything after a build.

use std::collections::BTreeSet;

use kale_core::program::SlotDescription;
use kale_plan::Part;

use crate::codegen::CRATE_NAME;
use crate::diagnostic::{Code, Diagnostic};
use crate::findings::Findings;
use crate::flow::{Flow, Variable};
use crate::reach::{Effect, Reach};

/// The methods that mutate a tensor in place, and so change every tensor that aliases it.
const IN_PLACE: &[&str] = &[
    "slice_set",
    "scatter_set",
    "scatter_add_set",
    "const_set",
    "zero_set",
    "one_set",
    "inplace_op1",
    "inplace_op2",
    "inplace_op3",
    "KvCache",
];

/// The methods that convert a path to a `String`.
const PATH_TO_TEXT: &[&str] = &["display", "to_str", "to_string_lossy", "into_string"];

/// Parts of the names of types whose drop another variable may observe.
const SHARED: &[&str] = &[
    "Rc<",
    "Arc<",
    "Ref<",
    "RefMut<",
    "Guard",
    "Pipe",
    "Sender<",
    "Receiver<",
    "dyn ",
    "{{closure}}",
];

pub(super) struct Types<'a> {
    flow: &'a Flow,
    findings: Option<&'a Findings>,
    /// The slot number of each variable that has a slot.
    pub slots: Vec<usize>,
    pub environment_slot: usize,
    changes_tensors_in_place: bool,
    /// The variables that are valid only in their own process: variables that a raw pointer may
    /// point into, and paths that may lead into a `Directory`.
    pub pinned: BTreeSet<usize>,
}

impl<'a> Types<'a> {
    pub fn new(flow: &'a Flow, findings: Option<&'a Findings>) -> Self {
        let mut slots = vec![usize::MAX; flow.variables.len()];
        let environment_slot =
            flow.slotted().enumerate().map(|(slot, it)| slots[it] = slot).count();
        let (changes_tensors_in_place, pinned) = (flow.mentions_any(IN_PLACE), BTreeSet::new());
        let mut types =
            Types { flow, findings, slots, environment_slot, changes_tensors_in_place, pinned };
        for id in flow.slotted() {
            if types.name_contains(id, &["*mut ", "*const ", "NonNull<"]) {
                let unit = &flow.units[flow.variables[id].unit];
                types.pinned.extend(unit.uses.keys().chain(&unit.defines));
            }
        }
        for (index, unit) in flow.units.iter().enumerate() {
            if types.own_reach_has(index, Effect::MakesDirectory)
                || unit.uses.keys().any(|&id| types.name_contains(id, &["::Directory"]))
            {
                let written = unit.uses.iter().filter(|(_, it)| it.may_write).map(|(id, _)| id);
                let is_path = |&&id: &&usize| {
                    types.name_contains(id, &["std::path::", "OsString"])
                        || (types.name_contains(id, &["String"]) && flow.mentions_any(PATH_TO_TEXT))
                };
                let paths = Vec::from_iter(unit.defines.iter().chain(written).filter(is_path));
                types.pinned.extend(paths);
            }
        }
        types
    }

    /// Whether a build has found the effect in the unit's own code.
    pub fn own_reach_has(&self, unit: usize, effect: Effect) -> bool {
        self.findings.and_then(|it| it.reaches.cells.get(&unit)).is_some_and(|it| it.has(effect))
    }

    pub fn destructor(&self, variable: usize) -> Option<&'a Reach> {
        self.findings?.reaches.destructors.get(&variable)
    }

    /// Whether no cell moves or drops the variable.
    pub fn lives_to_the_end(&self, variable: usize) -> bool {
        let Variable { is_shadowed, unit, .. } = self.flow.variables[variable];
        let is_rebound_below = is_shadowed && self.flow.units[unit].defines.contains(&variable);
        !is_rebound_below && self.findings.is_some_and(|it| !it.moved.contains(&variable))
    }

    pub fn slot(&self, variable: usize) -> Option<&'a SlotDescription> {
        self.slot_at(self.slots[variable])
    }

    pub fn slot_at(&self, slot: usize) -> Option<&'a SlotDescription> {
        self.findings?.description.slots.get(slot)
    }

    fn name_contains(&self, variable: usize, parts: &[&str]) -> bool {
        self.slot(variable).is_some_and(|slot| parts.iter().any(|it| slot.type_name.contains(it)))
    }

    pub fn is_unstorable(&self, variable: usize) -> bool {
        self.slot(variable).is_some_and(|slot| slot.traits.is_none())
            || (self.changes_tensors_in_place && self.shares_memory(variable))
            || self.pinned.contains(&variable)
    }

    pub fn shares_memory(&self, variable: usize) -> bool {
        self.slot(variable).and_then(|slot| slot.traits).is_some_and(|it| it.shares_memory)
    }

    /// Whether even a use through `&` may change the variable.
    pub fn changes_when_used(&self, variable: usize) -> bool {
        match self.slot(variable) {
            Some(slot) => {
                self.is_unstorable(variable) || slot.traits.is_some_and(|it| it.changes_when_used)
            }
            None => self.flow.variables[variable].may_be_job,
        }
    }

    /// Whether `unit`, which uses the variable, leaves a new value of it.
    pub fn is_writer(&self, variable: usize, unit: usize) -> bool {
        let unit = &self.flow.units[unit];
        !matches!(unit.part, Part::Element(_))
            && (unit.uses[&variable].may_write || self.changes_when_used(variable))
    }

    pub fn is_job(&self, variable: usize) -> bool {
        let guess = self.flow.variables[variable].may_be_job;
        self.slot(variable).map_or(guess, |slot| slot.type_name.contains("kale_jobs::"))
    }

    pub fn users(&self, variable: usize) -> impl Iterator<Item = usize> {
        let users = self.flow.variables[variable].users.iter().copied();
        users.filter(move |&unit| self.is_user(variable, unit))
    }

    pub fn is_user(&self, variable: usize, unit: usize) -> bool {
        !self.flow.units[unit].uses[&variable].only_drops || self.drop_shows(variable, unit)
    }

    /// Whether any cell could observe that `unit`, which shadows the variable, drops it.
    fn drop_shows(&self, variable: usize, unit: usize) -> bool {
        let flow = self.flow;
        let (Some(findings), Some(slot)) = (self.findings, self.slot(variable)) else {
            return false;
        };
        let own = format!("{CRATE_NAME}::");
        // A variable that outlives the drop may read a reference count, or wait at the other end of
        // a channel.
        let outlasts = |other: usize| {
            let is_later_use =
                |&user: &usize| user > unit && !flow.units[user].uses[&other].only_drops;
            flow.variables[other].unit <= unit
                && self.is_unstorable(other)
                && flow.variables[other].users.iter().any(is_later_use)
        };
        let acts = self.destructor(variable).is_some_and(|it| {
            it.effects.iter().any(|&it| it != Effect::ClosesDescriptor) || !it.statics.is_empty()
        });
        // Closing a socket or releasing a lock calls nothing that has an effect by itself.
        let maker = findings.reaches.cells.get(&flow.variables[variable].unit);
        let may_hold = maker.is_some_and(|it| {
            [Effect::Network, Effect::StartsProcess, Effect::LocksFile].iter().any(|&e| it.has(e))
                || !it.statics.is_empty()
        });
        let is_shared =
            self.name_contains(variable, SHARED) || self.name_contains(variable, &[own.as_str()]);
        (slot.needs_drop && slot.traits.is_none() && !findings.moved.contains(&variable))
            && (acts || may_hold || (is_shared && flow.slotted().any(outlasts)))
    }

    /// The type as a user would write it, without paths.
    pub fn short_name(&self, variable: usize) -> String {
        kale_core::value::short_type_name(self.slot(variable).map_or("_", |slot| &slot.type_name))
    }

    pub fn check(&self, diagnostics: &mut Vec<Diagnostic>) {
        for (index, unit) in self.flow.units.iter().enumerate() {
            if self.own_reach_has(index, Effect::ReadsStandardInput) {
                let error =
                    Diagnostic::error(Code::Unsupported, "a step has no standard input to read");
                diagnostics.push(
                    error.in_cell(unit.cell).help("read a file, or use a pipeline parameter"),
                );
            }
        }
        for id in self.flow.slotted() {
            let (variable, Some(slot)) = (&self.flow.variables[id], self.slot(id)) else { return };
            let name = &variable.name;
            if variable.is_metric && !slot.is_metric {
                let message = format!(
                    "`{name}` is no metric: its type `{}` is not a number",
                    self.short_name(id)
                );
                diagnostics.push(Diagnostic::warning(Code::NotAMetric, message).at(&variable.span));
            }
            diagnostics.extend(self.outlives_its_type(id, &slot.type_name));
        }
    }

    /// Rejects a use of a value after its type has been redefined, since the value would still use
    /// the old definition's code.
    fn outlives_its_type(&self, id: usize, type_name: &str) -> Option<Diagnostic> {
        let (flow, variable) = (self.flow, &self.flow.variables[id]);
        let paths = type_name.split(|c: char| !c.is_alphanumeric() && !"_:{}".contains(c));
        let own: Vec<&str> = paths
            .filter(|path| path.starts_with(&format!("{CRATE_NAME}::")))
            .filter_map(|path| path.rsplit("::").next())
            .collect();
        let (unit, redefined) = (flow.scopes.redefined.iter())
            .find(|(unit, name)| *unit > variable.unit && own.contains(&name.as_str()))?;
        let mut uses =
            self.users(id).filter(|user| user >= unit).map(|user| &flow.units[user].uses[&id]);
        let late = uses.find(|found| !found.only_drops)?;
        let (name, cell) = (&variable.name, flow.units[*unit].cell);
        let message = format!("`{name}` has an old `{redefined}`, which cell {cell} defines anew");
        let error = Diagnostic::error(Code::RedefinedType, message)
            .label(&late.span, "used after that")
            .label(&variable.span, "made here")
            .note("a type is also defined anew when something that it or its methods use is");
        Some(error.help(format!("make `{name}` again below cell {cell}, or keep one definition")))
    }
}
