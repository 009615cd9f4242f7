//! The state of a file or a directory, as far as a task can have depended on it.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::context::STORE_VARIABLE;
use crate::{digest, files};

/// The most bytes that are hashed for one task. Further files are identified by stamp alone.
const MOST_HASHED: u64 = 64 << 20;
/// The minimum that one file counts towards `MOST_HASHED`, for the cost of opening the file.
const LEAST_COST: u64 = 256 << 10;
const FOLDER: &str = "folder";
const ABSENT: &str = "absent";
/// The digest prefixes of a directory listing, and of a file that was not opened.
const NAMES: &str = "names ";
const SIZE: &str = "size ";

/// File states by path.
pub type Snapshot = BTreeMap<String, State>;

/// The state of one path.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// What a reader of the path would have found.
    pub digest: String,
    /// Size, inode and ctime, so every write changes the stamp. Empty for a pod's copy of a file.
    pub stamp: String,
    /// Whether the file's owner may execute it.
    pub executable: bool,
    /// The mtime in nanoseconds since 1970, if the task can read timestamps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<i64>,
    /// The ctime, in milliseconds since 1970.
    #[serde(skip)]
    pub changed: u64,
}

impl State {
    /// Whether the path is a directory that was not listed.
    pub fn is_folder(&self) -> bool {
        self.digest == FOLDER
    }

    /// Whether the path does not exist.
    pub fn is_absent(&self) -> bool {
        self.digest == ABSENT
    }

    /// Whether the digest is of a directory's names.
    pub fn is_listing(&self) -> bool {
        self.digest.starts_with(NAMES)
    }

    /// Whether the digest is of a file's bytes.
    pub fn is_content(&self) -> bool {
        self.digest.len() == 64 && !self.digest.contains([' ', '-'])
    }

    /// Whether the file is untouched between the two states.
    pub fn is_still(&self, other: &State) -> bool {
        let is_alike = !self.stamp.is_empty() || self.digest == other.digest;
        is_alike && (&self.stamp, self.executable) == (&other.stamp, other.executable)
    }
}

/// Whether `path` is in a pod's copy of the notebook's directory, which is deleted with the pod.
pub fn is_copy(path: &str) -> bool {
    files::is_pod() && !Path::new(path).is_absolute() && !path.starts_with("..")
}

/// The prefixes of the paths that the runtime uses on behalf of a process that works in `folder`.
pub fn own_places(folder: &Path) -> Vec<String> {
    let store = env::var_os(STORE_VARIABLE).map(PathBuf::from);
    let folders = [PathBuf::from(".kale"), crate::cache_directory()].into_iter().chain(store);
    let mut places = Vec::from_iter(folders.map(|it| it.join("")));
    places.push(crate::value::Directory::common_prefix());
    places.push(env::temp_dir().join(crate::job::TEMPORARY_PREFIX));
    let relative = |it: &PathBuf| it.strip_prefix(folder).ok().map(Path::to_path_buf);
    places.extend(Vec::from_iter(places.iter().filter_map(relative)));
    places.iter().map(|place| place.display().to_string()).collect()
}

/// How much of a path's state to inspect.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// The file type, and a file's size
    Metadata,
    /// A file's stamp, which is enough to show that the file is untouched
    Stamp,
    /// A file's content, or a directory's listing
    Content,
}

/// Reads states, and hashes files up to a limit.
pub struct Inspector<'a> {
    folder: &'a Path,
    reads_times: bool,
    budget: u64,
}

impl Inspector<'_> {
    /// An inspector for paths that start at `folder`.
    pub fn new(folder: &Path, reads_times: bool) -> Inspector<'_> {
        Inspector { folder, reads_times, budget: MOST_HASHED }
    }

    /// The current state of `name`.
    pub fn read(&mut self, name: &str, depth: Depth) -> State {
        let path = self.folder.join(name);
        let Ok(metadata) = fs::metadata(&path) else {
            return State { digest: ABSENT.into(), ..State::default() };
        };
        let (changed, nanoseconds) = (metadata.ctime(), metadata.ctime_nsec());
        let stamp = format!("{}-{}-{changed}.{nanoseconds}", metadata.len(), metadata.ino());
        let digest = match depth {
            Depth::Content if metadata.is_dir() => names(&path),
            _ if metadata.is_dir() => FOLDER.into(),
            _ if !metadata.is_file() => "special".into(),
            Depth::Metadata => format!("{SIZE}{}", metadata.len()),
            Depth::Stamp if !is_copy(name) => stamp.clone(),
            _ => self.content(name, &path, &metadata).unwrap_or_else(|| stamp.clone()),
        };
        let modified = metadata.mtime() * 1_000_000_000 + metadata.mtime_nsec();
        State {
            digest,
            stamp: if is_copy(name) || !metadata.is_file() { String::new() } else { stamp },
            executable: metadata.is_file() && metadata.mode() & 0o100 != 0,
            modified: (self.reads_times && depth != Depth::Stamp).then_some(modified),
            changed: (changed * 1000 + nanoseconds / 1_000_000).unsigned_abs(),
        }
    }

    fn content(&mut self, name: &str, path: &Path, metadata: &Metadata) -> Option<String> {
        let cost = if is_copy(name) { 0 } else { metadata.len().max(LEAST_COST) };
        self.budget = self.budget.checked_sub(cost)?;
        Some(digest::copy(File::open(path).ok()?.take(metadata.len()), io::sink()).ok()?.sha256)
    }

    /// The current state of `name`, or `None` if a task would see no difference from `seen`.
    fn change(&mut self, name: &str, seen: &State) -> Option<State> {
        let depth = match seen {
            _ if seen.is_listing() => Depth::Content,
            _ if seen.digest.starts_with(SIZE) || seen.stamp.is_empty() && !seen.is_content() => {
                Depth::Metadata
            }
            _ => Depth::Stamp,
        };
        let mut now = self.read(name, depth);
        if depth == Depth::Stamp
            && !is_copy(name)
            && (seen.modified.is_some() || now.stamp != seen.stamp)
        {
            now = self.read(name, Depth::Content);
        }
        let is_untouched = !seen.stamp.is_empty() && seen.stamp == now.stamp;
        let has_same_time = seen.modified.is_none() || seen.modified == now.modified;
        (!is_untouched && (now.digest != seen.digest || !has_same_time)).then_some(now)
    }

    /// Checks that a task would see no difference from `seen`. The error names the first one.
    pub fn check(&mut self, seen: &Snapshot) -> Result<(), String> {
        for (path, seen) in seen {
            let how = match self.change(path, seen) {
                None => continue,
                Some(now) if now.is_absent() => "is gone",
                Some(_) if seen.is_absent() => "is new",
                Some(_) => "has changed",
            };
            let what = if seen.is_listing() || seen.is_folder() { "folder" } else { "file" };
            return Err(format!("the {what} `{path}` {how}"));
        }
        Ok(())
    }

    /// A snapshot of a pod's whole directory, since a child process may write any file there.
    pub fn whole_folder(&mut self) -> Snapshot {
        let (mut found, mut folders) = (Snapshot::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.folder.join(&folder)).into_iter().flatten().flatten() {
                let name = Path::new(&folder).join(entry.file_name()).display().to_string();
                let state = self.read(&name, Depth::Stamp);
                if name != ".kale" && !state.is_absent() {
                    folders.extend(
                        entry.file_type().is_ok_and(|it| it.is_dir()).then(|| name.clone()),
                    );
                    found.insert(name, state);
                }
            }
        }
        found
    }
}

fn names(folder: &Path) -> String {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name()));
    names.sort();
    format!("{NAMES}{}", kale_plan::digest::digest(names.iter().map(|name| name.as_bytes())))
}

/// The new state of each path that differs, with `None` for a removed path.
pub fn changes(before: &Snapshot, after: &Snapshot) -> BTreeMap<String, Option<State>> {
    let paths = before.keys().chain(after.keys());
    let is_still =
        |path: &String| before.get(path).zip(after.get(path)).is_some_and(|(a, b)| a.is_still(b));
    let changed = paths.filter(|&path| !is_still(path));
    changed.map(|path| (path.clone(), after.get(path).cloned())).collect()
}
