//! What each cell defines, reads and writes, when the cells run top to bottom.
//!
//! Nothing here knows a type. What only types can tell is left to [`crate::schedule`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use crate::diagnostic::Span;
use crate::plan::Parameter;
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

/// The words by which a program depends on more than its source.
const READS_AT_BUILD: &[&str] =
    &["include!", "include_str!", "include_bytes!", "env!", "option_env!", "#path"];

/// A notebook's code, cell by cell.
#[derive(Debug)]
pub(crate) struct Flow {
    /// The absolute path at which relative ones start.
    pub folder: PathBuf,
    pub units: Vec<Unit>,
    /// One for each top-level binding. A name that is bound again is another variable.
    pub variables: Vec<Variable>,
    pub scopes: Scopes,
    pub dependencies: Dependencies,
    /// The `#![…]` attributes.
    pub attributes: Vec<Span>,
    /// Every identifier in the code, every macro with its `!`, and every attribute with its `#`.
    pub words: BTreeSet<String>,
    /// The words that follow `kale::`, with `{` for a list and `*` for a glob.
    pub runtime_names: BTreeSet<String>,
    /// The paths that may be functions handed on as values.
    pub function_values: BTreeSet<String>,
    /// Statements that set up a logger from nothing but literals, with their units. Each process
    /// below repeats them.
    pub setups: Vec<(usize, Span)>,
    /// The index of each is the number of its marker in the program.
    pub file_sites: Vec<FileSite>,
    pub source_sites: Vec<SourceSite>,
    /// The names that the cells' statements have used so far, and the methods that they have called.
    used_above: BTreeSet<String>,
    called_above: BTreeSet<String>,
}

/// The code that one cell runs.
#[derive(Debug, Default)]
pub(crate) struct Unit {
    pub cell: usize,
    /// Its section in the outline.
    pub section: usize,
    pub preamble: Vec<Preamble>,
    /// The byte at which its Rust starts.
    pub start: usize,
    /// The macros of the cells above that it must define again, since they use variables.
    pub macros: Vec<Span>,
    pub statements: Vec<Range<usize>>,
    /// The final expression, and the format that shows it.
    pub result: Option<(Range<usize>, String)>,
    pub is_async: bool,
    /// Whether it only declares parameters, so that each process can run it for itself.
    pub is_replayed: bool,
    /// The variables of the cells above that it uses.
    pub uses: BTreeMap<usize, Use>,
    /// All that it binds at its top level.
    pub variables: Range<usize>,
    /// Those of its variables that it does not itself bind again.
    pub defines: Vec<usize>,
    /// The variables that it reports.
    pub metrics: Vec<usize>,
    pub effects: Effects,
}

#[derive(Clone, Debug)]
pub(crate) struct Use {
    pub span: Span,
    pub may_write: bool,
    /// The cell binds the name anew, and needs the old value only to drop it.
    pub only_drops: bool,
}

#[derive(Debug)]
pub(crate) struct Variable {
    pub name: String,
    /// Its name in its `let`.
    pub span: Span,
    pub unit: usize,
    pub is_mut: bool,
    /// The later units that use it, in order.
    pub users: Vec<usize>,
    /// Whether a later cell binds its name again.
    pub is_shadowed: bool,
    pub is_metric: bool,
    /// For a parameter, also where its default stands.
    pub parameter: Option<(Parameter, Range<usize>)>,
    /// A guess, for as long as no build has told its type.
    pub may_be_job: bool,
    /// Its value, if that is a text that cannot change.
    pub text: String,
    /// The same, with a pair of `HOLE`s around the name of each parameter in it.
    pattern: String,
    /// The paths that it may hold.
    paths: Files,
    /// The notebook's types of which it may hold a value.
    own_types: BTreeSet<usize>,
}

impl Variable {
    /// Whether it outlives its cell, or is of interest to the run.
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

    pub fn says_any(&self, words: &[&str]) -> bool {
        words.iter().any(|&word| self.words.contains(word))
    }

    /// Whether the program can change while the notebook does not.
    pub fn is_volatile(&self) -> bool {
        self.dependencies.crates.values().any(|it| it.is_local())
            || self.says_any(READS_AT_BUILD)
            || !self.source_sites.is_empty()
    }

    /// Whether the notebook uses the part of the runtime that needs candle.
    pub fn trains(&self) -> bool {
        self.scopes.named("kale").is_none()
            && self.runtime_names.iter().any(|name| !WITHOUT_CANDLE.contains(&name.as_str()))
    }
}
