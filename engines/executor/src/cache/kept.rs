//! The files and the models that a run keeps for its user.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path};

use kale_core::trace::state::{Depth, Inspector, Snapshot, is_copy};
use kale_core::{digest, job};
use kale_plan::{Event, KeptFile};

use super::{CacheEntry, TaskCache, files};

/// The most that is copied for one task, of the files that stay where they were written.
const MOST_BYTES: u64 = 256 << 20;
const MOST_COPIES: usize = 1000;
/// The most files that are listed for one task.
const MOST_LISTED: usize = 10_000;
/// The most paths that are searched for what a child process has written.
const MOST_SEARCHED: usize = 50_000;

/// Whether a file is a tool's own business: a hidden one outside the notebook's directory, such as
/// a download in `~/.cache`, or one of the kernel's.
fn is_private(path: &Path) -> bool {
    let is_hidden = |part: Component<'_>| matches!(part, Component::Normal(name) if name.as_encoded_bytes().starts_with(b"."));
    ["/proc", "/sys", "/dev"].iter().any(|it| path.starts_with(it))
        || (path.is_absolute() && path.components().any(is_hidden))
}

/// The files below `folder`, other than those in hidden directories and those of builds.
pub(super) fn visible_files(folder: &Path) -> Snapshot {
    let (mut found, mut folders) = (Snapshot::new(), vec![String::new()]);
    let (mut inspector, mut left) = (Inspector::new(folder, false), MOST_SEARCHED);
    while let Some(inner) = folders.pop() {
        let mut entries =
            Vec::from_iter(fs::read_dir(folder.join(&inner)).into_iter().flatten().flatten());
        entries.retain(|it| {
            !(it.file_name().as_encoded_bytes().starts_with(b".") && it.path().is_dir())
        });
        if entries.len() > left || folder.join(&inner).join("CACHEDIR.TAG").exists() {
            continue;
        }
        left -= entries.len();
        for entry in entries {
            let name = Path::new(&inner).join(entry.file_name()).display().to_string();
            match entry.file_type().is_ok_and(|it| it.is_dir()) {
                true => folders.push(name),
                false => _ = found.insert(name.clone(), inspector.read(&name, Depth::Stamp)),
            }
        }
    }
    found
}

impl TaskCache<'_> {
    /// Lists the files that `entry` has written, and `others`. A later run may overwrite them, so
    /// this copies those that [`TaskCache::keep_files`] has not.
    pub(super) fn list_files(&self, entry: &mut CacheEntry, others: &Snapshot) {
        let wrote = entry.wrote.iter().filter_map(|(path, state)| Some((path, state.as_ref()?)));
        let mut listed = BTreeSet::from_iter(entry.kept.iter().map(|it| it.name.clone()));
        let (mut bytes_left, mut kept) = (MOST_BYTES, Vec::new());
        let moved = self.moved_files(entry);
        for (name, state) in wrote.chain(others).chain(&moved) {
            let path = self.folder.join(name);
            let metadata = fs::metadata(&path).ok().filter(|it| it.is_file());
            let Some(bytes) = metadata.map(|it| it.len()) else { continue };
            if is_private(name.as_ref())
                || listed.len() == MOST_LISTED
                || !listed.insert(name.clone())
            {
                continue;
            }
            let mut file = KeptFile { name: name.clone(), bytes, ..KeptFile::default() };
            if is_copy(name) && state.is_content() {
                (file.key, file.sha256) =
                    (Some(files::blob(entry, state)), Some(state.digest.clone()));
            } else if bytes <= bytes_left
                && kept.len() < MOST_COPIES
                && self.copy_file(entry, &path, &mut file).is_ok()
            {
                bytes_left -= bytes;
            } else {
                file.stamp = Some(state.stamp.clone());
            }
            kept.push(file);
        }
        let gone =
            entry.wrote.iter().filter(|(name, state)| state.is_none() && !listed.contains(*name));
        let gone = gone.filter(|(name, _)| !is_private(name.as_ref()));
        let removal = |name: &String| KeptFile {
            name: name.clone(),
            is_removed: true,
            ..KeptFile::default()
        };
        kept.extend(gone.map(|(name, _)| removal(name)).take(MOST_LISTED));
        entry.kept.extend(kept);
    }

    /// The files that `entry` wrote into a directory which it then renamed, by their new paths.
    fn moved_files(&self, entry: &CacheEntry) -> Snapshot {
        let is_gone =
            |path: &Path| entry.wrote.get(&*path.to_string_lossy()).is_some_and(Option::is_none);
        if entry.wrote.values().all(Option::is_some) {
            return Snapshot::new();
        }
        let folders = entry.wrote.keys().filter(|it| self.folder.join(it).is_dir());
        let folders = Vec::from_iter(folders.take(MOST_COPIES).map(Path::new));
        let (mut inspector, mut moved) = (Inspector::new(self.folder, false), Snapshot::new());
        for old in entry.wrote.keys().map(Path::new).filter(|it| is_gone(it)).take(MOST_LISTED) {
            let parents = old.ancestors().skip(1).filter(|it| is_gone(it));
            for rest in parents.filter_map(|parent| old.strip_prefix(parent).ok()) {
                for name in folders.iter().map(|it| it.join(rest).display().to_string()) {
                    if self.folder.join(&name).is_file() {
                        moved.insert(name.clone(), inspector.read(&name, Depth::Stamp));
                    }
                }
            }
        }
        moved
    }

    fn copy_file(&self, entry: &CacheEntry, path: &Path, file: &mut KeptFile) -> io::Result<()> {
        let key = entry.part(&format!("files/{}", kale_plan::digest::digest([&file.name])));
        let mut content = Default::default();
        self.store.write(&key, &mut |out| {
            content = digest::copy(File::open(path)?, out)?;
            Ok(())
        })?;
        (file.key, file.bytes, file.sha256) = (Some(key), content.bytes, Some(content.sha256));
        Ok(())
    }

    /// Gives `new`, which reuses a result, its own copies of the listed files.
    pub(super) fn copy_listed(&self, new: &mut CacheEntry) -> Result<(), String> {
        let folder = new.part("files");
        for file in &mut new.kept {
            let Some((from, sha256)) = file.key.as_ref().zip(file.sha256.as_ref()) else {
                continue;
            };
            let to = format!("{folder}/{}", from.rsplit('/').next().unwrap_or(from));
            if !is_copy(&file.name) {
                self.copy_checked(from, &to, sha256, &format!("output `{}`", file.name))?;
            }
            file.key = Some(to);
        }
        Ok(())
    }

    /// Reports the models of the run's jobs, and the files that their workers have written. Call
    /// it when the jobs have ended.
    pub fn report_jobs(&self, observer: &dyn Fn(Event)) {
        if !self.cache_keys.uses_jobs {
            return;
        }
        let own = job::ids(self.store, self.run).unwrap_or_default().into_iter();
        let mut jobs = BTreeSet::from_iter(own.map(|id| (id, self.run.to_owned())));
        let mut files = Vec::new();
        for (_, entry) in self.entries_with_jobs() {
            let reused = entry.jobs.iter().filter(|_| !self.cache_keys.finds_jobs);
            jobs.extend(reused.map(|id| (id.clone(), entry.origin.clone())));
            files.extend(entry.kept_files());
        }
        let mut names = BTreeSet::new();
        for (id, run) in jobs.iter().filter(|(id, run)| job::has_succeeded(self.store, run, id)) {
            let key = format!("{}/{}", job::folder(run, id), job::WEIGHTS);
            let Some(bytes) = self.store.read(&key).ok().flatten().and_then(safetensors_size)
            else {
                continue;
            };
            let name = job::name(self.store, run, id).filter(|name| names.insert(name.clone()));
            let name = format!("{}.safetensors", name.as_ref().unwrap_or(id).replace('/', "-"));
            let (step, key) = (job::starter(id), Some(key));
            files.push(KeptFile { name, step, is_model: true, bytes, key, ..KeptFile::default() });
        }
        if !files.is_empty() {
            observer(Event::Kept { files });
        }
    }
}

impl CacheEntry {
    /// No trace says which of several joined steps wrote a file, so the last one answers for it.
    pub(super) fn kept_files(&self) -> Vec<KeptFile> {
        let step = self.steps.last().cloned().unwrap_or_default();
        self.kept.iter().map(|file| KeptFile { step: step.clone(), ..file.clone() }).collect()
    }
}

/// The length of a safetensors file, from its header alone.
fn safetensors_size(mut file: impl Read) -> Option<u64> {
    let mut length = [0; 8];
    file.read_exact(&mut length).ok()?;
    let length = u64::from_le_bytes(length);
    let header: serde_json::Map<_, _> =
        serde_json::from_reader(io::BufReader::new(file.take(length))).ok()?;
    let data = header.values().filter_map(|tensor| tensor["data_offsets"][1].as_u64()).max();
    Some(8 + length + data.unwrap_or(0))
}
