//! Writes the executable that runs a notebook's Python tasks.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kale_core::files::WORKING_DIRECTORY;
use kale_core::program::python::{Launcher, OFFSET_DIGITS};
use kale_core::storage::{Fill, write_whole};
use kale_plan::digest::digest;
use kale_python::Program;

use super::{Interpreter, Python};
use crate::build::Cache;
use crate::notebook::Notebook;

impl Python {
    fn program(&self, notebook: &Notebook) -> Program {
        let Interpreter { path, variables } = Interpreter::of(notebook);
        Program::new(&self.analysis, (&path, &variables), WORKING_DIRECTORY)
    }

    pub(super) fn write_script(&self, notebook: &Notebook) -> io::Result<PathBuf> {
        let text = self.program(notebook).script();
        install(&digest([&text]), &mut |out| out.write_all(text.as_bytes()))
    }

    /// A copy of the Rust program `executable`, which runs the Python tasks too.
    pub fn append_to(&self, executable: &Path, notebook: &Notebook) -> io::Result<PathBuf> {
        let program = self.program(notebook);
        let (script, boot) = program.command();
        let steps = self.analysis.tasks.iter().map(|it| it.steps[0].clone()).collect();
        let part = serde_json::to_string(&Launcher { steps, script, boot })? + &program.payload;
        install(&digest([&*executable.to_string_lossy(), &part]), &mut |out: &mut dyn Write| {
            let offset = io::copy(&mut File::open(executable)?, out)?;
            write!(out, "{part}{offset:0OFFSET_DIGITS$}")
        })
    }
}

/// The executable with this key in the cache. `fill` writes it if it is new.
fn install(key: &str, fill: Fill<'_>) -> io::Result<PathBuf> {
    let cache = Cache::of_user();
    let (folder, program) = (cache.program(key), cache.program(key).join("program"));
    if program.exists() {
        return File::open(folder)?.set_modified(SystemTime::now()).map(|()| program);
    }
    cache.prune();
    // A concurrent run must never find the program without its mode.
    let new = program.with_extension(kale_core::random_id(8));
    write_whole(&new, fill)?;
    fs::set_permissions(&new, Permissions::from_mode(0o755))?;
    fs::rename(new, &program).map(|()| program)
}
