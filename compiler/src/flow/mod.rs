//! What each cell defines, reads and writes, when the cells run top to bottom.
//!
//! This module has no type information. Decisions that need types are left to [`crate::schedule`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use kale_plan::{Parameter, Part};

use crate::diagnostic::Span;
use crate::runtime_names::WITHOUT_CANDLE;
use crate::scan::text::GAP;
use crate::syntax::commands::Preamble;
use crate::syntax::dependencies::Dependencies;

mod cell;
mod checks;
pub(crate) mod crossings;
mod effects;
pub(crate) mod files;
mod item_macros;
pub(crate) mod items;
mod late_impls;
pub(crate) mod library;
pub(crate) mod lifted;
mod local_macros;
mod outputs;
pub(crate) mod parameters;
mod reader;
pub(crate) mod scopes;
pub(crate) mod sites;
mod unknown;
mod used_crates;

use effects::Effects;
use files::Files;
use lifted::Lift;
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
    pub library: library::Library,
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
    pub lifts: Vec<Lift>,
    pub crossings: Vec<crossings::Crossing>,
    /// The names and the methods that the cells' statements have used so far.
    used_above: BTreeSet<String>,
    called_above: BTreeSet<String>,
}

/// The code that one cell runs, or one part of that code.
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
    /// Whether the unit stands for Python cells. Like a replayed unit, it is in no step.
    pub is_border: bool,
    /// The variables of earlier cells that the unit uses.
    pub uses: BTreeMap<usize, Use>,
    /// All variables that the unit binds at its top level.
    pub variables: Range<usize>,
    /// The unit's variables that the unit does not itself shadow.
    pub defines: Vec<usize>,
    /// The variables that the unit reports as metrics.
    pub metrics: Vec<usize>,
    pub effects: Effects,
    /// The variables that are outputs as this unit leaves them, each with the cell of its tag.
    pub outputs: BTreeMap<usize, usize>,
    /// The part of its step that the unit belongs to.
    pub part: Part,
    /// If the unit is one of several of its cell, their index in [`Flow::lifts`].
    pub lift: Option<usize>,
    /// The bytes within `statements` that another unit of the cell runs.
    pub hole: Option<Range<usize>>,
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
    /// Whether an `output:` tag names the variable, or Python reads it.
    pub is_output: bool,
    /// Whether the variable comes from waiting for a job. A trained model is always stored.
    pub may_be_model: bool,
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
    fn new(name: &str, span: Span, unit: usize) -> Variable {
        Variable {
            name: name.into(),
            span,
            unit,
            is_mut: false,
            users: Vec::new(),
            is_shadowed: false,
            is_metric: false,
            is_output: false,
            may_be_model: false,
            parameter: None,
            may_be_job: false,
            text: GAP.into(),
            pattern: GAP.into(),
            paths: Files::default(),
            own_types: BTreeSet::new(),
        }
    }

    pub fn has_slot(&self) -> bool {
        self.is_needed() || self.may_be_model
    }

    /// Whether anything uses the variable after its cell, whatever its type.
    pub fn is_needed(&self) -> bool {
        !self.users.is_empty() || self.is_metric || self.is_output || self.parameter.is_some()
    }

    /// Whether this stands for a [list](kale_plan::lifted).
    pub fn is_list(&self) -> bool {
        !kale_plan::lifted::is_variable(&self.name)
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

    /// The units of the cell that has the unit `index`.
    pub fn units_of_cell(&self, index: usize) -> Range<usize> {
        let end = |cell| self.units.partition_point(|unit| unit.cell < cell);
        end(self.units[index].cell)..end(self.units[index].cell + 1)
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
            || self.dependencies.has_local_patch()
            || self.mentions_any(READS_AT_BUILD)
            || !self.source_sites.is_empty()
    }

    /// Whether the notebook uses the part of the runtime that needs candle.
    pub fn trains(&self) -> bool {
        self.scopes.named("kale").is_none()
            && self.runtime_names.iter().any(|name| !WITHOUT_CANDLE.contains(&name.as_str()))
    }
}
