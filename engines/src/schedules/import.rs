//! Gives each run of a schedule a record, after which it is like any other run on a cluster.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use kale_agent::schedule_index::{self, Entry};
use kale_plan::names;

use super::known::{self, Known};
use super::template::Template;
use super::{Firing, QUERY_TIMEOUT, Schedule, Scheduler, reconnect};
use crate::outputs::RunStore;
use crate::record::{History, Record, Remote};
use crate::remote::within;
use crate::settings::Settings;
use crate::{Error, Result};

/// The most runs of one schedule that one command records. Later commands record the older runs.
const MOST_RUNS: usize = 200;

/// Records the new runs of the schedules that `history` knows, and returns warnings. `wanted` is
/// the id of a run that the user has asked for.
pub async fn import(history: &History, settings: &Settings, wanted: Option<&str>) -> Vec<String> {
    let each = Known::all(history).into_iter().map(|known| async move {
        let summary = known.schedule.summary.clone();
        let error = import_one(history, known, settings, wanted).await.err()?;
        Some(format!(
            "runs of the schedule `{}` may be missing: {error}\nTo stop looking for them, remove {}",
            summary.name(),
            known::folder(history).join(&summary.id).display()
        ))
    });
    join_all(each).await.into_iter().flatten().collect()
}

pub(super) async fn import_one(
    history: &History,
    mut known: Known,
    settings: &Settings,
    wanted: Option<&str>,
) -> Result<()> {
    let (id, now) = (&known.schedule.summary.id.clone(), Timestamp::now());
    let (scheduler, settings) = &reconnect(&known.schedule, settings).await?;
    let query = async { futures::try_join!(scheduler.list(), scheduler.firings(id)) };
    let (all, mut firings) = within(QUERY_TIMEOUT, query).await?;
    let current = all.into_iter().find(|it| it.summary.id == *id);
    let is_wanted = |it: &Firing| Some(&*scheduler.describe(id, it).0) == wanted;
    let needs_store = current.as_ref().is_none_or(|it| it.summary != known.schedule.summary)
        || wanted.is_some_and(|it| it.starts_with(id)) && !firings.iter().any(is_wanted)
        || may_have_missed(&known, &firings, now);
    let is_deleted = current.is_none();
    if let Some(current) = current {
        known.schedule = Schedule { remote: known.schedule.remote, ..current };
    }

    // What the cluster still has is recorded even if the store cannot be read.
    let mut outcome = Ok(());
    if needs_store {
        match stored_firings(history, &known, &firings, &**scheduler, settings).await {
            Ok(stored) => firings.extend(stored),
            Err(error) => outcome = Err(error),
        }
    }
    firings.retain(|it| {
        !known.seen.contains(&it.id) && names::is_word(&it.id) && names::is_word(&it.revision)
    });
    firings.sort_by_key(|it| Reverse((is_wanted(it), it.started)));
    let (has_read_store, mut templates) = (needs_store && outcome.is_ok(), BTreeMap::new());
    for firing in firings.iter().take(MOST_RUNS) {
        if !templates.contains_key(&firing.revision) {
            let template = load(id, &firing.revision, history, settings).await?;
            templates.insert(&firing.revision, template);
        }
        match &templates[&firing.revision] {
            Some(template) => {
                let (run, url) = scheduler.describe(id, firing);
                record(history, &known.schedule, template, firing, run, url)?;
            }
            None => outcome = Err(missing(&firing.revision)),
        }
        // The store is the right one, so a template that it lacks will never be found.
        if has_read_store || templates[&firing.revision].is_some() {
            known.seen.insert(firing.id.clone());
        }
    }
    let is_complete = outcome.is_ok() && firings.len() <= MOST_RUNS;
    known.complete_until = is_complete.then_some(now);
    match is_deleted && is_complete {
        true => known.forget(history),
        false => known.save(history)?,
    }
    outcome
}

/// Gives `firing` the record `id`, unless that record exists.
fn record(
    history: &History,
    schedule: &Schedule,
    template: &Record,
    firing: &Firing,
    id: String,
    url: Option<String>,
) -> Result<()> {
    if history.load(&id).is_ok() {
        return Ok(());
    }
    // The directory exists if another command is recording the run, which does no harm.
    let _ = history.reserve(&id);
    let mut record = template.clone();
    (record.id, record.started, record.ended) = (id, firing.started, firing.ended);
    record.remote = Some(Remote { id: firing.id.clone(), url, ..schedule.remote.clone() });
    record.schedule = Some(schedule.summary.name().into());
    history.save_imported(&record)
}

/// Whether a start has been due, since the last import, for which the cluster has no run. Only then
/// is the store read, which for a claim takes a pod.
fn may_have_missed(known: &Known, firings: &[Firing], now: Timestamp) -> bool {
    let (Some(since), Some((cron, zone))) = (known.complete_until, known.schedule.summary.timing())
    else {
        return true;
    };
    let has_run = |due: Timestamp| {
        firings.iter().any(|it| (due..due + SignedDuration::from_mins(1)).contains(&it.started))
    };
    !cron.after(since, &zone.rules).take_while(|&due| due <= now).all(has_run)
}

async fn load(
    id: &str,
    revision: &str,
    history: &History,
    settings: &Settings,
) -> Result<Option<Record>> {
    let template = Template { id, revision };
    let record = template.load(history, settings).await?;
    record.iter().try_for_each(|it| template.keep(it, history))?;
    Ok(record)
}

fn missing(revision: &str) -> Error {
    Error::new(format!(
        "the description of its revision {revision} is not in the store or the namespace; check \
         that `store` is the one with which the schedule was created"
    ))
}

/// The runs that the store lists, and that are neither recorded nor among `live`.
async fn stored_firings(
    history: &History,
    Known { schedule, seen, .. }: &Known,
    live: &[Firing],
    scheduler: &dyn Scheduler,
    settings: &Settings,
) -> Result<Vec<Firing>> {
    let (id, revision) = (&schedule.summary.id, &schedule.summary.revision);
    let mut template =
        load(id, revision, history, settings).await?.ok_or_else(|| missing(revision))?;
    (template.id, template.remote) = (format!("{id}-*"), Some(schedule.remote.clone()));
    let store = RunStore::of(&template, settings, &mut |_| {}).await?;
    let keys = store.list(&schedule_index::folder(id)).await?;
    let mut entries = Vec::from_iter(keys.iter().filter_map(|key| Entry::parse(key)));
    entries.retain(|it| !seen.contains(&it.run) && live.iter().all(|live| live.id != it.run));
    entries.sort_by(|a, b| (&a.run, a.started).cmp(&(&b.run, b.started)));
    entries.dedup_by(|a, b| a.run == b.run);
    let mut firings = Vec::new();
    for Entry { revision, started, run } in entries {
        let started = Timestamp::from_millisecond(started as i64).unwrap_or_default();
        let firing = Firing { id: run, revision, started, ended: None, is_active: false };
        if scheduler.confirms(&firing).await? {
            firings.push(firing);
        }
    }
    Ok(firings)
}
