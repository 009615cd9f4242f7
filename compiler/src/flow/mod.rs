//! What each cell defines, reads and writes, when the cells run top to bottom.
//!
//! This module has no type information. Decisions that need types are left to [`crate::schedule`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use kale_plan::Parameter;

use crate::diagnostic::Span;
use crate::runtime_names::WITHOUT_CANDLE;
use crate::syntax::commands::Preamble;
use crate::syntax::dependencies::Dependencies;

mod cell;
mod checks;
mod effects;
pub(crate) mod files;
mod item_macros;
pub(crate) mod items;
mod late_impls;
mod local_macros;
pub(crate) mod parameters;
mod reader;
pub(crate) mod scopes;
pub(crate) mod sites;
mod unknown;

use effects::Effects;
use files::Files;
pub(crate) use reader::analyse;
use scopes::Scopes;
use sites::{FileSite, SourceSite};

/// The macros and attributes that make a program depend on more than its source.
const READS_AT_BUILD: &[&str] =
    &["include!", "include_str!", "include_bytes!", "env!", "option_env!", "#path"];

#[derive(Debug, Default)]
pub(crate) struct Flow {
    /// The absolute path that relative paths are resolved against.
    pub folder: PathBuf,
    pub units: Vec<Unit>,
    /// One entry for each top-level binding. A name that is bound again is a new variable.
    pub variables: Vec<Variable>,
    pub scopes: Scopes,
    pub dependencies: Dependencies,
    /// The `#![…]` attributes.
    pub attributes: Vec<Span>,
    /// Every identifier in the code, every macro with its `!`, and every attribute with its `#`.
    pub words: BTreeSet<String>,
    /// The words that follow `kale::`, with `{` for a list and `*` for a glob.
    pub runtime_names: BTreeSet<String>,
    /// The paths that may be functions passed as values.
    pub function_values: BTreeSet<String>,
    /// Statements that set up a logger using only literals, with their units. Each later process
    /// repeats these statements.
    pub setups: Vec<(usize, Span)>,
    /// A site's index is the number of its marker in the program.
    pub file_sites: Vec<FileSite>,
    pub source_sites: Vec<SourceSite>,
    /// The names and the methods that the cells' statements have used so far.
    used_above: BTreeSet<String>,
    called_above: BTreeSet<String>,
}

/// The code that one cell runs.
#[derive(Debug, Default)]
pub(crate) struct Unit {
    pub cell: usize,
    /// The unit's section in the outline.
    pub section: usize,
    pub preamble: Vec<Preamble>,
    /// The byte at which the cell's Rust code starts.
    pub start: usize,
    /// The macros of earlier cells that the unit must define again, because they use variables.
    pub macros: Vec<Span>,
    pub statements: Vec<Range<usize>>,
    /// The final expression, and the format string that displays it.
    pub result: Option<(Range<usize>, String)>,
    pub is_async: bool,
    /// Whether the unit only declares parameters, so that each process can run the unit itself.
    pub is_replayed: bool,
    /// The variables of earlier cells that the unit uses.
    pub uses: BTreeMap<usize, Use>,
    /// All variables that the unit binds at its top level.
    pub variables: Range<usize>,
    /// The unit's variables that the unit does not itself shadow.
    pub defines: Vec<usize>,
    /// The variables that the unit reports as metrics.
    pub metrics: Vec<usize>,
    pub effects: Effects,
}

#[derive(Clone, Debug)]
pub(crate) struct Use {
    pub span: Span,
    pub may_write: bool,
    /// The cell shadows the variable, and needs the old value only to drop it.
    pub only_drops: bool,
}

#[derive(Debug)]
pub(crate) struct Variable {
    pub name: String,
    /// The variable's name in its `let`.
    pub span: Span,
    pub unit: usize,
    pub is_mut: bool,
    /// The later units that use the variable, in order.
    pub users: Vec<usize>,
    /// Whether a later binding, in the same cell or a later cell, shadows the variable.
    pub is_shadowed: bool,
    pub is_metric: bool,
    /// For a parameter, its description and the byte range of its default.
    pub parameter: Option<(Parameter, Range<usize>)>,
    /// A guess, which is used until a build has reported the variable's type.
    pub may_be_job: bool,
    /// The variable's value, if it is an immutable string.
    pub text: String,
    /// Like `text`, with a pair of `HOLE`s around the name of each parameter in the string.
    pattern: String,
    /// The paths that the variable may hold.
    paths: Files,
    /// The notebook's types whose values the variable may hold.
    own_types: BTreeSet<usize>,
}

impl Variable {
    pub fn has_slot(&self) -> bool {
        !self.users.is_empty() || self.is_metric || self.parameter.is_some()
    }
}

impl Unit {
    pub fn has_code(&self) -> bool {
        !self.statements.is_empty() || self.result.is_some() || !self.preamble.is_empty()
    }
}

impl Flow {
    /// The variables that have a slot, in the order of their slots. The environment's slot follows.
    pub fn slotted(&self) -> impl Iterator<Item = usize> {
        (0..self.variables.len()).filter(|&variable| self.variables[variable].has_slot())
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.variables.iter().filter_map(|it| Some(&it.parameter.as_ref()?.0))
    }

    pub fn mentions_any(&self, words: &[&str]) -> bool {
        words.iter().any(|&word| self.words.contains(word))
    }

    /// Whether the program can change while the notebook does not.
    pub fn is_volatile(&self) -> bool {
        self.dependencies.crates.values().any(|it| it.is_local())
            || self.mentions_any(READS_AT_BUILD)
            || !self.source_sites.is_empty()
    }

    /// Whether the notebook uses the part of the runtime that needs candle.
    pub fn trains(&self) -> bool {
        self.scopes.named("kale").is_none()
            && self.runtime_names.iter().any(|name| !WITHOUT_CANDLE.contains(&name.as_str()))
    }
}
