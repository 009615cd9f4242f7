//! The compiler's entry point: a notebook, analysed and ready to be built.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use kale_plan::cache_keys::CacheKeys;
use kale_plan::{Bundle, Document, Failure, Files, Plan};
use serde_json::{Map, Value};

use crate::build::{self, Build, BuildOptions, BuildProgress, Cache, Program};
use crate::diagnostic::{Code, Diagnostic};
use crate::findings::Findings;
use crate::flow::{self, Flow};
use crate::keys::{self, Built};
use crate::metadata::{self, Settings};
use crate::notebook::{Cell, Notebook, read_text};
use crate::outline::Outline;
use crate::tags::Role;
use crate::{crates, cuda_calls, includes, schedule, syntax, training};

mod mixed;
mod parameters;
mod python;

/// A notebook and all that the compiler knows about it.
#[derive(Debug)]
pub struct Pipeline {
    notebook: Notebook,
    /// `None` if the file could not be read.
    analysis: Option<Analysis>,
    python: Option<crate::python::Python>,
    plan: Plan,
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
    /// Beside Python cells: the notebook without those, and the plans of Rust and of Python.
    view: Option<Notebook>,
    halves: Option<[Plan; 2]>,
}

impl Analysis {
    fn of(
        notebook: &Notebook,
        settings: Settings,
        outline: Outline,
        mut diagnostics: Vec<Diagnostic>,
    ) -> Analysis {
        let mut flow =
            syntax::with_deep_stack(|| flow::analyse(notebook, &outline, &mut diagnostics));
        includes::clashes::check(notebook, &flow, &mut diagnostics);
        build::complete_dependencies(&mut flow);
        let key = build::key_of(notebook, &flow);
        Analysis { settings, outline, flow, key, diagnostics, view: None, halves: None }
    }
}

impl Pipeline {
    /// Reads and analyses a notebook or a crate. Any errors are reported in the diagnostics.
    pub fn open(path: &Path) -> Pipeline {
        Self::read(path, None, Map::new())
    }

    /// Like [`Pipeline::open`]. `unsaved` is an editor's text, which is used instead of the file's
    /// content, and `overrides` replace keys of Kale's metadata.
    pub fn read(path: &Path, unsaved: Option<&str>, overrides: Map<String, Value>) -> Pipeline {
        if crates::is_crate(path) {
            return Self::read_crate(path, unsaved, overrides);
        }
        let mut notebook = Notebook::at(path);
        let outcome = match unsaved {
            Some(text) => notebook.parse(text),
            None => read_text(&notebook.path).and_then(|text| notebook.parse(&text)),
        };
        metadata::replace(&mut notebook, overrides);
        match outcome {
            Ok(()) => Self::analyse(notebook, |key| Cache::of_user().findings(key)),
            Err(error) => Self::refused(notebook, vec![*error]),
        }
    }

    fn read_crate(path: &Path, unsaved: Option<&str>, overrides: Map<String, Value>) -> Pipeline {
        let (mut notebook, wanted) =
            (crates::at(path), overrides.get("pipeline_name").and_then(Value::as_str));
        let outcome = syntax::with_deep_stack(|| crates::read(&mut notebook, unsaved, wanted));
        metadata::replace(&mut notebook, overrides);
        match outcome {
            Ok(found) => Self::analyse_cells(notebook, found, |key| Cache::of_user().findings(key)),
            Err(errors) => Self::refused(notebook, errors),
        }
    }

    /// A pipeline whose cells are incomplete, so that an analysis would only add false errors.
    fn refused(notebook: Notebook, diagnostics: Vec<Diagnostic>) -> Pipeline {
        let diagnostics = diagnostics.into_iter().map(|it| notebook.locate(it)).collect();
        Pipeline { notebook, analysis: None, python: None, plan: Plan::default(), diagnostics }
    }

    pub(crate) fn analyse(
        mut notebook: Notebook,
        findings: impl FnOnce(&str) -> Option<Findings>,
    ) -> Pipeline {
        let mut diagnostics = Vec::new();
        if includes::expand(&mut notebook, &mut diagnostics) && notebook.python_kernel.is_none() {
            syntax::with_deep_stack(|| includes::rust::adapt(&mut notebook, &mut diagnostics));
        }
        if diagnostics.iter().any(Diagnostic::is_error) {
            return Self::refused(notebook, diagnostics);
        }
        let has_rust = || {
            let is_run =
                |it: &&Cell| it.is_code && !it.has_role(Role::Skip) && !it.source.trim().is_empty();
            notebook.cells.iter().filter(is_run).any(|it| notebook.is_rust(it.number))
        };
        match notebook.python_kernel {
            None => Self::analyse_cells(notebook, diagnostics, findings),
            Some(_) if has_rust() => Self::of_both(notebook, diagnostics, findings),
            Some(_) => Self::of_python(notebook, diagnostics),
        }
    }

    fn analyse_cells(
        notebook: Notebook,
        mut diagnostics: Vec<Diagnostic>,
        findings: impl FnOnce(&str) -> Option<Findings>,
    ) -> Pipeline {
        let settings = metadata::read(&notebook, &mut diagnostics);
        let outline = Outline::of(&notebook, &mut diagnostics);
        let analysis = Analysis::of(&notebook, settings, outline, diagnostics);
        Self::scheduled(notebook, analysis, None, findings)
    }

    fn scheduled(
        notebook: Notebook,
        analysis: Analysis,
        python: Option<crate::python::Python>,
        findings: impl FnOnce(&str) -> Option<Findings>,
    ) -> Pipeline {
        let (findings, (plan, diagnostics)) = (findings(&analysis.key), Default::default());
        let mut pipeline =
            Pipeline { notebook, analysis: Some(analysis), python, plan, diagnostics };
        pipeline.schedule(findings.as_ref(), Vec::new());
        pipeline
    }

    fn schedule(&mut self, findings: Option<&Findings>, errors: Vec<Diagnostic>) {
        let Some(Analysis { settings, outline, flow, diagnostics, view, .. }) = &self.analysis
        else {
            return;
        };
        let notebook = view.as_ref().unwrap_or(&self.notebook);
        let mut diagnostics = diagnostics.clone();
        // A build supersedes the warnings about names that only a glob could define.
        let is_unknown_name =
            |it: &Diagnostic| !it.is_error() && it.has_code(Code::UnknownVariable);
        diagnostics.retain(|it| !is_unknown_name(it) || (findings.is_none() && errors.is_empty()));
        diagnostics.extend(errors);
        self.plan = schedule::plan(flow, outline, settings, findings, &mut diagnostics);
        crates::allow_any_result(&self.notebook, &mut diagnostics);
        syntax::with_deep_stack(|| {
            training::mark_models(notebook, flow, &mut self.plan);
            self.plan.hints = training::hints(notebook, flow, self.plan.uses_jobs);
        });
        for step in &mut self.plan.steps {
            step.location = step.cells.first().and_then(|&cell| self.notebook.cell_name(cell));
        }
        self.add_python(&mut diagnostics);
        self.diagnostics = diagnostics.into_iter().map(|it| self.notebook.locate(it)).collect();
        self.diagnostics.sort_by_key(|it| (it.cell, it.line, it.column));
    }

    /// Builds the program and completes the plan. If this returns `None`, the diagnostics say why.
    pub fn build(
        &mut self,
        options: &BuildOptions,
        progress: &mut dyn FnMut(BuildProgress),
    ) -> Option<(Bundle, Program)> {
        if self.analysis.is_none() {
            return self.build_python();
        }
        // An error in a cached plan may since have been fixed in a path dependency.
        self.schedule(None, Vec::new());
        let Analysis { flow, key, .. } = self.analysis.as_ref().filter(|_| !self.has_errors())?;
        let mut build =
            Build { notebook: self.rust(), flow, key, progress, cache: Cache::of_user() };
        match build.run(options) {
            Ok((program, findings)) => {
                self.schedule(Some(&findings), Vec::new());
                let mut bundle = self.bundle(self.write_cache_keys(&findings, &program)?, &program);
                let written = self.bundle_python(&mut bundle);
                self.unless_unwritten(written.map(|()| (bundle, program)))
            }
            Err(errors) => {
                self.schedule(None, errors);
                None
            }
        }
    }

    fn bundle(&self, cache_keys: CacheKeys, program: &Program) -> Bundle {
        let lock = fs::read_to_string(program.lock_file()).map(|text| ("Cargo.lock".into(), text));
        let notebook = (cache_keys.notebook.clone(), self.standalone());
        let files = Files {
            folder: self.folder().into(),
            program: program.executable.clone(),
            cuda_program: program.cuda.as_ref().map(|it| it.executable.clone()),
            agent: None,
            attachments: [notebook].into_iter().chain(lock).collect(),
        };
        let cells = self.analysis.iter().flat_map(|it| &it.flow.units).map(|unit| unit.cell);
        Bundle {
            version: Bundle::VERSION,
            plan: self.plan.clone(),
            cache_keys,
            sources: cells.map(|cell| (cell, self.notebook.cell(cell).source.clone())).collect(),
            cell_names: self.notebook.cell_names(),
            cuda_runtime_image: program.cuda.as_ref().map(|it| it.runtime_image.clone()),
            files,
        }
    }

    pub(crate) fn write_cache_keys(
        &self,
        findings: &Findings,
        program: &Program,
    ) -> Option<CacheKeys> {
        let Analysis { outline, flow, halves, .. } =
            self.analysis.as_ref().filter(|_| !self.has_errors())?;
        let (notebook, plan) = (self.rust(), halves.as_ref().map_or(&self.plan, |[rust, _]| rust));
        let built = Built { notebook, outline, flow, plan, findings, program };
        Some(syntax::with_deep_stack(|| keys::cache_keys(built)))
    }

    /// The errors, warnings and notes, in the order of their cells.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(Diagnostic::is_error)
    }

    /// The plan from the last build if that build is current, and otherwise a provisional plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The `katib_metadata`, if `katib_run` asks for that experiment.
    pub fn katib_experiment(&self) -> Option<&Value> {
        let metadata = &self.notebook.kale_metadata;
        (metadata["katib_run"] == true).then(|| &metadata["katib_metadata"])
    }

    /// The cells and the plan. There are no cells if the notebook could not be read.
    pub fn into_document(self) -> Document {
        let cell = |cell: Cell| kale_plan::Cell {
            is_skipped: cell.has_role(Role::Skip),
            declares_parameters: cell.has_role(Role::Parameters),
            number: cell.number,
            is_code: cell.is_code,
            source: cell.source,
            tags: cell.tags,
        };
        let cells = self.notebook.cells.into_iter().map(cell).collect();
        Document { path: self.notebook.path, plan: self.plan, cells }
    }

    /// The first cell whose `.cuda(…)` is true in a run that is `given` these parameters.
    pub fn cell_that_asks_for_cuda(&self, given: &BTreeMap<String, String>) -> Option<usize> {
        let flow = &self.analysis.as_ref()?.flow;
        syntax::with_deep_stack(|| cuda_calls::first_true(self.rust(), flow, given))
    }

    /// One notebook file with all of the pipeline's cells.
    pub(crate) fn standalone(&self) -> String {
        self.notebook.standalone()
    }

    /// The number of the notebook's own cell that is the pipeline's `cell`, or that includes it.
    pub fn root_cell(&self, cell: usize) -> Option<usize> {
        self.notebook.root_cell(cell)
    }

    /// The absolute path of the notebook, or of the crate's manifest.
    pub fn path(&self) -> &Path {
        &self.notebook.path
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
