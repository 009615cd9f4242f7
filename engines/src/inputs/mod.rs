//! What pods need besides the program: data sets, and files from the notebook's directory.
//!
//! Pods may have no internet access, so both are copied once to the run's store, keyed by content
//! hash. The image holds only the list of files, from which [`kale_core::files`] fills each pod's
//! working directory.

mod gather;
mod review;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use gather::Found;
pub(crate) use gather::inside;
use kale_core::digest;
use kale_core::files::{Entry, INPUTS_KEY, Listing, content_key};
use kale_core::storage::{Directory, Storage, at};
use kale_datasets::Places;
use kale_plan::Plan;
pub use review::{Concern, review};
use tempfile::TempDir;

use crate::settings::Settings;

/// The part of a run's inputs that goes into its image.
#[derive(Debug)]
pub struct Staged {
    /// The image's content under [`kale_core::files::IMAGE_STORE`]. The directory may be empty.
    pub folder: TempDir,
    /// Messages to show the user before the run starts.
    pub notes: Vec<String>,
}

/// Makes the inputs of the notebook in `folder` available to pods. This blocks.
///
/// `parameters` are the values given for this run, which may name files. Without a `store` that
/// this machine can write to, the inputs themselves go into the image.
pub fn stage(
    plan: &Plan,
    folder: &Path,
    settings: &Settings,
    parameters: &BTreeMap<String, String>,
    store: Option<&dyn Storage>,
) -> io::Result<Staged> {
    let (problems, warnings): (Vec<_>, Vec<_>) =
        review(plan, folder, settings).into_iter().partition(|concern| concern.is_fatal);
    if !problems.is_empty() {
        let problems: Vec<_> = problems.iter().map(Concern::to_string).collect();
        return Err(io::Error::other(problems.join("\n")));
    }
    let mut notes: Vec<_> = warnings.iter().map(Concern::to_string).collect();

    let staged = TempDir::new()?;
    let image = Directory::new(staged.path())?;
    let destination = store.unwrap_or(&image);
    for dataset in plan.datasets.iter().filter_map(|name| kale_datasets::find(name)) {
        Places::from_environment(None).upload(dataset, destination)?;
    }

    let gathered = gather::gather(plan, folder, settings, parameters)?;
    if let Some(first) = gathered.left_out.first() {
        notes.push(format!(
            "{} hidden or generated file(s), such as `{first}`, are not sent to the cluster; \
             name those that the run needs in the setting `files`",
            gathered.left_out.len()
        ));
    }
    let mut listing = Listing::default();
    let mut files = Vec::new();
    for (name, found) in gathered.found {
        let entry = match found {
            Found::Folder => Entry::Folder,
            Found::File { executable } => {
                let path = folder.join(&name);
                let key = upload(&path, destination).map_err(|error| at(&path, error))?;
                files.push(name.clone());
                Entry::File { key, executable }
            }
        };
        listing.entries.insert(name, entry);
    }
    if !files.is_empty() {
        let place = if store.is_some() { "store" } else { "image" };
        notes.push(format!("from beside the notebook, the {place} gets {}", summary(&files)));
    }
    if !listing.entries.is_empty() {
        image.write_bytes(INPUTS_KEY, &listing.to_bytes()?)?;
    }
    Ok(Staged { folder: staged, notes })
}

/// The files and directories beside a notebook that a run with default parameters may use.
pub(crate) fn names(
    plan: &Plan,
    folder: &Path,
    settings: &Settings,
) -> io::Result<BTreeSet<String>> {
    Ok(gather::gather(plan, folder, settings, &BTreeMap::new())?.found.into_keys().collect())
}

/// Stores the file unless the store already has its content, and returns its key.
fn upload(path: &Path, store: &dyn Storage) -> io::Result<String> {
    let sha256 = digest::copy(File::open(path)?, io::sink())?.sha256;
    let key = content_key(&sha256);
    if store.read(&key)?.is_none() {
        store.write(
            &key,
            &mut |out| match digest::copy(File::open(path)?, out)?.sha256 == sha256 {
                true => Ok(()),
                // Content stored under the wrong hash would be served to every later run.
                false => Err(io::Error::other("it changed while it was being uploaded; run again")),
            },
        )?;
    }
    Ok(key)
}

fn summary(files: &[String]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<_> = files.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match files.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
