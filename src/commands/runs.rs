//! `kale-rs runs`

mod blob;
mod compare;
mod get;

use std::path::PathBuf;

use kale_engines::record::Record;
use serde_json::json;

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
    #[command(hide = true)]
    Blob(Box<blob::Args>),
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
        Some(Verb::Blob(args)) => return blob::main(*args),
        None => {}
    }
    let scope = Scope::of(&args.within.path(args.path.as_deref()))?;
    let (mut runs, total) = scope.newest(args.limit)?;
    scope.refresh(&mut runs, &args.settings)?;
    if args.json {
        let outlines = Vec::from_iter(runs.iter().map(summary::outline));
        output::print_json(&json!({"runs": outlines, "total": total}))?;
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
    let (scope, mut run) = scope::find_run(Some(words), within)?;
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
        run.engine.clone(),
        run.status.to_string(),
        run.seconds().map_or("-".into(), output::duration),
        run.parameters.iter().map(parameter).collect::<Vec<_>>().join(" "),
        summary::metrics(run, "=").collect::<Vec<_>>().join(" "),
    ]
}
