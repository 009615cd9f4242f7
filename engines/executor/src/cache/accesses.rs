//! Turns a trace into the conditions under which a cache entry is valid, and checks the conditions.

use std::path::Path;

use kale_core::trace::state::{Depth, Inspector, is_copy, own_places};
use kale_core::trace::{Access, Accesses};
use kale_plan::cache_keys::Effects;

use super::entry::Impurity;
use super::{CacheEntry, TaskCache};

/// The prefix of the variables that kale-rs sets differently for each run. If the source names such
/// a variable, the variable is part of the cache key.
const OWN_VARIABLES: &str = "KALE_";

impl TaskCache<'_> {
    /// Adds to `entry` the accesses of the task's process, or of its job's workers.
    pub(super) fn record_accesses(
        &self,
        accesses: Option<&Accesses>,
        effects: &Effects,
        entry: &mut CacheEntry,
    ) {
        let Some(accesses) = accesses else {
            let has_any =
                effects.uses_files || effects.reads_variables || effects.reaches_outside();
            entry.uncacheable =
                entry.uncacheable.take().or(has_any.then(|| "its program keeps no trace".into()));
            return;
        };
        let outside = [
            (accesses.network, Impurity::Network),
            (accesses.process, Impurity::Process),
            (effects.is_opaque, Impurity::SharedLibrary),
        ];
        let outside = outside.into_iter().find_map(|(has, impurity)| has.then_some(impurity));
        entry.impurity = outside.or(entry.impurity.take());
        for name in accesses.variables.iter().filter(|name| !name.starts_with(OWN_VARIABLES)) {
            entry.variables.insert(name.clone(), self.digest_of_variable(name));
        }

        let mut inspector = Inspector::new(self.folder, effects.reads_times);
        entry.uncacheable = entry.uncacheable.take().or(accesses.gap.clone());
        let own = own_places(self.folder);
        let mut files = Vec::from_iter(&accesses.files);
        files.retain(|(path, _)| !own.iter().any(|own| path.starts_with(own)));
        // Handle writes first, since they explain changes to the paths that were read.
        files.sort_by_key(|&(path, access)| (!access.has(Access::WRITE), path));
        files.into_iter().for_each(|(path, &access)| add_file(&mut inspector, path, access, entry));
        // A child process is not traced, so the paths named in the source are the best evidence.
        for path in effects.named.iter().filter(|_| accesses.process || effects.is_opaque) {
            let state = inspector.read(path, Depth::Content);
            if !state.is_absent() && !entry.wrote.contains_key(path) {
                entry.seen.entry(path.clone()).or_insert(state);
            }
        }
    }

    /// Checks that the files and variables still match `entry`. The error names the first mismatch.
    pub(super) fn check_accesses(
        &self,
        effects: &Effects,
        entry: &CacheEntry,
    ) -> Result<(), String> {
        if let Some((name, _)) =
            entry.variables.iter().find(|it| self.digest_of_variable(it.0) != *it.1)
        {
            return Err(format!("the environment variable `{name}` has changed"));
        }
        let mut inspector = Inspector::new(self.folder, effects.reads_times);
        inspector.check(&entry.seen)?;
        // A pod starts without the task's files, and gets them from the store.
        for (path, left) in entry.wrote.iter().filter(|(path, _)| !is_copy(path)) {
            let now = inspector.read(path, Depth::Stamp);
            // Only the stamp tells the task's own output from a new input with the same bytes.
            match left {
                Some(_) if now.is_absent() => return Err(format!("its output `{path}` is gone")),
                Some(left) if !now.is_still(left) => {
                    return Err(format!("its output `{path}` has changed"));
                }
                None if !now.is_absent() => {
                    return Err(format!("the file `{path}`, which it removed, is back"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn add_file(inspector: &mut Inspector<'_>, path: &str, access: Access, entry: &mut CacheEntry) {
    if access.has(Access::WRITE) {
        let left = Some(inspector.read(path, Depth::Stamp)).filter(|it| !it.is_absent());
        let is_folder = left.as_ref().is_some_and(|it| it.is_folder());
        // A scratch file is missing before and after.
        if access.has(Access::UPDATE)
            && !is_folder
            && !(left.is_none() && access.has(Access::MISSING))
        {
            entry.impurity.get_or_insert_with(|| Impurity::Update(path.into()));
        }
        // In a pod, a later change to the file's initial content could not be detected.
        if is_copy(path) && access.has(Access::UPDATE) && !access.has(Access::MISSING) && !is_folder
        {
            entry
                .uncacheable
                .get_or_insert_with(|| format!("it updates the file `{path}` in its pod"));
        }
        entry.seen.remove(path);
        entry.wrote.insert(path.into(), left);
        return;
    }
    if entry.wrote.contains_key(path) {
        return;
    }
    let state = inspector
        .read(path, if access.has(Access::READ) { Depth::Content } else { Depth::Metadata });
    let holds_output = || {
        let folder = Path::new(if path == "." { "" } else { path });
        entry.wrote.keys().any(|written| Path::new(written).parent() == Some(folder))
    };
    // A pod writes all its files at startup, and nothing outside the pod can change them.
    let is_recent = state.changed > entry.began && !is_copy(path) && !state.is_folder();
    let was_changed = match access.has(Access::MISSING) {
        true => !state.is_absent(),
        false => is_recent && !(state.is_listing() && holds_output()),
    };
    if was_changed && entry.impurity.as_ref().is_none_or(|it| matches!(it, Impurity::Update(_))) {
        entry
            .uncacheable
            .get_or_insert_with(|| format!("the file `{path}` was changed while it ran"));
    }
    entry.seen.insert(path.into(), state);
}
