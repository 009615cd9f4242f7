//! `kale-rs run`

mod detach;
mod katib;
mod launcher;
mod search;
mod sweep;
pub mod sweeps;
mod table;
mod trial;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::OnceLock;

use kale_engines::engine::{Notice, Parameters};
use kale_engines::record::{History, KFP_ENGINE, LOCAL_ENGINE, Record, Status};
use kale_process::descendants;
use kale_search::Sweep;
use serde_json::json;

use self::launcher::{Demand, Launcher};
use self::trial::Trial;
use crate::notebook::NotebookArgs;
use crate::options::{self, SettingFlags, assignment};
use crate::output::{self, Exit, Result};
use crate::progress::{Progress, Spinner};
use crate::scope::{RunChoice, run_words};
use crate::source::Source;
use crate::{signals, summary};

#[derive(clap::Args)]
pub struct Args {
    /// Where to run [default: local, or the engine of the resumed run]
    #[arg(long, value_name = "ENGINE", value_parser = options::engine())]
    on: Option<String>,
    /// Set a parameter; may be repeated
    #[arg(short, long = "parameter", value_name = "NAME=VALUE", value_parser = assignment)]
    parameters: Vec<(String, String)>,
    /// Resume the last run, or RUN or a sweep, with its parameters; rerun only what has changed
    #[arg(long, value_name = "RUN", num_args = 0..=1, require_equals = true)]
    #[arg(value_parser = run_words())]
    resume: Option<Option<String>>,
    /// Run only this step, on the inputs that the last run has stored
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// Reuse the results of any earlier run, for all steps but those tagged cache:disabled
    #[arg(long)]
    cache: bool,
    /// Ignore the notebook's cache:enabled tags and enable_caching
    #[arg(long, conflicts_with = "cache")]
    no_cache: bool,
    /// Write the outcome as one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    events: crate::events::Flag,
    /// Return as soon as the run or the sweep has started
    #[arg(short, long)]
    detach: bool,
    /// This process is the detached run or sweep with this id.
    #[arg(long, hide = true)]
    detached_as: Option<String>,
    /// Fail unless a store is set, since the kernel fetches its job's result from the store.
    #[arg(long, hide = true)]
    require_store: bool,
    /// The maximum number of concurrent local steps [default: the core count, at least 8]
    #[arg(long, value_name = "N")]
    parallel: Option<NonZero<usize>>,
    #[arg(long = "run_pipeline", hide = true, conflicts_with = "on")]
    run_pipeline: bool,
    /// Accepted for compatibility with Kale. A run always uploads its pipeline.
    #[arg(long = "upload_pipeline", hide = true, requires = "run_pipeline")]
    _upload_pipeline: bool,
    #[arg(long = "output_path", hide = true, requires = "run_pipeline")]
    output_path: Option<PathBuf>,
    #[command(flatten)]
    notebook: NotebookArgs,
    #[command(flatten)]
    settings: SettingFlags,
    #[command(flatten)]
    sweep: search::Args,
}

impl Args {
    /// The engine, if one is named.
    pub fn engine(&self) -> Option<&str> {
        self.run_pipeline.then_some(KFP_ENGINE).or(self.on.as_deref())
    }
}

pub fn main(args: Args) -> Result {
    args.events.apply();
    let (mut source, mut begun) = (None, None);
    let done =
        Source::open(&args.notebook).and_then(|it| execute(&args, source.insert(it), &mut begun));
    let notebook = source.as_ref().and_then(Source::notebook);
    match done {
        Ok(Done::Run(run))
            if notebook.is_some_and(|it| crate::python::learn_from(&run, it))
                && !(args.detach || args.detached_as.is_some() || args.step.is_some())
                && !crate::events::are_wanted() =>
        {
            let failures = run.steps.iter().filter_map(|step| step.failure.as_ref());
            let causes = failures.map(|it| (&it.step, it.message.split(". The next").next()));
            causes.for_each(|(step, it)| {
                output::note(format_args!("`{step}`: {}", it.unwrap_or("")))
            });
            output::status("Resuming", format_args!("run {} with a corrected plan", run.id));
            main(Args { resume: Some(Some(run.id.clone())), ..args })
        }
        Ok(Done::Run(run)) => {
            let folder = source.as_ref().expect("it has run").folder();
            summary::show(&run, folder, notebook, args.json)?;
            if args.detach || run.status == Status::Succeeded { Ok(()) } else { Err(Exit::Shown) }
        }
        Ok(Done::Sweep(Status::Succeeded | Status::Running)) => Ok(()),
        Ok(Done::Sweep(_)) => Err(Exit::Shown),
        Err(exit) if args.json => {
            let mut document =
                begun.as_ref().map_or_else(summary::Document::of_no_run, summary::document);
            document.fields["diagnostics"] = json!(notebook.map_or(&[][..], |it| &it.shown));
            if let Exit::Error(message) = &exit {
                document.fields["errors"] = json!([message]);
            }
            output::print_json(&document).and(Err(exit))
        }
        Err(exit) => Err(exit),
    }
}

enum Done {
    Run(Box<Record>),
    /// The sweep has already printed its table.
    Sweep(Status),
}

/// `begun` receives a run once it is submitted, since the run continues even if this command fails.
fn execute(args: &Args, source: &mut Source, begun: &mut Option<Record>) -> Result<Done> {
    let history = History::of(source.folder());
    let path = source.notebook().map_or(args.notebook.path(), |it| it.pipeline.path());
    history.note_request(&options::file_name(path));
    source.check(&Parameters::new())?;
    let plan = source.plan();
    if let Some(step) = args.step.as_ref().filter(|&it| plan.steps.iter().all(|s| s.name != *it)) {
        let names = Vec::from_iter(plan.steps.iter().map(|step| &*step.name)).join(", ");
        return Err(Exit::Error(format!("the pipeline has no step `{step}`; it has {names}")));
    }
    let (search, named) = search::of(args, source)?.unzip();
    let (sweep, named) = (search.map(Sweep::new), named.flatten());
    // A single run is like one trial that sweeps nothing.
    let (known, corners) = match &sweep {
        Some(Sweep { search, trials, .. }) => {
            (trials.iter().map(|trial| trial.values.clone()).collect(), search.corners())
        }
        None => (vec![Parameters::new()], vec![Parameters::new()]),
    };
    let earlier = trial::earlier_runs(args, source, &known, named.as_ref())?;
    let engine = args.engine().or(earlier.iter().flatten().map(|run| &*run.engine).next());
    let engine = engine.or(named.as_ref().map(|sweep| &*sweep.engine)).unwrap_or(LOCAL_ENGINE);
    if args.parallel.is_some() && engine != LOCAL_ENGINE {
        return Err(Exit::Error("--parallel limits only a local run; leave it out".into()));
    }
    let mut common = trial::kept_parameters(args, plan, &earlier, &known[0]);
    common.extend(args.parameters.iter().cloned());
    let with_common = |corner: Parameters| common.clone().into_iter().chain(corner).collect();
    let sets = Vec::from_iter(corners.into_iter().map(with_common));
    let resumes = earlier.iter().any(Option::is_some);

    let launcher =
        Launcher::new(args, source, engine, Demand { sets, resumes, is_sweep: sweep.is_some() })?;
    if let Some(sweep) = sweep {
        return sweep::run(&launcher, sweep, &common, &earlier).map(Done::Sweep);
    }
    let trial = &mut Trial::new(args, common, earlier[0].as_ref(), &history);
    let mut tasks = launcher.bundle.plan.tasks.iter();
    let only = args.step.as_ref().and_then(|step| tasks.find(|task| task.steps.contains(step)));
    trial.policy.only = only.map(|task| task.name.clone());
    let run = run_once(&launcher, trial, begun).map_err(|exit| match (exit, begun) {
        (Exit::Error(error), Some(run)) => {
            let words = RunChoice::words(&run.id, source.folder());
            Exit::Error(format!(
                "{error}\nThe run may still be running: `kale-rs logs --follow {words}` finds it."
            ))
        }
        (exit, _) => exit,
    });
    Ok(Done::Run(run?.into()))
}

fn run_once(launcher: &Launcher<'_>, trial: &Trial, begun: &mut Option<Record>) -> Result<Record> {
    let (args, mut record) = (launcher.args, launcher.record(trial));
    if let Some(id) = &args.detached_as {
        descendants::leave_session();
        record.id.clone_from(id);
    } else if args.detach && launcher.is_local {
        let mut run = detach::start(&record.id, || launcher.history.load(&record.id).ok())?;
        launcher.tracker.settle(&mut run);
        return Ok(run);
    }
    // From here on Ctrl-C waits for a submission, so that no run starts without a record.
    let (interrupt, progress) = (signals::interrupt(), OnceLock::new());
    descendants::adopt_orphans();
    let spinner = (!launcher.is_local).then(|| Spinner::new("Submitting"));
    let notify = &mut |notice: Notice<'_>| {
        let started = if let Notice::Started(run) = notice { Some(run) } else { None };
        spinner.as_ref().inspect(|spinner| spinner.show(notice));
        let Some(run) = started else { return };
        if let Some(remote) = &run.remote {
            let page = remote.url.as_ref().map(|url| format!(": {url}")).unwrap_or_default();
            output::status("Submitted", format_args!("run {} to {}{page}", run.id, run.engine));
            *begun = Some(run.clone());
        }
        if launcher.is_local || !args.detach {
            progress.get_or_init(|| Progress::new(run, args.json).without_replays());
        }
    };
    let observer =
        &mut |run: &_, event: &_| progress.get().map_or((), |it: &Progress| it.show(run, event));
    let run = launcher.run(trial, record, &interrupt, notify, observer);
    if launcher.is_local && !run.as_ref().is_ok_and(|run| run.status == Status::Succeeded) {
        descendants::kill();
    }
    run
}
