//! `kale-rs runs`

mod blob;
mod compare;
mod get;
mod send;
mod show;

use std::path::PathBuf;

use kale_engines::record::Record;
use serde_json::json;

use super::run::sweeps;
use crate::options::{SettingFlags, Within};
use crate::output::{self, Result};
use crate::scope::{self, Scope};
use crate::summary;

#[derive(clap::Subcommand)]
enum Verb {
    /// List a run's outputs, or write one to a file
    Get(Box<get::Args>),
    /// Show how two runs differ
    #[command(alias = "diff")]
    Compare(Box<compare::Args>),
    /// Send runs to MLflow
    Send(Box<send::Args>),
    #[command(hide = true)]
    Blob(Box<blob::Args>),
    #[command(hide = true)]
    Show(Box<show::Args>),
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// A notebook, or a directory of notebooks
    path: Option<PathBuf>,
    #[command(flatten)]
    within: Within,
    /// The maximum number of runs to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Do not ask clusters whether their unfinished runs have ended
    #[arg(long)]
    offline: bool,
    /// Write the records as one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    match args.verb {
        Some(Verb::Get(args)) => return get::main(*args),
        Some(Verb::Compare(args)) => return compare::main(*args),
        Some(Verb::Send(args)) => return send::main(*args),
        Some(Verb::Blob(args)) => return blob::main(*args),
        Some(Verb::Show(args)) => return show::main(*args),
        None => {}
    }
    let scope = Scope::of(&args.within.path(args.path.as_deref()))?;
    let mut detached = Default::default();
    if !args.offline {
        scope.import_scheduled(&args.settings, None);
        detached = sweeps::update_detached(&scope, &args.settings);
    }
    let (mut runs, total) = scope.newest(args.limit)?;
    if args.offline {
        for run in runs.iter_mut().filter(|run| run.remote.is_none()) {
            scope.refresh(std::slice::from_mut(run), &args.settings)?;
        }
    } else {
        scope.refresh(&mut runs, &args.settings)?;
        crate::tracking::catch_up(&scope.folder, &args.settings, None);
    }
    let sweeps = sweeps::list(&scope, detached, &runs, args.json);
    if args.json {
        let outlines = Vec::from_iter(runs.iter().map(summary::outline));
        output::print_json(&json!({"runs": outlines, "total": total, "sweeps": sweeps}))?;
    } else if total == 0 {
        output::note(scope.has_no_runs());
    } else {
        let head = ["RUN", "NOTEBOOK", "ON", "STATUS", "TIME", "PARAMETERS", "METRICS"];
        let rows = [head.map(String::from)].into_iter().chain(runs.iter().map(row));
        output::print(&output::table(&rows.collect::<Vec<_>>()))?;
    }
    if total > runs.len() {
        output::note(format_args!("these are {} of {total} runs; -n shows more", runs.len()));
    }
    Ok(())
}

/// The run that `words` select, with its record refreshed.
fn find_fresh(words: &str, within: &Within, settings: &SettingFlags) -> Result<(Scope, Record)> {
    let (scope, mut run) = scope::find_run(Some(words), within, settings)?;
    scope.refresh(std::slice::from_mut(&mut run), settings)?;
    Ok((scope, run))
}

fn row(run: &Record) -> [String; 7] {
    const LONGEST_VALUE: usize = 24;
    let parameter = |(name, text): (&String, &String)| {
        let text = text.escape_debug().to_string();
        format!("{name}={}", console::truncate_str(&text, LONGEST_VALUE, "…"))
    };
    [
        run.id.clone(),
        run.notebook.clone(),
        // A scheduled run's id does not show its date.
        match run.schedule {
            Some(_) => {
                format!("{}, scheduled {}", run.engine, run.started.strftime("%F %H:%M UTC"))
            }
            None => run.engine.clone(),
        },
        run.shown_status(),
        run.seconds().map_or("-".into(), output::duration),
        run.parameters.iter().map(parameter).collect::<Vec<_>>().join(" "),
        summary::metrics(run, "=").collect::<Vec<_>>().join(" "),
    ]
}
