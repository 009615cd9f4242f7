//! Fetching a file from its publisher into the cache.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use flate2::read::GzDecoder;
use kale_core::storage::write_whole;

use crate::DataFile;

/// The longest that a server may take to accept a connection, or to send its next bytes.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Downloads `file` to `cached` from the first mirror that has the file. Concurrent processes wait
/// for a lock, and only the first downloads.
pub(crate) fn download_once(
    file: &DataFile,
    mirrors: &[String],
    cached: &Path,
) -> io::Result<Vec<u8>> {
    let lock_path = cached.with_added_extension("lock");
    let lock = fs::create_dir_all(cached.parent().unwrap_or(cached))
        .and_then(|()| File::create(&lock_path))
        .map_err(|error| {
            io::Error::other(format!("cannot write {}: {error}", lock_path.display()))
        })?;
    // Some network file systems have no locks. The worst case there is a second download.
    let _ = lock.lock();
    if let Some(content) = read_cached(file, cached) {
        return Ok(content);
    }
    let mut failures = Vec::new();
    for mirror in mirrors {
        let url = format!("{mirror}/{}.gz", file.name);
        eprintln!("downloading {url}");
        match fetch(file, &url) {
            Ok(content) => {
                return write_whole(cached, &mut |out| out.write_all(&content)).map(|()| content);
            }
            Err(error) => failures.push(format!("{url}: {error}")),
        }
    }
    Err(io::Error::other(failures.join("; ")))
}

/// The cached copy, unless it is missing or damaged.
pub(crate) fn read_cached(file: &DataFile, cached: &Path) -> Option<Vec<u8>> {
    file.read_checked(File::open(cached).ok()?).ok()
}

fn fetch(file: &DataFile, url: &str) -> io::Result<Vec<u8>> {
    let time_limit = Some(TIMEOUT);
    let request = ureq::get(url)
        .config()
        .timeout_resolve(time_limit)
        .timeout_connect(time_limit)
        .timeout_per_read(time_limit);
    let response = request.build().call().map_err(io::Error::other)?;
    file.read_checked(GzDecoder::new(response.into_body().into_reader()))
}
