//! What some compiled code can do, as its object files show.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The names of the statics by which generated code marks itself. A number follows each.
pub(crate) const CELL_MARKER: &str = "__KALE_CELL_";
pub(crate) const DESTRUCTOR_MARKER: &str = "__KALE_DESTRUCTOR_";
pub(crate) const FILE_CALL_MARKER: &str = "__KALE_FILE_CALL_";
pub(crate) const WORKERS_MARKER: &str = "__KALE_WORKERS_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Effect {
    /// Any files, beyond those of [`Reach::file_calls`]
    ReadsFiles,
    WritesFiles,
    /// After this, two paths may lead to one file.
    MakesLinks,
    ReadsFileTimes,
    /// It makes a `kale::Directory`.
    MakesDirectory,
    /// To a file, a pipe or a socket that is open already
    WritesToDescriptor,
    LocksFile,
    Network,
    /// It binds a socket, which others can reach for as long as the process lives.
    Listens,
    StartsProcess,
    /// A function that is in no object file, and may do anything
    CallsSharedLibrary,
    ReadsVariable,
    ReadsAllVariables,
    SetsEnvironment,
    ChangesDirectory,
    SetsLogger,
    /// A panic hook, a global thread pool or the like
    SetsProcessState,
    SpawnsThread,
    JoinsThread,
    ReadsStandardInput,
    Prints,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reach {
    pub effects: BTreeSet<Effect>,
    /// The statics that can change: for each one's symbol, its name.
    pub statics: BTreeMap<String, String>,
    /// The numbers of the calls whose paths the source tells.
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

    pub fn has_any(&self, effects: &[Effect]) -> bool {
        effects.iter().any(|&effect| self.has(effect))
    }
}

/// The reach of each part of a program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reaches {
    /// By unit.
    pub cells: BTreeMap<usize, Reach>,
    /// By variable.
    pub destructors: BTreeMap<usize, Reach>,
    /// That of all functions which a job's workers can call.
    pub workers: Reach,
}
