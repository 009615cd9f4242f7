//! The Argo Workflow behind a run. A pod that the cluster refuses to create appears nowhere else.

use std::time::{Duration, Instant};

use kale_cluster::api::once;
use kale_cluster::pods::StartTimeouts;
use kale_plan::Event;
use kube::api::{Api, DynamicObject, ListParams};

use crate::cluster::{RunState, argo};
use crate::connect;
use crate::record::Status;
use crate::settings::Settings;

/// A Workflow can be a megabyte in size, so it is polled less often than the run's state.
const INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Workflow {
    api: Option<Api<DynamicObject>>,
    selector: ListParams,
    start_timeouts: StartTimeouts,
    read_at: Option<Instant>,
    reported: Option<String>,
}

impl Workflow {
    /// The Workflow of the run `id`. If the user may not read it, the other methods return `None`.
    pub async fn of(settings: &Settings, id: &str) -> Workflow {
        let client = connect::kubernetes(settings).await.ok();
        Workflow {
            api: client.map(|client| Api::default_namespaced_with(client, &argo::workflows())),
            selector: ListParams::default().labels(&format!("pipeline/runid={id}")),
            start_timeouts: settings.start_timeouts(),
            read_at: None,
            reported: None,
        }
    }

    /// Reports why the run is waiting, and returns the reason if the run is stuck.
    pub async fn blocker(&mut self, observer: &mut dyn FnMut(Event)) -> Option<String> {
        self.read_at.is_none_or(|at| at.elapsed() > INTERVAL).then_some(())?;
        self.read_at = Some(Instant::now());
        match self.run_state().await? {
            RunState::Stuck(why) => return Some(with_advice(why)),
            RunState::Active(Some(why)) if self.reported.as_ref() != Some(&why) => {
                observer(Event::Note { text: format!("the run waits: {why}") });
                self.reported = Some(why);
            }
            _ => {}
        }
        None
    }

    /// Argo's reason for the run's failure.
    pub async fn failure(&self) -> Option<String> {
        match self.run_state().await? {
            RunState::Ended(Status::Failed, outcome) => {
                outcome.errors.into_values().next().map(with_advice)
            }
            _ => None,
        }
    }

    async fn run_state(&self) -> Option<RunState> {
        let workflow = once(self.api.as_ref()?.list(&self.selector)).await.ok()?.items.pop()?;
        Some(argo::run_state(&workflow.data, 0, self.start_timeouts))
    }
}

fn with_advice(why: String) -> String {
    match why.contains("must specify") {
        false => why,
        true => format!(
            "{why}; a pipeline cannot give resources to the containers that Kubeflow Pipelines adds, \
             so ask the cluster's administrator for a LimitRange with defaults, or run with `--on argo`"
        ),
    }
}
