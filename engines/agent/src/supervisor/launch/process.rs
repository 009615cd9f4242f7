//! The launcher's own process.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use kale_jobs::{Error, Result};
use kale_process::{Activity, Child, Lines, Streams};

use super::{EXIT_GRACE, POLL, rank};

const LAST_LINES: usize = 40;

pub(super) struct Launcher {
    child: Child,
    partial: Lines,
    lines: Vec<String>,
}

impl Launcher {
    /// Runs `words`, followed by the command line of a rank.
    pub fn start(words: &[String], connect_info: &str) -> Result<Launcher> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(env::current_exe()?).args([rank::MODE, connect_info]);
        // The run may itself be a rank under another launcher, as in a batch script.
        rank::VARIABLES.iter().for_each(|[rank, _]| _ = command.env_remove(rank));
        command.stdin(Stdio::null()).process_group(0);
        let child = Child::spawn(command, Streams::Merged).map_err(|error| {
            Error::new(format!(
                "cannot run `{}`, which the `launcher` setting names: {error}",
                words[0]
            ))
        })?;
        Ok(Launcher { child, partial: Lines::default(), lines: Vec::new() })
    }

    /// Reads the launcher's new output. Returns its outcome, or `None` if it is still running.
    pub fn ended(&mut self) -> Option<Result<(), String>> {
        let status = self.child.poll(Duration::ZERO, &mut |activity| {
            if let Activity::Output(_, bytes) = activity {
                self.lines.extend(self.partial.push(bytes));
            }
        });
        // Skip Open MPI's separators, which would crowd its message out of the last lines.
        self.lines.retain(|line| line.contains(char::is_alphanumeric));
        self.lines.drain(..self.lines.len().saturating_sub(LAST_LINES));
        match status {
            Ok(status) => status.map(|status| match status.success() {
                true => Ok(()),
                false => Err(format!("its launcher has failed ({status})")),
            }),
            Err(error) => Some(Err(format!("its launcher could not be waited for: {error}"))),
        }
    }

    /// Waits up to `time_limit` for the launcher to exit, and then terminates it. SIGTERM is sent
    /// first, because a launcher that is killed does not stop its ranks.
    pub fn end(&mut self, time_limit: Duration) -> Result<(), String> {
        let tree = self.child.tree();
        let ended = self.ended_within(time_limit).or_else(|| {
            tree.terminate();
            self.ended_within(EXIT_GRACE)
        });
        ended.unwrap_or_else(|| {
            tree.kill();
            self.ended_within(EXIT_GRACE);
            Err("its launcher did not end".into())
        })
    }

    fn ended_within(&mut self, time_limit: Duration) -> Option<Result<(), String>> {
        let since = Instant::now();
        while self.ended().is_none() && since.elapsed() < time_limit {
            std::thread::sleep(POLL);
        }
        self.ended()
    }

    /// The last lines that the launcher printed. Call this method after the launcher has exited.
    pub fn last_lines(&mut self) -> Vec<String> {
        let lines = self.lines.drain(..).chain(self.partial.finish());
        lines.map(|line| line.trim_end().into()).collect()
    }
}
