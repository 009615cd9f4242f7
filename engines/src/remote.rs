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
use crate::record::{History, Journal, Observer, Record, Remote, Status};
use crate::schedules::{self, Request, Schedule};
use crate::settings::{Architecture, Mlflow, Settings};
use crate::{Error, Result, block_on, kinds};

/// The timeout for querying a run's status.
const STATUS_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout for reading a finished run's logs. For a claim, this includes starting a pod.
const COLLECT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long reading the log may delay a run's cancellation: with no new event, and in all.
const LOG_SILENCE: Duration = Duration::from_secs(10);
const LOG_TIMEOUT: Duration = Duration::from_secs(60);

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

    /// The target of `run`, single or scheduled. Also notes in `record` what the run uses.
    fn target_of(&self, run: &Run<'_>, record: &mut Record) -> Target {
        let mut target = with_policy(&self.target, run.policy);
        target.mlflow.iter_mut().for_each(|it| it.sweep.clone_from(&record.sweep));
        (record.image, record.has_agent) = (Some(target.image.clone()), true);
        record.store = self.settings.store.as_ref().map(ToString::to_string);
        target
    }
}

/// `target`, for pods that reuse results as `policy` allows.
pub fn with_policy(target: &Target, policy: &Policy) -> Target {
    let (mut target, policy) =
        (target.clone(), Some(policy).filter(|it| **it != Policy::default()));
    target.variables.extend(policy.map(|it| (POLICY_VARIABLE.into(), it.to_text())));
    target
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
        let (target, id) = (self.target_of(run, &mut record), &record.id.clone());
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

    fn schedule(
        &self,
        run: &Run<'_>,
        mut record: Record,
        request: &Request,
        notify: Notify<'_>,
    ) -> Result<Schedule> {
        let (target, Run { plan, parameters, history, .. }) =
            (&self.target_of(run, &mut record), run);
        record.mlflow = self.settings.mlflow.as_ref().map(Mlflow::tracking);
        let each = Submission { id: &record.id, plan, target, parameters };
        let note = &mut |text| notify(Notice::Note(text));
        block_on(schedules::create(request, &record, &each, history, &self.settings, note))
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
    Ok(in_namespace_of(run.remote()?, settings))
}

fn in_namespace_of(remote: &Remote, settings: &Settings) -> Settings {
    let (mut settings, remote) = (settings.clone(), remote.clone());
    settings.context = remote.context.or(settings.context);
    settings.namespace = remote.namespace.or(settings.namespace);
    settings
}

/// Connects to the engine of `run`, even if the settings now name another cluster.
async fn reconnect(run: &Record, settings: &Settings) -> Result<Box<dyn Orchestrator>> {
    let settings = settings_at(run.remote()?, &format!("the run {}", run.id), settings)?;
    kinds::connect(&run.engine, &settings).await
}

/// `settings`, with the cluster and the KFP server of `what`, which is at `remote`.
pub(crate) fn settings_at(remote: &Remote, what: &str, settings: &Settings) -> Result<Settings> {
    let (mut settings, host) = (in_namespace_of(remote, settings), remote.host.clone());
    // A record is untrusted input, so it must not choose the host that receives credentials.
    if let Some(host) = host.filter(|host| Some(host) != settings.kfp.host.as_ref()) {
        if settings.kfp.login.is_set() {
            return Err(Error::new(format!(
                "{what} is at {host}, which is not the Kubeflow Pipelines that your login is \
                 set for; to use it there, add `--kfp-host {host}`"
            )));
        }
        settings.kfp.host = Some(host);
    }
    Ok(settings)
}

pub(crate) fn current_context() -> Option<String> {
    kube::config::Kubeconfig::read().ok()?.current_context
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
    journal.conclude(status)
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

pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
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
    let progress = tokio::sync::Notify::new();
    let add = &mut |event| {
        journal.add(&event);
        progress.notify_one();
    };
    let silence =
        async { while tokio::time::timeout(LOG_SILENCE, progress.notified()).await.is_ok() {} };
    // An unreadable log must not prevent the cancellation.
    let followed = tokio::select! {
        followed = within(LOG_TIMEOUT, engine.follow(run, false, add)) => followed,
        () = silence => Err(Error::new("the cluster has stopped answering")),
    };
    match followed {
        Ok(Status::Running) => {}
        Ok(status) => return journal.conclude(status),
        Err(error) => journal.add(&Event::Note {
            text: format!(
                "warning: the log was not read to its end before the run was cancelled: {error}"
            ),
        }),
    }
    if engine.has_ended(run).await.unwrap_or(false) {
        return collect(engine, history, run).await;
    }
    engine.cancel(run).await?;
    journal.set_end_time();
    journal.conclude(Status::Cancelled)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeMap;

    use super::*;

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
