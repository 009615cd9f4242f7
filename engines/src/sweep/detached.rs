//! A sweep that a controller runs on the cluster. This machine learns of the trials afterwards, and
//! gives each an ordinary record.

use std::fs;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kale_agent::sweep::spec::{LOG, SweepSpec, TRIALS, logs_folder, state_folder};
use kale_cluster::batch::JobState;
use kale_core::storage::{Directory, Storage, write_whole};
use kale_executor::cache::Policy;
use kale_plan::Event;
use kale_pod::transcript::Reader;
use kale_search::{Stage, Trial};

use super::{SweepRecord, file, ids, lock};
pub use crate::cluster::sweep::check;
use crate::cluster::sweep::{Controller, template};
use crate::orchestrator::Submission;
use crate::outputs::RunStore;
use crate::record::{History, Journal, Record, Remote, Status};
use crate::settings::{Mlflow, Settings};
use crate::{Error, Result, remote};

const PATTERN: &str = "trial.json";
/// How many trials' logs are read at once.
pub const AT_ONCE: usize = 8;

/// The record that all trials are copies of, and its attachments.
type Pattern = (Record, Vec<(String, String)>);

/// Records `sweep` and starts its controller. `common`, `policy` and `pattern` have what all trials
/// have in common.
pub async fn start(
    history: &History,
    settings: &Settings,
    sweep: &mut SweepRecord,
    (common, policy): (&Submission<'_>, Policy),
    mut pattern: Record,
) -> Result<()> {
    let (template, name) = template(&sweep.engine, common, &sweep.state.trials[0].values)?;
    let controller = Controller::of(&sweep.id, settings).await?;
    let current_context = || kube::config::Kubeconfig::read().ok()?.current_context;
    let context = settings.context.clone().or_else(current_context);
    let namespace = Some(controller.client.default_namespace().into());
    pattern.remote = Some(Remote { id: name, namespace, context, ..Remote::default() });
    (pattern.image, pattern.has_agent) = (Some(common.target.image.clone()), true);
    pattern.store = settings.store.as_ref().map(ToString::to_string);
    pattern.mlflow = settings.mlflow.as_ref().map(Mlflow::tracking);
    let new_id = |_| Record::new(common.plan, "", "", common.parameters).id;
    let runs = (0..sweep.state.search.count()).map(new_id).collect();
    pattern.id = template.run_placeholder();

    // The record comes first, so that no sweep runs that the user cannot find.
    let (_turn, path) = (lock(history, &sweep.id)?, file(history, &sweep.id, PATTERN));
    let saved = (&pattern, &pattern.attachments);
    write_whole(&path, &mut |out| Ok(serde_json::to_writer(out, &saved)?)).map_err(Error::new)?;
    sweep.has_controller = true;
    sweep.save(history)?;
    let spec = SweepSpec { sweep: sweep.state.clone(), runs, policy, template };
    let started = controller.start(common, &spec).await;
    if started.is_err() && controller.delete(false).await.is_ok() {
        let _ = fs::remove_dir_all(file(history, &sweep.id, ""));
    }
    started
}

/// The ids of the detached sweeps whose end has not been seen.
pub fn unfinished(history: &History) -> Vec<String> {
    ids(history).into_iter().filter(|id| file(history, id, PATTERN).exists()).collect()
}

/// Records what has happened in the sweep `id`. A sweep that is asked to cancel is cancelled.
/// `timeout` limits the query for the controller's state.
pub async fn update(
    history: &History,
    id: &str,
    settings: &Settings,
    timeout: Duration,
) -> Result<SweepRecord> {
    let _turn = lock(history, id)?;
    let (sweep, path) = (SweepRecord::load(history, id)?, file(history, id, PATTERN));
    if sweep.status != Status::Running {
        let _ = fs::remove_file(&path);
        return Ok(sweep);
    }
    let bytes = fs::read(&path).map_err(Error::at(&path))?;
    let (mut pattern, attachments): Pattern = serde_json::from_slice(&bytes)
        .map_err(|error| Error::new(format!("{} is damaged: {error}", path.display())))?;
    pattern.attachments = attachments;
    let settings = remote::settings_of(&pattern, settings)?;
    let mut update = Update { history, settings, pattern, sweep, changed: Vec::new() };
    update.perform(timeout).await?;
    if update.sweep.status != Status::Running {
        let _ = fs::remove_file(&path);
    }
    Ok(update.sweep)
}

struct Update<'a> {
    history: &'a History,
    settings: Settings,
    pattern: Record,
    sweep: SweepRecord,
    /// The indices of the trials that have progressed.
    changed: Vec<usize>,
}

impl Update<'_> {
    async fn perform(&mut self, timeout: Duration) -> Result<()> {
        let ask = async {
            let controller = Controller::of(&self.sweep.id, &self.settings).await?;
            controller.read().await.map(|read| (controller, read))
        };
        let seconds = timeout.as_secs();
        let silent = |_| Error::new(format!("the sweep's cluster has not answered in {seconds} s"));
        let (controller, (state, reports)) =
            tokio::time::timeout(timeout, ask).await.map_err(silent)??;
        let is_whole = reports.is_some_and(|reports| self.merge(reports));
        let is_asked = self.sweep.is_asked_to_cancel(self.history);
        let is_cancelled = is_asked && state != Some(JobState::Succeeded);
        if is_cancelled || matches!(state, Some(JobState::Stuck(_))) {
            controller.delete(true).await?;
        }
        let has_ended = is_cancelled || !matches!(state, Some(JobState::Active(_)));
        if !is_whole || has_ended && !self.sweep.state.is_over() {
            match self.stored_trials().await {
                Ok(trials) => _ = self.merge(trials.into_iter().enumerate()),
                // The store may be the cause of the failure, and must not prevent a cancellation.
                Err(error) if is_cancelled || has_failed(&state).is_some() => {
                    self.sweep.errors.push(format!("some trials may not be listed: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        self.record_trials(is_cancelled).await?;
        if !has_ended {
            return self.sweep.save(self.history);
        }
        if !is_cancelled && !self.sweep.state.is_over() {
            let cause = has_failed(&state).unwrap_or("its Job has been deleted");
            self.sweep.errors.push(format!(
                "the sweep's controller has failed: {cause}; continue with `--resume={}`",
                self.sweep.id
            ));
        }
        self.collect().await;
        self.sweep.finish(is_cancelled);
        self.sweep.save(self.history)?;
        // The Job expires in any case, and what stays in the store is small.
        let _ = controller.delete(false).await;
        if let Ok(store) = self.store().await {
            let _ = store.remove(std::slice::from_ref(&self.sweep.id)).await;
        }
        Ok(())
    }

    /// Takes in the trials that have progressed, and returns whether none is missing before them.
    fn merge(&mut self, reports: impl IntoIterator<Item = (usize, Trial)>) -> bool {
        let progress = |trial: &Trial| (trial.stage, trial.submitted.is_some());
        let trials = &mut self.sweep.state.trials;
        for (index, new) in reports {
            match trials.get(index).map(progress) {
                Some(old) if old >= progress(&new) => continue,
                Some(_) => trials[index] = new,
                None if index == trials.len() => trials.push(new),
                None => return false,
            }
            self.changed.push(index);
        }
        true
    }

    async fn store(&self) -> Result<RunStore> {
        let mut named = self.pattern.clone();
        named.id.clone_from(&self.sweep.id);
        RunStore::of(&named, &self.settings, &mut |_| {}).await
    }

    /// The blobs `keys`, which are below `folder`. For a claim this starts one pod.
    async fn fetch(&self, folder: &str, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let directory = tempfile::tempdir().map_err(Error::new)?;
        let copy = Directory::new(directory.path()).map_err(Error::new)?;
        self.store().await?.copy_folder(folder, &copy).await?;
        keys.iter().map(|key| copy.read_bytes(key).map_err(Error::new)).collect()
    }

    async fn stored_trials(&self) -> Result<Vec<Trial>> {
        let folder = state_folder(&self.sweep.id);
        let bytes = self.fetch(&folder, &[format!("{folder}/{TRIALS}")]).await?.remove(0);
        bytes.map_or(Ok(Vec::new()), |bytes| serde_json::from_slice(&bytes).map_err(Error::new))
    }

    /// Writes the records of the trials that have progressed. After a cancellation, that includes
    /// any trial that the controller may have submitted just before its end.
    async fn record_trials(&self, is_cancelled: bool) -> Result<()> {
        let mut deleted = Vec::new();
        for (index, trial) in self.sweep.state.trials.iter().enumerate() {
            let is_new = match trial.submitted {
                Some(_) => self.changed.contains(&index),
                None => is_cancelled && trial.stage == Stage::Running,
            };
            let Some(id) = trial.run.as_ref().filter(|_| is_new) else { continue };
            let reason = trial.reason.as_ref().filter(|_| trial.stage.has_ended());
            let has_outcome = self.history.load(id).is_ok_and(|run| run.status != Status::Running);
            match reason {
                Some(reason) => deleted.push((self.record_of(id, trial)?, trial.stage, reason)),
                None if has_outcome => {}
                None => self.history.save_imported(&self.record_of(id, trial)?)?,
            }
        }
        let all = logs_folder(&self.sweep.id);
        let keys = Vec::from_iter(deleted.iter().map(|it| format!("{all}/{}/{LOG}", it.0.id)));
        let logs = match &deleted[..] {
            [] => return Ok(()),
            [(only, ..)] => self.fetch(&format!("{all}/{}", only.id), &keys).await,
            _ => self.fetch(&all, &keys).await,
        };
        // The store has the only copy, so the next command tries again.
        let logs = if is_cancelled { logs } else { Ok(logs?) };
        for (index, (mut run, stage, reason)) in deleted.into_iter().enumerate() {
            let log = logs.as_ref().map(|logs| logs[index].as_deref().unwrap_or_default());
            let mut events = log.map(events_in).unwrap_or_else(|error| {
                vec![Event::Note { text: format!("warning: the run's log is lost: {error}") }]
            });
            let status = if stage == Stage::Stopped { Status::Cancelled } else { Status::Failed };
            match status {
                Status::Cancelled => run.stopped = Some(reason.clone()),
                _ => events.push(Event::Error { message: reason.clone() }),
            }
            self.history.save_imported(&run)?;
            let silent = &mut |_: &Record, _: &Event| {};
            let mut journal = Journal::follow(self.history, run, silent)?;
            events.iter().for_each(|event| journal.add(event));
            journal.close(status);
        }
        Ok(())
    }

    fn record_of(&self, id: &str, trial: &Trial) -> Result<Record> {
        // The id becomes a directory's name, and a store is not trusted with that.
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Error::new(format!("the sweep's state is damaged: `{id}` is no run's id")));
        }
        let time = |millis: Option<u64>| Timestamp::from_millisecond(millis? as i64).ok();
        let mut run = self.pattern.clone();
        (run.id, run.resumed) = (id.into(), trial.resumed.clone());
        run.remote.iter_mut().for_each(|it| it.id = it.id.replace(&self.pattern.id, id));
        run.parameters.extend(trial.values.clone());
        (run.started, run.ended) =
            (time(trial.submitted).unwrap_or(run.started), time(trial.ended));
        Ok(run)
    }

    /// Gets the outcomes of the trials, which overrule what the controller has seen of them.
    async fn collect(&mut self) {
        let (history, settings) = (self.history, &self.settings);
        let refresh = async |(index, mut run): (usize, Record)| {
            if run.status == Status::Running {
                // The command that shows the trial tries again, and reports the error.
                let _ = remote::refresh(history, &mut run, settings).await;
            }
            (index, run)
        };
        let runs = futures::stream::iter(self.sweep.runs(history)).map(refresh).buffered(AT_ONCE);
        for (index, run) in runs.collect::<Vec<_>>().await {
            let stage = &mut self.sweep.state.trials[index].stage;
            match run.status {
                Status::Succeeded if stage.has_ended() => *stage = Stage::Succeeded,
                Status::Failed | Status::Cancelled if *stage == Stage::Succeeded => {
                    *stage = Stage::Failed;
                }
                _ => {}
            }
        }
    }
}

fn has_failed(state: &Option<JobState>) -> Option<&str> {
    match state {
        Some(JobState::Failed(words) | JobState::Stuck(words)) => Some(words),
        _ => None,
    }
}

fn events_in(log: &[u8]) -> Vec<Event> {
    let mut reader = Reader::default();
    String::from_utf8_lossy(log).lines().filter_map(|line| reader.event(line)).collect()
}
