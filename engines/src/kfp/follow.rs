//! Follows a run: its state from Kubeflow Pipelines, and its events from its pods.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kale_plan::Event;
use kube::api::{Api, ListParams};

use super::workflow::Workflow;
use super::{Kfp, RunState, id_of};
use crate::cluster::{EventRelay, Pods};
use crate::manifest::kfp::guard_key;
use crate::record::{Record, Status};
use crate::{Result, connect};

/// How long the server may be unavailable while a run is followed.
const OUTAGE: Duration = Duration::from_secs(300);
const INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn follow(
    kfp: &Kfp,
    run: &Record,
    wait: bool,
    observer: &mut dyn FnMut(Event),
) -> Result<Status> {
    let id = id_of(run)?;
    let mut tally = Tally::default();
    let emit = &mut |event: Event| {
        tally.count(&event);
        observer(event);
    };
    let (mut pods, mut warned, mut was_active) = (None, false, false);
    let mut workflow = Workflow::of(&kfp.settings, id).await;
    let RunState { mut status, mut cause, is_gone, skipped } = loop {
        let run_state = kfp.run_state(id, if wait { OUTAGE } else { Duration::ZERO }).await?;
        if pods.is_none() {
            match find_pods(kfp, run, id, wait).await {
                Ok(found) => pods = Some(found),
                Err(cause) if !std::mem::replace(&mut warned, true) => {
                    let text = format!("warning: the steps' logs cannot be read: {cause}");
                    emit(Event::Note { text });
                }
                Err(_) => {}
            }
        }
        if let Some(pods) = &mut pods {
            if run_state.status == Status::Cancelled {
                pods.mark_cancelled();
            }
            pods.catch_up(emit).await?;
        }
        if run_state.status != Status::Running {
            break run_state;
        }
        was_active = true;
        if pods.is_some()
            && let Some(cause) = workflow.blocker(emit).await
        {
            kfp.terminate(id).await?;
            break RunState::failed(cause);
        }
        match &mut pods {
            Some(pods) if pods.is_stuck() => {
                kfp.terminate(id).await?;
                break RunState::failed(Pods::STUCK.into());
            }
            _ if !wait => return Ok(Status::Running),
            Some(pods) => pods.listen(INTERVAL, emit).await,
            None => tokio::time::sleep(INTERVAL).await,
        }
    };
    let sees_pods = pods.is_some();
    // The pods of a cancelled run would report only that they were killed.
    if status != Status::Cancelled {
        let mut relay = pods.map_or_else(|| EventRelay::new(run), |pods| pods.finish(emit));
        let has_no_events = relay.is_empty() && !(was_active && sees_pods);
        if is_gone && !relay.has_succeeded() {
            // On an error the record stays unfinished, so that no guessed outcome is recorded.
            relay.recover(&kfp.settings, emit).await?;
        } else if (has_no_events || status == Status::Succeeded && !relay.has_succeeded())
            && let Err(error) = relay.recover(&kfp.settings, emit).await
        {
            emit(Event::Note {
                text: format!("warning: the store's logs cannot be read: {error}"),
            });
        }
        if is_gone && relay.has_succeeded() {
            status = Status::Succeeded;
        }
    }
    if sees_pods && status != Status::Succeeded {
        kfp.delete_jobs(id).await;
        cause = workflow.failure().await.map_or(cause.clone(), |why| format!("{cause}. {why}"));
    }
    match status {
        Status::Succeeded => tally.mark_unlogged_as_succeeded(run, &skipped, observer),
        Status::Failed if !tally.has_cause() => observer(Event::Error { message: cause }),
        _ => {}
    }
    Ok(status)
}

/// The run's pods, or why this user cannot list them. Many users can reach only Kubeflow's gateway.
async fn find_pods<'a>(
    kfp: &Kfp,
    run: &'a Record,
    id: &str,
    live: bool,
) -> std::result::Result<Pods<'a>, String> {
    let client = connect::kubernetes(&kfp.settings).await.map_err(|error| error.to_string())?;
    let selector = format!("pipeline/runid={id}");
    let (api, one) =
        (Api::<Pod>::default_namespaced(client.clone()), ListParams::default().limit(1));
    let probe = tokio::time::timeout(PROBE_TIMEOUT, api.list_metadata(&one)).await;
    (probe.map_err(|_| "the cluster does not answer")?)
        .map_err(|error| kale_cluster::api::explain(&error, "list pods"))?;
    Ok(Pods::new(&client, &kfp.settings, &selector, run, live).await)
}

/// The outcomes that the pods' logs have reported.
#[derive(Default)]
struct Tally {
    succeeded: BTreeSet<String>,
    failed: BTreeSet<String>,
    has_error: bool,
}

impl Tally {
    fn count(&mut self, event: &Event) {
        match event {
            Event::Succeeded { step, .. }
            | Event::Cached { step, .. }
            | Event::Skipped { step } => _ = self.succeeded.insert(step.clone()),
            Event::Failed { failure, .. } => _ = self.failed.insert(failure.step.clone()),
            Event::Error { .. } => self.has_error = true,
            _ => {}
        }
    }

    fn has_cause(&self) -> bool {
        self.has_error || !self.failed.is_subset(&self.succeeded)
    }

    /// For a successful run, marks as succeeded the steps whose pods, and logs, are not visible,
    /// unless KFP has `skipped` them.
    fn mark_unlogged_as_succeeded(
        &self,
        run: &Record,
        skipped: &[String],
        observer: &mut dyn FnMut(Event),
    ) {
        let mut unreported = Vec::new();
        for step in run.steps.iter().filter(|it| !it.left_out && !self.succeeded.contains(&it.name))
        {
            let (is_skipped, step) = (skipped.contains(&guard_key(&step.task)), step.name.clone());
            unreported.push(step.clone());
            observer(if is_skipped {
                Event::Skipped { step }
            } else {
                Event::Succeeded { step, seconds: 0.0 }
            });
        }
        if !unreported.is_empty() {
            let text = format!(
                "warning: no log was found for {}, so their output and metrics are only on the \
                 run's page; check `context` and `namespace`",
                unreported.join(", ")
            );
            observer(Event::Note { text });
        }
    }
}
