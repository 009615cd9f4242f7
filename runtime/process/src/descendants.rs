//! The descendants of a process, at any depth and in any process group.
//!
//! Descendants can be found only on Linux. Elsewhere these functions do nothing.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Pid, Signal, getpid, kill_process};

/// The first argument of a job's supervisor, which outlives the step that started it.
pub const JOB_HOST_MODE: &str = "job-host";

/// Makes this process a subreaper, so that an orphan, such as a daemon, remains its descendant.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

/// Lets this process outlive its terminal and its parent.
pub fn leave_session() {
    let _ = rustix::process::setsid();
}

/// Kills all descendants of this process.
pub fn kill() {
    kill_below(getpid(), |_| false);
}

/// Kills the descendants of a step's process, except its jobs: a retry reattaches to the jobs, and
/// the run stops them.
pub fn kill_of_step(step: Pid) {
    kill_below(step, |pid| {
        let line = fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
        line.split(|&byte| byte == 0).nth(1) == Some(JOB_HOST_MODE.as_bytes())
    });
}

fn kill_below(root: Pid, is_spared: impl Fn(Pid) -> bool) {
    // A stopped process cannot fork, so the search terminates.
    let mut found = BTreeSet::from([root.as_raw_pid()]);
    let mut stopped = Vec::new();
    loop {
        let before = stopped.len();
        for (pid, parent) in parents() {
            if found.contains(&parent) && !is_spared(pid) && found.insert(pid.as_raw_pid()) {
                let _ = kill_process(pid, Signal::STOP);
                stopped.push(pid);
            }
        }
        if stopped.len() == before {
            break;
        }
    }
    for pid in stopped {
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// Every process, with its parent's id.
fn parents() -> impl Iterator<Item = (Pid, i32)> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
        let pid = entry.ok()?.file_name().to_str()?.parse().ok()?;
        Some((Pid::from_raw(pid)?, Stat::of(pid)?.parent))
    })
}

/// A process's status, from `/proc`.
pub struct Stat {
    parent: i32,
    /// Whether the process has exited but has not been reaped.
    pub is_zombie: bool,
    /// The start time, in ticks, which distinguishes the process from a later one with the same id.
    pub started: u64,
}

impl Stat {
    /// `None` if there is no such process, or no `/proc`.
    pub fn of(pid: i32) -> Option<Stat> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The fields follow the program's name, which may contain any character.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let (is_zombie, parent) = (fields.next()? == "Z", fields.next()?.parse().ok()?);
        Some(Stat { parent, is_zombie, started: fields.nth(17)?.parse().ok()? })
    }
}
