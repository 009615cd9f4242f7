//! What some compiled code can do, as its object files show.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The name prefixes of the marker statics in the generated code. A number follows each prefix.
pub(crate) const CELL_MARKER: &str = "__KALE_CELL_";
pub(crate) const DESTRUCTOR_MARKER: &str = "__KALE_DESTRUCTOR_";
pub(crate) const FILE_CALL_MARKER: &str = "__KALE_FILE_CALL_";
pub(crate) const WORKERS_MARKER: &str = "__KALE_WORKERS_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Effect {
    /// The code may read any file, in addition to those of [`Reach::file_calls`].
    ReadsFiles,
    WritesFiles,
    /// The code creates links, after which two paths may lead to the same file.
    MakesLinks,
    ReadsFileTimes,
    /// The code creates a `kale::Directory`.
    MakesDirectory,
    /// The code writes to a file, a pipe or a socket that is already open.
    WritesToDescriptor,
    ClosesDescriptor,
    LocksFile,
    Network,
    /// The code listens on a socket, which stays reachable for as long as the process lives.
    Listens,
    StartsProcess,
    /// The code calls a function that is in no object file, and that may do anything.
    CallsSharedLibrary,
    ReadsVariable,
    ReadsAllVariables,
    SetsEnvironment,
    ChangesDirectory,
    SetsLogger,
    /// The code sets a panic hook, a global thread pool or similar state.
    SetsProcessState,
    SpawnsThread,
    JoinsThread,
    ReadsStandardInput,
    Prints,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reach {
    pub effects: BTreeSet<Effect>,
    /// The statics that can change, as a map from symbol to display name.
    pub statics: BTreeMap<String, String>,
    /// The indices of the file calls whose paths are known from the source.
    pub file_calls: BTreeSet<usize>,
}

impl Reach {
    pub fn add(&mut self, other: &Reach) {
        self.effects.extend(&other.effects);
        self.statics.extend(other.statics.clone());
        self.file_calls.extend(&other.file_calls);
    }

    pub fn has(&self, effect: Effect) -> bool {
        self.effects.contains(&effect)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reaches {
    /// By unit index.
    pub cells: BTreeMap<usize, Reach>,
    /// By variable index.
    pub destructors: BTreeMap<usize, Reach>,
    /// The combined reach of all functions that a job's workers can call.
    pub workers: Reach,
}
