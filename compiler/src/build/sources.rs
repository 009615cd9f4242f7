//! The user's files that a program was compiled from: those of path dependencies, and included ones.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use kale_core::storage::write_whole;

use crate::digest::digest;

/// The file beside a program that holds their digest.
pub(super) const FILE: &str = "sources";

/// Reads the list that cargo leaves beside `executable`.
fn files(executable: &Path, cache: &Path) -> Option<BTreeSet<PathBuf>> {
    let list = fs::read_to_string(executable.with_extension("d")).ok()?.replace("\\ ", "\0");
    let listed = list.lines().next()?.split_once(": ")?.1.split(' ');
    let listed = listed.map(|path| PathBuf::from(path.replace('\0', " ")));
    let real_cache = cache.canonicalize().ok()?;
    let is_ours =
        |path: &PathBuf| path.canonicalize().is_ok_and(|real| real.starts_with(&real_cache));
    let mut files: BTreeSet<PathBuf> = listed.filter(|path| !is_ours(path)).collect();
    let manifests = files.iter().flat_map(|path| path.ancestors()).map(|it| it.join("Cargo.toml"));
    files.extend(manifests.filter(|path| path.is_file()).collect::<Vec<_>>());
    Some(files)
}

/// Records each file's content, and tells whether one has changed without getting a newer time, as
/// a file from a backup does. Cargo goes by times alone, so it has then kept an outdated build.
pub(super) fn were_restored(executable: &Path, cache: &Path) -> io::Result<bool> {
    let mut were_restored = false;
    for path in files(executable, cache).unwrap_or_default() {
        let Ok(content) = fs::read(&path).map(|bytes| digest([bytes])) else { continue };
        let record = cache.join("sources").join(digest([path.as_os_str().as_encoded_bytes()]));
        if fs::read_to_string(&record).is_ok_and(|recorded| recorded != content) {
            were_restored |=
                fs::metadata(&path)?.modified()? <= fs::metadata(&record)?.modified()?;
        }
        write_whole(&record, &mut |out| out.write_all(content.as_bytes()))?;
    }
    Ok(were_restored)
}

/// `None` if a file cannot be read, or has changed since the build `began`, so that it is not known
/// which version the program holds.
pub(super) fn digest_of(executable: &Path, cache: &Path, began: SystemTime) -> Option<String> {
    let mut parts = Vec::new();
    for path in files(executable, cache)? {
        parts.push(digest([path.as_os_str().as_encoded_bytes(), &fs::read(&path).ok()?]));
        fs::metadata(&path).ok()?.modified().ok().filter(|&changed| changed < began)?;
    }
    Some(digest(parts))
}
