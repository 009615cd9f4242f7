//! Rejects code whose behaviour in a kernel cannot be reproduced in a single program.

use super::{Flow, Unit};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::scan::{Facts, SideEffect};

impl Flow {
    /// Rejects code that would reach an item's old definition through `crate` or `super`.
    pub(super) fn check_reach(&self, facts: &Facts, span: &Span) -> Option<Diagnostic> {
        let name = self.scopes.unreachable(facts)?;
        let message = format!("`{name}` is defined anew, so `crate` or `super` cannot reach it");
        let help =
            format!("keep one definition of `{name}` and of what it uses, or rename the new one");
        Some(Diagnostic::error(Code::RedefinedType, message).at(span).help(help))
    }

    /// Rejects a `:restart` in `cell` if an earlier cell has left process state, which evcxr would
    /// reset by starting a new process.
    pub(super) fn check_restart(&self, cell: usize) -> Option<Diagnostic> {
        let leaves_state = |unit: &Unit| {
            let side_effects = [SideEffect::SetsEnvironment, SideEffect::ChangesDirectory];
            !unit.effects.statics.is_empty()
                || side_effects.iter().any(|it| unit.effects.side_effects.contains(it))
        };
        self.units.iter().any(leaves_state).then(|| {
            let message = "`:restart` forgets the variables, but not `static`s or the environment";
            let error = Diagnostic::error(Code::Unsupported, message).in_cell(cell);
            error.help("remove the `:restart`, and reset those in this cell")
        })
    }
}
