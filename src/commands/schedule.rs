//! `kale-rs schedule`

mod create;

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use kale_engines::block_on;
use kale_engines::engine::Parameters;
use kale_engines::record::{KFP_ENGINE, Record, Status};
use kale_engines::schedules::{self, Schedule};
use kale_engines::settings::Settings;
use serde_json::{Value, json};

use crate::options::{self, SettingFlags, Within, file_name};
use crate::output::{self, Exit, Result};
use crate::scope::Scope;

/// How many starts are shown.
const NEXT_STARTS: usize = 3;
/// How many runs get their outcome from the cluster before a deletion. Older runs have no objects.
const COLLECTED_RUNS: usize = 10;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    list: Place,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Have a cluster run a notebook at set times
    Create(Box<create::Args>),
    /// List the namespace's schedules (the default)
    List(Place),
    /// Start no more runs until the schedule is resumed
    Pause(Choice),
    /// Start runs again
    Resume(Choice),
    /// Delete a schedule; an active run continues, and all results stay
    Delete(Choice),
}

#[derive(clap::Args)]
struct Place {
    /// Look only at this engine [default: each engine that is set up]
    #[arg(long, value_name = "ENGINE", value_parser = options::engine())]
    on: Option<String>,
    /// Write the outcome as one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    within: Within,
    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(clap::Args)]
struct Choice {
    /// The schedule's name or id, or its notebook
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    schedule: String,
    #[command(flatten)]
    place: Place,
}

/// The schedules that a [`Place`] has.
struct Found {
    scope: Scope,
    settings: Settings,
    schedules: Vec<Schedule>,
}

impl Place {
    fn find(&self) -> Result<Found> {
        let scope = Scope::of(&self.within.path(None))?;
        let settings = self.settings.load(&scope.folder)?;
        let listed = schedules::list(self.on.as_deref(), &scope.history, &settings);
        let (schedules, mut errors) = block_on(listed);
        // An empty list must not pass for an answer.
        let fatal = if schedules.is_empty() { errors.pop() } else { None };
        errors.into_iter().for_each(output::warning);
        if let Some(error) = fatal {
            return Err(error.into());
        }
        scope.adopt(&schedules, None);
        Ok(Found { scope, settings, schedules })
    }
}

impl Choice {
    fn find(&self) -> Result<(Found, Schedule)> {
        let (found, words) = (self.place.find()?, &self.schedule);
        let notebook = file_name(&PathBuf::from(words));
        let fits = |it: &&Schedule| {
            it.summary.name() == words || it.summary.id == *words || it.summary.notebook == notebook
        };
        let schedule = match Vec::from_iter(found.schedules.iter().filter(fits))[..] {
            [schedule] => schedule.clone(),
            [] => {
                return Err(Exit::Error(format!(
                    "there is no schedule `{words}`; `kale-rs schedule list` shows those that exist"
                )));
            }
            ref all => {
                let ids = all.iter().map(|it| format!("{} on {}", it.summary.id, it.engine));
                let ids = Vec::from_iter(ids).join(", ");
                return Err(Exit::Error(format!("`{words}` fits {ids}; give one of those ids")));
            }
        };
        Ok((found, schedule))
    }
}

pub fn main(args: Args) -> Result {
    match args.verb.unwrap_or(Verb::List(args.list)) {
        Verb::Create(args) => create::main(&args),
        Verb::List(place) => list(&place),
        Verb::Pause(choice) => set_paused(&choice, true),
        Verb::Resume(choice) => set_paused(&choice, false),
        Verb::Delete(choice) => delete(&choice),
    }
}

impl Found {
    /// The recorded runs of all schedules, newest first.
    fn runs(&self) -> Result<Vec<Record>> {
        let warnings = block_on(schedules::import(&self.scope.history, &self.settings, None));
        warnings.into_iter().for_each(output::warning);
        self.scope.runs()
    }

    fn parameters(&self, schedule: &Schedule) -> Option<Parameters> {
        block_on(schedule.parameters(&self.scope.history, &self.settings))
    }
}

fn runs_of<'a>(schedule: &'a Schedule, runs: &'a [Record]) -> impl Iterator<Item = &'a Record> {
    runs.iter().filter(|run| run.schedule.is_some() && run.id.starts_with(&schedule.summary.id))
}

fn document(schedule: &Schedule, parameters: Option<Parameters>) -> Value {
    let Schedule { summary, engine, remote, may_overlap, problem, .. } = schedule;
    json!({
        "name": summary.name(), "id": summary.id, "engine": engine, "notebook": summary.notebook,
        "cron": summary.cron, "timezone": summary.timezone, "status": status(schedule),
        "next": schedule.next(NEXT_STARTS), "overlap": may_overlap, "parameters": parameters,
        "namespace": remote.namespace, "url": remote.url, "problem": problem,
    })
}

fn status(schedule: &Schedule) -> &'static str {
    if schedule.is_paused { "paused" } else { "active" }
}

/// The next `count` starts, on the schedule's clock.
fn next_starts(schedule: &Schedule, count: usize) -> Option<String> {
    let (_, zone) = schedule.summary.timing()?;
    let times = Vec::from_iter(schedule.next(count).into_iter().map(|time| zone.show(time)));
    (!times.is_empty()).then(|| times.join(", "))
}

fn list(place: &Place) -> Result {
    let found = place.find()?;
    let runs = found.runs()?;
    let head = ["NAME", "NOTEBOOK", "ON", "CRON", "TIME ZONE", "NEXT", "LAST RUN"];
    let (mut rows, mut documents) = (vec![head.map(String::from)], Vec::new());
    for schedule in &found.schedules {
        let (summary, mut last) = (&schedule.summary, runs_of(schedule, &runs).next().cloned());
        found.scope.refresh(last.as_mut_slice(), &place.settings)?;
        if let Some(problem) = &schedule.problem {
            output::warning(format_args!("the schedule `{}`: {problem}", summary.name()));
        }
        if place.json {
            let mut document = document(schedule, found.parameters(schedule));
            document["last_run"] = json!(last.as_ref().map(crate::summary::outline));
            documents.push(document);
        }
        let row = [
            summary.name().into(),
            summary.notebook.clone(),
            schedule.engine.clone(),
            summary.cron.clone(),
            summary.timezone.clone(),
            next_starts(schedule, 1).unwrap_or(status(schedule).into()),
            last.map_or("-".into(), |run| format!("{} {}", run.id, run.status)),
        ];
        rows.push(row.map(|text| text.replace(char::is_control, " ")));
    }
    if place.json {
        output::print_json(&json!({"schedules": documents}))
    } else if found.schedules.is_empty() {
        output::note("there is no schedule; `kale-rs schedule create` makes one");
        Ok(())
    } else {
        output::print(&output::table(&rows))
    }
}

fn set_paused(choice: &Choice, is_paused: bool) -> Result {
    let (found, mut schedule) = choice.find()?;
    let was_paused = schedule.is_paused;
    block_on(schedule.set_paused(is_paused, &found.settings))?;
    let verb = if is_paused { "Paused" } else { "Resumed" };
    output::status(verb, format_args!("the schedule `{}`", schedule.summary.name()));
    next_starts(&schedule, NEXT_STARTS).into_iter().for_each(|it| output::status("Next", it));
    if was_paused && !is_paused && schedule.engine == KFP_ENGINE {
        output::note("if a run was due during the pause, Kubeflow Pipelines starts one run now");
    }
    match choice.place.json {
        true => output::print_json(&document(&schedule, found.parameters(&schedule))),
        false => Ok(()),
    }
}

fn delete(choice: &Choice) -> Result {
    let (found, schedule) = choice.find()?;
    let mut document = document(&schedule, found.parameters(&schedule));
    // The objects of the runs that have ended go with the schedule.
    let mut recent =
        Vec::from_iter(runs_of(&schedule, &found.runs()?).take(COLLECTED_RUNS).cloned());
    found.scope.refresh(&mut recent, &choice.place.settings)?;
    block_on(schedule.delete(&found.settings))?;
    output::status("Deleted", format_args!("the schedule `{}`", schedule.summary.name()));
    for run in runs_of(&schedule, &found.runs()?).take(COLLECTED_RUNS) {
        if run.status == Status::Running {
            output::note(format_args!(
                "the run {0} continues; `kale-rs cancel {0}` stops it",
                run.id
            ));
        }
    }
    (document["status"], document["next"]) = (json!("deleted"), json!([]));
    if choice.place.json { output::print_json(&document) } else { Ok(()) }
}
