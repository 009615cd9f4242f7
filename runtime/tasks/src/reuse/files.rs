//! What files mean for a result: whether it still holds, and which of them are part of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use kale_core::files::Entry;
use kale_core::{digest, files};

use super::receipt::WRITTEN;
use super::watch::{Snapshot, State, Watcher, is_copy};
use super::{Receipt, Recipe, Results, Usage};

/// Beyond so many, a task's files look like the user's, which only repeats more work.
const MOST_MARKS: usize = 1000;

type Changes = BTreeMap<String, Option<State>>;

impl Results<'_> {
    /// Whether the files are as `receipt` needs them. The error names one that is not.
    pub(super) fn check_files(
        &self,
        recipe: &Recipe,
        watcher: &Watcher<'_>,
        now: &Snapshot,
        receipt: &Receipt,
    ) -> Result<(), String> {
        let Receipt { seen, wrote, .. } = receipt;
        let paths: BTreeSet<&String> = now.keys().chain(seen.keys()).chain(wrote.keys()).collect();
        for path in paths.into_iter().filter(|path| watcher.watches(path) || !is_copy(path)) {
            let (old, new) = (seen.get(path), now.get(path));
            let is_as_before = match (old, new) {
                (Some(old), Some(new)) => old.has_content_of(new),
                _ => old.is_none() && new.is_none(),
            };
            let named = watcher.naming(path);
            let holds = match wrote.get(path) {
                // A pod starts without the task's files, and gets them from the store.
                Some(_) if is_copy(path) => is_as_before,
                // Only the stamp tells its own writing from the same bytes as a new input.
                Some(Some(left)) => new.is_some_and(|new| new.is_still(left)),
                Some(None) => new.is_none() && !named.is_some_and(|it| it.is_handed),
                None if is_as_before => true,
                None => {
                    let is_listed = watcher.covering(path).any(|it| it.usage == Usage::Reads);
                    let is_later = |state: &State| self.is_written_after(recipe, path, state);
                    named.is_none() && !is_listed && old.into_iter().chain(new).all(is_later)
                }
            };
            if !holds {
                let what = if wrote.contains_key(path) { "its output" } else { "the file" };
                let how = match (old.is_some() || wrote.contains_key(path), new) {
                    (_, None) => "is gone",
                    (false, _) => "is new",
                    (true, _) => "has changed",
                };
                let wide = watcher.covering(path).next().is_none();
                let why =
                    if wide { ", and the step uses a path that cannot be worked out" } else { "" };
                return Err(format!("{what} `{path}` {how}{why}"));
            }
        }
        Ok(())
    }

    fn mark_key(&self, path: &str, State { stamp, .. }: &State) -> String {
        format!("{WRITTEN}/{}", digest::of_parts([&self.book.pipeline, path, stamp]))
    }

    /// Whether a task below that of `recipe` has left `path` in this state.
    fn is_written_after(&self, recipe: &Recipe, path: &str, state: &State) -> bool {
        let writer = self.store.read_bytes(&self.mark_key(path, state)).ok().flatten();
        let mut later = self.book.recipes.iter().skip_while(|it| it.task != recipe.task).skip(1);
        writer.is_some_and(|writer| later.any(|it| it.task.as_bytes() == writer))
    }

    /// Notes the files that a task has written, whether it has succeeded or not. Gives the reason
    /// if somebody else must have changed one.
    pub(super) fn claim(
        &self,
        recipe: &Recipe,
        watcher: &Watcher<'_>,
        before: &Snapshot,
        changes: &Changes,
    ) -> Option<String> {
        let mut flaw = None;
        for (index, (path, state)) in changes.iter().filter(|it| !is_copy(it.0)).enumerate() {
            let mut uses =
                watcher.covering(path).map(|it| it.usage).filter(|&it| it != Usage::Perhaps);
            let only_reads = uses.next().is_some_and(|first| {
                first == Usage::Reads && uses.all(|it| it == first) && !watcher.is_wide
            });
            if only_reads || (before.contains_key(path) && !recipe.can_write) {
                flaw = Some(format!("the file `{path}` was changed while it ran"));
            } else if let Some(state) = state.as_ref().filter(|_| index < MOST_MARKS) {
                let _ = self.store.write_bytes(&self.mark_key(path, state), recipe.task.as_bytes());
            }
        }
        flaw
    }

    /// Stores the files that a task has written in its pod.
    pub(super) fn keep_files(&self, receipt: &Receipt) -> io::Result<()> {
        for (path, state) in copies(receipt) {
            self.store.write(&blob(receipt, state), &mut |out| {
                io::copy(&mut File::open(self.folder.join(path))?, out).map(drop)
            })?;
        }
        Ok(())
    }

    /// Gives `new` the stored files of `old`, if they are whole.
    pub(super) fn copy_files(&self, old: &Receipt, new: &Receipt) -> Result<(), String> {
        for (path, state) in copies(old) {
            let what = format!("output `{path}`");
            self.copy_checked(&blob(old, state), &blob(new, state), &state.digest, &what)?;
        }
        Ok(())
    }

    /// Makes this pod's folder, and so those of later pods, as the task left its own.
    pub(super) fn restore_files(&self, receipt: &Receipt) -> io::Result<()> {
        for (path, state) in receipt.wrote.iter().filter(|it| is_copy(it.0)) {
            let entry = match state {
                None => Entry::Removed,
                Some(state) if state.is_folder() => Entry::Folder,
                Some(state) if !is_content(state) => continue,
                Some(state) => {
                    Entry::File { key: blob(receipt, state), executable: state.executable }
                }
            };
            let open = |key: &str| self.store.read(key)?.ok_or(io::ErrorKind::NotFound.into());
            entry.create(&self.folder.join(path), open)?;
        }
        files::push()
    }
}

fn is_content(state: &State) -> bool {
    state.digest.len() == 64
}

fn copies(receipt: &Receipt) -> impl Iterator<Item = (&String, &State)> {
    let all = receipt.wrote.iter().filter_map(|(path, state)| Some((path, state.as_ref()?)));
    all.filter(|(path, state)| is_copy(path) && is_content(state))
}

fn blob(receipt: &Receipt, state: &State) -> String {
    receipt.part(&format!("files/{}", state.digest))
}
