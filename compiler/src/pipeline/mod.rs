//! The compiler's entry point: a notebook, analysed and ready to be built.

use std::collections::BTreeMap;
use std::path::Path;

use kale_core::task::Failure;
use kale_tasks::reuse::CacheKeys;
use serde_json::{Map, Value};

use crate::build::{self, Build, BuildOptions, BuildProgress, Cache, Program};
use crate::diagnostic::{Code, Diagnostic};
use crate::findings::Findings;
use crate::flow::{self, Flow};
use crate::keys::{self, Built};
use crate::metadata::{self, Settings};
use crate::notebook::{Cell, Notebook};
use crate::outline::Outline;
use crate::plan::Plan;
use crate::{cuda_calls, schedule, syntax, training};

mod parameters;

/// A notebook and all that the compiler knows about it.
#[derive(Debug)]
pub struct Pipeline {
    notebook: Notebook,
    /// `None` if the file could not be read.
    analysis: Option<Analysis>,
    plan: Plan,
    cache_keys: CacheKeys,
    diagnostics: Vec<Diagnostic>,
}

/// The results that do not depend on a build.
#[derive(Debug)]
struct Analysis {
    settings: Settings,
    outline: Outline,
    flow: Flow,
    key: String,
    diagnostics: Vec<Diagnostic>,
}

impl Pipeline {
    /// Reads and analyses a notebook. Any errors are reported in the diagnostics.
    pub fn open(path: &Path) -> Pipeline {
        Self::read(path, None, Map::new())
    }

    /// Like [`Pipeline::open`]. `unsaved` is an editor's text, which is used instead of the file's
    /// content, and `overrides` replace keys of Kale's metadata.
    pub fn read(path: &Path, unsaved: Option<&str>, overrides: Map<String, Value>) -> Pipeline {
        let mut notebook = Notebook::at(path);
        let outcome = match unsaved {
            Some(text) => notebook.parse(text),
            None => notebook.read(),
        };
        metadata::replace(&mut notebook, overrides);
        match outcome {
            Ok(()) => Self::analyse(notebook, |key| Cache::of_user().findings(key)),
            Err(error) => {
                let diagnostics = vec![notebook.locate(*error)];
                let (plan, cache_keys) = Default::default();
                Pipeline { notebook, analysis: None, plan, cache_keys, diagnostics }
            }
        }
    }

    pub(crate) fn analyse(
        notebook: Notebook,
        findings: impl FnOnce(&str) -> Option<Findings>,
    ) -> Pipeline {
        let mut diagnostics = Vec::new();
        let settings = metadata::read(&notebook, &mut diagnostics);
        let outline = Outline::of(&notebook, &mut diagnostics);
        let mut flow =
            syntax::with_deep_stack(|| flow::analyse(&notebook, &outline, &mut diagnostics));
        build::complete_dependencies(&mut flow);
        let key = build::key_of(&notebook, &flow);
        let findings = findings(&key);
        let analysis = Some(Analysis { settings, outline, flow, key, diagnostics });
        let (plan, cache_keys, diagnostics) = Default::default();
        let mut pipeline = Pipeline { notebook, analysis, plan, cache_keys, diagnostics };
        pipeline.schedule(findings.as_ref(), Vec::new());
        pipeline
    }

    fn schedule(&mut self, findings: Option<&Findings>, errors: Vec<Diagnostic>) {
        let Some(Analysis { settings, outline, flow, diagnostics, .. }) = &self.analysis else {
            return;
        };
        let mut diagnostics = diagnostics.clone();
        // A build supersedes the warnings about names that only a glob could define.
        let is_doubt = |it: &Diagnostic| !it.is_error() && it.has_code(Code::UnknownVariable);
        diagnostics.retain(|it| !is_doubt(it) || (findings.is_none() && errors.is_empty()));
        diagnostics.extend(errors);
        self.plan = schedule::plan(flow, outline, settings, findings, &mut diagnostics);
        syntax::with_deep_stack(|| training::mark_models(&self.notebook, flow, &mut self.plan));
        self.diagnostics = diagnostics.into_iter().map(|it| self.notebook.locate(it)).collect();
        self.diagnostics.sort_by_key(|it| (it.cell, it.line, it.column));
    }

    /// Builds the program and completes the plan. If this returns `None`, the diagnostics say why.
    pub fn build(
        &mut self,
        options: &BuildOptions,
        progress: &mut dyn FnMut(BuildProgress),
    ) -> Option<Program> {
        // An error in a cached plan may since have been fixed in a path dependency.
        self.schedule(None, Vec::new());
        let Analysis { flow, key, .. } = self.analysis.as_ref().filter(|_| !self.has_errors())?;
        let mut build =
            Build { notebook: &self.notebook, flow, key, progress, cache: Cache::of_user() };
        match build.run(options) {
            Ok((program, findings)) => {
                self.schedule(Some(&findings), Vec::new());
                self.cache_keys = self.write_cache_keys(&findings, &program)?;
                Some(program)
            }
            Err(errors) => {
                self.schedule(None, errors);
                None
            }
        }
    }

    pub(crate) fn write_cache_keys(
        &self,
        findings: &Findings,
        program: &Program,
    ) -> Option<CacheKeys> {
        let Analysis { outline, flow, .. } =
            self.analysis.as_ref().filter(|_| !self.has_errors())?;
        let (notebook, plan) = (&self.notebook, &self.plan);
        let built = Built { notebook, outline, flow, plan, findings, program };
        Some(syntax::with_deep_stack(|| keys::cache_keys(built)))
    }

    /// The errors, warnings and notes, in the order of their cells.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// Whether anything keeps the notebook from running.
    pub(crate) fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(Diagnostic::is_error)
    }

    /// The plan from the last build if that build is current, and otherwise a provisional plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The inputs to the cache keys of the last build's tasks.
    pub fn cache_keys(&self) -> &CacheKeys {
        &self.cache_keys
    }

    /// The notebook's cells. Empty if the notebook could not be read.
    pub fn cells(&self) -> &[Cell] {
        &self.notebook.cells
    }

    /// The notebook's file as it was read.
    pub fn file(&self) -> &str {
        &self.notebook.file
    }

    /// Whether a code cell has this text.
    pub fn code_contains(&self, text: &str) -> bool {
        self.notebook.cells.iter().any(|cell| cell.is_code && cell.source.contains(text))
    }

    /// Whether the program links candle.
    pub fn uses_candle(&self) -> bool {
        self.analysis.iter().any(|it| it.flow.dependencies.name_of_package("candle-core").is_some())
    }

    /// The first cell whose `.cuda(…)` is true in a run that is `given` these parameters.
    pub fn cell_that_asks_for_cuda(&self, given: &BTreeMap<String, String>) -> Option<usize> {
        let flow = &self.analysis.as_ref()?.flow;
        syntax::with_deep_stack(|| cuda_calls::first_true(&self.notebook, flow, given))
    }

    /// The absolute path of the notebook's directory.
    pub fn folder(&self) -> &Path {
        self.notebook.folder()
    }

    /// Renders a diagnostic with its excerpt of the notebook.
    pub fn render(&self, diagnostic: &Diagnostic, colour: bool) -> String {
        self.notebook.render(diagnostic, colour)
    }

    /// Converts a step's failure to a diagnostic at its location in the notebook.
    pub fn explain(&self, failure: &Failure) -> Diagnostic {
        let message = format!("the step `{}` failed: {}", failure.step, failure.message);
        let mut error = Diagnostic::error(Code::StepFailed, message);
        if let Some(place) =
            failure.place.filter(|it| (1..=self.notebook.cells.len()).contains(&it.cell))
        {
            let span =
                place.position.and_then(|at| self.notebook.cell(place.cell).rest_of_line(at));
            error = span.iter().fold(error.in_cell(place.cell), Diagnostic::at);
        }
        self.notebook.locate(error)
    }
}
