//! Makes a corrected copy of candle's crates from the registry's source.
//!
//! For each crate, the folder `corrections` has the modules that are added, and an `edits.toml`
//! that connects them to candle's own code. A manifest names the copy in `[patch.crates-io]`, so
//! every crate of a build gets it. `docs/layers.md` lists what is corrected.

use std::path::Path;
use std::{fs, io};

use kale_core::storage::{at, update_file};
use sha2::{Digest, Sha256};

mod edits;
mod registry;

/// The version of candle that the corrections fit.
pub const VERSION: &str = "0.11.1";
/// The crates that every build corrects. Each one's copy is in a folder of its name.
pub const CRATES: [&str; 2] = ["candle-core", "candle-nn"];
/// The crate that only a CUDA build needs.
pub const KERNELS: &str = "candle-kernels";

/// Each file's path in `corrections`, and its text.
const CORRECTIONS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/corrections.rs"));
const EDITS: &str = "edits.toml";

/// Makes the copy in `folder`, unless it is there already. Cargo downloads the source if needed.
/// `runtime` is the path from a copied crate to the folder with kale-rs's runtime crates.
///
/// Only files that differ are written, so cargo rebuilds nothing without cause.
pub fn write(folder: &Path, runtime: &str, offline: bool) -> io::Result<()> {
    write_crates(&CRATES, &folder.join("corrections.sha256"), runtime, offline)
}

/// Like [`write`], for [`KERNELS`].
pub fn write_kernels(folder: &Path, offline: bool) -> io::Result<()> {
    write_crates(&[KERNELS], &folder.join("kernels.sha256"), "", offline)
}

/// Writes the copies beside `stamp`, which holds the digest of the corrections once they are
/// complete.
fn write_crates(names: &[&str], stamp: &Path, runtime: &str, offline: bool) -> io::Result<()> {
    let digest = sha256(format!("{CORRECTIONS:?}{runtime}").as_bytes());
    if fs::read_to_string(stamp).is_ok_and(|found| found == digest) {
        return Ok(());
    }
    update_file(stamp, b"")?;
    let sources = registry::sources(names, &stamp.with_file_name("download"), offline)?;
    for (name, source) in names.iter().zip(sources) {
        write_crate(name, &source, &stamp.with_file_name(name), runtime)?;
    }
    update_file(stamp, digest.as_bytes())
}

fn write_crate(name: &str, source: &Path, copy: &Path, runtime: &str) -> io::Result<()> {
    let mut edits = edits::Edits::new();
    for (path, text) in CORRECTIONS {
        match Path::new(path).strip_prefix(name) {
            Ok(path) if path == EDITS => edits = toml::from_str(text).map_err(io::Error::other)?,
            Ok(path) => update_file(&copy.join(path), text.as_bytes())?,
            Err(_) => {}
        }
    }
    let mut paths = vec![source.to_path_buf()];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(&path)? {
                paths.push(entry?.path());
            }
            continue;
        }
        let relative = path.strip_prefix(source).expect("it was found there");
        let with_runtime = |text: String| {
            text.replace("{runtime}", &runtime.replace('\\', "\\\\").replace('"', "\\\""))
                .into_bytes()
        };
        let content = match edits.remove(relative) {
            Some(file) => {
                fs::read_to_string(&path).and_then(|it| file.apply(&it)).map(with_runtime)
            }
            None => fs::read(&path),
        };
        update_file(&copy.join(relative), &content.map_err(|error| at(&path, error))?)?;
    }
    match edits.into_keys().next() {
        Some(missing) => Err(at(&source.join(missing), io::ErrorKind::NotFound.into())),
        None => Ok(()),
    }
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
