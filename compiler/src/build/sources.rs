//! The user's files that a program was compiled from: path dependencies and included files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use kale_core::storage::write_whole;
use kale_plan::digest::digest;

/// The file beside a program that holds the digest of those source files.
pub(super) const FILE: &str = "sources";

/// Reads the dep-info file that cargo writes beside `executable`.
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

/// Records a digest of each file, and returns whether any file has changed without a newer
/// modification time, as when it is restored from a backup. Cargo compares only times, so in that
/// case it has kept a stale build.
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

/// Returns `None` if a file cannot be read, or has changed since the build `began`, because the
/// version in the program is then unknown.
pub(super) fn digest_of(executable: &Path, cache: &Path, began: SystemTime) -> Option<String> {
    let mut parts = Vec::new();
    for path in files(executable, cache)? {
        parts.push(digest([path.as_os_str().as_encoded_bytes(), &fs::read(&path).ok()?]));
        fs::metadata(&path).ok()?.modified().ok().filter(|&changed| changed < began)?;
    }
    Some(digest(parts))
}
