//! Runs that a cluster carries out, and that outlive the process which started them.

use kale_pod::Event;

use crate::cluster::{Argo, Kubernetes, OnCluster};
use crate::engine::{Engine, Submission};
use crate::record::{EngineKind, History, Journal, Observer, Record, Status};
use crate::settings::Settings;
use crate::{Error, Result};

/// The engine of this kind, where `settings` say.
pub async fn connect(kind: EngineKind, settings: &Settings) -> Result<Box<dyn Engine>> {
    match kind {
        EngineKind::Local => Err(Error::new("a local run is on no cluster")),
        EngineKind::Kubernetes => Ok(Box::new(OnCluster::<Kubernetes>::connect(settings).await?)),
        EngineKind::Argo => Ok(Box::new(OnCluster::<Argo>::connect(settings).await?)),
        EngineKind::Kfp => Ok(Box::new(crate::kfp::Kfp::new(settings)?)),
    }
}

/// The engine that has `run`, even if the settings have come to name another cluster.
pub async fn reconnect(run: &Record, settings: &Settings) -> Result<Box<dyn Engine>> {
    let (mut settings, remote) = (settings.clone(), run.remote()?.clone());
    settings.context = remote.context.or(settings.context);
    settings.namespace = remote.namespace.or(settings.namespace);
    // A record is a file that anybody may have written, so it does not say where a login goes.
    if let Some(host) = remote.host.filter(|host| Some(host) != settings.kfp.host.as_ref()) {
        if settings.kfp.login.is_set() {
            return Err(Error::new(format!(
                "the run {} is at {host}, which is not the Kubeflow Pipelines that your login is \
                 set for; to use it there, add `--kfp-host {host}`",
                run.id
            )));
        }
        settings.kfp.host = Some(host);
    }
    connect(run.engine, &settings).await
}

/// Submits a run and records where it is.
pub async fn start(
    engine: &dyn Engine,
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

/// Follows a run as [`Engine::follow`] does, or until `leave`, and stores its end if that is seen.
pub async fn follow(
    engine: &dyn Engine,
    history: &History,
    run: &Record,
    wait: bool,
    observer: Observer<'_>,
    leave: impl Future<Output = ()>,
) -> Result<Record> {
    let mut journal = Journal::follow(history, run.clone(), observer)?;
    let add = &mut |event| journal.add(&event);
    let following = async {
        let live = wait && engine.status(run).await.is_ok_and(|status| status == Status::Running);
        engine.follow(run, wait, add).await.map(|status| (status, live))
    };
    let (status, live) = tokio::select! {
        outcome = following => outcome?,
        () = leave => (Status::Running, false),
    };
    if live {
        journal.witness_end();
    }
    conclude(history, journal, &run.id, status)
}

/// The first end to be stored stands: whoever comes later may find nothing left on the cluster.
fn conclude(history: &History, journal: Journal<'_>, id: &str, status: Status) -> Result<Record> {
    match history.load(id) {
        Ok(stored) if stored.status != Status::Running => {
            history.retell(stored, false, &mut |_, _| {})
        }
        _ => Ok(journal.close(status)),
    }
}

/// Cancels a run, and keeps its log, which may go with its pods.
pub async fn cancel(engine: &dyn Engine, history: &History, run: &Record) -> Result<Record> {
    const LOG_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);
    let silent = &mut |_: &Record, _: &Event| {};
    let mut journal = Journal::follow(history, run.clone(), silent)?;
    let add = &mut |event| journal.add(&event);
    match tokio::time::timeout(LOG_PATIENCE, engine.follow(run, false, add)).await {
        Ok(Ok(status)) if status != Status::Running => conclude(history, journal, &run.id, status),
        // A log that cannot be read is no reason to let the run go on.
        _ => {
            engine.cancel(run).await?;
            journal.witness_end();
            conclude(history, journal, &run.id, Status::Cancelled)
        }
    }
}
