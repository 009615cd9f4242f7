//! Detects another run that writes the same files concurrently. Neither run could then tell which
//! run wrote the files.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use kale_core::files;

/// Each lock takes a file descriptor.
const MOST_LOCKS: usize = 100;

/// A lock file for each path that a task may write, holding the id of the last run to open it.
pub(super) struct ConcurrentWriteGuard {
    run: String,
    was_taken: bool,
    locks: Vec<(PathBuf, File)>,
}

impl ConcurrentWriteGuard {
    /// `folder` is the notebook's directory. A pod has its own copy, and takes no locks.
    pub fn begin(
        folder: &Path,
        run: &str,
        paths: impl Iterator<Item = String>,
    ) -> ConcurrentWriteGuard {
        let paths = BTreeSet::from_iter(paths.filter(|_| !files::is_pod()));
        let folder = folder.join(".kale/cache/writing");
        let mut write_guard =
            ConcurrentWriteGuard { run: run.into(), was_taken: false, locks: Vec::new() };
        for path in paths.into_iter().take(MOST_LOCKS) {
            let lock = folder.join(kale_plan::digest::digest([path]));
            let Ok(mut file) = fs::create_dir_all(&folder).and_then(|()| File::create(&lock))
            else {
                continue;
            };
            let _ = file.write_all(run.as_bytes());
            write_guard.was_taken |= matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            let _ = file.try_lock_shared();
            write_guard.locks.push((lock, file));
        }
        write_guard
    }

    pub fn was_shared(&self) -> bool {
        let is_others = |path| fs::read(path).is_ok_and(|last| last != self.run.as_bytes());
        self.was_taken || self.locks.iter().any(|(path, _)| is_others(path))
    }
}
