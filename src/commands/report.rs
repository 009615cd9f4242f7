//! `kale-rs report`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kale_compiler::Pipeline;
use kale_engines::record::{Record, Status};
use kale_engines::report::{Report, RunLog, SweepReport, document_of};
use kale_engines::sweep::SweepRecord;

use super::run::sweeps;
use crate::options::{SettingFlags, Within, file_name};
use crate::output::{self, Exit, Result};
use crate::scope::{RunChoice, Scope, find_run, run_words};

/// A shorter part of an id is too likely to be meant for a run.
const SHORTEST_SWEEP_WORDS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The id of a run or a sweep, or a prefix or suffix; or a notebook, for its newest [default: the newest]
    #[arg(value_parser = run_words())]
    run: Option<String>,
    #[command(flatten)]
    within: Within,
    /// Write the notebook with its outputs, and not an HTML page
    #[arg(long)]
    ipynb: bool,
    /// The file to write, or - for standard output [default: PIPELINE-RUN.html or .ipynb]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingFlags,
}

/// What a report is about.
enum Subject {
    Run(Box<Record>),
    Sweep(String),
}

pub fn main(args: Args) -> Result {
    let is_notebook = |path: &PathBuf| path.extension().is_some_and(|end| end == "ipynb");
    let ipynb = args.ipynb || args.output.as_ref().is_some_and(is_notebook);
    let (scope, subject) = find(&args)?;
    let run = match subject {
        Subject::Run(run) => *run,
        Subject::Sweep(id) => {
            let sweep = read_sweep(&scope, &id, &args.settings)?;
            let first = sweep.first_trial();
            if !ipynb {
                return write(&args, &scope, first, &format!("{id}.html"), &sweep.page());
            }
            output::note(format_args!("this is the run {}, which ranks first in {id}", first.id));
            scope.history.load(&first.id)?
        }
    };

    let mut run_log = RunLog::default();
    let observer = &mut |_: &_, event: &_| run_log.add(event);
    let run = scope.replay(run, &args.settings, false, observer)?;
    if run.status == Status::Running {
        output::note(format_args!("the run {} has not ended; this is its report so far", run.id));
    }
    let notebook = scope.history.notebook_of(&run).map(|it| Pipeline::open(&it).into_document());
    let notebook = notebook.or_else(|| scope.history.bundle_of(&run).map(document_of));
    let report = Report::new(&run, &run_log, notebook);
    let (text, extension) =
        if ipynb { (report.notebook()?, "ipynb") } else { (report.page(), "html") };
    write(&args, &scope, &run, &format!("{}.{extension}", run.id), &text)
}

fn find(args: &Args) -> Result<(Scope, Subject)> {
    let words = args.run.as_deref();
    let path = args.within.path(words.map(Path::new));
    let id = words.filter(|_| !path.exists());
    let place = if id.is_some() { args.within.path(None) } else { path.clone() };
    sweeps::update_detached(&Scope::of(&place)?, &args.settings);
    let (scope, run) = match (find_run(words, &args.within, &args.settings), id) {
        (Ok((scope, run)), Some(_)) => return Ok((scope, Subject::Run(run.into()))),
        (Err(error), Some(id)) if id.len() >= SHORTEST_SWEEP_WORDS => {
            let scope = Scope::of(&args.within.path(None))?;
            let sweep = find_sweep(&scope, id)?.ok_or(error)?;
            return Ok((scope, Subject::Sweep(sweep)));
        }
        (newest, _) => newest?,
    };
    let notebook = path.is_file().then(|| file_name(&path));
    if let Some(notebook) = scope.history.request_after(&run, notebook.as_deref()) {
        let earlier = RunChoice::words(run.sweep.as_ref().unwrap_or(&run.id), &scope.folder);
        return Err(Exit::Error(format!(
            "the last run of {notebook} has no report: it did not compile, was refused, or has not \
             started yet; for the run before it, use `kale-rs report {earlier}`"
        )));
    }
    Ok((scope, run.sweep.clone().map_or(Subject::Run(run.into()), Subject::Sweep)))
}

/// The sweep whose id is, starts with or ends with `words`.
fn find_sweep(scope: &Scope, words: &str) -> Result<Option<String>> {
    let ids = scope.history.list()?.0.into_iter().filter_map(|run| run.sweep);
    let mut ids =
        BTreeSet::from_iter(ids.filter(|id| id.starts_with(words) || id.ends_with(words)));
    match ids.len() {
        0 | 1 => Ok(ids.pop_first()),
        count => Err(Exit::Error(format!("`{words}` fits {count} sweeps; give more of the id"))),
    }
}

fn read_sweep(scope: &Scope, id: &str, settings: &SettingFlags) -> Result<SweepReport> {
    let mut trials = scope.runs()?;
    // A resumed sweep keeps the earlier runs of the trials that were stopped early.
    let kept = SweepRecord::load(&scope.history, id).map(|it| it.state.trials).unwrap_or_default();
    let kept = BTreeSet::from_iter(kept.into_iter().filter_map(|trial| trial.run));
    trials.retain(|run| run.sweep.as_deref() == Some(id) || kept.contains(&run.id));
    let replaced = BTreeSet::from_iter(trials.iter().flat_map(|run| run.resumed.clone()));
    trials.retain(|run| !replaced.contains(&run.id));
    let with_curves = |trial: Record| {
        scope.replay(trial.clone(), settings, false, &mut |_, _| {}).unwrap_or_else(|exit| {
            if let Exit::Error(cause) = exit {
                output::warning(format_args!(
                    "the run {} is shown without curves: {cause}",
                    trial.id
                ));
            }
            trial
        })
    };
    let sweep = SweepReport::new(id, trials, with_curves)?;
    if sweep.is_running() {
        output::note(format_args!("{id} has not ended; this is its report so far"));
    }
    Ok(sweep)
}

/// By default, the file's name is that of the run's pipeline, followed by `end`.
fn write(args: &Args, scope: &Scope, run: &Record, end: &str, text: &str) -> Result {
    // A record is untrusted input, so its names must not lead to another directory.
    let name = run.pipeline.replace(|c: char| !c.is_alphanumeric(), "-");
    let file =
        args.output.clone().unwrap_or_else(|| format!("{name}-{}", end.replace('/', "-")).into());
    if output::is_stdout(&file) {
        return output::print(text);
    }
    output::spare_notebook(&file, &scope.folder.join(&run.notebook))?;
    std::fs::write(&file, text).map_err(kale_engines::Error::at(&file))?;
    output::print(&format!("{}\n", file.display()))
}
