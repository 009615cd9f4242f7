//! The mode in which a pod reads or cleans a store that the user's machine cannot reach.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use kale_core::context::{Run, run_key};
use kale_core::storage::Storage;
use kale_executor::cache::forget_runs;

/// The mode's name. Its arguments are `read KEY OFFSET`, `list PREFIX`, `remove RUN…` or `wait`.
pub const MODE: &str = "store";
const CHUNK: u64 = 1 << 20;

pub(crate) fn main(args: &[&str]) -> io::Result<()> {
    let store = &*Run::current()?.store;
    match args {
        ["read", key, offset] => {
            // Bypass `Stdout`, whose line buffering would scan the bytes for line breaks.
            let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            send(store, key, offset.parse().map_err(io::Error::other)?, &mut out)
        }
        ["list", prefix] => {
            store.list(prefix).map(|keys| keys.iter().for_each(|key| println!("{key}")))
        }
        ["remove", runs @ ..] => remove_runs(store, runs),
        // The pod's main process keeps the pod alive while other processes read.
        ["wait"] => loop {
            std::thread::park();
        },
        _ => Err(io::Error::other("`store` takes `read`, `list`, `remove` or `wait`")),
    }
}

/// Writes the blob in chunks. Each chunk is prefixed with its length, as a
/// big-endian `u32`. An empty chunk marks the blob as complete.
pub fn send(store: &dyn Storage, key: &str, offset: u64, out: &mut dyn Write) -> io::Result<()> {
    let missing = || io::Error::other(format!("the store has no `{key}`"));
    let (mut blob, mut chunk) = (store.read(key)?.ok_or_else(missing)?, Vec::new());
    io::copy(&mut blob.by_ref().take(offset), &mut io::sink())?;
    loop {
        chunk.clear();
        let length = blob.by_ref().take(CHUNK).read_to_end(&mut chunk)?;
        out.write_all(&(length as u32).to_be_bytes())?;
        out.write_all(&chunk)?;
        if length == 0 {
            return Ok(());
        }
    }
}

/// Removes all blobs of these runs from `store`, and the cache index entries that point to them.
pub fn remove_runs(store: &dyn Storage, runs: &[impl AsRef<str>]) -> io::Result<()> {
    let runs = Vec::from_iter(runs.iter().map(AsRef::as_ref));
    forget_runs(store, |run| runs.contains(&run))?;
    crate::schedule_index::forget(store, &runs)?;
    for run in runs.iter().filter(|run| !run.is_empty() && !run.contains(['/', '.'])) {
        store
            .list(run_key(run, "").trim_end_matches('/'))?
            .iter()
            .try_for_each(|it| store.remove(it))?;
    }
    Ok(())
}
