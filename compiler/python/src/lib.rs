//! Analyses the cells of a Python notebook, and holds the runtime that executes them.
//!
//! `scan` turns each cell into events, `flow` follows the events through the notebook, and `order`
//! makes tasks of the result. The analysis is a prediction: the runtime verifies it, and records a
//! [`Effects`] that corrects the next analysis.

mod effects;
mod events;
mod flow;
mod foreign;
mod hoist;
mod known;
mod order;
mod program;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;

pub use effects::{ANY_PATH, Effects};
pub use foreign::{Arrival, Copied, Crossing, Foreign, Write};
use kale_plan::{Cause, Parameter};
pub use known::is_builtin;
pub use program::{PACKAGES, Program, runtime_version};
pub use scan::{imports, literal_type};
use serde::Serialize;

/// Two sections that need each other would be moved above each other for ever.
const MOST_HOISTS: usize = 50;

/// A code cell that is not skipped.
pub struct Cell<'a> {
    pub number: usize,
    pub source: &'a str,
    /// The index of the cell's [`Section`].
    pub section: usize,
    /// The variables to keep as the run's outputs, after this cell.
    pub outputs: Vec<String>,
}

/// The cells under one tag.
#[derive(Default)]
pub struct Section {
    pub name: String,
    pub role: Role,
    /// The sections that the `prev:` tags name.
    pub prev: Vec<usize>,
    pub is_independent: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Step,
    Definitions,
    Parameters,
    /// papermill's parameters, which a run sets after the cell.
    InjectedParameters,
    Metrics {
        /// Whether the cells may run as the end of the step above.
        may_attach: bool,
    },
}

/// What the analysis needs from the notebook's directory.
pub trait Surroundings {
    /// What earlier runs have recorded about the step whose code has this digest.
    fn lesson(&self, digest: &str) -> Effects;

    /// Whether `import name` finds a file beside the notebook.
    fn has_module(&self, name: &str) -> bool;
}

/// A notebook's plan. The serialised fields are the runtime's input.
#[derive(Debug, Default, Serialize)]
pub struct Analysis {
    pub cells: Vec<Code>,
    pub replays: Vec<Replay>,
    pub parameters: Vec<Parameter>,
    /// Each metric's name, with the last cell that reports it.
    pub metrics: Vec<(String, usize)>,
    /// Each output's name, with the cell after which it is written.
    pub outputs: Vec<(String, usize)>,
    pub tasks: Vec<Task>,
    pub imports: Vec<Import>,
    /// The front end fills in these two, from the Rust half of the pipeline.
    pub crossings: Vec<Crossing>,
    pub copies: Vec<Copied>,
    #[serde(skip)]
    pub arrivals: Vec<Arrival>,
    /// In the order of execution. Empty unless there are Rust cells.
    #[serde(skip)]
    pub writes: Vec<Write>,
    #[serde(skip)]
    pub steps: Vec<Step>,
    #[serde(skip)]
    pub problems: Vec<Problem>,
}

#[derive(Debug, Default, Serialize)]
pub struct Code {
    pub number: usize,
    pub source: String,
    /// A digest of the tokens, without the parameters' defaults.
    pub digest: String,
    /// Each parameter that the cell declares, with the bytes of its default.
    pub parameters: Vec<(String, Range<usize>)>,
    /// Whether a run's values are assigned after the cell, and not in place of the defaults.
    pub injects: bool,
}

/// A statement that each later task repeats, since its effect cannot be stored or need not be.
#[derive(Debug, Serialize)]
pub struct Replay {
    pub cell: usize,
    pub source: String,
    /// The names that the statement binds, as far as they are known.
    pub names: Vec<String>,
    pub is_parameter: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Import {
    pub module: String,
    pub cell: usize,
    #[serde(skip)]
    pub bytes: Range<usize>,
    /// Whether the import always runs, and nothing above can have provided the module.
    pub is_required: bool,
}

#[derive(Debug, Default)]
pub struct Step {
    pub section: usize,
    pub task: usize,
    pub cells: Vec<usize>,
    /// The steps that this step waits for, and why.
    pub edges: BTreeSet<(usize, Cause)>,
    pub inputs: BTreeSet<String>,
    pub outputs: BTreeSet<String>,
    /// What the source shows, without the lessons.
    pub effects: Effects,
    /// The texts in the source that may name a file.
    pub texts: BTreeSet<String>,
}

/// One process. Its cells are consecutive.
#[derive(Debug, Default, Serialize)]
pub struct Task {
    /// The names of the task's steps.
    pub steps: Vec<String>,
    /// Each cell's number and step.
    pub cells: Vec<(usize, String)>,
    pub needs: BTreeSet<usize>,
    /// The digest under which the task's lesson is recorded.
    pub lesson: String,
    /// The names that the task may read before it binds them.
    pub reads: BTreeSet<String>,
    pub binds: BTreeSet<String>,
    /// The names that the task binds and a later task reads.
    pub passes: BTreeSet<String>,
    pub parameters: BTreeSet<String>,
    /// What the source shows, with the lessons.
    pub effects: Effects,
    /// The texts in the source that may name a file.
    pub texts: BTreeSet<String>,
    /// Whether the task can bind names that its source does not show.
    pub binds_any: bool,
    pub has_star_import: bool,
    pub is_independent: bool,
    /// The earlier tasks whose effects on servers and processes this task may observe.
    #[serde(skip)]
    pub after: BTreeSet<usize>,
    /// Whether a library may open files of the task where the runtime cannot see it.
    #[serde(skip)]
    pub is_opaque: bool,
    #[serde(skip)]
    pub reads_times: bool,
    /// The transitive closure of `needs`, in order.
    #[serde(skip)]
    pub ancestors: Vec<usize>,
}

#[derive(Debug)]
pub struct Problem {
    pub cell: usize,
    pub bytes: Option<Range<usize>>,
    pub kind: ProblemKind,
}

#[derive(Debug, PartialEq)]
pub enum ProblemKind {
    Syntax(String),
    TooDeep,
    UnknownName {
        name: String,
        /// Whether the cell cannot succeed.
        is_fatal: bool,
        /// Whether a `*` import or an `exec` may have defined the name.
        may_be_bound: bool,
        /// The names that are defined at this point.
        known: Vec<String>,
        /// A later cell that defines the name.
        defined_in: Option<usize>,
    },
    /// The cell runs before the cell `reader`, which needs its `name`.
    Hoisted {
        name: String,
        reader: usize,
    },
    /// The steps from `first` to `last` run in one process.
    Joined {
        first: String,
        last: String,
        reason: String,
    },
}

/// Analyses `cells`, which are in notebook order. Deeply nested code needs a large stack.
pub fn analyse(
    cells: &[Cell<'_>],
    sections: &[Section],
    surroundings: &dyn Surroundings,
    foreign: &Foreign,
) -> Analysis {
    let (mut cells, mut notes) = (Vec::from_iter(cells), Vec::new());
    loop {
        let (mut analysis, mut functions) = (Analysis::default(), Vec::new());
        let scan = |&cell| scan::cell(cell, sections, &mut functions, &mut analysis);
        let mut scanned = Vec::from_iter(cells.iter().map(scan));
        // A cell that was not understood would make its names seem undefined.
        let is_whole = analysis.problems.is_empty();
        // These cells need a task on their own side of the Rust cells.
        let last = scanned.last().map(|it| it.number);
        let mut tail = scanned.iter().filter(|it| Some(&it.number) >= foreign.borders.last());
        let last = last.filter(|_| !foreign.borders.is_empty() && tail.all(|it| it.is_preamble));
        for cell in &mut scanned {
            let exports = foreign.exports.iter().any(|it| it.1 == cell.number);
            cell.is_preamble &= !exports && Some(cell.number) != last;
        }
        let (units, missing) =
            flow::follow(&scanned, &functions, sections, surroundings, foreign, &mut analysis);
        if notes.len() < MOST_HOISTS
            && foreign.borders.is_empty()
            && let Some(note) = hoist::hoist(&mut scanned, sections, &missing)
        {
            cells.sort_by_cached_key(|cell| scanned.iter().position(|it| it.number == cell.number));
            notes.push(note);
            continue;
        }
        analysis
            .problems
            .retain(|it| is_whole || !matches!(it.kind, ProblemKind::UnknownName { .. }));
        analysis.problems.extend(notes);
        order::plan(units, sections, &mut analysis);
        return analysis;
    }
}
