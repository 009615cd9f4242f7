//! Hands a task of a pipeline with both languages to Python, if its cells are Python.
//!
//! The compiler appends the Python part to the executable: a [`Launcher`] as JSON, what the Python
//! runtime reads, and the launcher's offset in [`OFFSET_DIGITS`] decimal digits.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::{RecvFlags, recv};
use serde::{Deserialize, Serialize};

pub const OFFSET_DIGITS: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Launcher {
    /// The first step of each Python task.
    pub steps: Vec<String>,
    /// A shell script, which gets this executable as `$0` and `boot` as `$1`.
    pub script: String,
    pub boot: String,
}

/// Gives the variables that come from Python a type to infer. The calling code never runs.
pub fn from_python<T>() -> T {
    unreachable!("a variable from Python is loaded from the store")
}

/// Returns only if the task is not Python's, or on an error.
pub(super) fn delegate() -> io::Result<()> {
    let path = std::env::current_exe()?;
    let (mut file, mut digits) = (File::open(&path)?, String::new());
    file.seek(SeekFrom::End(-(OFFSET_DIGITS as i64)))?;
    file.read_to_string(&mut digits)?;
    file.seek(SeekFrom::Start(digits.parse().map_err(io::Error::other)?))?;
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(file));
    let Launcher { steps, script, boot } = Launcher::deserialize(&mut json)?;
    let step = first_action()?;
    if !steps.iter().any(|it| step.strip_prefix("step:") == Some(it)) {
        return Ok(());
    }
    let error = Command::new("/bin/sh").arg("-c").arg(script).arg(path).arg(boot).exec();
    Err(io::Error::other(format!("a Python step needs /bin/sh in its image: {error}")))
}

/// Leaves the task's arguments in the control socket, for whichever language reads them.
fn first_action() -> io::Result<String> {
    let mut start = [0; 4096];
    let peek = || recv(io::stdin(), &mut start, RecvFlags::PEEK).map(|(length, _)| length);
    let length = rustix::io::retry_on_intr(peek)?;
    let mut json = serde_json::Deserializer::from_slice(start.get(1..length).unwrap_or_default());
    Ok(String::deserialize(&mut json)?)
}
