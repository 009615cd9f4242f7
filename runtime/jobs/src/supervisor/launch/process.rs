//! The launcher's own process.

use std::collections::VecDeque;
use std::env;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kale_core::lock;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{EXIT_GRACE, POLL, rank};
use crate::{Error, Result};

const LAST_LINES: usize = 40;

pub(super) struct Launcher {
    child: Child,
    lines: Arc<Mutex<VecDeque<String>>>,
    reader: JoinHandle<()>,
}

impl Launcher {
    /// Runs `words`, followed by the command line of a rank.
    pub fn start(words: &[String], invitation: &str) -> Result<Launcher> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(env::current_exe()?).args([rank::MODE, invitation]);
        // The run may itself be a rank under another launcher, as in a batch script.
        rank::VARIABLES.iter().for_each(|[rank, _]| _ = command.env_remove(rank));
        let (output, input) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).process_group(0);
        let child = command.spawn().map_err(|error| {
            Error::new(format!(
                "cannot run `{}`, which the `launcher` setting names: {error}",
                words[0]
            ))
        })?;
        let lines = Arc::<Mutex<VecDeque<String>>>::default();
        let kept = lines.clone();
        let reader = thread::Builder::new().spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let mut kept = lock(&kept);
                // Skip Open MPI's separator lines, which would crowd its message out of a failure's
                // last lines.
                if line.iter().any(u8::is_ascii_alphanumeric) {
                    kept.push_back(String::from_utf8_lossy(&line).into_owned());
                }
                if kept.len() > LAST_LINES {
                    kept.pop_front();
                }
            }
        })?;
        Ok(Launcher { child, lines, reader })
    }

    /// The launcher's outcome, or `None` if it is still running.
    pub fn ended(&mut self) -> Option<Result<(), String>> {
        match self.child.try_wait() {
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
        for (time_limit, signal) in [(time_limit, Signal::TERM), (EXIT_GRACE, Signal::KILL)] {
            let since = Instant::now();
            while since.elapsed() < time_limit && self.ended().is_none() {
                thread::sleep(POLL);
            }
            if let Some(ended) = self.ended() {
                return ended;
            }
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
        let _ = self.child.wait();
        Err("its launcher did not end".into())
    }

    /// The last lines that the launcher printed. Call this method after the launcher has exited.
    pub fn last_lines(&self) -> Vec<String> {
        let since = Instant::now();
        while !self.reader.is_finished() && since.elapsed() < EXIT_GRACE / 5 {
            thread::sleep(POLL);
        }
        lock(&self.lines).iter().cloned().collect()
    }
}
