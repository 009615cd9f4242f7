//! The entry points for a pipeline with both Rust and Python cells.

use std::io;

use kale_plan::{Bundle, Plan};

use super::{Analysis, Pipeline};
use crate::diagnostic::{Code, Diagnostic};
use crate::findings::Findings;
use crate::mixed::{self, Split, merge};
use crate::notebook::Notebook;

impl Pipeline {
    pub(super) fn of_both(
        mut notebook: Notebook,
        mut diagnostics: Vec<Diagnostic>,
        findings: impl FnOnce(&str) -> Option<Findings>,
    ) -> Pipeline {
        let Some(Split { view, rust, python, settings }) =
            mixed::split(&mut notebook, &mut diagnostics)
        else {
            return Self::refused(notebook, diagnostics);
        };
        let analysis = Analysis::of(&view, settings, rust, diagnostics);
        Self::scheduled(notebook, Analysis { view: Some(view), ..analysis }, Some(python), findings)
    }

    /// The notebook as the Rust front end sees it.
    pub(super) fn rust(&self) -> &Notebook {
        self.analysis.as_ref().and_then(|it| it.view.as_ref()).unwrap_or(&self.notebook)
    }

    /// Adds the Python half, if there is one, to the Rust half's plan.
    pub(super) fn add_python(&mut self, diagnostics: &mut Vec<Diagnostic>) {
        let (Some(Analysis { view: Some(view), flow, halves, .. }), Some(python)) =
            (&mut self.analysis, &mut self.python)
        else {
            return;
        };
        let found = std::mem::take(diagnostics).into_iter();
        for it in found.filter(|it| !it.has_code(Code::NothingToRun)) {
            let is_pythons = it.cell.is_some_and(|cell| !self.notebook.is_rust(cell))
                && python.problems.contains(&it);
            let it = if is_pythons { it } else { mixed::reword(it, view, flow, python) };
            diagnostics.extend(Some(it).filter(|it| !diagnostics.contains(it)));
        }
        python.analysis.crossings = merge::crossings(flow, &self.plan, python);
        let mut own: Plan = python.plan(&self.notebook, &self.plan.tasks, diagnostics);
        python.add_actions(&mut own);
        *halves = Some([std::mem::take(&mut self.plan), own]);
        self.plan = merge::plans(&self.notebook, halves.clone().unwrap_or_default(), diagnostics);
    }

    /// Adds the Python half, if there is one, to a bundle that has the Rust half's keys and programs.
    pub(super) fn bundle_python(&self, bundle: &mut Bundle) -> io::Result<()> {
        let (Some(Analysis { outline, halves: Some([_, plan]), .. }), Some(python)) =
            (&self.analysis, &self.python)
        else {
            return Ok(());
        };
        let mut own = python.bundle(&self.notebook, plan.clone())?;
        let halves =
            [&mut *bundle, &mut own].map(|it| std::mem::take(&mut it.cache_keys.fingerprints));
        bundle.cache_keys.fingerprints =
            merge::fingerprints(&self.plan, [outline, &python.outline], halves);
        bundle.sources.extend(own.sources);
        bundle.files.attachments[0] = own.files.attachments.remove(0);
        for program in [&mut bundle.files.program].into_iter().chain(&mut bundle.files.cuda_program)
        {
            *program = python.append_to(program, &self.notebook)?;
        }
        Ok(())
    }
}
