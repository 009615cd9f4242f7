//! The process that a local job must not outlive.

use std::path::Path;
use std::{env, fs, io};

use kale_core::context::OWNER_VARIABLE;
use kale_process::descendants::Stat;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// The process that owns a run: kale-rs, or another orchestrator of the steps.
pub(super) struct Owner {
    pid: i32,
    /// The process's start time, if the system reports it. This detects reuse of the process id.
    start_time: Option<String>,
}

impl Owner {
    /// The process that the environment names, or else the parent of this process.
    pub fn of_this_run() -> io::Result<Owner> {
        let pid = match env::var(OWNER_VARIABLE) {
            Ok(text) => text.parse().ok().filter(|&pid| pid > 0).ok_or_else(|| {
                io::Error::other(format!("{OWNER_VARIABLE} is `{text}`, which is no process id"))
            })?,
            Err(_) => Pid::as_raw(rustix::process::getppid().or(Some(rustix::process::getpid()))),
        };
        Ok(Owner { pid, start_time: start_time(pid) })
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, serde_json::to_vec(&(self.pid, &self.start_time))?)
    }

    pub fn load(path: &Path) -> io::Result<Owner> {
        let (pid, start_time) = serde_json::from_slice(&fs::read(path)?)?;
        Ok(Owner { pid, start_time })
    }

    pub fn is_alive(&self) -> bool {
        let exists = |pid| test_kill_process(pid) != Err(Errno::SRCH);
        Pid::from_raw(self.pid).is_some_and(exists) && start_time(self.pid) == self.start_time
    }
}

fn start_time(pid: i32) -> Option<String> {
    Stat::of(pid)
        .map(|stat| if stat.is_zombie { "zombie".into() } else { stat.started.to_string() })
}
