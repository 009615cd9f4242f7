//! Pods in which the agent does something other than run cells.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kale_jobs::{Error, Result};
use kale_pod::conventions::CONTAINER;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::api::{explain, once, retry};
use crate::batch::{JobState, inspect};
use crate::pod_builder::{PodBuilder, typed};
use crate::pods::{StartTimeouts, has_started, read_log};

/// Seconds for which a helper pod's Job outlives a process that was killed.
const LEASE: u64 = 120;

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// Its container has started.
    Running,
    /// Its container has exited successfully.
    Succeeded,
}

/// Starts `pod` in a Job, passes it to `work` once it reaches `until`, and deletes the Job.
pub async fn run<T, E: std::fmt::Display>(
    client: &Client,
    pod: PodBuilder,
    start_timeouts: StartTimeouts,
    until: Until,
    work: impl AsyncFnOnce(Pod) -> Result<T, E>,
) -> Result<T> {
    let job: Job = typed(json!({
        "metadata": {"generateName": "kale-helper-"},
        "spec": {
            "activeDeadlineSeconds": LEASE, "backoffLimit": 0, "ttlSecondsAfterFinished": LEASE,
            "template": pod.build(),
        },
    }));
    let jobs = Api::<Job>::default_namespaced(client.clone());
    let job = once(jobs.create(&PostParams::default(), &job)).await;
    let name = job.map_err(|error| Error::new(explain(&error, "create Jobs")))?.name_any();
    let outcome = tokio::select! {
        outcome = async {
            let pod = await_pod(client, &name, until, start_timeouts).await?;
            work(pod).await.map_err(|error| Error::new(error.to_string()))
        } => outcome,
        never = renew_lease(&jobs, &name) => match never {},
    };
    let _ = once(jobs.delete(&name, &DeleteParams::background())).await;
    outcome
}

async fn renew_lease(jobs: &Api<Job>, name: &str) -> std::convert::Infallible {
    let began = Instant::now();
    loop {
        sleep(Duration::from_secs(LEASE / 4)).await;
        let patch = json!({"spec": {"activeDeadlineSeconds": began.elapsed().as_secs() + LEASE}});
        let _ = once(jobs.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await;
    }
}

async fn await_pod(
    client: &Client,
    name: &str,
    until: Until,
    start_timeouts: StartTimeouts,
) -> Result<Pod> {
    let jobs = Api::<Job>::default_namespaced(client.clone());
    let cannot = |action| move |error| Error::new(explain(&error, action));
    loop {
        let job = retry(|| jobs.get(name)).await.map_err(cannot("read Jobs"))?;
        match inspect(client, &job, start_timeouts).await.map_err(cannot("list pods"))? {
            (JobState::Succeeded, pod) => return Ok(pod.unwrap_or_default()),
            (JobState::Active(_), Some(pod))
                if until == Until::Running && has_started(&pod, CONTAINER) =>
            {
                return Ok(pod);
            }
            (JobState::Active(_), _) => sleep(Duration::from_millis(400)).await,
            (JobState::Failed(mut why) | JobState::Stuck(mut why), pod) => {
                if let Some(pod) = pod {
                    let pods = Api::default_namespaced(client.clone());
                    let _ = read_log(&pods, &pod.name_any(), CONTAINER, |line| why = line).await;
                }
                return Err(Error::new(why));
            }
        }
    }
}
