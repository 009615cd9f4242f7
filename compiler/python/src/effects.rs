//! What a step does that other steps can notice.

use std::collections::BTreeSet;
use std::path::Path;

use kale_plan::Cause;
use serde::{Deserialize, Serialize};

/// Stands for a path that is not known.
pub const ANY_PATH: &str = "";

/// What a step does, as its source shows or as a run has found. The latter is a *lesson*.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Effects {
    /// The variables whose objects the step changes in place.
    pub changes: BTreeSet<String>,
    /// The variables that the step leaves with a value that cannot be stored.
    pub unstorable: BTreeSet<String>,
    /// The variables to store even if no later step reads them now, so that an edit which removes
    /// their last reader does not run the step again.
    pub keeps: BTreeSet<String>,
    pub read: BTreeSet<String>,
    pub written: BTreeSet<String>,
    /// Whether the step uses the network or starts a process.
    pub outside: bool,
    /// Whether the step uses a global random number generator that has been seeded.
    pub draws: bool,
    /// Whether the step changes a setting that the runtime carries to later steps.
    pub configures: bool,
    /// Whether the step changes its process in a way that cannot be carried.
    pub holds_process: bool,
    /// Whether the step can read any variable.
    pub reads_all: bool,
}

impl Effects {
    pub fn add(&mut self, other: &Effects) {
        self.changes.extend(other.changes.iter().cloned());
        self.unstorable.extend(other.unstorable.iter().cloned());
        self.keeps.extend(other.keeps.iter().cloned());
        self.read.extend(other.read.iter().cloned());
        self.written.extend(other.written.iter().cloned());
        self.outside |= other.outside;
        self.draws |= other.draws;
        self.configures |= other.configures;
        self.holds_process |= other.holds_process;
        self.reads_all |= other.reads_all;
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.read.iter().chain(&self.written)
    }

    /// Why two steps must keep their order, if they may meet on a file or a server.
    pub(crate) fn clash(&self, other: &Effects) -> Option<Cause> {
        self.disturbs(other).or_else(|| other.disturbs(self))
    }

    fn disturbs(&self, other: &Effects) -> Option<Cause> {
        if self.outside && (other.outside || other.paths().next().is_some()) {
            return Some(Cause::Process);
        }
        let overlap = |a: &str, b: &str| Path::new(a).starts_with(b) || Path::new(b).starts_with(a);
        self.written.iter().find_map(|written| {
            let used = other.paths().find(|used| overlap(written, used))?;
            let is_known = written != ANY_PATH && used != ANY_PATH;
            Some(if is_known { Cause::File(written.clone()) } else { Cause::UnknownFile })
        })
    }
}
