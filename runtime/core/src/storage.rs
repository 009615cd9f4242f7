//! The store: named blobs that become visible only when completely written.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::agent::RemoteStore;

/// Writes a blob's content.
pub type Fill<'a> = &'a mut dyn FnMut(&mut dyn Write) -> io::Result<()>;

/// A blob store. A key is a relative path with `/` between its parts.
pub trait Storage: Send + Sync {
    /// Stores what `fill` writes. Until it is complete, readers see the old blob or none.
    fn write(&self, key: &str, fill: Fill<'_>) -> io::Result<()>;

    /// Opens a blob, or returns `None` if the blob does not exist.
    fn read(&self, key: &str) -> io::Result<Option<Box<dyn Read + Send>>>;

    /// The sorted keys of all blobs below the directory `prefix`, at any depth.
    fn list(&self, prefix: &str) -> io::Result<Vec<String>>;

    /// Removes a blob. A missing blob is not an error.
    fn remove(&self, key: &str) -> io::Result<()>;

    /// Copies the blob `from` to `to`. Returns whether `from` existed.
    fn copy(&self, from: &str, to: &str) -> io::Result<bool> {
        copy_bytes(self, from, to)
    }

    fn write_bytes(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(key, &mut |out| out.write_all(bytes))
    }

    fn read_bytes(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(mut blob) = self.read(key)? else { return Ok(None) };
        let mut bytes = Vec::new();
        blob.read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }
}

fn copy_bytes(store: &(impl Storage + ?Sized), from: &str, to: &str) -> io::Result<bool> {
    let Some(mut blob) = store.read(from)? else { return Ok(false) };
    store.write(to, &mut |out| io::copy(&mut blob, out).map(drop)).map(|()| true)
}

pub type Opener = fn(address: &str) -> io::Result<Arc<dyn Storage>>;

static URL_OPENER: OnceLock<Opener> = OnceLock::new();

/// Makes [`open`] use `opener` for URLs, instead of asking the agent. The agent itself calls this.
pub fn set_url_opener(opener: Opener) {
    URL_OPENER.get_or_init(|| opener);
}

/// Opens the store at `address`: a directory's path, or a URL.
pub fn open(address: &str) -> io::Result<Arc<dyn Storage>> {
    match (address.contains("://"), URL_OPENER.get()) {
        (false, _) => Ok(Arc::new(Directory::new(address)?)),
        (true, Some(opener)) => opener(address),
        (true, None) => Ok(Arc::new(RemoteStore::open(address)?)),
    }
}

/// A store in a directory, which may be a volume that several pods share.
pub struct Directory {
    root: PathBuf,
}

impl Directory {
    /// The store in `root`, which is made on the first write.
    pub fn new(root: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self { root: std::path::absolute(root)? })
    }

    fn path(&self, key: &str) -> io::Result<PathBuf> {
        if key.starts_with('/') || key.split('/').any(|part| part == "..") {
            let message = format!("`{key}` is not a key: it leads out of the store");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(self.root.join(key))
    }

    /// A laptop and pods write as different users, so new directories get the permissions of the
    /// store's root. Errors are ignored, since writing the blob then reports them.
    fn make_shared_folders(&self, folder: &Path) {
        let Ok(root) = fs::metadata(&self.root) else { return };
        if let Some(parent) = folder.parent().filter(|_| !folder.exists()) {
            self.make_shared_folders(parent);
            let _ = fs::create_dir(folder)
                .and_then(|()| fs::set_permissions(folder, root.permissions()));
        }
    }

    fn collect(&self, folder: &Path, keys: &mut Vec<String>) -> io::Result<()> {
        for entry in unless_missing(folder, fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            let path = entry.path();
            if entry.file_type()?.is_dir() {
                self.collect(&path, keys)?;
            } else if path.extension().is_none_or(|extension| extension != PARTIAL) {
                keys.extend(path.strip_prefix(&self.root).map(|key| key.display().to_string()));
            }
        }
        Ok(())
    }
}

impl Storage for Directory {
    fn write(&self, key: &str, fill: Fill<'_>) -> io::Result<()> {
        let path = self.path(key)?;
        self.make_shared_folders(path.parent().unwrap_or(&path));
        write_whole(&path, fill)
    }

    fn read(&self, key: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        let path = self.path(key)?;
        Ok(unless_missing(&path, File::open(&path))?.map(|file| Box::new(file) as _))
    }

    fn list(&self, prefix: &str) -> io::Result<Vec<String>> {
        let mut keys = Vec::new();
        self.collect(&self.path(prefix)?, &mut keys)?;
        keys.sort();
        Ok(keys)
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        let path = self.path(key)?;
        unless_missing(&path, fs::remove_file(&path)).map(drop)
    }

    /// Blobs are replaced, never modified in place, so two keys can share one file.
    fn copy(&self, from: &str, to: &str) -> io::Result<bool> {
        let path = self.path(to)?;
        self.make_shared_folders(path.parent().unwrap_or(&path));
        Ok(fs::hard_link(self.path(from)?, &path).is_ok() || copy_bytes(self, from, to)?)
    }
}

/// The extension of a file that is still being written.
const PARTIAL: &str = "kale-partial";

/// Writes a file atomically, through a temporary name. Creates the parent directory if needed.
pub fn write_whole(path: &Path, fill: Fill<'_>) -> io::Result<()> {
    let partial = path.with_file_name(format!(".{}.{PARTIAL}", crate::random_id(8)));
    let mut write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = BufWriter::new(File::create(&partial)?);
        fill(&mut file)?;
        // A network file system may show the content to other clients only once the file is closed.
        drop(file.into_inner()?);
        fs::rename(&partial, path)
    };
    write().map_err(|error| {
        let _ = fs::remove_file(&partial);
        at(path, error)
    })
}

fn unless_missing<T>(path: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|error| at(path, error)),
    }
}

/// Writes a file unless it has this content already, since cargo rebuilds whatever is newer.
pub fn update_file(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == content.as_ref()) {
        return Ok(());
    }
    let written = fs::create_dir_all(path.parent().unwrap_or(path));
    written.and_then(|()| fs::write(path, content)).map_err(|error| at(path, error))
}

/// Adds the path to an error, since the operating system's message omits the path.
pub fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_blob() {
        let folder = tempfile::tempdir().unwrap();
        let store = Directory::new(folder.path()).unwrap();
        store.write_bytes("a/b", b"old").unwrap();
        let failed = store.write("a/b", &mut |out| {
            out.write_all(b"ne")?;
            assert_eq!(store.list("a")?, ["a/b"]);
            Err(io::Error::other("disk full"))
        });
        assert!(failed.unwrap_err().to_string().contains("disk full"));
        assert_eq!(store.read_bytes("a/b").unwrap().unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path().join("a")).unwrap().count(), 1);
    }

    #[test]
    fn what_is_missing_is_no_error() {
        let folder = tempfile::tempdir().unwrap();
        let store = Directory::new(folder.path().join("new")).unwrap();
        assert_eq!(store.read_bytes("a").unwrap(), None);
        assert!(store.list("a").unwrap().is_empty());
        store.remove("a").unwrap();
    }

    #[test]
    fn a_key_stays_inside_the_store() {
        let folder = tempfile::tempdir().unwrap();
        let store = Directory::new(folder.path().join("store")).unwrap();
        assert_eq!(store.write_bytes("../a", b"").unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
