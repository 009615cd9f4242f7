//! The packages that the cells import, and those that an interpreter or an image has.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use kale_python::Surroundings;
use serde::Deserialize;

use super::{Folder, Python};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::notebook::Notebook;

/// The modules that may be built into an interpreter, and so have no file.
const BUILT_IN: &str = "array atexit audioop binascii builtins cmath errno faulthandler fcntl gc grp \
    itertools marshal math mmap posix pwd pyexpat readline resource select spwd sys syslog termios \
    time unicodedata zlib";
/// The modules that convert a value, by a part of the name of its Rust type.
const CONVERTERS: &[(&str, &[&str])] = &[
    ("::Tensor", &["numpy"]),
    ("ndarray::", &["numpy"]),
    ("::Trained", &["numpy"]),
    ("::Frame", &["pandas"]),
    ("::DataFrame", &["pandas", "pyarrow"]),
];

/// What an interpreter has installed.
#[derive(Debug, Deserialize)]
pub struct Environment {
    pub executable: PathBuf,
    /// As in `3.12`.
    pub version: String,
    missing: BTreeSet<String>,
    /// `NAME==VERSION` for each package that the notebook can use.
    pub lock: Vec<String>,
    /// The packages of `lock` that were installed from a directory or a repository.
    pub unpublished: Vec<String>,
    /// In a container, the entries of `lock` that its image lacks. `None` if the interpreter is not
    /// the `python3` on `PATH`.
    pub added: Option<Vec<String>>,
}

/// A top-level module that a cell cannot run without.
pub(crate) struct Requirement {
    pub module: String,
    pub cell: usize,
    /// The place and the reason, for an error.
    context: Diagnostic,
}

impl Requirement {
    /// The error for an interpreter or an image, the `owner`, that lacks the module.
    pub fn missing_in(&self, owner: &str) -> Diagnostic {
        let message = format!("{owner} has no module `{}`", self.module);
        Diagnostic { message, ..self.context.clone() }
    }
}

impl Python {
    /// What must be installed: no module of the user's own, and none that is built in.
    pub fn requirements(&self, notebook: &Notebook) -> Vec<Requirement> {
        let mut all = Vec::new();
        let error = || Diagnostic::error(Code::MissingPackage, "");
        let mut add = |path: &str, cell: usize, context: Diagnostic| {
            let module = path.split('.').next().unwrap_or_default().to_owned();
            let is_there = module.is_empty()
                || module.starts_with('_')
                || BUILT_IN.split(' ').any(|it| it == module)
                || Folder(notebook.folder()).has_module(&module);
            all.extend((!is_there).then_some(Requirement { module, cell, context }));
        };
        for it in self.analysis.imports.iter().filter(|it| it.is_required) {
            add(&it.module, it.cell, error().at(&Span { cell: it.cell, bytes: it.bytes.clone() }));
        }
        for it in &self.analysis.crossings {
            let note = format!("`{}` needs it to pass between Rust and Python", it.name);
            let converters = CONVERTERS.iter().filter(|(part, _)| it.rust_type.contains(part));
            for module in converters.flat_map(|(_, modules)| *modules) {
                add(module, it.cell, error().in_cell(it.cell).note(&note));
            }
        }
        for task in &self.analysis.tasks {
            add("IPython", task.cells[0].0, error().note("IPython runs the cells"));
        }
        all
    }

    /// Asks the notebook's interpreter for its packages, and reports each missing import.
    pub fn environment(
        &self,
        notebook: &Notebook,
        with_lock: bool,
    ) -> Result<Environment, Vec<Diagnostic>> {
        let required = self.requirements(notebook);
        let mut modules = BTreeSet::from_iter(required.iter().map(|it| it.module.clone()));
        if with_lock {
            let imported = self.analysis.imports.iter().map(|it| it.module.as_str());
            let imported = imported.chain(["matplotlib_inline"]).collect();
            modules.extend(Folder(notebook.folder()).imports(imported).1);
        }
        let run = |program| {
            let mut command = Command::new(program);
            command.args(["describe", if with_lock { "lock" } else { "check" }]).args(&modules);
            command.current_dir(notebook.folder()).stdin(Stdio::null()).output()
        };
        let describe = |output: Output| {
            let last = output.stdout.trim_ascii_end().rsplit(|&it| it == b'\n').next();
            serde_json::from_slice::<Environment>(last.unwrap_or_default())
                .map_err(|_| String::from_utf8_lossy(&output.stderr).trim().to_owned())
        };
        let output = self.write_script(notebook).and_then(run).map_err(|it| it.to_string());
        let environment = output.and_then(describe).map_err(|cause| {
            let error = Diagnostic::error(Code::NoPython, format!("Python cannot be run: {cause}"));
            vec![error.help("install the notebook's kernel, or put a `python3` on PATH")]
        })?;
        let python = environment.executable.display().to_string();
        let help =
            format!("install its package with `{python} -m pip install`, or choose another kernel");
        let first = |name: &String| required.iter().find(|it| it.module == *name);
        let missing = environment.missing.iter().filter_map(first);
        let errors = Vec::from_iter(missing.map(|it| it.missing_in(&python).help(&help)));
        if errors.is_empty() { Ok(environment) } else { Err(errors) }
    }
}
