//! `--detach` for a local run: the command starts itself again, in a session of its own.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::output::{Exit, Result};

/// Returns once `load` finds the record of the run or sweep `id`, which is quick because the
/// notebook is already built.
pub fn start<T>(id: &str, load: impl Fn() -> Option<T>) -> Result<T> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["run", "--detached-as", id]).args(std::env::args_os().skip(2));
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let pipe = child.stderr.take().expect("it is piped");
    let messages = std::thread::spawn(|| io::read_to_string(pipe));
    loop {
        let has_ended = child.try_wait()?.is_some();
        if let Some(record) = load() {
            return Ok(record);
        }
        if has_ended {
            let said = messages.join().ok().and_then(io::Result::ok).unwrap_or_default();
            return Err(Exit::Error(format!("the run did not start:\n{}", said.trim_end())));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
