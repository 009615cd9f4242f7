//! The paths that some code names, and helpers for paths.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::scan::text::GAP;

#[derive(Clone, Debug, Default)]
pub(crate) struct Files {
    /// For each path, whether it may be written.
    pub named: BTreeMap<String, bool>,
    /// Whether the code uses a path that cannot be determined.
    pub unknown: bool,
}

impl Files {
    pub fn add(&mut self, other: &Files) {
        self.unknown |= other.unknown;
        for (path, &may_write) in &other.named {
            *self.named.entry(path.clone()).or_default() |= may_write;
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.unknown && self.named.is_empty()
    }

    /// Adds a string that is known to be a path.
    pub(super) fn add_path(&mut self, text: &str, may_write: bool, folder: &Path) {
        let path = match text.find([GAP, '*']) {
            None => text,
            Some(gap) => {
                self.unknown = true;
                // Record the directory above the unknown part, so that a pod gets its files.
                let Some((above, _)) = text[..gap].rsplit_once('/') else { return };
                above
            }
        };
        if !path.is_empty() && !path.contains("://") {
            *self.named.entry(normalise(path, folder)).or_default() |= may_write;
        }
    }

    pub(super) fn add_text(&mut self, text: &str, folder: &Path) {
        let is_extension = |end: &str| {
            end.starts_with(|c: char| c.is_ascii_alphabetic() || c == '7')
                && end.len() <= 11
                && end.chars().all(|c| c.is_ascii_alphanumeric())
        };
        let has_extension = text.rsplit_once('.').is_some_and(|(_, end)| is_extension(end));
        let has_folders =
            text.contains('/') && !text.contains([' ', GAP]) && text.contains(char::is_alphabetic);
        if (has_extension || has_folders)
            && !text.contains(['\n', '<', '%', '{'])
            && !text.contains("://")
        {
            self.add_path(text, true, folder);
        }
    }
}

/// Resolves `path` against `folder` lexically, ignoring symbolic links.
pub(crate) fn absolute(path: &str, folder: &Path) -> PathBuf {
    clean(&folder.join(path))
}

/// Makes `path` relative to `folder` if it is inside, and otherwise keeps it as written.
pub(crate) fn normalise(path: &str, folder: &Path) -> String {
    let whole = absolute(path, folder);
    let short = whole.strip_prefix(clean(folder)).map_or_else(|_| clean(path.as_ref()), Into::into);
    if short.as_os_str().is_empty() { ".".into() } else { short.display().to_string() }
}

/// The paths in `folder`. There are none if it is not a readable directory.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The text at `path`, if that is a readable `.rs` file.
pub(crate) fn read_rust(path: &Path) -> Option<String> {
    if path.extension()? == "rs" { fs::read_to_string(path).ok() } else { None }
}

fn clean(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if clean.file_name().is_some() => _ = clean.pop(),
            Component::ParentDir if clean.has_root() => {}
            _ => clean.push(part),
        }
    }
    clean
}
