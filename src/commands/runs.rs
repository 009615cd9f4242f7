//! `kale-rs runs`

mod compare;
mod get;

use std::path::{Path, PathBuf};
use std::time::Duration;

use kale_engines::record::{Record, Status};
use kale_engines::remote;
use kale_engines::settings::Settings;
use serde_json::json;

use crate::options::{RunChoice, Scope, SettingFlags};
use crate::output::{self, Result};
use crate::summary;

/// How long a cluster may take to say where a run stands.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Subcommand)]
enum Verb {
    /// List a run's outputs, or write one to a file
    Get(Box<get::Args>),
    /// Show how two runs differ
    #[command(alias = "diff")]
    Compare(Box<compare::Args>),
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// A notebook, or a folder of notebooks
    #[arg(default_value = ".")]
    path: PathBuf,
    /// The most runs to list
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
        None => {}
    }
    let scope = Scope::of(&args.path)?;
    let (mut runs, total) = scope.newest(args.limit)?;
    refresh_all(&mut runs, &scope, &args.settings)?;
    if args.json {
        output::print_json(&json!({"runs": runs, "total": total}))?;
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

/// The run that `words` choose, with all that is known of it by now.
fn find_fresh(words: &str, folder: &Path, settings: &SettingFlags) -> Result<(Scope, Record)> {
    let (scope, mut run) = RunChoice::new(words, folder).find()?;
    refresh_all(std::slice::from_mut(&mut run), &scope, settings)?;
    if run.status == Status::Running {
        run = scope.history.retell(run, false, &mut |_, _| {})?;
    }
    Ok((scope, run))
}

/// Brings the records of those `runs` up to date whose end on a cluster has not been seen.
pub fn refresh_all(runs: &mut [Record], scope: &Scope, settings: &SettingFlags) -> Result {
    let is_open = |run: &&mut Record| run.status == Status::Running && run.remote.is_some();
    let open: Vec<&mut Record> = runs.iter_mut().filter(is_open).collect();
    if open.is_empty() {
        return Ok(());
    }
    let settings = settings.load(&scope.folder)?;
    super::block_on(async {
        futures::future::join_all(open.into_iter().map(|run| refresh(run, scope, &settings))).await;
        Ok(())
    })
}

/// Asks the cluster about a run whose end has not been seen, and records that end if it has come.
async fn refresh(run: &mut Record, scope: &Scope, settings: &Settings) {
    let ask = async {
        let engine = remote::reconnect(run, settings).await?;
        if engine.status(run).await? != Status::Running {
            let (silent, never) = (&mut |_: &_, _: &_| {}, std::future::pending());
            *run = remote::follow(&*engine, &scope.history, run, false, silent, never).await?;
        }
        kale_engines::Result::Ok(())
    };
    let cause = match tokio::time::timeout(PATIENCE, ask).await {
        Ok(Ok(())) => return,
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("its cluster has not answered in {} s", PATIENCE.as_secs()),
    };
    output::warning(format_args!("the run {} may have ended: {cause}", run.id));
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
        run.engine.to_string(),
        run.status.to_string(),
        summary::seconds(run).map_or("-".into(), output::duration),
        run.parameters.iter().map(parameter).collect::<Vec<_>>().join(" "),
        summary::metrics(run, "=").collect::<Vec<_>>().join(" "),
    ]
}
