//! Records the external resources that the cells of a process use.
//!
//! The linker routes the program's libc calls through the functions of
//! [`wrap_libc!`](crate::wrap_libc), which report to this module. Calls from a shared library are
//! not seen, so the compiler treats such a library like a child process.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::lock;

pub mod state;
mod wrappers;

pub use wrappers::FUNCTIONS;
#[doc(hidden)]
pub use wrappers::{libc, report};

/// The most files to trace. Checking more would take longer than most steps.
pub const MOST_FILES: usize = 200_000;
/// Directories that are not traced, since they hold machine state and no data.
const SYSTEM_FOLDERS: [&str; 3] = ["/proc/", "/sys/", "/dev/"];

/// The external resources that the cells of one process have used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accesses {
    /// File accesses by path. A relative path is relative to the initial working directory.
    pub files: HashMap<String, Access>,
    /// The names of the environment variables that the cells have read.
    pub variables: BTreeSet<String>,
    /// Whether the cells have opened a socket.
    pub network: bool,
    /// Whether the cells have started a process.
    pub process: bool,
    /// Why `files` is not complete.
    pub gap: Option<String>,
}

impl Accesses {
    /// Merges the accesses of two processes.
    pub fn with(mut self, other: Accesses) -> Accesses {
        for (path, access) in other.files {
            let known = self.files.entry(path).or_default();
            *known = *known | access;
        }
        self.variables.extend(other.variables);
        (self.network, self.process) =
            (self.network || other.network, self.process || other.process);
        Accesses { gap: self.gap.or(other.gap), ..self }
    }
}

/// The ways in which one path was used, as bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access(u8);

impl Access {
    /// The path's file type and size were queried.
    pub const STAT: Access = Access(1);
    /// A file's content was read or opened for changes in place, or a directory was listed.
    pub const READ: Access = Access(2);
    /// The path was created, changed or removed.
    pub const WRITE: Access = Access(4);
    /// The path did not exist when it was first accessed.
    pub const MISSING: Access = Access(8);
    /// The path was written after being read or queried, or with its earlier content kept.
    pub const UPDATE: Access = Access(16);

    /// Whether `self` has any of the bits of `other`.
    pub fn has(self, other: Access) -> bool {
        self.0 & other.0 != 0
    }
}

impl std::ops::BitOr for Access {
    type Output = Access;

    fn bitor(self, other: Access) -> Access {
        Access(self.0 | other.0)
    }
}

struct Trace {
    accesses: Accesses,
    start: PathBuf,
    has_changed_directory: bool,
}

static TRACE: Mutex<Option<Trace>> = Mutex::new(None);
static IS_LINKED: AtomicBool = AtomicBool::new(false);
static IS_STARTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set while this thread does the runtime's own work. The flag has no destructor, so it is
    /// accessible even while the thread exits.
    static IS_PAUSED: Cell<bool> = const { Cell::new(false) };
}

/// The program calls this if it has been linked with the wrappers.
pub fn set_linked() {
    IS_LINKED.store(true, Relaxed);
}

/// Begins to record, on all threads.
pub fn start() {
    let Ok(start) = std::env::current_dir() else { return };
    let trace = Trace { accesses: Accesses::default(), start, has_changed_directory: false };
    *lock(&TRACE) = IS_LINKED.load(Relaxed).then_some(trace);
    IS_STARTED.store(true, Relaxed);
}

/// What has been recorded so far. Returns `None` if this program cannot record.
pub fn so_far() -> Option<Accesses> {
    let _hidden = hide();
    lock(&TRACE).as_ref().map(|trace| trace.accesses.clone())
}

/// Ends the recording. Returns `None` if this program cannot record.
pub fn finish() -> Option<Accesses> {
    IS_STARTED.store(false, Relaxed);
    lock(&TRACE).take().map(|trace| trace.accesses)
}

/// Stops recording this thread.
pub fn pause() {
    IS_PAUSED.set(true);
}

pub fn resume() {
    IS_PAUSED.set(false);
}

/// Hides the runtime's own work on this thread, until the guard is dropped.
#[must_use]
pub fn hide() -> impl Sized {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_PAUSED.set(self.0);
        }
    }

    Restore(IS_PAUSED.replace(true))
}

fn record(change: impl FnOnce(&mut Trace)) {
    if IS_STARTED.load(Relaxed) && !IS_PAUSED.get() {
        let _hidden = hide();
        if let Some(trace) = &mut *lock(&TRACE) {
            change(trace);
        }
    }
}

/// Applies even while paused: the runtime also changes directory, to replay an earlier cell.
fn note_change_of_directory() {
    if IS_STARTED.load(Relaxed) {
        lock(&TRACE).iter_mut().for_each(|trace| trace.has_changed_directory = true);
    }
}

impl Trace {
    /// A relative `path` starts at the open directory `base`, or else at the working directory.
    fn add_file(&mut self, base: Option<i32>, path: &[u8], access: Access) {
        let mut path = Path::new(OsStr::from_bytes(path));
        let base = match base {
            _ if path.is_absolute() => None,
            Some(folder) => Some(std::fs::read_link(format!("/proc/self/fd/{folder}"))),
            None => self.has_changed_directory.then(std::env::current_dir),
        };
        let whole;
        if let Some(base) = base {
            let Ok(base) = base else {
                return self.give_up("it uses a folder whose path is not known");
            };
            whole = base.join(path);
            path = &whole;
        }
        match path.as_os_str().as_bytes() {
            [b'/', ..] => path = path.strip_prefix(&self.start).unwrap_or(path),
            [b'.', ..] => path = path.strip_prefix(".").unwrap_or(path),
            _ => {}
        }
        let Some(path) = path.to_str() else {
            return self.give_up("the name of one of its files is not UTF-8");
        };
        if SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
            return;
        }
        if self.accesses.files.len() > MOST_FILES {
            return self.give_up(&format!("it uses more than {MOST_FILES} files"));
        }
        let path = if path.is_empty() { "." } else { path };
        let known = self.accesses.files.entry(path.into()).or_default();
        *known = match *known {
            // After an append, a read still finds the earlier content.
            earlier if earlier.has(Access::UPDATE) => earlier | Access(access.0 & Access::READ.0),
            // The process wrote this path earlier, so a later read is not an input.
            earlier if earlier.has(Access::WRITE) => earlier,
            Access(0) => access,
            earlier if access.has(Access::WRITE) => earlier | access | Access::UPDATE,
            earlier => earlier | Access(access.0 & !Access::MISSING.0),
        };
    }

    fn give_up(&mut self, reason: &str) {
        self.accesses.gap.get_or_insert_with(|| reason.into());
    }
}
