//! A proxy between evcxr and the process in which cells run.
//!
//! evcxr reads whole lines, shows rich output only when a cell ends, and does not report a panic.
//! So evcxr gets only its control lines, and all other output is streamed to the kernel.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::process::{ChildStderr, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::output_parser::OutputParser;
use crate::Result;
use crate::folder::Folder;
use crate::link::{Link, Note, Role};

/// How long output is batched. Front ends drop messages that come too fast.
const BATCH: Duration = Duration::from_millis(100);
/// The poll timeout. A cell's subprocess may keep the pipes open after the cell's process has
/// ended.
const IDLE: Duration = Duration::from_secs(1);
/// The capacity of a pipe.
const PIPE_BYTES: usize = 1 << 16;

struct Pipes {
    stdout: ChildStdout,
    stderr: ChildStderr,
    buffer: Vec<u8>,
}

impl Pipes {
    /// Waits for output, and returns whether standard output is still open.
    fn read(&mut self, time_limit: Duration, output_parser: &mut OutputParser) -> io::Result<bool> {
        let mut pipes =
            [PollFd::new(&self.stdout, PollFlags::IN), PollFd::new(&self.stderr, PollFlags::IN)];
        let time_limit = Timespec::try_from(time_limit).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut pipes, Some(&time_limit)))?;
        let [has_stdout, has_stderr] = pipes.map(|pipe| !pipe.revents().is_empty());
        if has_stderr {
            let count = self.stderr.read(&mut self.buffer)?;
            output_parser.stderr(&self.buffer[..count]);
        }
        if has_stdout {
            let count = self.stdout.read(&mut self.buffer)?;
            output_parser.stdout(&self.buffer[..count]);
            return Ok(count > 0);
        }
        Ok(true)
    }
}

/// The environment variables that pass the notebook's compute profiles and launcher to local jobs.
fn job_variables(folder: &Folder) -> Option<BTreeMap<String, String>> {
    let output =
        folder.command(crate::folder::kale_rs()).args(["jobs", "variables"]).output().ok()?;
    serde_json::from_slice(&output.stdout).ok()
}

pub fn main(folder: &Folder, _: &[String]) -> Result {
    let link = Link::open(folder, Role::Runner)?;
    let mut runner = folder
        .command(std::env::current_exe()?)
        .envs(job_variables(folder).unwrap_or_default())
        // evcxr sets this variable, and candle then puts a backtrace in each error message.
        .env_remove("RUST_BACKTRACE")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (stdout, stderr) = runner.stdout.take().zip(runner.stderr.take()).expect("they are piped");
    let mut pipes = Pipes { stdout, stderr, buffer: vec![0; PIPE_BYTES] };
    let (mut output_parser, mut due) = (OutputParser::default(), None::<Instant>);
    loop {
        let time_limit = due.map_or(IDLE, |due| due.saturating_duration_since(Instant::now()));
        if !pipes.read(time_limit, &mut output_parser)? || runner.try_wait()?.is_some() {
            break;
        }
        if !output_parser.for_evcxr.is_empty() {
            pipes.read(Duration::ZERO, &mut output_parser)?;
        }
        let for_evcxr = std::mem::take(&mut output_parser.for_evcxr);
        if !for_evcxr.is_empty() || due.is_some_and(|due| due <= Instant::now()) {
            output_parser.notes.drain(..).for_each(|note| link.send(&note));
            link.sync();
            io::stdout().write_all(for_evcxr.as_bytes())?;
            due = None;
        } else if !output_parser.notes.is_empty() {
            due.get_or_insert(Instant::now() + BATCH);
        }
    }
    let status = runner.wait()?;
    pipes.read(Duration::ZERO, &mut output_parser)?;
    output_parser.end_cell();
    output_parser
        .notes
        .iter()
        .chain([&Note::Ended(status.to_string())])
        .for_each(|note| link.send(note));
    link.sync();
    Ok(())
}
