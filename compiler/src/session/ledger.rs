//! Which cell has made each of a kernel's definitions and variables, and which are out of date.
//!
//! evcxr knows no cells: it replaces an item by name, and removes nothing else.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::definition::Definition;
use crate::syntax::words;

/// A cell of the user's notebook, across its executions.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The front end's id for the cell. Without one, each execution is a new cell.
    pub id: Option<String>,
    /// The execution count that the front end shows beside the cell.
    pub number: usize,
}

impl Origin {
    pub(super) fn is(&self, other: &Origin) -> bool {
        self.id.is_some() && self.id == other.id
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub origin: Origin,
    pub definition: Definition,
    /// For a nameless item, the key of the named item above it in its cell.
    pub leader: Option<String>,
}

/// A definition or a variable that is missing until its cell runs again.
#[derive(Clone)]
pub(super) struct Stale {
    pub origin: Origin,
    /// A definition's label, or a variable's name.
    pub label: String,
    pub names: Vec<String>,
    pub explanation: String,
    /// Whether to warn about the next cell that compiles although it has one of the `names`.
    pub needs_reminder: bool,
}

impl Stale {
    pub fn line(&self) -> String {
        format!("cell {} must run again: {}", self.origin.number, self.explanation)
    }
}

/// What a build needs to know about the definitions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InForce {
    /// The keys of the definitions, without any `r#`.
    pub(super) keys: BTreeSet<String>,
    /// The keys of the globs and `as _` imports that were removed, which evcxr still writes.
    pub(super) removed_imports: BTreeSet<String>,
    /// The path of each import that was removed, by name. A variable's type may still use the name.
    pub former_imports: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub struct Ledger {
    /// Cells that make the same definition have an entry each.
    pub(super) entries: Vec<Entry>,
    pub(super) variables: BTreeMap<String, Origin>,
    pub(super) stale: Vec<Stale>,
    pub(super) in_force: InForce,
}

impl Ledger {
    pub fn in_force(&self) -> &InForce {
        &self.in_force
    }

    /// Notes a cell's new number, which the front end shows even if the execution fails.
    pub fn renumber(&mut self, cell: &Origin) {
        let origins = self.entries.iter_mut().map(|it| &mut it.origin);
        let origins = origins.chain(self.stale.iter_mut().map(|it| &mut it.origin));
        let same = origins.chain(self.variables.values_mut()).filter(|it| it.is(cell));
        same.for_each(|it| it.number = cell.number);
    }

    /// Records that `variable` was discarded while `cell` ran. Returns a warning, unless that cell
    /// had bound the variable itself.
    pub fn discard(&mut self, variable: &str, cell: &Origin) -> Option<String> {
        let origin = self.variables.remove(variable).filter(|it| !it.is(cell))?;
        let explanation =
            format!("the variable `{variable}` was discarded, because its type has changed");
        let (label, names) = (variable.into(), vec![variable.into()]);
        self.stale.push(Stale { origin, label, names, explanation, needs_reminder: false });
        self.stale.last().map(Stale::line)
    }

    /// A line for each missing definition or variable that `text` names, and that may therefore
    /// explain an error.
    pub fn explain(&self, text: &str) -> Vec<String> {
        self.stale.iter().filter(|it| has_any(text, &it.names)).map(Stale::line).collect()
    }

    /// Like [`Ledger::explain`] for code that has compiled, and only once for each definition. Such
    /// code may have used something else, such as a trait's method in place of the type's own.
    pub fn remind(&mut self, text: &str) -> Vec<String> {
        let due = self.stale.iter_mut().filter(|it| it.needs_reminder && has_any(text, &it.names));
        due.map(|stale| {
            stale.needs_reminder = false;
            stale.line()
        })
        .collect()
    }
}

pub(super) fn has_any(text: &str, names: &[String]) -> bool {
    words(text).any(|word| names.iter().any(|name| name == word))
}
