//! The directory of `.checkpoint_dir(…)`, which holds the checkpoints of one job at a time.
//!
//! Another job's checkpoints are moved to `archive/JOB/`, unless this job has resumed from them.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};

use kale_core::storage::{Fill, at, write_whole};

use super::format::{Header, Origin};
use crate::worker::Settings;

const ARCHIVE: &str = "archive";

/// Adds a checkpoint, and keeps the newest `kept` of its job. `parent` is the checkpoint that the
/// job has resumed from.
pub(super) fn write(
    directory: &Path,
    kept: usize,
    &(ref job, position): &Origin,
    parent: Option<&Origin>,
    fill: Fill<'_>,
) -> io::Result<()> {
    let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory));
    let lock = lock.map_err(|error| at(directory, error))?;
    // The trials of a sweep may share the directory. Some network file systems have no locks.
    let _ = lock.lock();

    for (found, path) in checkpoints_in(directory) {
        let owner = owner(&path);
        let is_ancestor = parent.is_some_and(|it| folder_of(&it.0) == owner && found <= it.1);
        if owner != *job && (!is_ancestor || found == position) {
            archive(&path, &directory.join(ARCHIVE).join(owner)).map_err(|it| at(&path, it))?;
        }
    }
    let path = directory.join(format!("checkpoint-{position:08}.safetensors"));
    write_whole(&path, fill)?;

    let mut own = [directory.into(), directory.join(ARCHIVE).join(job)]
        .map(|it| checkpoints_in(&it))
        .concat();
    own.retain(|(_, other)| *other != path && owner(other) == *job);
    own.sort();
    for (_, old) in own.iter().rev().skip(kept - 1) {
        let _ = fs::remove_file(old);
    }
    Ok(())
}

/// The checkpoint with the highest position in `folder`.
pub(super) fn newest(folder: &Path) -> Option<PathBuf> {
    checkpoints_in(folder).into_iter().max().map(|(_, path)| path)
}

/// Whether `path` is the job's `checkpoint_dir`.
pub(super) fn is_own(settings: &Settings, path: &Path) -> bool {
    let own = settings.checkpoints.as_ref().and_then(|it| path::absolute(it).ok());
    own.is_some() && own == path::absolute(path).ok()
}

/// Whether `path` is the job's `checkpoint_dir`, a checkpoint in it, or a part of its archive.
pub(super) fn holds(settings: &Settings, path: &Path) -> bool {
    let is_inside = |path: &Path| path.parent().is_some_and(|folder| is_own(settings, folder));
    is_own(settings, path)
        || (position_of(path).is_some() && is_inside(path))
        || path.ancestors().any(|folder| folder.ends_with(ARCHIVE) && is_inside(folder))
}

/// Moves a checkpoint into `folder`, without ever overwriting a file.
fn archive(path: &Path, folder: &Path) -> io::Result<()> {
    let folders =
        (1..).map(|copy| if copy == 1 { folder.into() } else { folder.join(copy.to_string()) });
    let mut targets =
        folders.map(|folder: PathBuf| folder.join(path.file_name().unwrap_or_default()));
    let target = targets.find(|target| !target.exists()).unwrap_or_default();
    fs::create_dir_all(target.parent().unwrap_or(folder))?;
    fs::rename(path, target)
}

fn checkpoints_in(folder: &Path) -> Vec<(usize, PathBuf)> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter_map(|path| Some((position_of(&path)?, path))).collect()
}

fn position_of(path: &Path) -> Option<usize> {
    path.file_name()?
        .to_str()?
        .strip_prefix("checkpoint-")?
        .strip_suffix(".safetensors")?
        .parse()
        .ok()
}

/// The id of the job that wrote the file, as a directory name.
fn owner(path: &Path) -> String {
    let header = File::open(path).ok().and_then(|mut file| Header::read(&mut file).ok());
    folder_of(&header.map(|header| header.job).unwrap_or_default()).into()
}

fn folder_of(job: &str) -> &str {
    if job.is_empty() || job.contains('/') || job == ".." { "unknown" } else { job }
}
