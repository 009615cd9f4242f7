//! Images, written and pushed without Docker.
//!
//! The same files give the same digest on any machine at any time. A registry is sent only the
//! layers that it lacks, which after an edit to a notebook is the program's alone.

mod fault;
mod layer;
mod login;
mod manifest;
mod registry;
#[cfg(test)]
mod tests;
mod user;

use std::io;
use std::path::{Path, PathBuf};

pub use kale_pod::conventions::USER;
use layer::{Content, Layer};
pub use login::{PullSecrets, registry_of};
use manifest::{Assembled, Base};
use registry::Session;

use crate::settings::{Architecture, Registry};

/// An image that cannot be made or pushed.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    /// A file that goes in the image cannot be read.
    #[error("{} cannot be put in an image: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
    /// A layer cannot be kept on this machine until it is uploaded.
    #[error("a layer cannot be written in {}: {cause}; TMPDIR chooses the folder", folder.display())]
    Temporary {
        /// The folder for temporary files.
        folder: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
    /// A name is not that of an image, or the image is not one to build on.
    #[error("the image `{reference}` cannot be used: {cause}")]
    Unusable {
        /// The name as given.
        reference: String,
        /// Why, and what to do.
        cause: String,
    },
    /// A registry cannot be reached, or has refused.
    #[error("the registry {host} {cause}")]
    Registry {
        /// Its host and port.
        host: String,
        /// What happened, and what to do.
        cause: String,
    },
}

impl ImageError {
    /// A layer's temporary file cannot be written.
    fn temporary(cause: io::Error) -> Self {
        Self::Temporary { folder: std::env::temp_dir(), cause }
    }
}

/// What an image is to hold.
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

/// An image that a registry now holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pushed {
    /// Its name, pinned by digest.
    pub reference: String,
    /// The compressed size of its layers, in bytes.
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

    /// Builds on the image `reference`, whose files, variables and CA roots are kept.
    pub fn base(mut self, reference: &str) -> Self {
        self.base = Some(reference.to_owned());
        self
    }

    /// Adds a PEM file at the absolute `path`, with the public CA roots and these `own`, in DER.
    pub fn ca_bundle(mut self, path: &str, own: Vec<Vec<u8>>) -> Self {
        self.ca_bundle = Some((path.to_owned(), layer::ca_roots(&own)));
        self
    }

    /// Adds the executable `source` at the absolute `path`. The first one is the entry point.
    pub fn file(mut self, path: &str, source: impl AsRef<Path>) -> Self {
        self.programs.push((path.to_owned(), source.as_ref().to_owned()));
        self
    }

    /// Adds the file or folder `source` at the absolute `path`, in a layer of its own.
    pub fn data(mut self, path: &str, source: impl AsRef<Path>) -> Self {
        self.data.push((path.to_owned(), source.as_ref().to_owned()));
        self
    }

    /// A name under `localhost/` that changes with the content. No registry is asked.
    pub fn local_reference(&self) -> Result<String, ImageError> {
        let assembled = Assembled::new(self, Base::default(), &self.layers()?);
        let content = format!("{:?} {}", self.base, assembled.digest());
        Ok(format!("localhost/{}:{}", self.name, tag(&layer::digest(content.as_bytes()))))
    }

    /// Pushes the image as `PREFIX/NAME`, with what `registry` lacks of its base.
    pub async fn push(&self, registry: &Registry) -> Result<Pushed, ImageError> {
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

        let layers = self.layers()?;
        for layer in &layers {
            uploaded += target.push_blob(&layer.descriptor, &layer.file).await?;
        }
        let assembled = Assembled::new(self, base, &layers);
        let digest = assembled.digest();
        // Registries collect images that have no tag.
        target.push_manifest(tag(&digest), &assembled).await?;
        Ok(Pushed { reference: format!("{repository}@{digest}"), size: assembled.size, uploaded })
    }

    /// The layers, those that change least coming first.
    fn layers(&self) -> Result<Vec<Layer>, ImageError> {
        let mut layers = vec![Layer::write(layer::foundation(self.base.is_none()))?];
        if let Some((path, pem)) = self.ca_bundle.clone() {
            layers.push(Layer::write([(path, Content::Text(pem))].into())?);
        }
        for (path, source) in &self.data {
            layers.push(Layer::write(layer::tree(path, source)?)?);
        }
        for (path, source) in &self.programs {
            layers.push(Layer::write([(path.clone(), Content::Program(source.clone()))].into())?);
        }
        Ok(layers)
    }
}

/// Checks that `registry` can be pushed to, with two bytes in its repository `kale-rs-doctor`.
pub async fn check_push(registry: &Registry) -> Result<(), ImageError> {
    let session = Session::open(&format!("{}/kale-rs-doctor", registry.prefix), registry)?;
    session.log_in_to_push().await?;
    session.push_bytes(b"{}").await
}

fn tag(digest: &str) -> &str {
    &digest.trim_start_matches("sha256:")[..16]
}
