//! Creates, watches and deletes the Kubernetes objects of a trial.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kale_cluster::api::{resource, retry, unless_gone};
use kale_cluster::batch::{JobState, inspect};
use kale_cluster::clock::age;
use kale_cluster::pods::{
    PodState, StartTimeouts, cannot_start, examine, follow_log, has_started, read_log, release,
};
use kale_plan::Event;
use kale_pod::conventions::{CONTAINER, RUN_LABEL};
use kale_pod::launch::task_name;
use kale_pod::transcript::{Reader, Writer};
use kale_search::Sweep;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::task::JoinSet;

/// Seconds after which a Workflow with no status is assumed to have no Argo controller.
const ARGO_TIMEOUT: u64 = 120;
/// How long the rest of a finished run's logs may take to arrive.
const LOG_TIMEOUT: Duration = Duration::from_secs(30);

fn api_of(client: &Client, object: &Value) -> Api<DynamicObject> {
    let [version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap_or(""));
    Api::default_namespaced_with(client.clone(), &resource(version, kind))
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Creates `objects`, of which the first owns the others. Objects that exist are left as they are.
/// If one is refused, the others are deleted.
pub async fn create_all(client: &Client, objects: &[Value]) -> kube::Result<()> {
    let (params, mut owner) = (PostParams::default(), None::<DynamicObject>);
    for manifest in objects {
        let mut object: DynamicObject =
            serde_json::from_value(manifest.clone()).map_err(kube::Error::SerdeError)?;
        let api = api_of(client, manifest);
        if let Some(owner) = &owner {
            let text = |key: &str| objects[0][key].as_str().unwrap_or_default();
            let reference =
                kube::Resource::owner_ref(owner, &resource(text("apiVersion"), text("kind")));
            object.owner_references_mut().extend(reference);
        }
        match retry(|| api.create(&params, &object)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            Err(error) if !kale_cluster::api::is_transient(&error) => {
                let _ = delete(client, &objects[0]).await;
                return Err(error);
            }
            created => drop(created?),
        }
        if owner.is_none() {
            owner = Some(retry(|| api.get(name_of(manifest))).await?);
        }
    }
    Ok(())
}

/// Deletes `object` and all that it owns.
pub async fn delete(client: &Client, object: &Value) -> kube::Result<()> {
    let (api, params) = (api_of(client, object), DeleteParams::foreground());
    unless_gone(retry(|| api.delete(name_of(object), &params)).await)
}

/// Follows the run of one trial: a Job with a run controller, or a Workflow.
pub(super) struct Watch {
    client: Client,
    run: String,
    /// The run's object, and the objects that it owns.
    pub objects: Vec<Value>,
    /// The ids of the pods whose logs are being read.
    followed: BTreeSet<Option<String>>,
    streams: JoinSet<()>,
    sender: Sender<Event>,
    /// The events that the sweep needs.
    pub events: Receiver<Event>,
}

impl Watch {
    pub fn new(client: &Client, run: &str, objects: Vec<Value>) -> Watch {
        let ((sender, events), (followed, streams)) = (mpsc::channel(), Default::default());
        Watch {
            client: client.clone(),
            run: run.into(),
            objects,
            followed,
            streams,
            sender,
            events,
        }
    }

    /// The run's state, or `None` if its object has been deleted. Once the run has ended, all of
    /// its logs have been read.
    pub async fn state(&mut self) -> kube::Result<Option<JobState>> {
        let is_job = self.objects[0]["kind"] == "Job";
        let mut state =
            if is_job { self.job_state().await? } else { self.workflow_state().await? };
        for pod in self.pods().await? {
            if has_started(&pod, CONTAINER) && self.followed.insert(pod.uid()) {
                self.follow(pod.name_any());
            }
            // Argo waits for ever for a pod that cannot start, or that is on a lost node.
            if !is_job
                && matches!(state, Some(JobState::Active(_)))
                && let PodState::Failed(words) =
                    examine(&self.client, &pod, CONTAINER, StartTimeouts::from_env()).await
                && (cannot_start(&pod, CONTAINER)
                    || release(&self.client, &pod, CONTAINER).await == Some(false))
            {
                state = Some(JobState::Stuck(format!("the pod {} {words}", pod.name_any())));
            }
        }
        if matches!(state, Some(JobState::Succeeded | JobState::Failed(_))) {
            let streams = std::mem::take(&mut self.streams);
            let _ = tokio::time::timeout(LOG_TIMEOUT, streams.join_all()).await;
        }
        Ok(state)
    }

    async fn job_state(&self) -> kube::Result<Option<JobState>> {
        let jobs = Api::<Job>::default_namespaced(self.client.clone());
        let job = retry(|| jobs.get_opt(name_of(&self.objects[0]))).await?;
        let Some(job) = job.filter(|job| job.metadata.deletion_timestamp.is_none()) else {
            return Ok(None);
        };
        Ok(Some(inspect(&self.client, &job, StartTimeouts::from_env()).await?.0))
    }

    async fn workflow_state(&self) -> kube::Result<Option<JobState>> {
        let (api, name) = (api_of(&self.client, &self.objects[0]), name_of(&self.objects[0]));
        let workflow = retry(|| api.get_opt(name)).await?;
        let state = |DynamicObject { metadata, data, .. }| match data["status"]["phase"].as_str() {
            Some("Succeeded") => JobState::Succeeded,
            Some("Failed" | "Error") => JobState::Failed(String::new()),
            None | Some("") if age(metadata.creation_timestamp.as_ref()) > ARGO_TIMEOUT => {
                JobState::Stuck("no Argo controller has taken up the run's Workflow".into())
            }
            _ => JobState::Active(None),
        };
        Ok(workflow.filter(|it| it.metadata.deletion_timestamp.is_none()).map(state))
    }

    fn pod_api(&self) -> Api<Pod> {
        Api::default_namespaced(self.client.clone())
    }

    /// The pods of the run's tasks, oldest first.
    async fn pods(&self) -> kube::Result<Vec<Pod>> {
        let api = self.pod_api();
        let of_run = ListParams::default().labels(&format!("{RUN_LABEL}={}", self.run));
        let mut pods = retry(|| api.list(&of_run)).await?.items;
        pods.retain(|pod| {
            let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
            containers.any(|it| task_name(it.command.iter().chain(&it.args).flatten()).is_some())
        });
        pods.sort_by_cached_key(Pod::creation_timestamp);
        Ok(pods)
    }

    fn follow(&mut self, pod: String) {
        let (api, sender, mut reader) = (self.pod_api(), self.sender.clone(), Reader::default());
        let each = move |line: String| {
            reader.enter_at(&line);
            if let Some(event) = reader.event(&line).filter(Sweep::needs) {
                let _ = sender.send(event);
            }
        };
        self.streams.spawn(async move {
            if let Err(error) = follow_log(&api, &pod, CONTAINER, each).await {
                println!("cannot read the log of {pod}: {error}");
            }
        });
    }

    /// The transcripts of the run's pods so far, one after another.
    pub async fn logs(&self) -> kube::Result<String> {
        let (api, mut logs) = (self.pod_api(), String::new());
        for pod in self.pods().await? {
            let add = |line: String| logs.extend([&line, "\n"]);
            // A log that cannot be read must not keep a poor trial running.
            let _ = read_log(&api, &pod.name_any(), CONTAINER, add).await;
            logs.extend([&Writer::last_line(), "\n"]);
        }
        Ok(logs)
    }
}
