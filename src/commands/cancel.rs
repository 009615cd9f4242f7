//! `kale-rs cancel`

use kale_engines::record::Status;

use super::run::sweeps;
use crate::options::SettingFlags;
use crate::output::{self, Result};
use crate::scope::RunChoice;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunChoice,
    /// Write the run as one JSON document, as `run --json` does
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    if let Some((scope, sweep)) = sweeps::select(&args.run, &args.settings)? {
        return sweeps::cancel(&scope, &sweep, &args.settings, args.json);
    }
    let (scope, mut run) = args.run.find_to_stop(&args.settings)?;
    let was_running = run.status == Status::Running;
    if was_running {
        run = scope.engine(&run, &args.settings)?.cancel(&scope.history, &run)?;
    }
    crate::tracking::catch_up(&scope.folder, &args.settings, Some(&mut run));
    if was_running && run.status == Status::Cancelled {
        output::status("Cancelled", format_args!("run {}", run.id));
    } else {
        output::note(format_args!("the run {} had already ended: {}", run.id, run.status));
    }
    if args.json {
        let run = scope.history.replay(run, false, &mut |_, _| {})?;
        output::print_json(&crate::summary::document(&run))?;
    }
    Ok(())
}
