//! Finds, downloads and checks the files of well-known data sets.
//!
//! This crate does not depend on tensors, so that the `kale-rs` command can use it to upload a data
//! set to a cluster's store. Every file, from any source, is checked against the SHA-256 of its
//! uncompressed content. The check makes plain HTTP safe here, so notebooks need not build a TLS
//! library.

#![warn(missing_docs)]

mod catalogue;
mod download;
mod places;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind, Read};

pub use catalogue::{FASHION_MNIST, MNIST, find};
pub use places::Places;
use sha2::{Digest, Sha256};

/// A data set of labelled images, in the IDX format.
#[derive(Debug)]
pub struct Dataset {
    /// The name of the data set's directory.
    pub name: &'static str,
    /// The base URLs of the gzipped files.
    mirrors: &'static [&'static str],
    /// The files to train on.
    pub train: Part,
    /// The files to test on.
    pub test: Part,
}

/// Images and their labels.
#[derive(Debug)]
pub struct Part {
    /// The pixels.
    pub images: DataFile,
    /// The class of each image.
    pub labels: DataFile,
}

/// One file of a [`Dataset`], uncompressed.
#[derive(Debug)]
pub struct DataFile {
    name: &'static str,
    length: usize,
    sha256: &'static str,
}

impl Dataset {
    fn files(&self) -> [&DataFile; 4] {
        [&self.train.images, &self.train.labels, &self.test.images, &self.test.labels]
    }
}

impl DataFile {
    /// Reads `source` and checks that its content has this file's SHA-256.
    fn read_checked(&self, source: impl Read) -> io::Result<Vec<u8>> {
        let mut content = Vec::with_capacity(self.length + 1);
        source.take(self.length as u64 + 1).read_to_end(&mut content)?;
        let sha256: String = kale_plan::digest::hex(&Sha256::digest(&content));
        if sha256 == self.sha256 {
            return Ok(content);
        }
        let message =
            format!("its content is not the published one, whose SHA-256 is {}", self.sha256);
        Err(io::Error::new(ErrorKind::InvalidData, message))
    }
}
