//! `kale-rs logs`

use kale_engines::record::{Record, Status};
use kale_plan::{Event, Part};

use super::run::sweeps;
use crate::options::SettingFlags;
use crate::output::{Exit, Result};
use crate::progress::Progress;
use crate::scope::RunChoice;
use crate::summary;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunChoice,
    /// Follow the logs until the run has ended, and fail unless the run succeeds
    #[arg(short, long)]
    follow: bool,
    /// Show only this step's lines, or one element's, as in validate[3]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// Write the run as one JSON document, as `run --json` does
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    events: crate::events::Flag,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    args.events.apply();
    if let Some((scope, sweep)) = sweeps::select(&args.run, &args.settings)? {
        if args.step.is_some() {
            return Err(Exit::Error("--step needs one run; name one of the sweep's trials".into()));
        }
        return sweeps::logs(&scope, sweep, &args.settings, args.follow, args.json);
    }
    let (scope, run) = args.run.find(&args.settings)?;
    let names: Vec<&str> = run.steps.iter().map(|step| &*step.name).collect();
    if let Some(step) = args.step.as_ref().filter(|step| !names.contains(&Part::of(step).0)) {
        let (id, names) = (&run.id, names.join(", "));
        return Err(Exit::Error(format!("the run {id} has no step `{step}`; it has {names}")));
    }
    let progress = Progress::new(&run, args.json);
    let observer = &mut |run: &Record, event: &Event| {
        let is_of = |step| event.step().is_some_and(|it| it == step || Part::of(it).0 == step);
        if args.step.as_deref().is_none_or(is_of) {
            progress.show(run, event);
        }
    };
    let mut run = scope.replay(run, &args.settings, args.follow, observer)?;
    drop(progress);
    crate::tracking::catch_up(&scope.folder, &args.settings, Some(&mut run));
    summary::show(&run, &scope.folder, None, args.json)?;
    if args.follow && run.status != Status::Succeeded { Err(Exit::Shown) } else { Ok(()) }
}
