//! `kale-rs cancel`

use kale_engines::record::Status;
use kale_engines::remote;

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
    let (scope, mut run) = args.run.find()?;
    let was_running = run.status == Status::Running;
    if was_running && run.remote.is_some() {
        let settings = args.settings.load(&scope.folder)?;
        run = super::block_on(async {
            let engine = remote::reconnect(&run, &settings).await?;
            Ok(remote::cancel(&*engine, &scope.history, &run).await?)
        })?;
    } else if was_running {
        scope.history.cancel(&run.id)?;
        run = scope.history.load(&run.id)?;
    }
    if was_running && run.status == Status::Cancelled {
        output::status("Cancelled", format_args!("run {}", run.id));
    } else {
        output::note(format_args!("the run {} had already ended: {}", run.id, run.status));
    }
    if args.json {
        let run = scope.history.retell(run, false, &mut |_, _| {})?;
        output::print_json(&crate::summary::document(&run))?;
    }
    Ok(())
}
