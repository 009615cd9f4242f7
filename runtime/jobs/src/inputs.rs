//! The files and environment variables that a checkpoint depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kale_core::now_millis;
use kale_core::trace::state::{Depth, Inspector, Snapshot, is_copy, own_places};
use kale_core::trace::{Access, Accesses};
use kale_plan::digest::digest;
use serde::{Deserialize, Serialize};

/// The prefixes of the variables that configure the runtime, and are no input of the training.
const OWN_VARIABLES: [&str; 3] = ["KALE_", "RAYON_", "RUST_"];

/// What one worker has read, as the worker found it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Inputs {
    files: Snapshot,
    /// The digest of each variable's value.
    variables: BTreeMap<String, String>,
    /// The paths that the worker has written, for which no worker's entry in `files` counts.
    written: BTreeSet<String>,
    /// Those of `written` that the worker has also read, as they were at the last checkpoint.
    #[serde(default)]
    updated: Snapshot,
    /// When `updated` was inspected.
    inspected: Option<SystemTime>,
    /// The files that changed between the worker's start and their inspection.
    unsteady: BTreeSet<String>,
    /// Why the inputs cannot be verified.
    gap: Option<String>,
}

impl Inputs {
    /// Checks that workers in `folder` would read the same now as `all` did. The error names the
    /// first difference.
    pub fn check(all: &[&Inputs], folder: &Path) -> Result<(), String> {
        let is_input = |path: &String| all.iter().all(|it| !it.written.contains(path));
        for Inputs { files, variables, unsteady, gap, .. } in all {
            if let Some(gap) = gap {
                return Err(format!("its inputs cannot be verified: {gap}"));
            }
            if let Some(path) = unsteady.iter().find(|path| is_input(path)) {
                return Err(format!("the file `{path}` was changed while it ran"));
            }
            if let Some((name, _)) = variables.iter().find(|it| digest_of_variable(it.0) != *it.1) {
                return Err(format!("the environment variable `{name}` has changed"));
            }
            let files = files.clone().into_iter().filter(|(path, _)| is_input(path));
            Inspector::new(folder, false).check(&files.collect())?;
        }
        // The newest state counts, since later attempts and jobs go on changing the file.
        let mut all = all.to_vec();
        all.sort_by_key(|it| it.inspected);
        let mut updated = Snapshot::new();
        all.iter().for_each(|it| updated.extend(it.updated.clone()));
        Inspector::new(folder, false).check(&updated)
    }

    /// The inputs as a trace, for the cache entry of a step whose job continues from them.
    pub fn accesses(&self) -> Accesses {
        let files = self.files.iter().map(|(path, state)| {
            let missing = if state.is_absent() { Access::MISSING } else { Access::default() };
            (path.clone(), missing | if state.is_folder() { Access::STAT } else { Access::READ })
        });
        let update = Access::READ | Access::WRITE | Access::UPDATE;
        let files = files.chain(self.updated.keys().map(|path| (path.clone(), update)));
        let variables = self.variables.keys().cloned().collect();
        Accesses { files: files.collect(), variables, ..Accesses::default() }
    }
}

/// Turns a worker's growing trace into [`Inputs`], and inspects a file that is only read once.
pub(crate) struct Watcher {
    inputs: Inputs,
    folder: PathBuf,
    /// When the worker began, in milliseconds since 1970.
    began: u64,
    /// The trace at the last update, or before the notebook's code began.
    known: Accesses,
    /// Whether the inputs that were last returned could not be stored.
    pub is_unsaved: bool,
}

impl Watcher {
    /// `so_far` is the runtime's own work, such as the rendezvous.
    pub fn new(folder: PathBuf, so_far: Accesses) -> Watcher {
        Watcher {
            inputs: Inputs::default(),
            folder,
            began: now_millis(),
            known: so_far,
            is_unsaved: false,
        }
    }

    /// Returns the inputs, unless they are stored already. `is_output` recognises the absolute
    /// paths that belong to the job's checkpoints.
    pub fn update(
        &mut self,
        trace: Option<Accesses>,
        is_output: &dyn Fn(&Path) -> bool,
    ) -> Option<&Inputs> {
        let gap = Some("its program keeps no trace".into());
        let trace = trace.unwrap_or(Accesses { gap, ..Accesses::default() });
        let (inputs, own) = (&mut self.inputs, own_places(&self.folder));
        let mut has_changed = self.is_unsaved || trace.gap != self.known.gap;
        inputs.gap = inputs.gap.take().or(trace.gap.clone());
        let is_new = |(path, access): &(&String, &Access)| {
            self.known.files.get(*path) != Some(access)
                && !own.iter().any(|own| path.starts_with(own))
                && !is_output(&self.folder.join(path))
        };
        let (mut inspector, began) = (Inspector::new(&self.folder, false), SystemTime::now());
        for (path, access) in BTreeMap::from_iter(trace.files.iter().filter(is_new)) {
            has_changed = true;
            if access.has(Access::WRITE) {
                inputs.written.insert(path.clone());
                // A new pod lacks a file that the worker has created, just as the first pod did.
                let is_made_again = access.has(Access::MISSING) && is_copy(path);
                if access.has(Access::UPDATE) && access.has(Access::READ) && !is_made_again {
                    inputs.updated.entry(path.clone()).or_default();
                }
                continue;
            }
            let depth = if access.has(Access::READ) { Depth::Content } else { Depth::Metadata };
            let state = inspector.read(path, depth);
            let is_file = !(state.is_folder() || state.is_listing());
            // A pod writes all its files at startup, and nothing outside the pod can change them.
            let is_recent = state.changed > self.began && is_file && !is_copy(path);
            if is_recent || access.has(Access::MISSING) != state.is_absent() {
                inputs.unsteady.insert(path.clone());
            }
            inputs.files.insert(path.clone(), state);
        }
        // The trace does not show further writes, so these files are inspected every time.
        for (path, state) in &mut inputs.updated {
            let now = inspector.read(path, Depth::Metadata);
            if now.is_folder() {
                *state = now;
            } else if now.stamp.is_empty() || now.stamp != state.stamp {
                *state = inspector.read(path, Depth::Content);
            }
            (inputs.inspected, has_changed) = (Some(began), true);
        }
        let new: BTreeSet<_> = trace.variables.difference(&self.known.variables).collect();
        for name in
            new.into_iter().filter(|it| !OWN_VARIABLES.iter().any(|own| it.starts_with(own)))
        {
            inputs.variables.insert(name.clone(), digest_of_variable(name));
            has_changed = true;
        }
        self.known = trace;
        has_changed.then_some(inputs)
    }
}

fn digest_of_variable(name: &str) -> String {
    digest([name, &format!("{:?}", env::var_os(name))])
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn trace(files: &[(&str, Access)]) -> Accesses {
        let files = files.iter().map(|&(path, access)| (path.into(), access)).collect();
        Accesses { files, ..Accesses::default() }
    }

    #[test]
    fn only_what_the_notebooks_code_has_read_is_an_input() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        ["hosts", "data", "log", "kept"].iter().for_each(|name| write(name, "old"));
        let files = [
            ("hosts", Access::READ),
            ("data", Access::READ),
            ("log", Access::WRITE),
            ("kept", Access::READ),
        ];
        let mut watcher = Watcher::new(folder.path().into(), trace(&files[..1]));
        let is_output = |path: &Path| path.ends_with("kept");
        let inputs = watcher.update(Some(trace(&files)), &is_output).unwrap().clone();
        assert!(watcher.update(Some(trace(&files)), &is_output).is_none());

        let check = |inputs: &Inputs| Inputs::check(&[inputs], folder.path());
        ["hosts", "log", "kept"].iter().for_each(|name| write(name, "new"));
        write("data", "old");
        assert_eq!(check(&inputs), Ok(()));
        write("data", "newer");
        assert_eq!(check(&inputs), Err("the file `data` has changed".into()));
        let untraced = watcher.update(None, &is_output).unwrap();
        assert!(check(untraced).unwrap_err().contains("keeps no trace"));
    }

    #[test]
    fn a_file_that_appears_during_the_job_must_be_a_workers_own() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("download"), "").unwrap();
        let [reader, writer] = [Access::READ | Access::MISSING, Access::WRITE].map(|access| {
            let mut watcher = Watcher::new(folder.path().into(), Accesses::default());
            watcher.update(Some(trace(&[("download", access)])), &|_| false).unwrap().clone()
        });
        assert_eq!(Inputs::check(&[&reader, &writer], folder.path()), Ok(()));
        let error = Inputs::check(&[&reader], folder.path()).unwrap_err();
        assert_eq!(error, "the file `download` was changed while it ran");
    }

    #[test]
    fn a_file_that_is_read_and_written_must_be_as_at_the_last_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        let appended = Access::WRITE | Access::UPDATE;
        let files = [
            ("database", appended | Access::READ),
            ("log", appended),
            ("replaced", appended | Access::STAT),
        ];
        let mut watcher = Watcher::new(folder.path().into(), Accesses::default());
        let [first, second] = ["1", "22"].map(|text| {
            files.iter().for_each(|(name, _)| write(name, text));
            watcher.update(Some(trace(&files)), &|_| false).unwrap().clone()
        });
        let check = |all: &[&Inputs]| Inputs::check(all, folder.path());
        let changed = Err("the file `database` has changed".into());
        ["log", "replaced"].iter().for_each(|name| write(name, "333"));
        assert_eq!(check(&[&first]), changed);
        assert_eq!(check(&[&second, &first]), Ok(()));
        write("database", "333");
        assert_eq!(check(&[&second]), changed);
    }
}
