//! The directory of `.checkpoint_dir(…)`, which holds the checkpoints of one job at a time.
//!
//! Another job's checkpoints are moved to `archive/JOB/`, unless this job has resumed from them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use kale_core::storage::{at, write_whole};

use super::Settings;
use super::checkpoint::JOB_KEY;

const ARCHIVE: &str = "archive";
/// The same limit on the header's length as in the safetensors crate.
const LONGEST_HEADER: u64 = 100_000_000;

pub(super) fn write(
    settings: &Settings,
    job: &str,
    position: usize,
    file: &[u8],
) -> io::Result<()> {
    let Some(directory) = &settings.checkpoints else { return Ok(()) };
    let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory));
    let lock = lock.map_err(|error| at(directory, error))?;
    // The trials of a sweep may share the directory. Some network file systems have no locks.
    let _ = lock.lock();

    let resumed = settings.resume_from.as_ref().and_then(|it| Some((owner(it), position_of(it)?)));
    for (found, path) in checkpoints_in(directory) {
        let owner = owner(&path);
        let is_ancestor = resumed.as_ref().is_some_and(|it| it.0 == owner && found <= it.1);
        if owner != job && (!is_ancestor || found == position) {
            archive(&path, &directory.join(ARCHIVE).join(owner)).map_err(|it| at(&path, it))?;
        }
    }
    let path = directory.join(format!("checkpoint-{position:08}.safetensors"));
    write_whole(&path, &mut |out| out.write_all(file))?;

    let mut own = [directory.clone(), directory.join(ARCHIVE).join(job)]
        .map(|it| checkpoints_in(&it))
        .concat();
    own.retain(|(_, other)| *other != path && owner(other) == job);
    own.sort();
    for (_, old) in own.iter().rev().skip(settings.checkpoints_kept - 1) {
        let _ = fs::remove_file(old);
    }
    Ok(())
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
    let read = || {
        let (mut file, mut length) = (File::open(path).ok()?, [0; 8]);
        file.read_exact(&mut length).ok()?;
        let header = io::BufReader::new(file.take(u64::from_le_bytes(length).min(LONGEST_HEADER)));
        let header: serde_json::Value = serde_json::from_reader(header).ok()?;
        header["__metadata__"][JOB_KEY].as_str().map(String::from)
    };
    read().filter(|id| !id.contains('/') && id != "..").unwrap_or_else(|| "unknown".into())
}
