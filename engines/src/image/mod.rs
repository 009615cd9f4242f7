//! Builds images without Docker, and publishes them in a registry or in the store.
//!
//! The same files give the same digest on any machine at any time. Only the layers that a registry
//! lacks are uploaded. After an edit to a notebook, that is just the program's layer.

mod errors;
mod layer;
mod login;
mod manifest;
mod modules;
mod notebook_pod;
mod registry;
mod repository;
mod stored;
#[cfg(test)]
mod tests;
mod user;

use std::path::{Path, PathBuf};

use flate2::Compression;
pub use kale_pod::conventions::USER;
use layer::{Content, Entries, Layer};
pub use login::{PullSecrets, registry_of};
use manifest::{Assembled, Base};
pub use modules::missing_modules;
pub use notebook_pod::of_notebook_pod;
use registry::Session;
pub use repository::Repository;
pub(crate) use repository::without_registry;

use crate::Result;
use crate::settings::{Architecture, Registry};

#[derive(Clone, Debug)]
pub struct Image {
    name: String,
    architecture: Architecture,
    base: Option<String>,
    /// The path and the text of a PEM file.
    ca_bundle: Option<(String, String)>,
    data: Vec<(String, PathBuf)>,
    programs: Vec<(String, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pushed {
    /// The image's reference, pinned by digest.
    pub reference: String,
    /// The compressed size of the image's layers, in bytes.
    pub size: u64,
    /// How many of those bytes had to be uploaded.
    pub uploaded: u64,
}

impl Image {
    /// An image with CA roots, `/tmp`, a working directory and a user, and nothing else.
    ///
    /// `name` is the last part of its repository's name.
    pub fn new(name: &str, architecture: Architecture) -> Self {
        let (data, programs) = (Vec::new(), Vec::new());
        Self { name: name.to_owned(), architecture, base: None, ca_bundle: None, data, programs }
    }

    /// Builds on the image `reference`, whose files, environment variables and CA roots are kept.
    pub fn base(mut self, reference: &str) -> Self {
        self.base = Some(reference.to_owned());
        self
    }

    /// Adds a PEM file at the absolute `path`: the public CA roots and the `own` DER certificates.
    pub fn ca_bundle(mut self, path: &str, own: Vec<Vec<u8>>) -> Self {
        self.ca_bundle = Some((path.to_owned(), layer::ca_roots(&own)));
        self
    }

    /// Adds the executable `source` at the absolute `path`. The first one is the entry point.
    pub fn file(mut self, path: &str, source: impl AsRef<Path>) -> Self {
        self.programs.push((path.to_owned(), source.as_ref().to_owned()));
        self
    }

    /// Adds the file or directory `source` at the absolute `path`, in a layer of its own.
    pub fn data(mut self, path: &str, source: impl AsRef<Path>) -> Self {
        self.data.push((path.to_owned(), source.as_ref().to_owned()));
        self
    }

    /// A reference under `localhost/` that changes with the content. No registry is contacted.
    pub fn local_reference(&self) -> Result<String> {
        // Only the digest is needed, and compressing the agent would be most of the time of `compile`.
        let assembled = Assembled::new(self, Base::default(), &self.layers(Compression::none())?);
        let content = format!("{:?} {}", self.base, assembled.digest());
        Ok(format!("localhost/{}:{}", self.name, tag(&layer::digest(content.as_bytes()))))
    }

    /// Pushes the image as `PREFIX/NAME`, including the base layers that `registry` lacks.
    pub async fn push(&self, registry: &Registry) -> Result<Pushed> {
        let repository = format!("{}/{}", registry.prefix, self.name);
        let target = Session::open(&repository, registry)?;
        target.log_in_to_push().await?;
        let source =
            self.base.as_ref().map(|base| Session::open_base(base, registry)).transpose()?;
        let mut uploaded = 0;
        let mut base = Base::default();
        if let Some(source) = source {
            base = source.pull_base(self.architecture).await?;
            user::make_numeric(&mut base, &source).await?;
            for layer in &base.layers {
                uploaded += target.copy_blob(&source, layer).await?;
            }
        }

        let layers = self.layers(Compression::new(3))?;
        for layer in &layers {
            uploaded += target.push_blob(&layer.descriptor, &layer.file).await?;
        }
        let assembled = Assembled::new(self, base, &layers);
        let digest = assembled.digest();
        // Registries garbage-collect untagged images.
        target.push_manifest(tag(&digest), &assembled).await?;
        Ok(Pushed { reference: format!("{repository}@{digest}"), size: assembled.size, uploaded })
    }

    fn layers(&self, compression: Compression) -> Result<Vec<Layer>> {
        let all = [layer::foundation(self.base.is_none())].into_iter().chain(self.entries()?);
        all.map(|entries| Layer::write(entries, compression)).collect()
    }

    /// The content of each added layer, ordered from the least to the most frequently changed.
    fn entries(&self) -> Result<Vec<Entries>> {
        let mut layers = Vec::new();
        if let Some((path, pem)) = self.ca_bundle.clone() {
            layers.push([(path, Content::Text(pem))].into());
        }
        for (path, source) in &self.data {
            layers.push(layer::tree(path, source)?);
        }
        for (path, source) in &self.programs {
            layers.push([(path.clone(), Content::Program(source.clone()))].into());
        }
        Ok(layers)
    }
}

/// Checks push access to `registry`, by uploading two bytes to its repository `kale-rs-doctor`.
pub async fn check_push(registry: &Registry) -> Result<()> {
    let session = Session::open(&format!("{}/kale-rs-doctor", registry.prefix), registry)?;
    session.log_in_to_push().await?;
    session.push_bytes(b"{}").await
}

fn tag(digest: &str) -> &str {
    &digest.trim_start_matches("sha256:")[..16]
}
