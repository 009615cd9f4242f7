//! The entry points for a Python notebook.

use std::collections::BTreeSet;
use std::io;

use kale_plan::{Bundle, Plan};

use super::Pipeline;
use crate::build::Program;
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::notebook::Notebook;
use crate::python::{self, Environment, Folder, Python};

impl Pipeline {
    pub(super) fn of_python(mut notebook: Notebook, mut found: Vec<Diagnostic>) -> Pipeline {
        let python = Python::analyse(&mut notebook, &mut found);
        let plan =
            python.as_ref().map_or_else(Plan::default, |it| it.plan(&notebook, &[], &mut found));
        let mut pipeline =
            Pipeline { notebook, analysis: None, python, plan, diagnostics: Vec::new() };
        pipeline.report(found);
        pipeline
    }

    fn report(&mut self, found: Vec<Diagnostic>) {
        self.diagnostics.extend(found.into_iter().map(|it| self.notebook.locate(it)));
        self.diagnostics.sort_by_key(|it| (it.cell, it.line, it.column));
    }

    /// Whether any cell is Python.
    pub fn is_python(&self) -> bool {
        self.notebook.python_kernel.is_some()
    }

    pub(super) fn build_python(&mut self) -> Option<(Bundle, Program)> {
        let python = self.python.as_ref().filter(|_| !self.has_errors())?;
        let mut plan = self.plan.clone();
        python.add_actions(&mut plan);
        let written = python.bundle(&self.notebook, plan);
        let bundle = self.unless_unwritten(written)?;
        let (executable, source) = (bundle.files.program.clone(), Default::default());
        Some((bundle, Program { executable, source, cuda: None }))
    }

    pub(super) fn unless_unwritten<T>(&mut self, written: io::Result<T>) -> Option<T> {
        let report = |error| {
            let error =
                Diagnostic::error(Code::BuildFailed, format!("cannot write the program: {error}"));
            self.report(vec![error.help("KALE_CACHE_DIR moves the cache")]);
        };
        written.map_err(report).ok()
    }

    /// The packages of the Python that runs the cells on this machine. If this returns `None`, the
    /// diagnostics say what is missing.
    pub fn python_environment(&mut self, with_lock: bool) -> Option<Environment> {
        let found = self.python.as_ref()?.environment(&self.notebook, with_lock);
        found.map_err(|errors| self.report(errors)).ok()
    }

    /// Reports the modules that `cells` need, and that `missing` does not find in their `image`.
    pub fn check_imports(
        &mut self,
        cells: &[usize],
        image: &str,
        missing: impl FnOnce(BTreeSet<String>) -> BTreeSet<String>,
    ) {
        let Some(python) = &self.python else { return };
        let mut required = python.requirements(&self.notebook);
        required.retain(|it| cells.contains(&it.cell));
        let missing = missing(required.iter().map(|it| it.module.clone()).collect());
        // A volume, such as a home directory, may hold packages too.
        let is_certain = self.plan.metadata.volumes.is_empty();
        let report = |module: &String| {
            let found = required.iter().find(|it| it.module == *module)?;
            let error = found.missing_in(&format!("the image {image}"));
            let severity = if is_certain { Severity::Error } else { Severity::Warning };
            let help = "install its package in the image, or name no image and let kale-rs add it";
            Some(Diagnostic { severity, ..error.help(help) })
        };
        self.report(missing.iter().filter_map(report).collect());
    }

    /// Records what a Python step in a pod has found, for the next analysis.
    pub fn learn(&self, json: &str) -> io::Result<()> {
        python::learn(&Folder(self.folder()), json)
    }

    /// The index of the first Python task that a new analysis would plan differently, after what runs
    /// have found. `None` also if a Rust step below that task `has_run`, and so might run twice.
    pub fn first_outdated_task(&self, has_run: impl Fn(&str) -> bool) -> Option<usize> {
        let python = self.python.as_ref()?;
        let first = python.first_outdated_task(&self.notebook)?;
        let name = &python.analysis.tasks[first].steps[0];
        let mut below = self.plan.steps.iter().skip_while(|it| it.name != *name);
        let is_rust = |cells: &[usize]| cells.iter().any(|&it| self.notebook.is_rust(it));
        (!below.any(|it| is_rust(&it.cells) && has_run(&it.name))).then_some(first)
    }
}
