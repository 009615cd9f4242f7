//! Starting a job from the Jupyter kernel, where the cells are not compiled into one executable.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use kale_core::{gpu, interactive, value};

use crate::backend::Record;
use crate::kernel::INTERRUPTED_WAITS;
use crate::{Error, Result, Spec};

thread_local! {
    /// For the job that this thread is starting: its supervisor, its program and any CUDA build.
    static PROGRAMS: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

/// Shows the job's progress under the running cell.
pub(crate) fn show(id: &str) {
    interactive::send_to_kernel("job", id);
}

/// Fails if the kernel has interrupted the running cell's wait for `job`.
pub(crate) fn check_wait(job: &Record) -> Result<()> {
    let Some(builder) = interactive::builder() else { return Ok(()) };
    let ids = fs::read_to_string(Path::new(builder).with_file_name(INTERRUPTED_WAITS));
    match ids.is_ok_and(|ids| ids.lines().any(|id| id == job.id)) {
        true => Err(Error::new(format!("the wait for job `{}` was interrupted", job.name))),
        false => Ok(()),
    }
}

/// The executable that supervises the local job which is being started.
pub(crate) fn supervisor() -> io::Result<PathBuf> {
    PROGRAMS.with_borrow(|all| all.first().cloned()).map_or_else(kale_core::agent::path, Ok)
}

/// The program that the workers of that job run.
pub(crate) fn program() -> io::Result<PathBuf> {
    PROGRAMS.with_borrow(|all| all.get(1).cloned()).map_or_else(env::current_exe, Ok)
}

/// The build that the workers run if the job being started uses GPUs.
pub(crate) fn cuda_program() -> io::Result<PathBuf> {
    PROGRAMS.with_borrow(|all| all.get(2).cloned()).map_or_else(gpu::program, Ok)
}

/// In a kernel, builds [`program`]. The builder receives the functions as arguments, and the job's
/// spec on standard input.
pub(crate) fn prepare(spec: &Spec) -> Result<()> {
    let Some(builder) = interactive::builder() else { return Ok(()) };
    let mut command = Command::new(builder);
    command.args(interactive::functions()).stdin(Stdio::piped());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // A builder that has stopped reading reports the reason on standard error.
    let _ = write_spec(spec, &mut child.stdin.take().expect("it is piped"));
    let output = child.wait_with_output()?;
    let [paths, said] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if !output.status.success() {
        let cause = if said.is_empty() { "its build was stopped" } else { said.trim_end() };
        return Err(Error::new(format!("cannot start the job: {cause}")));
    }
    PROGRAMS.set(paths.lines().map(PathBuf::from).collect());
    Ok(())
}

/// Serialises `spec` as one line of JSON, followed by its payload and arguments as a stored value.
fn write_spec(spec: &Spec, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", serde_json::to_string(spec)?)?;
    value::write::<_, ()>(&(spec.payload.clone(), spec.arguments.clone()), out)
}

/// Parses the spec that was the builder's input.
pub(crate) fn read_spec(bytes: &[u8]) -> io::Result<Spec> {
    let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
    let spec = serde_json::from_slice(parts.next().unwrap_or_default())?;
    let (payload, arguments) = value::read::<_, ()>(&mut parts.next().unwrap_or_default())?;
    Ok(Spec { payload, arguments, ..spec })
}
