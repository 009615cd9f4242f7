//! `kale-rs run`

mod detach;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use kale_compiler::BuildOptions;
use kale_engines::local::{Local, descendants};
use kale_engines::record::{EngineKind, History, Record, Status};
use kale_engines::remote::{self, Submission};
use kale_pod::{Reason, Stop};
use serde_json::json;

use super::compile;
use crate::notebook::{Notebook, NotebookArgs};
use crate::options::{On, RunChoice, SettingFlags, file_name};
use crate::output::{self, Exit, Result};
use crate::progress::{Progress, Spinner};
use crate::{signals, summary};

type Parameters = BTreeMap<String, String>;

#[derive(clap::Args)]
pub struct Args {
    /// Where to run
    #[arg(long, value_name = "ENGINE", default_value = "local")]
    on: On,
    /// Set a parameter; may be repeated
    #[arg(short, long = "parameter", value_name = "NAME=VALUE", value_parser = assignment)]
    parameters: Vec<(String, String)>,
    /// Write the outcome as one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    events: crate::events::Flag,
    /// Return as soon as the run has started
    #[arg(short, long)]
    detach: bool,
    /// This process is the detached run with this id.
    #[arg(long, hide = true)]
    detached_as: Option<String>,
    /// The most steps that run at once on this machine [default: its cores, and at least 8]
    #[arg(long, value_name = "N")]
    parallel: Option<NonZero<usize>>,
    #[arg(long = "run_pipeline", hide = true, conflicts_with = "on")]
    run_pipeline: bool,
    /// Kale's flag, which a run implies.
    #[arg(long = "upload_pipeline", hide = true, requires = "run_pipeline")]
    _upload_pipeline: bool,
    #[arg(long = "output_path", hide = true, requires = "run_pipeline")]
    output_path: Option<PathBuf>,
    #[command(flatten)]
    notebook: NotebookArgs,
    #[command(flatten)]
    settings: SettingFlags,
}

impl Args {
    pub fn engine(&self) -> EngineKind {
        if self.run_pipeline { EngineKind::Kfp } else { self.on.into() }
    }

    fn new_record(&self, notebook: &Notebook, parameters: &Parameters) -> Record {
        let name = file_name(self.notebook.path());
        Record::new(notebook.pipeline.plan(), &name, self.engine(), parameters)
    }
}

pub fn assignment(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, such as epochs=3")?;
    Ok((name.into(), value.into()))
}

pub fn main(args: Args) -> Result {
    args.events.apply();
    let mut notebook = args.notebook.open();
    let mut begun = None;
    match execute(&args, &mut notebook, &mut begun) {
        Ok(run) => {
            summary::show(&run, notebook.pipeline.folder(), Some(&notebook), args.json)?;
            if args.detach || run.status == Status::Succeeded { Ok(()) } else { Err(Exit::Shown) }
        }
        Err(exit) if args.json => {
            let no_run = json!({"id": null, "status": Status::Failed, "metrics": {}, "steps": []});
            let mut document = begun.as_ref().map_or(no_run, summary::document);
            document["diagnostics"] = json!(notebook.shown);
            if let Exit::Error(message) = &exit {
                document["errors"] = json!([message]);
            }
            output::print_json(&document).and(Err(exit))
        }
        Err(exit) => Err(exit),
    }
}

/// `begun` gets a run that a cluster has, since that goes on even if this command fails.
fn execute(args: &Args, notebook: &mut Notebook, begun: &mut Option<Record>) -> Result<Record> {
    let is_local = args.engine() == EngineKind::Local;
    if args.parallel.is_some() && !is_local {
        return Err(Exit::Error("--parallel limits only a local run; leave it out".into()));
    }
    let parameters: Parameters = args.parameters.iter().cloned().collect();
    notebook.review(Vec::new())?;
    notebook.review(notebook.pipeline.check_parameters(&parameters))?;
    match is_local {
        true => on_this_machine(args, notebook, &parameters),
        false => super::block_on(on_a_cluster(args, notebook, &parameters, begun)),
    }
}

fn on_this_machine(args: &Args, notebook: &mut Notebook, given: &Parameters) -> Result<Record> {
    let program = notebook.build(&BuildOptions::default())?;
    // Only the build tells the type of a number that has no annotation.
    notebook.review(notebook.pipeline.check_parameters(given))?;

    let mut record = args.new_record(notebook, given);
    if let Some(id) = &args.detached_as {
        descendants::leave_session();
        record.id.clone_from(id);
    } else if args.detach {
        return detach::start(&History::of(notebook.pipeline.folder()), &record.id);
    }
    let stop = Arc::new(Stop::default());
    let to_stop = stop.clone();
    signals::on_interrupt(move || to_stop.request(Reason::Cancelled));
    descendants::adopt_orphans();
    let progress = Progress::new(&record, args.json);
    let local = Local {
        plan: notebook.pipeline.plan(),
        program: &program.executable,
        folder: notebook.pipeline.folder(),
        parameters: given,
        parallel: args.parallel,
        stop: &stop,
    };
    let run = local.run(record, &mut |run, event| progress.show(run, event));
    if stop.reason().is_some() {
        descendants::kill();
    }
    Ok(run?)
}

async fn on_a_cluster(
    args: &Args,
    notebook: &mut Notebook,
    parameters: &Parameters,
    begun: &mut Option<Record>,
) -> Result<Record> {
    let settings = notebook.settings(&args.settings)?;
    let engine = remote::connect(args.engine(), &settings).await?;
    engine.check(notebook.pipeline.plan()).await?;
    let (program, target) =
        compile::package(notebook, &settings, parameters, Some(args.engine()), true).await?;
    if let Some(folder) = &args.output_path {
        compile::write(notebook.pipeline.plan(), &program, &target, folder)?;
    }

    let (plan, folder) = (notebook.pipeline.plan(), notebook.pipeline.folder());
    let (history, record) = (History::of(folder), args.new_record(notebook, parameters));
    let id = &record.id.clone();
    // From here on Ctrl-C waits for the submission, so that no run starts without a record.
    let leave = signals::interrupt();
    let spinner = Spinner::new("Submitting");
    let submission = Submission { id, plan, target: &target, parameters };
    let note = &mut |text| spinner.note(text);
    let run = remote::start(&*engine, &history, record, &submission, note).await?;
    drop(spinner);
    let page = run.remote()?.url.as_ref().map(|url| format!(": {url}")).unwrap_or_default();
    output::status("Submitted", format_args!("run {id} to {}{page}", run.engine));
    if args.detach {
        return Ok(run);
    }

    let run = begun.insert(run);
    let progress = Progress::new(run, args.json);
    let observer = &mut |run: &_, event: &_| progress.show(run, event);
    remote::follow(&*engine, &history, run, true, observer, leave).await.map_err(|error| {
        let words = RunChoice::words(id, folder);
        Exit::Error(format!(
            "{error}\nThe run may go on: `kale-rs logs --follow {words}` finds it."
        ))
    })
}
