//! The search path for data sets.

use std::env;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::GzDecoder;
use kale_core::files::{content_key, open_input};
use kale_core::storage::Storage;

use crate::download::{download_once, read_cached};
use crate::{DataFile, Dataset};

/// The places that may hold a data set, in the order in which they are tried.
pub struct Places {
    /// Directories provided by the user or the system, with a subdirectory for each data set.
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) cache: PathBuf,
    pub(crate) store: Option<Arc<dyn Storage>>,
    /// A URL that replaces the publishers' URLs. It also has a subdirectory for each data set.
    pub(crate) mirror: Option<String>,
}

impl Places {
    /// Searches `KALE_DATA_DIR`, Debian's packages, the user's cache, `store`, and then
    /// `KALE_DATA_MIRROR` or the publisher.
    pub fn from_environment(store: Option<Arc<dyn Storage>>) -> Places {
        let own = env::var_os("KALE_DATA_DIR").filter(|value| !value.is_empty()).map(PathBuf::from);
        Places {
            folders: own.into_iter().chain(["/usr/share/datasets".into()]).collect(),
            cache: kale_core::cache_directory().join("datasets"),
            store,
            mirror: env::var("KALE_DATA_MIRROR").ok().filter(|mirror| !mirror.is_empty()),
        }
    }

    /// The checked, uncompressed content of one file of `dataset`.
    pub fn read(&self, dataset: &Dataset, file: &DataFile) -> io::Result<Vec<u8>> {
        for folder in &self.folders {
            if let Some(content) = read_provided(dataset, file, &folder.join(dataset.name))? {
                return Ok(content);
            }
        }
        let cached = self.cache.join(dataset.name).join(file.name);
        if let Some(content) = read_cached(file, &cached) {
            return Ok(content);
        }
        let key = content_key(file.sha256);
        if let Some(store) = &self.store
            && let Some(blob) = open_input(&**store, &key)?
        {
            return file.read_checked(blob).map_err(|error| {
                let advice = "Delete it and run again";
                io::Error::other(format!("cannot read `{key}` in the store: {error}. {advice}"))
            });
        }
        download_once(file, &self.mirrors(dataset), &cached)
            .map_err(|error| self.unavailable(dataset, error))
    }

    /// Uploads the files of `dataset` that `store` lacks, so that pods need no internet access.
    pub fn upload(&self, dataset: &Dataset, store: &dyn Storage) -> io::Result<()> {
        for file in dataset.files() {
            if store.read(&content_key(file.sha256))?.is_none() {
                store.write_bytes(&content_key(file.sha256), &self.read(dataset, file)?)?;
            }
        }
        Ok(())
    }

    fn mirrors(&self, dataset: &Dataset) -> Vec<String> {
        match &self.mirror {
            Some(mirror) => vec![format!("{}/{}", mirror.trim_end_matches('/'), dataset.name)],
            None => dataset.mirrors.iter().map(|mirror| mirror.to_string()).collect(),
        }
    }

    fn unavailable(&self, dataset: &Dataset, cause: io::Error) -> io::Error {
        let name = dataset.name;
        let searched: Vec<_> =
            self.folders.iter().map(|folder| folder.join(name).display().to_string()).collect();
        io::Error::other(format!(
            "{name} is not in {}, and could not be downloaded ({cause}).\n\
             Put {}, gzipped or not, in a folder named `{name}`, and set KALE_DATA_DIR to the folder that holds it.",
            searched.join(" or "),
            dataset.files().map(|file| file.name).join(", "),
        ))
    }
}

/// A file with wrong content is an error, not a miss, since the file was provided on purpose.
fn read_provided(dataset: &Dataset, file: &DataFile, folder: &Path) -> io::Result<Option<Vec<u8>>> {
    for (name, gzipped) in [(file.name.to_owned(), false), (format!("{}.gz", file.name), true)] {
        let path = folder.join(name);
        let content = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => Err(error),
            Ok(source) if gzipped => file.read_checked(GzDecoder::new(source)),
            Ok(source) => file.read_checked(source),
        };
        return content.map(Some).map_err(|error| {
            let (path, name) = (path.display(), dataset.name);
            io::Error::other(format!(
                "cannot use {path} as part of {name}: {error}. Replace or remove it"
            ))
        });
    }
    Ok(None)
}
