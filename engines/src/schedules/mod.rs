//! Pipelines that a cluster starts at set times.
//!
//! Each engine has an object of its own for that, which repeats the manifest of a single run.

pub(crate) mod config_maps;
mod cron;
mod import;
mod known;
mod model;
mod template;
#[cfg(test)]
mod tests;
mod zone;

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use kale_agent::schedule_index;
use kale_plan::Plan;
use serde_json::Value;

use self::config_maps::ConfigMaps;
pub use self::cron::Cron;
pub use self::import::import;
use self::known::Known;
pub(crate) use self::model::{Draft, Firing, REVISION_LABEL, SCHEDULE_LABEL, Scheduler};
pub use self::model::{LONGEST_NAME, Request, Schedule, Summary};
use self::template::Template;
pub use self::zone::Zone;
use crate::cluster::cron::{CronObjects, Kind};
use crate::kfp::{Kfp, recurring};
use crate::manifest::Colocation;
use crate::orchestrator::Submission;
use crate::record::{History, KFP_ENGINE, LOCAL_ENGINE, Record};
use crate::remote::{self, within};
use crate::settings::{Settings, Store};
use crate::{Error, Result, connect, kinds};

const QUERY_TIMEOUT: Duration = Duration::from_secs(15);

/// The error for an engine that has no schedules.
pub fn needs_a_cluster() -> Error {
    Error::new(
        "only a cluster can keep a schedule, since this machine may be off when a run is due; use \
         `--on kubernetes`, `--on argo` or `--on kfp`, or have this machine's cron or a systemd \
         timer start `kale-rs run NOTEBOOK`",
    )
}

async fn connect(engine: &str, settings: &Settings) -> Result<Box<dyn Scheduler>> {
    Ok(match Kind::of(engine) {
        Some(kind) => Box::new(CronObjects::connect(kind, settings).await?),
        None if engine == KFP_ENGINE => Box::new(Kfp::new(settings)?),
        None => return Err(needs_a_cluster()),
    })
}

/// Connects to the engine of `schedule`, even if the settings now name another cluster.
async fn reconnect(
    schedule: &Schedule,
    settings: &Settings,
) -> Result<(Box<dyn Scheduler>, Settings)> {
    let what = format!("the schedule `{}`", schedule.summary.name());
    let settings = remote::settings_at(&schedule.remote, &what, settings)?;
    Ok((connect(&schedule.engine, &settings).await?, settings))
}

async fn list_of(scheduler: &dyn Scheduler, settings: &Settings) -> Result<Vec<Schedule>> {
    let mut all = within(QUERY_TIMEOUT, scheduler.list()).await?;
    let context = settings.context.clone().or_else(remote::current_context);
    all.iter_mut().for_each(|it| it.remote.context.clone_from(&context));
    Ok(all)
}

/// The schedules of `engine`, or of every engine that is set up, with those that `history` knows
/// elsewhere. Also returns an error for each engine that has not answered.
pub async fn list(
    engine: Option<&str>,
    history: &History,
    settings: &Settings,
) -> (Vec<Schedule>, Vec<Error>) {
    let is_chosen = |name: &str| engine.map_or(name != LOCAL_ENGINE, |it| it == name);
    let of_engine = async |name: &str| match connect(name, settings).await {
        // In a pod, KFP has a default address, at which a user with no token is not expected.
        Ok(scheduler) => match list_of(&*scheduler, settings).await {
            Err(_) if engine.is_none() && name == KFP_ENGINE && lacks_token(settings) => None,
            listed => Some(listed.map_err(|error| Error::new(format!("--on {name}: {error}")))),
        },
        Err(error) => engine.map(|_| Err(error)),
    };
    let names = kinds::all().map(|(name, _)| name).filter(|name| is_chosen(name));
    let answers = Vec::from_iter(join_all(names.map(of_engine)).await.into_iter().flatten());
    let (mut found, mut errors, mut is_set_up) = (Vec::new(), Vec::new(), !answers.is_empty());
    for answer in answers {
        answer.map_or_else(|error| errors.push(error), |all| found.extend(all));
    }
    for Known { schedule, .. } in Known::all(history) {
        let is_it = |it: &Schedule| it.summary.id == schedule.summary.id;
        if is_chosen(&schedule.engine) && !found.iter().any(is_it) {
            is_set_up = true;
            let ask = async {
                let (scheduler, settings) = reconnect(&schedule, settings).await?;
                list_of(&*scheduler, &settings).await
            };
            match ask.await {
                Ok(all) => found.extend(all.into_iter().filter(is_it)),
                Err(error) if errors.is_empty() => errors.push(error),
                Err(_) => {}
            }
        }
    }
    if !is_set_up {
        errors
            .push(Error::new("no cluster is set up, so there is no schedule; run `kale-rs init`"));
    }
    found.sort_by(|a, b| (a.summary.name(), &a.engine).cmp(&(b.summary.name(), &b.engine)));
    (found, errors)
}

fn lacks_token(settings: &Settings) -> bool {
    settings.own_pod.is_some() && !settings.kfp.login.is_set()
}

/// Checks, before the slow build, that `request` can be met, and finds the schedule it replaces.
pub async fn check(
    engine: &str,
    request: &mut Request,
    may_replace: bool,
    plan: &Plan,
    settings: &Settings,
) -> Result<()> {
    settings.required_store()?;
    let scheduler = connect(engine, settings).await?;
    let all = list_of(&*scheduler, settings).await?;
    request.replaces = all.into_iter().find(|it| it.summary.name() == request.name);
    if let (Some(Schedule { summary, .. }), false) = (&request.replaces, may_replace) {
        return Err(Error::new(format!(
            "the schedule `{}` exists, and runs {} at \"{}\"; give --replace to change it, or \
             --name for a second schedule",
            request.name, summary.notebook, summary.cron
        )));
    }
    scheduler.check(request, plan).await
}

fn draft<'a>(request: &'a Request, notebook: &str, run: &Submission<'a>) -> Draft<'a> {
    let (summary, mut target) = (Summary::new(request, notebook), run.target.clone());
    let origin = format!("{}/{}", summary.id, summary.revision);
    target.variables.insert(schedule_index::VARIABLE.into(), origin);
    Draft { summary, request, plan: run.plan, target, parameters: run.parameters }
}

/// What [`create`] would send to the engine of `record`.
pub fn manifests(request: &Request, record: &Record, run: &Submission<'_>) -> Result<Vec<Value>> {
    let draft = draft(request, &record.notebook, run);
    match Kind::of(&record.engine) {
        Some(kind) => kind.objects(&draft),
        None => recurring::requests(&draft, &recurring::pipeline(&draft)?),
    }
}

/// Creates or replaces a schedule that repeats `run`, whose record would be `record`.
pub async fn create(
    request: &Request,
    record: &Record,
    run: &Submission<'_>,
    history: &History,
    settings: &Settings,
    note: &mut dyn FnMut(String),
) -> Result<Schedule> {
    let scheduler = connect(&record.engine, settings).await?;
    let (draft, began) = (draft(request, &record.notebook, run), Timestamp::now());
    let (id, revision) = (&draft.summary.id, &draft.summary.revision);
    if let Some(Colocation::Node { name, .. }) = &run.target.colocation {
        note(format!(
            "warning: every run will need the node {name}, which has a ReadWriteOnce claim now; \
             replace the schedule if the claim moves, or use a ReadWriteMany claim"
        ));
    }
    if let Some(old) = request.replaces.as_ref().map(|old| Known::of(history, old)) {
        // Under KFP, the old revision's runs are easiest to find while that revision exists.
        let _ = import::import_one(history, old, settings, None).await;
    }
    let beside = &beside_pods(&record.engine, settings);
    Template::publish(&draft.summary, record, beside, note).await?;
    let put = scheduler.put(&draft, note).await;
    // A request may have taken effect although its response was lost.
    let listed = list_of(&*scheduler, settings).await;
    let maps = config_maps_of(&record.engine, beside).await;
    let created = match listed.map(|all| all.into_iter().find(|it| it.summary == draft.summary)) {
        Ok(Some(created)) => created,
        Ok(None) => {
            if let Some(maps) = &maps {
                let _ = maps.delete(id, Some(revision)).await;
            }
            return put.and(Err(Error::new("the schedule was deleted as soon as it was created")));
        }
        Err(error) => {
            return put.and(Err(Error::new(format!("the schedule has been created, but {error}"))));
        }
    };
    let pruned = match &maps {
        Some(maps) => maps.prune(id).await,
        None => Ok(()),
    };
    let mut known = Known::of(history, &created);
    if request.replaces.is_none() {
        known.complete_until = Some(began);
    }
    let kept = Template::of(&draft.summary).keep(record, history).and(known.save(history));
    for error in [put, pruned, kept].into_iter().filter_map(Result::err) {
        note(format!("warning: the schedule has been created, but {error}"));
    }
    Ok(created)
}

/// `settings`, with the namespace in which the pods of `engine` run.
fn beside_pods(engine: &str, settings: &Settings) -> Settings {
    let of_kfp = Kfp::new(settings).ok().filter(|_| engine == KFP_ENGINE);
    let namespace = of_kfp.map(|kfp| kfp.pod_namespace()).or(settings.namespace.clone());
    Settings { namespace, ..settings.clone() }
}

/// Access to the schedule's ConfigMaps, if it has any.
async fn config_maps_of(engine: &str, settings: &Settings) -> Option<ConfigMaps> {
    let is_claim = matches!(settings.store, Some(Store::Volume { .. }));
    (is_claim || Kind::of(engine) == Some(Kind::CronJob)).then_some(())?;
    Some(ConfigMaps::of(&connect::kubernetes(settings).await.ok()?))
}

/// Whether `history` gets the runs of any schedule.
pub fn has_any(history: &History) -> bool {
    !Known::all(history).is_empty()
}

impl Schedule {
    /// From now on, [`import`] gives the schedule's runs to `history`.
    pub fn add_to(&self, history: &History) -> Result<()> {
        Known::of(history, self).save(history)
    }

    /// The value of each parameter, unless the schedule's template cannot be read.
    pub async fn parameters(
        &self,
        history: &History,
        settings: &Settings,
    ) -> Option<crate::engine::Parameters> {
        let (_, settings) = reconnect(self, settings).await.ok()?;
        Some(Template::of(&self.summary).load(history, &settings).await.ok()??.parameters)
    }

    pub async fn set_paused(&mut self, is_paused: bool, settings: &Settings) -> Result<()> {
        reconnect(self, settings).await?.0.set_paused(&self.summary.id, is_paused).await?;
        self.is_paused = is_paused;
        Ok(())
    }

    /// Deletes the schedule. Its active runs continue, and the store keeps the data of all its runs.
    pub async fn delete(&self, settings: &Settings) -> Result<()> {
        let (scheduler, settings) = reconnect(self, settings).await?;
        scheduler.delete(&self.summary.id).await?;
        // Other engines' objects own their ConfigMaps.
        match config_maps_of(&self.engine, &settings).await {
            Some(maps) if self.engine == KFP_ENGINE => maps.delete(&self.summary.id, None).await,
            _ => Ok(()),
        }
    }
}
