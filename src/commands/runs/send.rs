//! `kale-rs runs send`

use kale_engines::record::{Delivery, Record, Status, Tracking};
use kale_engines::settings::{Mlflow, Settings};
use kale_engines::tracking::{self, Sender, Sent};
use kale_process::descendants;
use serde_json::json;

use crate::options::{SettingFlags, Within};
use crate::output::{self, Exit, Result, counted};
use crate::scope::{Scope, find_run, run_words};

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, or a prefix or suffix of it; or a notebook, for its newest run [default: the unsent runs]
    #[arg(value_parser = run_words())]
    run: Option<String>,
    /// Send every run of the directory, also those from before MLflow was set up
    #[arg(long, conflicts_with = "run")]
    all: bool,
    /// Stop trying to send these runs
    #[arg(long, conflicts_with_all = ["all", "json"])]
    discard: bool,
    /// Write the outcome as one JSON document
    #[arg(long)]
    json: bool,
    /// This process was started by another command, and outlives that command.
    #[arg(long, hide = true)]
    background: bool,
    #[command(flatten)]
    within: Within,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    if args.background {
        descendants::leave_session();
    }
    let (scope, chosen) = match &args.run {
        Some(words) => find_run(Some(words), &args.within, &args.settings)
            .map(|(scope, run)| (scope, Some(run)))?,
        None => (Scope::of(&args.within.path(None))?, None),
    };
    let runs = || match chosen {
        Some(run) => Ok(vec![run]),
        None if args.all => scope.runs(),
        None => Ok(tracking::unsent(&scope.history).collect()),
    };
    if args.discard {
        return discard(&scope, runs()?);
    }
    let unset = "no MLflow server is set; give `mlflow_uri` in kale.toml, or MLFLOW_TRACKING_URI";
    let mlflow = Mlflow::load(&scope.folder, &args.settings.0)?.ok_or(Exit::Error(unset.into()))?;
    let settings = || Settings::discover(&scope.folder, &args.settings.0);
    let sender = Sender::new(&scope.history, &mlflow, &settings)?;
    if args.background {
        return Ok(sender.persist()?);
    }

    let mut runs = runs()?;
    scope.refresh(&mut runs, &args.settings)?;
    let states = if runs.is_empty() { Vec::new() } else { sender.send(&runs)? };
    let mut outcomes = Vec::from_iter(runs.iter().map(|run| run.id.clone()).zip(states));
    for run in runs.iter().filter(|run| run.status == Status::Running) {
        output::note(format_args!("the run {} has not ended, so its results follow later", run.id));
    }
    let mut add = |name: &str, sent: kale_engines::Result<Sent>| {
        let mut state = Tracking { uri: mlflow.uri.clone(), ..Tracking::default() };
        match sent {
            Ok(Sent { url, omitted }) => {
                (state.status, state.url, state.omitted) = (Delivery::Sent, Some(url), omitted);
            }
            Err(error) => state.error = Some(error.to_string()),
        }
        outcomes.push((name.into(), state));
    };
    if args.run.is_none()
        && let Err(error) = sender.flush_store(&mut add)
    {
        output::warning(format_args!("more runs may wait in the store: {error}"));
    }
    show(&outcomes, args.json)
}

fn show(outcomes: &[(String, Tracking)], json: bool) -> Result {
    for (id, state) in outcomes {
        match (&state.error, &state.url) {
            (Some(error), _) => output::error(format_args!("the run {id} is not sent: {error}")),
            (None, url) => url.iter().for_each(|it| output::status("Sent", format!("{id}: {it}"))),
        }
        state.omitted.iter().for_each(output::warning);
    }
    if outcomes.is_empty() {
        output::note("no run waits to be sent");
    }
    if json {
        let runs = outcomes.iter().map(|(id, state)| json!({"id": id, "mlflow": state}));
        output::print_json(&json!({"runs": Vec::from_iter(runs)}))?;
    }
    if outcomes.iter().any(|(_, state)| state.error.is_some()) { Err(Exit::Shown) } else { Ok(()) }
}

fn discard(scope: &Scope, runs: Vec<Record>) -> Result {
    let mut count = 0;
    for run in runs {
        let Some(state) = run.mlflow.filter(|it| it.status == Delivery::Pending) else { continue };
        let state = Tracking { status: Delivery::Discarded, error: None, ..state };
        scope.history.save_tracking(&run.id, &state)?;
        count += 1;
    }
    output::status("Discarded", format_args!("what MLflow lacks of {}", counted(count, "run")));
    Ok(())
}
