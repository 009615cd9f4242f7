//! `kale-rs runs blob`, with which the kernel fetches the result of a job on a cluster.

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
    let (scope, run) = scope::find_run(Some(&args.run), &args.within)?;
    let settings = args.settings.load(&scope.folder)?;
    crate::commands::block_on(async {
        let store = RunStore::of(&run, &settings, &mut crate::output::notice).await?;
        match store.copy(&args.key, &mut std::io::stdout()).await? {
            true => Ok(()),
            false => Err(Exit::Error(format!("the store has no `{}`", args.key))),
        }
    })
}
