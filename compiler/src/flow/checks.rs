//! What a kernel would do in one way, and one program cannot.

use super::{Flow, Unit};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::scan::{Deed, Facts};

impl Flow {
    /// Warns of a thread that nothing below can wait for. In a kernel it would go on.
    pub(super) fn check_threads(&self, unit: &Unit) -> Option<Diagnostic> {
        let has = |deed| unit.effects.deeds.contains(&deed);
        let is_used_below = |&id: &usize| {
            let mut uses = self.variables[id].users.iter().map(|&user| &self.units[user]);
            uses.any(|user| user.cell > unit.cell && !user.uses[&id].only_drops)
        };
        let is_held = unit.defines.iter().chain(unit.uses.keys()).any(is_used_below);
        (has(Deed::SpawnsThread) && !has(Deed::WaitsForThread) && !is_held).then(|| {
            Diagnostic::warning(
                Code::Unsupported,
                "a thread that is never joined ends with its step",
            )
            .in_cell(unit.cell)
            .help("keep its handle, and call `join` in the last cell that needs it")
        })
    }

    /// Refuses code that would reach an item's old definition through `crate` or `super`.
    pub(super) fn check_reach(&self, facts: &Facts, span: &Span) -> Option<Diagnostic> {
        let name = self.scopes.unreachable(facts)?;
        let message = format!("`{name}` is defined anew, so `crate` or `super` cannot reach it");
        let help =
            format!("keep one definition of `{name}` and of what it uses, or rename the new one");
        Some(Diagnostic::error(Code::RedefinedType, message).at(span).help(help))
    }

    /// Warns of a `:restart` in `cell`, where evcxr starts a new process.
    pub(super) fn check_restart(&self, cell: usize) -> Option<Diagnostic> {
        let leaves_state = |unit: &Unit| {
            let deeds = [Deed::SetsEnvironment, Deed::ChangesDirectory];
            !unit.effects.statics.is_empty()
                || deeds.iter().any(|it| unit.effects.deeds.contains(it))
        };
        self.units.iter().any(leaves_state).then(|| {
            let message = "`:restart` forgets the variables, but not `static`s or the environment";
            let warning = Diagnostic::warning(Code::IgnoredCommand, message).in_cell(cell);
            warning.help("reset those in this cell")
        })
    }
}
