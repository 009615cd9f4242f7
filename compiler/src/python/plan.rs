//! The plan's steps and tasks.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Component, Path};

use kale_plan::{Edge, FileUse, Options, Step, Task, names};
use kale_python::ANY_PATH;

use super::{Folder, Python};
use crate::diagnostic::{Code, Diagnostic, listed};
use crate::notebook::Notebook;
use crate::options;

impl Python {
    pub(super) fn steps(&self, notebook: &Notebook) -> Vec<Step> {
        let (name, imports) =
            (|step: usize| self.section(step).name.clone(), &self.analysis.imports);
        let describe = |(index, step): (usize, &kale_python::Step)| {
            let (effects, task) = (&step.effects, &self.analysis.tasks[step.task]);
            // Every pod gets every file, so the first step can stand for all that import a module.
            let modules = imports.iter().filter(|_| index == 0).map(|it| it.module.as_str());
            let (modules, _) = Folder(notebook.folder()).imports(modules.collect());
            let found = step.texts.iter().filter(|it| names_a_file(it, notebook.folder()));
            let read = effects.read.iter().chain(found).chain(&modules).map(|path| (path, false));
            let files =
                BTreeMap::from_iter(read.chain(effects.written.iter().map(|it| (it, true))));
            let files = files.into_iter().filter(|(path, _)| *path != ANY_PATH);
            let needs = BTreeSet::from_iter(step.edges.iter().map(|(from, _)| *from));
            let edge =
                |(from, cause): &(usize, _)| Edge { from: name(*from), cause: Clone::clone(cause) };
            Step {
                name: name(index),
                cells: step.cells.clone(),
                needs: needs.into_iter().map(name).collect(),
                edges: step.edges.iter().map(edge).collect(),
                inputs: step.inputs.iter().cloned().collect(),
                outputs: step.outputs.iter().cloned().collect(),
                joined_with: task.steps.iter().filter(|it| **it != name(index)).cloned().collect(),
                files: files
                    .map(|(path, may_write)| FileUse { path: path.clone(), may_write })
                    .collect(),
                unknown_files: effects.outside || effects.paths().any(|it| it == ANY_PATH),
                location: step.cells.first().and_then(|&cell| notebook.cell_name(cell)),
                exports: self.section(index).outputs.iter().map(|(name, _)| name.clone()).collect(),
                ..Step::default()
            }
        };
        self.analysis.steps.iter().enumerate().map(describe).collect()
    }

    /// The tasks without their values and actions, which only a bundle needs.
    pub(super) fn tasks(&self, others: &[Task], diagnostics: &mut Vec<Diagnostic>) -> Vec<Task> {
        let mut taken = HashSet::<String>::from_iter(others.iter().map(|it| it.name.clone()));
        let describe = |(index, task): (usize, &kale_python::Task)| {
            let mut name = names::label(&task.steps[0], "step", 30);
            if !taken.insert(name.clone()) {
                name = names::with_hash(&name, &task.steps[0], 30);
            }
            let metrics = self.analysis.metrics.iter();
            let metrics = metrics.filter(|(_, cell)| task.cells.iter().any(|it| it.0 == *cell));
            Task {
                name,
                steps: task.steps.clone(),
                needs: task.needs.iter().copied().collect(),
                parameters: task.parameters.iter().cloned().collect(),
                metrics: metrics.map(|(name, _)| name.clone()).collect(),
                options: self.options(index, diagnostics),
                writes_files: task.effects.outside || !task.effects.written.is_empty(),
                ..Task::default()
            }
        };
        self.analysis.tasks.iter().enumerate().map(describe).collect()
    }

    pub(super) fn steps_of(&self, task: usize) -> impl Iterator<Item = usize> {
        let steps = self.analysis.steps.iter().enumerate();
        steps.filter(move |(_, step)| step.task == task).map(|(index, _)| index)
    }

    fn options(&self, task: usize, diagnostics: &mut Vec<Diagnostic>) -> Options {
        let mut all: Option<Options> = None;
        for section in self.steps_of(task).map(|step| self.section(step)) {
            let own = options::over(&section.options, &self.settings.step_defaults);
            let excess = options::over_limit(&own)
                .filter(|_| options::over_limit(&section.options).is_none());
            let mut conflict =
                excess.map(|it| format!("`{}` requests more {it} than its limit", section.name));
            match all.as_ref().map_or(Ok(own.clone()), |all| options::joined(all, &own)) {
                Ok(joined) => all = Some(joined),
                Err(both) => {
                    let steps = listed(&self.analysis.tasks[task].steps);
                    conflict = Some(format!("{steps} must run in one process, but ask for {both}"));
                }
            }
            diagnostics.extend(conflict.map(|message| {
                let error = Diagnostic::error(Code::ConflictingTags, message);
                error
                    .in_cell(section.first_cell)
                    .help("change the tags, or `steps_defaults` in the metadata")
            }));
        }
        let mut all = all.unwrap_or_default();
        options::request_whole_devices(&mut all);
        all
    }
}

/// Whether a string in a cell is the path of something within `folder`, and not a hidden one.
fn names_a_file(text: &str, folder: &Path) -> bool {
    let mut parts = Path::new(text).components().filter(|it| *it != Component::CurDir).peekable();
    let is_plain = |it: Component<'_>| matches!(it, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    parts.peek().is_some() && parts.all(is_plain) && folder.join(text).exists()
}
