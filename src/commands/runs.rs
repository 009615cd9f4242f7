//! `kale-rs runs`

use std::path::PathBuf;
use std::time::Duration;

use kale_engines::record::{Record, Status};
use kale_engines::remote;
use kale_engines::settings::Settings;
use serde_json::json;

use crate::options::{Scope, SettingFlags};
use crate::output::{self, Result};
use crate::summary;

/// How long a cluster may take to say where a run stands.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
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
    let scope = Scope::of(&args.path)?;
    let mut runs = scope.runs()?;
    let total = runs.len();
    runs.truncate(args.limit);
    let mut open: Vec<&mut Record> = runs
        .iter_mut()
        .filter(|run| run.status == Status::Running && run.remote.is_some())
        .collect();
    if !open.is_empty() {
        let settings = args.settings.load(&scope.folder)?;
        super::block_on(async {
            let refreshes = open.iter_mut().map(|run| refresh(run, &scope, &settings));
            Ok(futures::future::join_all(refreshes).await)
        })?;
    }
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
