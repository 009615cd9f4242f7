//! The stored description of a set of files, or of changes to files.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// The target state of a set of paths.
#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    /// The entries by path, relative to the working directory.
    pub entries: BTreeMap<String, Entry>,
}

/// The target state of one path.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    File {
        /// The key of the blob that holds the content.
        key: String,
        executable: bool,
    },
    /// A directory. Its existing content is kept.
    Folder,
    /// A symbolic link with this target.
    Link(PathBuf),
    /// The path must not exist.
    Removed,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    entries: T,
}

impl Listing {
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Versioned { version: VERSION, entries: &self.entries })?)
    }

    pub fn read(source: impl Read) -> io::Result<Listing> {
        let Versioned::<serde_json::Value> { version, entries } =
            serde_json::from_reader(BufReader::new(source))?;
        if version != VERSION {
            let message = format!(
                "the list of files has format {version}, and this program reads format {VERSION}: \
                 upgrade kale-rs, and compile the notebook again"
            );
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        let entries: BTreeMap<String, Entry> = serde_json::from_value(entries)?;
        let is_inside = |name: &str| {
            !name.is_empty()
                && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        };
        match entries.keys().find(|name| !is_inside(name)) {
            Some(name) => {
                Err(io::Error::other(format!("`{name}` is not inside the working directory")))
            }
            None => Ok(Listing { entries }),
        }
    }
}

impl Entry {
    /// Makes `path` match this entry, replacing whatever is there.
    pub fn create(
        &self,
        path: &Path,
        open: impl Fn(&str) -> io::Result<Box<dyn Read + Send>>,
    ) -> io::Result<()> {
        match fs::symlink_metadata(path) {
            Ok(old) if old.is_dir() && *self == Entry::Folder => return Ok(()),
            Ok(old) if old.is_dir() => fs::remove_dir_all(path)?,
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        if *self != Entry::Removed {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
        }
        match self {
            Entry::File { key, executable } => {
                let mut file = File::create(path)?;
                io::copy(&mut open(key)?, &mut file)?;
                let mode = if *executable { 0o755 } else { 0o644 };
                file.set_permissions(Permissions::from_mode(mode))
            }
            Entry::Folder => fs::create_dir(path),
            Entry::Link(target) => symlink(target, path),
            Entry::Removed => Ok(()),
        }
    }
}
