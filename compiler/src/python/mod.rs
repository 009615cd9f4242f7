//! The front end for Python notebooks. `kale-python` analyses their cells.

use kale_plan::{Options, Plan, Task};
use kale_python::{Analysis, Foreign, Role};

use crate::diagnostic::{Code, Diagnostic};
use crate::metadata::{self, Settings};
use crate::notebook::{Cell, Notebook};
use crate::outline::{Outline, Section, SectionKind};
use crate::syntax;
use crate::tags::{self, Tag};

mod bundle;
mod included;
mod interpreter;
mod lessons;
mod packages;
mod plan;
mod problems;
mod program;

use interpreter::Interpreter;
pub(crate) use lessons::{Folder, learn};
pub use packages::Environment;
pub(crate) use problems::validate;

/// Each task takes the results of all its ancestors, so a plan grows with the square of its length.
const MAX_STEPS: usize = 1000;

/// An analysed Python notebook.
#[derive(Debug)]
pub(crate) struct Python {
    settings: Settings,
    pub outline: Outline,
    pub foreign: Foreign,
    pub analysis: Analysis,
    /// What [`Python::diagnose`] has reported.
    pub problems: Vec<Diagnostic>,
}

impl Python {
    /// Returns `None` if the notebook is too large to analyse.
    pub fn analyse(notebook: &mut Notebook, diagnostics: &mut Vec<Diagnostic>) -> Option<Python> {
        adapt_tags(notebook);
        let settings = metadata::read(notebook, diagnostics);
        let outline = Outline::of(notebook, diagnostics);
        let mut python = Self::new(notebook, settings, outline, Foreign::default(), diagnostics)?;
        python.diagnose(diagnostics);
        Some(python)
    }

    /// Like [`Python::analyse`], for the cells of `outline`, and without their diagnostics.
    pub fn new(
        notebook: &mut Notebook,
        settings: Settings,
        outline: Outline,
        foreign: Foreign,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<Python> {
        if outline.sections.len() > MAX_STEPS {
            let message = format!("the notebook has {} steps", outline.sections.len());
            let help = format!("the limit for Python is {MAX_STEPS}: put more cells in each step");
            diagnostics.push(Diagnostic::error(Code::TooLarge, message).help(help));
            return None;
        }
        let (analysis, problems) = Default::default();
        let mut python = Python { settings, outline, foreign, analysis, problems };
        python.update(notebook);
        if included::share_defaults(notebook, &python.analysis, diagnostics) {
            python.update(notebook);
        }
        Some(python)
    }

    /// Analyses the cells again, after they or `foreign` have changed.
    pub fn update(&mut self, notebook: &Notebook) {
        self.analysis = analyse(notebook, self);
    }

    /// The first task that would change if the notebook were analysed now, with the lessons
    /// that have been recorded since.
    pub fn first_outdated_task(&self, notebook: &Notebook) -> Option<usize> {
        let new = analyse(notebook, self);
        let mut pairs = self.analysis.tasks.iter().zip(&new.tasks);
        pairs.position(|(old, new)| {
            let [old, new] = [old, new].map(|it| (&it.cells, &it.ancestors, &it.reads, &it.passes));
            old != new
        })
    }

    /// `others` are the Rust tasks, whose names are taken.
    pub fn plan(
        &self,
        notebook: &Notebook,
        others: &[Task],
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Plan {
        Plan {
            name: self.settings.name.clone(),
            metadata: self.settings.metadata.clone(),
            parameters: self.analysis.parameters.clone(),
            steps: self.steps(notebook),
            tasks: self.tasks(others, diagnostics),
            ..Plan::default()
        }
    }

    fn section(&self, step: usize) -> &Section {
        &self.outline.sections[self.analysis.steps[step].section]
    }
}

/// Reads papermill's tag for parameters as Kale's, and drops the `prev:` tags that Kale ignores.
pub(crate) fn adapt_tags(notebook: &mut Notebook) {
    for number in 1..=notebook.cells.len() {
        if !notebook.is_rust(number) {
            adapt_tags_of(&mut notebook.cells[number - 1]);
        }
    }
}

fn adapt_tags_of(cell: &mut Cell) {
    let parsed = |tag: &String| tags::parse(tag).ok().flatten();
    match cell.tags.iter().find_map(|tag| parsed(tag).filter(|it| matches!(it, Tag::Role(_)))) {
        None if is_papermills(cell) => cell.tags.push("pipeline-parameters".into()),
        Some(Tag::Role(tags::Role::Imports | tags::Role::Functions | tags::Role::Parameters)) => {
            cell.tags.retain(|tag| !matches!(parsed(tag), Some(Tag::Prev(_))));
        }
        _ => {}
    }
}

fn is_papermills(cell: &Cell) -> bool {
    cell.tags.iter().any(|tag| ["parameters", "injected-parameters"].contains(&tag.trim()))
}

fn analyse(notebook: &Notebook, Python { outline, settings, foreign, .. }: &Python) -> Analysis {
    let follows_step = |cell: usize| {
        let border = foreign.borders.iter().rfind(|&&it| it <= cell);
        let is_step = |it: &(usize, usize)| outline.sections[it.1].kind == SectionKind::Step;
        border.is_none_or(|&from| {
            outline.cells.iter().any(|it| (from..cell).contains(&it.0) && is_step(it))
        })
    };
    let section = |it: &Section| kale_python::Section {
        name: it.name.clone(),
        role: match it.kind {
            SectionKind::Step => Role::Step,
            SectionKind::Definitions => Role::Definitions,
            SectionKind::Parameters if is_papermills(notebook.cell(it.first_cell)) => {
                Role::InjectedParameters
            }
            SectionKind::Parameters => Role::Parameters,
            SectionKind::Metrics => Role::Metrics {
                may_attach: it.prev.is_empty()
                    && it.options == Options::default()
                    && follows_step(it.first_cell),
            },
        },
        prev: it.prev.iter().map(|&(section, _)| section).collect(),
        is_independent: it.options.independent.or(settings.step_defaults.independent) == Some(true),
    };
    let sections = Vec::from_iter(outline.sections.iter().map(section));
    // A step's outputs are what its last cell leaves.
    let names = |it: &Section| Vec::from_iter(it.outputs.iter().map(|(name, _)| name.clone()));
    let mut outputs = Vec::from_iter(outline.sections.iter().map(names));
    let cell = |&(number, section): &(usize, usize)| kale_python::Cell {
        number,
        source: &notebook.cell(number).source,
        section,
        outputs: std::mem::take(&mut outputs[section]),
    };
    let mut cells = Vec::from_iter(outline.cells.iter().rev().map(cell));
    cells.reverse();
    syntax::with_deep_stack(|| {
        kale_python::analyse(&cells, &sections, &Folder(notebook.folder()), foreign)
    })
}
