//! `kale-rs jobs`

use std::cmp::Reverse;
use std::path::PathBuf;

use kale_engines::jobs::{self, Job};
use serde_json::json;

use crate::options::{Scope, SettingFlags};
use crate::output::{self, Result};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    list: List,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the jobs, the newest first (the default)
    List(List),
    /// Show the lines of a job's workers
    Logs {
        /// The job's id or name
        job: String,
        /// Go on until the job has ended
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Stop a job's workers and remove it
    Delete {
        /// The job's id or name
        job: String,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(clap::Args)]
struct List {
    /// List the deleted jobs of local runs too
    #[arg(long)]
    all: bool,
    /// Write the jobs as one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
struct Place {
    /// The notebook's folder
    #[arg(long = "in", value_name = "FOLDER", default_value = ".")]
    folder: PathBuf,
    #[command(flatten)]
    settings: SettingFlags,
}

impl Place {
    /// A cluster that cannot be reached does not hide the local jobs.
    fn jobs(&self) -> Result<Vec<Job>> {
        let scope = Scope::of(&self.folder)?;
        let settings = self.settings.load(&scope.folder)?;
        let mut jobs = jobs::local(&scope.history, &scope.runs()?)?;
        match super::block_on(async { Ok(jobs::on_cluster(&settings).await) })? {
            Ok(on_cluster) => jobs.extend(on_cluster),
            Err(error) if jobs.is_empty() => return Err(error.into()),
            Err(error) => output::warning(format_args!("only local jobs are known: {error}")),
        }
        jobs.sort_by_key(|job| Reverse(job.started));
        Ok(jobs)
    }
}

pub fn main(args: Args) -> Result {
    match args.verb.unwrap_or(Verb::List(args.list)) {
        Verb::List(args) => list(&args),
        Verb::Logs { job, follow, place } => {
            let mut printed = Ok(());
            jobs::find(&place.jobs()?, &job)?.logs(follow, |line| {
                if printed.is_ok() {
                    printed = output::print(&format!("{line}\n"));
                }
            })?;
            printed
        }
        Verb::Delete { job, place } => {
            let jobs = place.jobs()?;
            let job = jobs::find(&jobs, &job)?;
            job.delete()?;
            output::status("Deleted", format_args!("the {} {}", job.kind, job.id));
            Ok(())
        }
    }
}

fn list(args: &List) -> Result {
    let mut jobs = args.place.jobs()?;
    jobs.retain(|job| args.all || !job.deleted);
    let (mut documents, mut rows) = (Vec::new(), Vec::new());
    for job in &jobs {
        let (Job { id, name, run, kind, workers, started, deleted, .. }, status) =
            (job, job.status()?);
        documents.push(json!({
            "id": id, "name": name, "run": run, "kind": kind, "workers": workers, "started": started,
            "status": status.word(), "reason": status.reason(), "deleted": deleted,
        }));
        let status = format!("{status}{}", if *deleted { " (deleted)" } else { "" });
        rows.push([
            id.clone(),
            name.clone(),
            run.clone(),
            kind.to_string(),
            workers.to_string(),
            status,
        ]);
    }
    if args.json {
        return output::print_json(&json!({"jobs": documents}));
    }
    if rows.is_empty() {
        output::note(if args.all {
            "there is no job"
        } else {
            "there is no job; --all lists deleted ones"
        });
        return Ok(());
    }
    rows.insert(0, ["JOB", "NAME", "RUN", "KIND", "WORKERS", "STATUS"].map(String::from));
    output::print(&output::table(&rows))
}
