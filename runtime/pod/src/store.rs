//! The program's mode in which a pod reads or tidies a store that the user's machine cannot reach.

use std::io::{self, Read};
use std::process::ExitCode;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kale_core::context::{Run, run_key};
use kale_core::storage::Storage;
use kale_tasks::reuse::forget_runs;

/// The mode's name. Its arguments are `read KEY OFFSET`, or `remove RUN…`.
pub const MODE: &str = "store";
/// The bytes that one `read` prints, as lines of base64. A node keeps 10 MiB of a pod's log.
pub const PIECE: u64 = 5 << 20;

pub(crate) fn main(args: &[String]) -> ExitCode {
    let done = Run::current().and_then(|run| match args {
        [verb, key, offset] if verb == "read" => {
            print(&*run.store, key, offset.parse().map_err(io::Error::other)?)
        }
        [verb, runs @ ..] if verb == "remove" => remove_runs(&*run.store, runs),
        _ => Err(io::Error::other("`store` takes `read` or `remove`")),
    });
    done.map_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn print(store: &dyn Storage, key: &str, offset: u64) -> io::Result<()> {
    let missing = || io::Error::other(format!("the store has no `{key}`"));
    let (mut blob, mut piece) = (store.read(key)?.ok_or_else(missing)?, Vec::new());
    io::copy(&mut blob.by_ref().take(offset), &mut io::sink())?;
    blob.take(PIECE).read_to_end(&mut piece)?;
    piece.chunks(9000).for_each(|line| println!("{}", BASE64_STANDARD.encode(line)));
    Ok(())
}

/// Removes all that these runs have in `store`, and what leads to it.
pub fn remove_runs(store: &dyn Storage, runs: &[String]) -> io::Result<()> {
    forget_runs(store, |run| runs.iter().any(|it| it == run))?;
    for run in runs.iter().filter(|run| !run.is_empty() && !run.contains(['/', '.'])) {
        store
            .list(run_key(run, "").trim_end_matches('/'))?
            .iter()
            .try_for_each(|it| store.remove(it))?;
    }
    Ok(())
}
