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

/// Lets this process outlive its terminal, and whatever has started it.
pub fn leave_session() {
    let _ = rustix::process::setsid();
}

/// Kills all of this process's.
pub fn kill() {
    kill_below(getpid(), |_| false);
}

/// Kills those of a step's process, but for its jobs: a retry takes them up, and the run ends them.
pub fn kill_of_step(step: Pid) {
    kill_below(step, |pid| {
        let line = fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
        line.split(|&byte| byte == 0).nth(1) == Some(crate::job::HOST_MODE.as_bytes())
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
        let pid = entry.ok()?.file_name().to_str()?.parse().ok()?;
        Some((Pid::from_raw(pid)?, Stat::of(pid)?.parent))
    })
}

/// What the system tells of a process.
pub struct Stat {
    parent: i32,
    /// Whether it has ended, and nobody has waited for it.
    pub is_zombie: bool,
    /// When it started, in ticks. That tells it from a stranger who is given its id later.
    pub started: u64,
}

impl Stat {
    /// `None` if there is no such process, or no `/proc`.
    pub fn of(pid: i32) -> Option<Stat> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The fields follow the program's name, which may hold anything.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let (is_zombie, parent) = (fields.next()? == "Z", fields.next()?.parse().ok()?);
        Some(Stat { parent, is_zombie, started: fields.nth(17)?.parse().ok()? })
    }
}
