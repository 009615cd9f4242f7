//! The processes that one has started, at any remove and in any process group.
//!
//! Only Linux tells which they are. Elsewhere these functions do nothing.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Pid, Signal, getpid, kill_process};

/// From now on, a descendant whose parent ends stays a descendant, as a daemon otherwise would not.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

/// The first argument of the process that runs a local job's workers.
pub const JOB_HOST_MODE: &str = "job-host";

/// Lets this process outlive its terminal, and whatever has started it.
pub fn leave_session() {
    let _ = rustix::process::setsid();
}

/// Kills all of this process's.
pub fn kill() {
    kill_below(getpid(), |_| false);
}

/// Kills those of a step's process, but for its jobs: a retry takes them up, and the run ends them.
pub(super) fn kill_of_step(step: Pid) {
    kill_below(step, |pid| {
        let line = fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
        line.split(|&byte| byte == 0).nth(1) == Some(JOB_HOST_MODE.as_bytes())
    });
}

fn kill_below(root: Pid, is_spared: impl Fn(Pid) -> bool) {
    // A stopped process starts no other, so the search comes to an end.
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
        let entry = entry.ok()?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The state and the parent follow the program's name, which may hold anything.
        Some((pid, stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?))
    })
}
