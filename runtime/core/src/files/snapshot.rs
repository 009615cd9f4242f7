//! Detects changes in a directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Entry;
use crate::digest;
use crate::storage::at;

/// The state of everything in a directory, by relative path.
pub(super) type Snapshot = BTreeMap<String, State>;

#[derive(PartialEq)]
pub(super) enum State {
    /// Compared by hash, since timestamps are too coarse to show a change just after a fetch.
    File {
        hash: u64,
        executable: bool,
    },
    Folder,
    Link(PathBuf),
}

impl State {
    /// The entry that recreates this state. `store` stores a file's content and returns its key.
    pub(super) fn entry(&self, store: impl FnOnce() -> io::Result<String>) -> io::Result<Entry> {
        Ok(match self {
            State::File { executable, .. } => {
                Entry::File { key: store()?, executable: *executable }
            }
            State::Folder => Entry::Folder,
            State::Link(target) => Entry::Link(target.clone()),
        })
    }
}

pub(super) fn take(root: &Path) -> io::Result<Snapshot> {
    let mut snapshot = Snapshot::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for child in fs::read_dir(root.join(&folder)).map_err(|error| at(&folder, error))? {
            let path = folder.join(child?.file_name());
            let Some(state) = state_of(&root.join(&path))? else { continue };
            let name = path
                .to_str()
                .ok_or_else(|| at(&path, io::Error::other("the name is not UTF-8")))?
                .to_owned();
            if state == State::Folder {
                folders.push(path);
            }
            snapshot.insert(name, state);
        }
    }
    Ok(snapshot)
}

/// `None` if `path` is missing or cannot be copied, such as a socket.
pub(super) fn state_of(path: &Path) -> io::Result<Option<State>> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(None) };
    Ok(if metadata.is_dir() {
        Some(State::Folder)
    } else if metadata.is_symlink() {
        Some(State::Link(fs::read_link(path)?))
    } else if metadata.is_file() {
        let hash = File::open(path).and_then(digest::quick).map_err(|error| at(path, error))?;
        Some(State::File { hash, executable: metadata.permissions().mode() & 0o100 != 0 })
    } else {
        None
    })
}
