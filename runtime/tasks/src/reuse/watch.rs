//! The state of the files that a task may use.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use kale_core::now_millis;
use kale_core::{digest, files};
use serde::{Deserialize, Serialize};

use super::{Book, HOLE, Recipe, Usage, Watched};

const MOST_FILES: usize = 50_000;
/// The bytes that one look at the files may read. The rest are known by their stamps alone.
const MOST_HASHED: u64 = 256 << 20;
/// What opening a file costs, in bytes.
const LEAST_COST: u64 = 16 << 10;
/// After so many milliseconds, another write is sure to give a file another stamp.
const SETTLED: u64 = 2000;
const FOLDER: &str = "folder";

/// By path, all that exists.
pub(super) type Snapshot = BTreeMap<String, State>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct State {
    pub digest: String,
    /// It changes with every write. A pod's own copy of a file has none.
    pub stamp: String,
    pub executable: bool,
}

impl State {
    pub fn is_folder(&self) -> bool {
        self.digest == FOLDER
    }

    /// Which files are too many to read depends on the others, so one look may have read this file
    /// and another not.
    pub fn has_content_of(&self, other: &State) -> bool {
        self.digest == other.digest || self.digest == other.stamp || self.stamp == other.digest
    }

    /// Whether nothing has touched the file between the two looks.
    pub fn is_still(&self, other: &State) -> bool {
        self.has_content_of(other)
            && (&self.stamp, self.executable) == (&other.stamp, other.executable)
    }
}

pub(super) struct Watcher<'a> {
    folder: &'a Path,
    book: &'a Book,
    pub paths: Vec<Watched>,
    /// Whether all of the notebook's folder counts.
    pub is_wide: bool,
    /// Digests by stamp.
    known: RefCell<HashMap<String, String>>,
}

/// Whether `path` is in a pod's copy of the notebook's folder, which goes with the pod.
pub(super) fn is_copy(path: &str) -> bool {
    files::is_pod() && !Path::new(path).is_absolute() && !path.starts_with("..")
}

fn plain(path: &str) -> String {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    parts.collect::<PathBuf>().display().to_string()
}

impl<'a> Watcher<'a> {
    /// `texts` are the string parameters that may have reached the task.
    pub fn new(
        folder: &'a Path,
        book: &'a Book,
        recipe: &Recipe,
        texts: &BTreeMap<String, String>,
    ) -> Self {
        let (mut paths, mut is_wide) = (Vec::new(), recipe.watches_folder);
        for watched in &recipe.paths {
            let fill = |(index, part)| match index % 2 {
                0 => Some(part),
                _ => texts.get(part).map(String::as_str),
            };
            let path: Option<String> = watched.path.split(HOLE).enumerate().map(fill).collect();
            let may_be_path = |path: &String| match watched.usage {
                Usage::Perhaps => path.contains(char::is_alphanumeric),
                _ => !path.is_empty(),
            };
            let Some(path) = path.filter(may_be_path) else { continue };
            // A pattern stands for all in the folder above it.
            let above =
                |(start, _): (&str, &str)| start[..start.rfind('/').unwrap_or(0)].to_owned();
            let path = plain(&path.split_once('*').map_or(path.clone(), above));
            is_wide |= path.is_empty() && watched.usage != Usage::Perhaps;
            paths.extend((!path.is_empty()).then(|| Watched { path, ..watched.clone() }));
        }
        let may_name = |name: &String| is_wide || recipe.parameters.contains_key(name);
        let texts = texts.iter().filter(|(name, _)| may_name(name)).map(|(_, text)| text);
        for text in texts.filter(|text| text.contains(char::is_alphanumeric)) {
            paths.push(Watched { path: plain(text), usage: Usage::Perhaps, is_handed: false });
        }
        Watcher { folder, book, paths, is_wide, known: RefCell::default() }
    }

    /// The task's own name for exactly this path.
    pub fn naming(&self, path: &str) -> Option<&Watched> {
        self.paths.iter().find(|it| it.usage != Usage::Perhaps && it.path == path)
    }

    /// The watched paths that hold `path`.
    pub fn covering(&self, path: &str) -> impl Iterator<Item = &Watched> {
        self.paths.iter().filter(move |it| Path::new(path).starts_with(&it.path))
    }

    pub fn watches_any(&self) -> bool {
        self.is_wide || !self.paths.is_empty()
    }

    pub fn watches(&self, path: &str) -> bool {
        self.is_wide || self.covering(path).next().is_some()
    }

    /// Whether this file beside the notebook is the notebook, its settings or one of its reports.
    fn is_own(&self, name: &str) -> bool {
        let run = name.strip_prefix(&*self.book.pipeline).and_then(|it| it.strip_suffix(".html"));
        let is_id = |it: &str| it.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        [&*self.book.notebook, "kale.toml"].contains(&name)
            || run.is_some_and(|it| it.len() == "-20260101-120000-0a1b".len() && is_id(it))
    }

    /// The watched files, and in a pod all others of its folder, since any may be written.
    pub fn look(&self) -> Result<Snapshot, String> {
        let mut walk = Walk { watcher: self, found: Snapshot::new(), budget: MOST_HASHED };
        let mut paths: Vec<&Watched> = self.paths.iter().collect();
        paths.sort_by_key(|it| it.usage);
        for watched in paths {
            walk.add(&watched.path, watched.usage == Usage::Perhaps)?;
        }
        if self.is_wide || files::is_pod() {
            walk.add_children("", !files::is_pod())?;
        }
        Ok(walk.found)
    }
}

struct Walk<'a> {
    watcher: &'a Watcher<'a>,
    found: Snapshot,
    budget: u64,
}

impl Walk<'_> {
    /// A `picky` walk passes over hidden files, notebooks and what tools have generated.
    fn add(&mut self, name: &str, picky: bool) -> Result<(), String> {
        let path = self.watcher.folder.join(name);
        let Ok(metadata) = fs::metadata(&path) else { return Ok(()) };
        if picky && path.join("CACHEDIR.TAG").exists() {
            return Ok(());
        }
        if !self.found.contains_key(name) {
            let state = self.state(name, &path, &metadata);
            self.found.insert(name.into(), state);
        }
        if self.found.len() > MOST_FILES {
            return Err(format!("it may use more than {MOST_FILES} files, such as `{name}`"));
        }
        if metadata.is_dir() { self.add_children(name, picky) } else { Ok(()) }
    }

    fn add_children(&mut self, folder: &str, picky: bool) -> Result<(), String> {
        let entries = fs::read_dir(self.watcher.folder.join(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        for name in names {
            let odd = || format!("the name of a file in `{folder}/` is not UTF-8");
            let name = name.to_str().ok_or_else(odd)?;
            let is_own = folder.is_empty() && self.watcher.is_own(name);
            let is_aside = is_own || name.starts_with('.') || name.ends_with(".ipynb");
            if name != ".kale" && !(picky && is_aside) {
                self.add(&Path::new(folder).join(name).display().to_string(), picky)?;
            }
        }
        Ok(())
    }

    fn state(&mut self, name: &str, path: &Path, metadata: &Metadata) -> State {
        if !metadata.is_file() {
            let digest = if metadata.is_dir() { FOLDER } else { "special" };
            return State { digest: digest.into(), ..State::default() };
        }
        let (size, changed) = (metadata.len(), metadata.ctime());
        let stamp = format!("{size}-{}-{changed}.{}", metadata.ino(), metadata.ctime_nsec());
        let cost = if is_copy(name) { 0 } else { size.max(LEAST_COST) };
        let known = self.watcher.known.borrow().get(&stamp).cloned();
        let digest = self.budget.checked_sub(cost).and_then(|left| {
            self.budget = left;
            // Files under /proc claim to be empty, and some have no end.
            let content = || digest::copy(File::open(path)?.take(size + LEAST_COST), io::sink());
            known.or_else(|| Some(io::Result::ok(content())?.sha256))
        });
        let digest = digest.unwrap_or_else(|| stamp.clone());
        if changed.unsigned_abs() * 1000 + SETTLED < now_millis() {
            self.watcher.known.borrow_mut().insert(stamp.clone(), digest.clone());
        }
        let stamp = if is_copy(name) { String::new() } else { stamp };
        State { digest, stamp, executable: metadata.mode() & 0o100 != 0 }
    }
}

/// What has become of each path that differs.
pub(super) fn changes(before: &Snapshot, after: &Snapshot) -> BTreeMap<String, Option<State>> {
    let paths = before.keys().chain(after.keys());
    let is_still =
        |path: &String| before.get(path).zip(after.get(path)).is_some_and(|(a, b)| a.is_still(b));
    let changed = paths.filter(|&path| !is_still(path));
    changed.map(|path| (path.clone(), after.get(path).cloned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_the_same_whether_or_not_a_look_has_read_it() {
        let look = |digest: &str, stamp: &str| {
            let state = State { digest: digest.into(), stamp: stamp.into(), executable: false };
            Snapshot::from([("data".into(), state)])
        };
        let (read, unread) = (look("content", "first"), look("first", "first"));
        assert!(changes(&read, &unread).is_empty() && changes(&unread, &read).is_empty());
        for other in [look("second", "second"), look("content", "second"), look("new", "first")] {
            assert_eq!(changes(&read, &other).len(), 1, "{other:?}");
        }
    }
}
