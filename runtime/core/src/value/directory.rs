//! A directory that is stored together with its files.
//!
//! The stored form lists the entries in order of name: a kind, the name, and then a file's length
//! and bytes or a subdirectory's entries. `END` closes a directory.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Decoder, Encoder, Store, TypeWalker, damaged};
use crate::storage::at;

const PREFIX: &str = "kale-directory-";
const END: usize = 0;
const FOLDER: usize = 1;
const FILE: usize = 2;
const EXECUTABLE: usize = 3;
/// The depth limit, which stops the recursion through a link to an ancestor directory.
const DEEPEST: usize = 100;

/// A temporary directory that can be passed, with all its content, to later steps and to workers.
///
/// Each step gets a copy at a different path, so pass the `Directory` and not a path inside it.
/// Symbolic links are followed.
pub struct Directory(Arc<Temporary>);

struct Temporary(PathBuf);

thread_local! {
    /// Set while [`Directory::stored_during`] runs.
    static STORED: RefCell<Option<Vec<Directory>>> = const { RefCell::new(None) };
}

impl Directory {
    /// An empty directory.
    #[inline(never)]
    pub fn new() -> io::Result<Directory> {
        let name = format!("{}{}", prefix(std::process::id()), crate::random_id(8));
        let path = std::path::absolute(std::env::temp_dir())?.join(name);
        DirBuilder::new().mode(0o700).create(&path).map_err(|error| at(&path, error))?;
        Ok(Directory(Arc::new(Temporary(path))))
    }

    /// A copy of the directory at `path`, as it is now.
    #[inline(always)]
    pub fn copy_of(path: impl AsRef<Path>) -> io::Result<Directory> {
        let copy = Directory::new()?;
        copy_folder(path.as_ref(), &copy, 0)?;
        Ok(copy)
    }

    /// The directory's path in this step.
    pub fn path(&self) -> &Path {
        &self.0.0
    }

    /// Calls `action`, and also returns each directory that `action` saved or loaded, in order.
    #[doc(hidden)]
    pub fn stored_during<R>(action: impl FnOnce() -> R) -> (R, Vec<Directory>) {
        let outer = STORED.replace(Some(Vec::new()));
        (action(), STORED.replace(outer).unwrap_or_default())
    }

    /// The path prefix that all `Directory` values share.
    #[doc(hidden)]
    pub fn common_prefix() -> PathBuf {
        std::env::temp_dir().join(PREFIX)
    }

    fn note_as_stored(&self) {
        STORED.with_borrow_mut(|all| {
            all.iter_mut().for_each(|it| it.push(Directory(self.0.clone())))
        });
    }

    /// The files at any depth, by relative path.
    #[doc(hidden)]
    pub fn files(&self) -> io::Result<Vec<(PathBuf, fs::Metadata)>> {
        let (mut files, mut folders) = (Vec::new(), vec![(self.to_path_buf(), 0)]);
        while let Some((folder, depth)) = folders.pop() {
            for (path, metadata) in entries(&folder, depth)? {
                match metadata.is_dir() {
                    true => folders.push((path, depth + 1)),
                    false => {
                        files.push((path.strip_prefix(self).unwrap_or(&path).into(), metadata))
                    }
                }
            }
        }
        Ok(files)
    }

    /// Extracts a stored directory into `folder`, which must be empty.
    #[doc(hidden)]
    pub fn unpack(input: &mut Decoder<'_>, folder: &Path) -> io::Result<()> {
        let (mut path, mut depth) = (folder.to_owned(), 0);
        loop {
            match input.count()? {
                END if depth == 0 => return Ok(()),
                END => depth -= 1,
                kind @ (FOLDER | FILE | EXECUTABLE) => {
                    let name = input.bytes()?;
                    let name = OsStr::from_bytes(&name);
                    if Path::new(name).file_name() != Some(name) {
                        return Err(damaged());
                    }
                    path.push(name);
                    if kind == FOLDER {
                        fs::create_dir(&path).map_err(|error| at(&path, error))?;
                        depth += 1;
                        continue;
                    }
                    unpack_file(input, &path, if kind == FILE { 0o644 } else { 0o755 })?;
                }
                _ => return Err(damaged()),
            }
            path.pop();
        }
    }
}

fn prefix(process: u32) -> String {
    format!("{PREFIX}{process}-")
}

/// Removes the directories of a step's process, which may have exited without dropping them.
pub fn remove_directories_of(process: u32) {
    let prefix = prefix(process);
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_bytes().starts_with(prefix.as_bytes()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn entries(folder: &Path, depth: usize) -> io::Result<Vec<(PathBuf, fs::Metadata)>> {
    if depth > DEEPEST {
        return Err(at(folder, io::Error::other("the folders are nested too deeply")));
    }
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| at(folder, error))? {
        let path = entry?.path();
        let metadata = fs::metadata(&path).map_err(|error| at(&path, error))?;
        if !metadata.is_dir() && !metadata.is_file() {
            return Err(at(&path, io::Error::other("this is neither a file nor a folder")));
        }
        found.push((path, metadata));
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

#[inline(never)]
fn copy_folder(from: &Path, to: &Path, depth: usize) -> io::Result<()> {
    for (path, metadata) in entries(from, depth)? {
        let copy = to.join(path.file_name().unwrap_or_default());
        if metadata.is_dir() {
            fs::create_dir(&copy).map_err(|error| at(&copy, error))?;
            copy_folder(&path, &copy, depth + 1)?;
        } else {
            fs::copy(&path, &copy).map_err(|error| at(&path, error))?;
        }
    }
    Ok(())
}

fn pack(folder: &Path, depth: usize, out: &mut Encoder<'_>) -> io::Result<()> {
    for (path, metadata) in entries(folder, depth)? {
        let file = if metadata.permissions().mode() & 0o100 == 0 { FILE } else { EXECUTABLE };
        out.count(if metadata.is_dir() { FOLDER } else { file })?;
        out.bytes(path.file_name().unwrap_or_default().as_bytes())?;
        if metadata.is_dir() {
            pack(&path, depth + 1, out)?;
            continue;
        }
        let file = File::open(&path).map_err(|error| at(&path, error))?;
        out.count(metadata.len() as usize)?;
        if io::copy(&mut file.take(metadata.len()), out)? != metadata.len() {
            return Err(at(&path, io::Error::other("it changed while it was being stored")));
        }
    }
    out.count(END)
}

fn unpack_file(input: &mut Decoder<'_>, path: &Path, mode: u32) -> io::Result<()> {
    let length = input.count()? as u64;
    let mut file = File::create_new(path).map_err(|error| at(path, error))?;
    if io::copy(&mut input.take(length), &mut file).map_err(|error| at(path, error))? != length {
        return Err(damaged());
    }
    file.set_permissions(Permissions::from_mode(mode))
}

impl<M> Store<M> for Directory {
    fn walk(walker: &mut TypeWalker) {
        // Any step that knows the directory's path can write to the directory.
        walker.traits.changes_when_used = true;
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        self.note_as_stored();
        pack(self, 0, out)
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        let directory = Directory::new()?;
        Directory::unpack(input, &directory)?;
        directory.note_as_stored();
        Ok(directory)
    }
}

impl Drop for Temporary {
    // The compiler recognises this function by name.
    #[inline(never)]
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Deref for Directory {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.path()
    }
}

impl AsRef<Path> for Directory {
    fn as_ref(&self) -> &Path {
        self.path()
    }
}

impl std::fmt::Debug for Directory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Directory").field(&self.path()).finish()
    }
}
