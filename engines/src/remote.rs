//! Cluster runs, which outlive the process that started them.

use std::sync::Mutex;
use std::time::Duration;

use kale_executor::Stop;
use kale_executor::cache::{POLICY_VARIABLE, Policy};
use kale_plan::{Bundle, Event, Plan};

use crate::cluster::{self, ClusterFacts};
use crate::engine::{Engine, Notice, Notify, Parameters, Run};
use crate::manifest::Target;
use crate::orchestrator::{Orchestrator, Submission};
use crate::record::{History, Journal, Observer, Record, Status};
use crate::settings::{Architecture, Settings};
use crate::{Error, Result, block_on, kinds};

/// The timeout for querying a run's status.
const STATUS_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout for reading a finished run's logs. For a claim, this includes starting a pod.
const COLLECT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long reading the log may delay a run's cancellation.
const LOG_TIMEOUT: Duration = Duration::from_secs(10);

/// The engine whose runs an [`Orchestrator`] executes.
pub(crate) struct RemoteEngine {
    name: String,
    settings: Settings,
    facts: Option<ClusterFacts>,
    /// Locked during a submission, since two uploads of one new pipeline would race.
    submitting: Mutex<()>,
    target: Target,
}

impl RemoteEngine {
    pub fn new(name: &str, settings: Settings) -> RemoteEngine {
        let (facts, submitting, target) = Default::default();
        RemoteEngine { name: name.into(), settings, facts, submitting, target }
    }
}

impl Engine for RemoteEngine {
    fn check(&mut self, plan: &Plan) -> Result<Option<Architecture>> {
        let facts = block_on(async {
            kinds::connect(&self.name, &self.settings).await?.check(plan).await
        })?;
        cluster::check_profiles(plan, &self.settings)?;
        Ok(Some(self.facts.insert(facts).architecture))
    }

    fn deploy(
        &mut self,
        bundle: &Bundle,
        parameters: &Parameters,
        notify: Notify<'_>,
    ) -> Result<Option<&Target>> {
        let facts = self.facts.as_ref().expect("the plan has been checked");
        self.target =
            block_on(cluster::prepare(bundle, facts, &self.settings, parameters, true, notify))?;
        Ok(Some(&self.target))
    }

    fn run(
        &self,
        run: &Run<'_>,
        mut record: Record,
        notify: Notify<'_>,
        observer: Observer<'_>,
    ) -> Result<Record> {
        let (mut target, id) = (self.target.clone(), &record.id.clone());
        let policy = (*run.policy != Policy::default()).then(|| run.policy.to_text());
        target.variables.extend(policy.map(|text| (POLICY_VARIABLE.into(), text)));
        (record.image, record.has_agent) = (Some(target.image.clone()), true);
        record.store = self.settings.store.as_ref().map(ToString::to_string);
        let submission =
            Submission { id, plan: run.plan, target: &target, parameters: run.parameters };
        let turn = kale_core::lock(&self.submitting);
        let engine = block_on(kinds::connect(&self.name, &self.settings))?;
        let note = &mut |text| notify(Notice::Note(text));
        let record = block_on(start(&*engine, run.history, record, &submission, note))?;
        drop(turn);
        notify(Notice::Started(&record));
        match run.detach {
            true => Ok(record),
            false => {
                block_on(follow(&*engine, run.history, &record, true, observer, run.interrupt))
            }
        }
    }

    fn follow(
        &self,
        history: &History,
        run: Record,
        wait: bool,
        interrupt: &Stop,
        observer: Observer<'_>,
    ) -> Result<Record> {
        let engine = block_on(reconnect(&run, &self.settings))?;
        block_on(follow(&*engine, history, &run, wait, observer, interrupt))
    }

    fn cancel(&self, history: &History, run: &Record) -> Result<Record> {
        block_on(cancel(&*block_on(reconnect(run, &self.settings))?, history, run))
    }
}

/// `settings`, with the context and the namespace in which `run` was started.
pub(crate) fn settings_of(run: &Record, settings: &Settings) -> Result<Settings> {
    let (mut settings, remote) = (settings.clone(), run.remote()?.clone());
    settings.context = remote.context.or(settings.context);
    settings.namespace = remote.namespace.or(settings.namespace);
    Ok(settings)
}

/// Connects to the engine of `run`, even if the settings now name another cluster.
async fn reconnect(run: &Record, settings: &Settings) -> Result<Box<dyn Orchestrator>> {
    let (mut settings, host) = (settings_of(run, settings)?, run.remote()?.host.clone());
    // A record is untrusted input, so it must not choose the host that receives credentials.
    if let Some(host) = host.filter(|host| Some(host) != settings.kfp.host.as_ref()) {
        if settings.kfp.login.is_set() {
            return Err(Error::new(format!(
                "the run {} is at {host}, which is not the Kubeflow Pipelines that your login is \
                 set for; to use it there, add `--kfp-host {host}`",
                run.id
            )));
        }
        settings.kfp.host = Some(host);
    }
    kinds::connect(&run.engine, &settings).await
}

/// Submits a run and records where it is.
pub async fn start(
    engine: &dyn Orchestrator,
    history: &History,
    mut record: Record,
    submission: &Submission<'_>,
    note: &mut dyn FnMut(String),
) -> Result<Record> {
    history.reserve(&record.id)?;
    let submitted = engine.submit(submission, note).await;
    let mut remote = submitted.inspect_err(|_| history.release(&record.id))?;
    let current_context = || kube::config::Kubeconfig::read().ok()?.current_context;
    remote.context = remote.context.or_else(current_context);
    let started = format!("the run has started as `{}`", remote.id);
    record.remote = Some(remote);
    history.save(&record).map_err(|error| Error::new(format!("{started}, but {error}")))?;
    Ok(record)
}

/// Like [`Orchestrator::follow`], but also ends on `interrupt`, and stores any outcome.
async fn follow(
    engine: &dyn Orchestrator,
    history: &History,
    run: &Record,
    wait: bool,
    observer: Observer<'_>,
    interrupt: &Stop,
) -> Result<Record> {
    let leave = async {
        while interrupt.reason().is_none() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let mut journal = Journal::follow(history, run.clone(), observer)?;
    let add = &mut |event| journal.add(&event);
    let following = async {
        let live = wait && engine.has_ended(run).await.is_ok_and(|has_ended| !has_ended);
        engine.follow(run, wait, add).await.map(|status| (status, live))
    };
    let (status, live) = tokio::select! {
        outcome = following => outcome?,
        () = leave => (Status::Running, false),
    };
    if live {
        journal.set_end_time();
    }
    conclude(history, journal, &run.id, status)
}

/// Keeps any outcome already stored, since a later follower may find nothing left on the cluster.
fn conclude(history: &History, journal: Journal<'_>, id: &str, status: Status) -> Result<Record> {
    match history.load(id) {
        Ok(stored) if stored.status != Status::Running => {
            history.replay(stored, false, &mut |_, _| {})
        }
        _ => Ok(journal.close(status)),
    }
}

/// Queries the cluster about an unfinished record, and stores the outcome if the run has ended.
pub async fn refresh(history: &History, run: &mut Record, settings: &Settings) -> Result<()> {
    let ask = async {
        let engine = reconnect(run, settings).await?;
        Ok(engine.has_ended(run).await?.then_some(engine))
    };
    if let Some(engine) = within(STATUS_TIMEOUT, ask).await? {
        *run = within(COLLECT_TIMEOUT, collect(&*engine, history, run)).await?;
    }
    Ok(())
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::new(format!("its cluster has not answered in {} s", limit.as_secs())))
    })
}

/// Records a run that has ended.
async fn collect(engine: &dyn Orchestrator, history: &History, run: &Record) -> Result<Record> {
    follow(engine, history, run, false, &mut |_, _| {}, &Stop::default()).await
}

/// Cancels a run unless it has ended, and saves its log, which may be deleted with its pods.
async fn cancel(engine: &dyn Orchestrator, history: &History, run: &Record) -> Result<Record> {
    let silent = &mut |_: &Record, _: &Event| {};
    let mut journal = Journal::follow(history, run.clone(), silent)?;
    let add = &mut |event| journal.add(&event);
    // An unreadable log must not prevent the cancellation.
    let followed = tokio::time::timeout(LOG_TIMEOUT, engine.follow(run, false, add)).await;
    if let Ok(Ok(status)) = followed
        && status != Status::Running
    {
        return conclude(history, journal, &run.id, status);
    }
    if engine.has_ended(run).await.unwrap_or(false) {
        return collect(engine, history, run).await;
    }
    engine.cancel(run).await?;
    journal.set_end_time();
    conclude(history, journal, &run.id, Status::Cancelled)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeMap;

    use super::*;
    use crate::record::Remote;

    /// An engine whose run has succeeded, and whose first read of the log fails.
    #[derive(Default)]
    struct Finished {
        has_been_read: Cell<bool>,
    }

    #[async_trait::async_trait(?Send)]
    impl Orchestrator for Finished {
        fn place(&self) -> String {
            unreachable!()
        }

        async fn check(&self, _: &Plan) -> Result<crate::cluster::ClusterFacts> {
            unreachable!()
        }

        async fn submit(&self, _: &Submission<'_>, _: &mut dyn FnMut(String)) -> Result<Remote> {
            unreachable!()
        }

        async fn has_ended(&self, _: &Record) -> Result<bool> {
            Ok(true)
        }

        async fn follow(&self, _: &Record, _: bool, tell: &mut dyn FnMut(Event)) -> Result<Status> {
            if !self.has_been_read.replace(true) {
                return Err(Error::new("the connection broke"));
            }
            tell(Event::Metric { name: "score".into(), value: Some(1.0) });
            Ok(Status::Succeeded)
        }

        async fn cancel(&self, _: &Record) -> Result<()> {
            panic!("that would delete the log of a run that has succeeded")
        }
    }

    #[tokio::test]
    async fn a_run_that_has_succeeded_is_not_recorded_as_cancelled() {
        let folder = tempfile::tempdir().unwrap();
        let history = History::of(folder.path());
        let run = Record::new(&Plan::default(), "nb.ipynb", "argo", &BTreeMap::new());
        history.save(&run).unwrap();
        cancel(&Finished::default(), &history, &run).await.unwrap();
        let stored = history.load(&run.id).unwrap();
        assert_eq!((stored.status, stored.metrics["score"]), (Status::Succeeded, Some(1.0)));
    }
}
