//! What the compiler knows of each task's result, before any task has run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Port;

/// Where an image holds its [`CacheKeys`].
pub const CACHE_KEYS_FILE: &str = "/kale/recipes.json";
/// The variable that an image sets to a digest of its base, if it has one.
pub const BASE_VARIABLE: &str = "KALE_BASE_IMAGE";
/// Stands before and after a parameter's name in a path of [`Effects::writes`], for that parameter's value.
pub const HOLE: char = '\u{1}';

/// The recipes of one built notebook. Only that build reads it, so it needs no version.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CacheKeys {
    /// The pipeline's name.
    pub pipeline: String,
    /// The notebook's file name.
    pub notebook: String,
    /// Whether the notebook can start a job.
    pub uses_jobs: bool,
    /// Whether any step looks for a job by its name.
    pub finds_jobs: bool,
    /// Whether any step loads an output of an earlier run.
    pub reads_runs: bool,
    /// One for each task, in the plan's order.
    pub fingerprints: Vec<TaskFingerprint>,
}

/// All that a task's result depends on. No cell's number and no task's name goes into a key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskFingerprint {
    /// The task's name.
    pub task: String,
    /// Its steps.
    pub steps: Vec<String>,
    /// The cells of those that have code.
    pub cells: Vec<usize>,
    /// What its `cache:` tags say.
    pub tagged: Option<bool>,
    /// Whether the tags, or else the notebook's defaults, ask for caching.
    pub caches: bool,
    /// The digests of its code, items and crates, each under the words by which users know it.
    pub ingredients: BTreeMap<String, String>,
    /// The parameters that it uses, by name.
    pub parameters: BTreeMap<String, Parameter>,
    /// The environment variables that it reads.
    pub variables: Vec<String>,
    /// Whether it also reads one whose name cannot be worked out.
    pub any_variable: bool,
    /// The values that it loads, each with the name of the task that stores it.
    pub inputs: Vec<(String, Port)>,
    /// The values that it stores.
    pub outputs: Vec<Port>,
    /// The types of its variables, as far as they are known, which later cells may have decided.
    pub types: BTreeMap<String, String>,
    /// The tasks whose effects it may see, though it takes no value from them.
    pub after: Vec<(String, Tie)>,
    /// What its code can do outside its process.
    pub effects: Effects,
    /// Whether it starts a job, whose workers may write files after it has ended.
    pub starts_jobs: bool,
    /// Whether it has a `compute:` tag.
    pub has_profile: bool,
    /// Whether it may leave a process running, which ends with its run.
    pub leaves_process: bool,
}

/// A parameter of a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    /// Its Rust type.
    pub type_name: String,
    /// Its value unless the run sets it.
    pub default: String,
}

/// How a result depends on an earlier task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tie {
    /// It holds for as long as that task does the same.
    Work,
    /// It holds only for one execution of that task.
    Execution,
}

/// What the linked code of a task, and of its workers, can do. A trace tells what it has done.
///
/// The runtime's own work shows in a trace too. It counts only where the task's code can do the same.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Effects {
    /// Whether it can read or write any file.
    pub uses_files: bool,
    /// Whether it can ask for a file's times.
    pub reads_times: bool,
    /// Whether it can read an environment variable.
    pub reads_variables: bool,
    /// Whether it can use the network.
    pub network: bool,
    /// Whether it can start a process.
    pub process: bool,
    /// Whether it calls a shared library, of whose work a trace shows nothing.
    pub is_opaque: bool,
    /// The paths that it can write, as far as the source tells them.
    pub writes: Vec<String>,
    /// Whether it can write other paths too.
    pub writes_anywhere: bool,
    /// The paths that its source names, which a child process may read.
    pub named: Vec<String>,
}

impl Effects {
    /// Whether it can depend on, or change, something that no trace follows.
    pub fn reaches_outside(&self) -> bool {
        self.network || self.process || self.is_opaque
    }
}

impl CacheKeys {
    /// The recipe of the task with this name.
    pub fn fingerprint(&self, task: &str) -> Option<&TaskFingerprint> {
        self.fingerprints.iter().find(|fingerprint| fingerprint.task == task)
    }
}
