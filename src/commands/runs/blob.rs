//! `kale-rs runs blob`, with which the kernel fetches the result of a job on a cluster.

use kale_engines::block_on;
use kale_engines::outputs::RunStore;

use crate::options::{SettingFlags, Within};
use crate::output::{Exit, Result};
use crate::scope;

#[derive(clap::Args)]
pub struct Args {
    run: String,
    /// The key, in the run's store, of what to write to standard output.
    key: String,
    #[command(flatten)]
    within: Within,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    let (scope, run) = scope::find_run(Some(&args.run), &args.within, &args.settings)?;
    let settings = args.settings.load(&scope.folder)?;
    let store = block_on(RunStore::of(&run, &settings, &mut crate::output::notice))?;
    match block_on(store.copy(&args.key, &mut std::io::stdout()))? {
        true => Ok(()),
        false => Err(Exit::Error(format!("the store has no `{}`", args.key))),
    }
}
