//! Makes the working directories of a run's pods behave like the single directory of a local run.
//!
//! A pod starts with an empty working directory. [`pull`] fills the directory with the files from
//! beside the notebook, and with the changes that the run's other pods have stored so far. [`push`]
//! stores this pod's changes. Outside a pod, where all processes share the notebook's directory,
//! both functions do nothing.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fs};

use crate::context::{Run, run_key};
use crate::lock;
use crate::storage::{Directory, Storage, at};

mod listing;
mod snapshot;
#[cfg(test)]
mod tests;

pub use listing::{Entry, Listing};
use snapshot::Snapshot;

/// The directory in which every pod starts.
pub const WORKING_DIRECTORY: &str = "/kale/work";
/// A directory in the image that is read like a store. It holds [`INPUTS_KEY`], and also the input
/// files if the submitting machine cannot write to the run's store.
pub const IMAGE_STORE: &str = "/kale/inputs";
/// The key, in [`IMAGE_STORE`], of the [`Listing`] of the files from beside the notebook.
pub const INPUTS_KEY: &str = "files.json";

/// The variable that names the listings which the parent process has already pulled.
const PULLED_VARIABLE: &str = "KALE_FILES_PULLED";

/// The key of a blob that is stored once for all runs, under the SHA-256 of its content.
pub fn content_key(sha256: &str) -> String {
    format!("content/{sha256}")
}

/// Opens a blob that is either in the image or in `store`.
pub fn open_input(store: &dyn Storage, key: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
    open_either(&Directory::new(IMAGE_STORE)?, store, key)
}

/// Brings the working directory up to date. Call this before any cell can change directory.
pub fn pull() -> io::Result<()> {
    in_pod("fetch the run's files", SharedFolder::pull)
}

/// Stores what has changed in the working directory, for the pods that pull later.
pub fn push() -> io::Result<()> {
    in_pod("store the files that were written", SharedFolder::push)
}

/// Like [`pull`], on behalf of the process that `command` starts, which then fetches nothing again.
pub fn pull_for(command: &mut std::process::Command) -> io::Result<()> {
    in_pod("fetch the run's files", |folder| {
        folder.pull()?;
        command.env(PULLED_VARIABLE, Vec::from_iter(folder.applied.iter().cloned()).join(" "));
        Ok(())
    })
}

/// Empties the working directory, so that the next attempt in this pod starts as a new pod would.
pub fn discard() -> io::Result<()> {
    in_pod("drop the files of a failed attempt", |folder| {
        remove_contents(&folder.root)?;
        (folder.applied, folder.shared) = Default::default();
        Ok(())
    })
}

/// Empties `folder`, except for the files of volumes that are mounted below it.
fn remove_contents(folder: &Path) -> io::Result<()> {
    let device = fs::metadata(folder)?.dev();
    for entry in fs::read_dir(folder)? {
        let (path, metadata) = entry.and_then(|it| Ok((it.path(), it.metadata()?)))?;
        if !metadata.is_dir() {
            fs::remove_file(&path).map_err(|error| at(&path, error))?;
        } else if metadata.dev() == device {
            remove_contents(&path)?;
            // This fails for a directory that holds a volume.
            let _ = fs::remove_dir(&path);
        }
    }
    Ok(())
}

/// Whether this process works on a copy of the notebook's directory.
pub fn is_pod() -> bool {
    static IS_POD: LazyLock<bool> =
        LazyLock::new(|| env::current_dir().is_ok_and(|at| at == Path::new(WORKING_DIRECTORY)));
    *IS_POD
}

fn in_pod(
    purpose: &str,
    action: impl FnOnce(&mut SharedFolder) -> io::Result<()>,
) -> io::Result<()> {
    static FOLDER: Mutex<Option<SharedFolder>> = Mutex::new(None);
    if !is_pod() {
        return Ok(());
    }
    let (run, image) = (Run::current()?, Directory::new(IMAGE_STORE)?);
    let mut folder = lock(&FOLDER);
    let is_new = folder.is_none();
    let folder = folder.get_or_insert_with(|| {
        SharedFolder::new(WORKING_DIRECTORY.into(), image, run.store.clone(), &run.id)
    });
    if let Some(keys) = env::var(PULLED_VARIABLE).ok().filter(|_| is_new) {
        folder.applied.extend(keys.split_whitespace().map(String::from));
        folder.shared = snapshot::take(&folder.root)?;
    }
    action(folder)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot {purpose}: {error}")))
}

fn open_either(
    image: &Directory,
    store: &dyn Storage,
    key: &str,
) -> io::Result<Option<Box<dyn Read + Send>>> {
    image.read(key)?.map_or_else(|| store.read(key), |blob| Ok(Some(blob)))
}

/// One pod's copy of the run's files.
struct SharedFolder {
    root: PathBuf,
    image: Directory,
    store: Arc<dyn Storage>,
    /// The part of the store that holds the run's files.
    prefix: String,
    /// The keys of the listings that `root` reflects.
    applied: BTreeSet<String>,
    /// The state of `root`, excluding the changes that have not been pushed.
    shared: Snapshot,
}

impl SharedFolder {
    fn new(root: PathBuf, image: Directory, store: Arc<dyn Storage>, run: &str) -> Self {
        let prefix = run_key(run, "files");
        SharedFolder {
            root,
            image,
            store,
            prefix,
            applied: BTreeSet::new(),
            shared: Snapshot::new(),
        }
    }

    fn pull(&mut self) -> io::Result<()> {
        let inputs = self.image.read(INPUTS_KEY)?.map(|_| INPUTS_KEY.to_owned());
        for key in inputs.into_iter().chain(self.store.list(&format!("{}/changes", self.prefix))?) {
            if self.applied.contains(&key) {
                continue;
            }
            let mut entries = Vec::from_iter(Listing::read(self.open(&key)?)?.entries);
            // Apply removals first: once a directory has become a link, its old paths resolve to
            // other files.
            entries.sort_by_key(|(_, entry)| *entry != Entry::Removed);
            for (name, entry) in entries {
                let path = self.root.join(&name);
                entry.create(&path, |key| self.open(key)).map_err(|error| at(&path, error))?;
                match snapshot::state_of(&path)? {
                    Some(state) => self.shared.insert(name, state),
                    None => self.shared.remove(&name),
                };
            }
            self.applied.insert(key);
        }
        Ok(())
    }

    fn push(&mut self) -> io::Result<()> {
        let now = snapshot::take(&self.root)?;
        if now == self.shared {
            return Ok(());
        }
        // A pod that has applied another pod's listing has applied more listings than that pod had,
        // so the new id sorts later.
        let id = format!("{:08}-{}", self.applied.len(), crate::random_id(8));
        let mut listing = Listing::default();
        let removed = self.shared.keys().filter(|name| !now.contains_key(*name));
        listing.entries.extend(removed.map(|name| (name.clone(), Entry::Removed)));
        for (name, state) in
            now.iter().filter(|(name, state)| self.shared.get(*name) != Some(state))
        {
            let entry = state.entry(|| {
                let key = format!("{}/{id}/{}", self.prefix, listing.entries.len());
                let path = self.root.join(name);
                let open = || fs::File::open(&path).map_err(|error| at(&path, error));
                self.store
                    .write(&key, &mut |out| io::copy(&mut open()?, out).map(drop))
                    .map(|()| key)
            })?;
            listing.entries.insert(name.clone(), entry);
        }
        // The listing is written last, so that other pods see all of the changes or none.
        let key = format!("{}/changes/{id}.json", self.prefix);
        self.store.write_bytes(&key, &listing.to_bytes()?)?;
        self.applied.insert(key);
        self.shared = now;
        // If two pods push concurrently, at least one of them now sees the other's listing.
        self.refuse_conflicts(&listing)
    }

    /// Fails if a listing that this pod has not applied gives different content to a path in `own`.
    fn refuse_conflicts(&self, own: &Listing) -> io::Result<()> {
        let content = |key: &str| crate::digest::copy(self.open(key)?, io::sink());
        let listings = self.store.list(&format!("{}/changes", self.prefix))?;
        for key in listings.into_iter().filter(|key| !self.applied.contains(key)) {
            for (name, theirs) in Listing::read(self.open(&key)?)?.entries {
                let differs = match (own.entries.get(&name), &theirs) {
                    (Some(Entry::File { key: own, .. }), Entry::File { key, .. }) => {
                        content(own)? != content(key)?
                    }
                    (own, theirs) => own.is_some_and(|own| own != theirs),
                };
                if differs {
                    return Err(io::Error::other(format!(
                        "another pod has written `{name}` at the same time, with other content; \
                         give each worker a path of its own, or let only rank 0 write it"
                    )));
                }
            }
        }
        Ok(())
    }

    fn open(&self, key: &str) -> io::Result<Box<dyn Read + Send>> {
        let missing = || {
            format!("the store has no `{key}`; submit the notebook again, which uploads its files")
        };
        open_either(&self.image, &*self.store, key)?
            .ok_or_else(|| io::Error::new(ErrorKind::NotFound, missing()))
    }
}
