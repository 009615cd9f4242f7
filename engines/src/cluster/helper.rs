//! Pods in which the notebook's program does something other than run cells.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kale_cluster::api::{explain, once, retry};
use kale_cluster::batch::{JobState, inspect};
use kale_cluster::pods::{StartTimeouts, has_started, read_log};
use kale_compiler::manifest::{CONTAINER, Colocation, PROGRAM, Target};
use kale_pod::admission::{helper_resources, restricted_context};
use kale_pod::conventions::ISTIO_INJECTION;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

/// Seconds for which a helper pod's Job outlives a `kale-rs` command that was killed.
const LEASE: u64 = 120;

/// The specification of a helper pod, which is small and has minimal privileges.
#[derive(Default)]
pub(super) struct Helper<'a> {
    /// The program's mode, and then the mode's arguments.
    pub args: &'a [&'a str],
    pub variable: Option<(&'a str, &'a str)>,
    /// Each volume's path, and its source, such as `{"configMap": …}`.
    pub volumes: Vec<(String, Value)>,
    pub colocation: Option<&'a Colocation>,
    /// Whether the program gets a standard input, which is never closed.
    pub has_input: bool,
    /// A pod that only probes for a node has the requirements of the pods that will run there.
    pub needs: NodeNeeds,
    /// The `fsGroup` of the volumes. On a `local` volume, only the first pod to mount it can
    /// set the group.
    pub volume_group: Option<i64>,
}

/// Constraints on the nodes on which a set of pods can run.
#[derive(Default)]
pub(super) struct NodeNeeds {
    pub labels: BTreeMap<String, String>,
    pub tolerations: Vec<Value>,
    /// Amounts by resource, such as `nvidia.com/gpu`.
    pub devices: BTreeMap<String, String>,
}

/// The pod state to wait for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    Running,
    Succeeded,
}

impl Helper<'_> {
    /// The pod template, which takes only the image, identity and node selector from `target`.
    pub fn template(self, target: &Target) -> Value {
        let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
        for (index, (path, mut volume)) in self.volumes.into_iter().enumerate() {
            volume["name"] = format!("volume-{index}").into();
            mounts.push(json!({"name": volume["name"], "mountPath": path}));
            volumes.push(volume);
        }
        let no_sidecar = json!({ISTIO_INJECTION: "false"});
        let pull_secrets = target.pull_secrets.iter().map(|name| json!({"name": name}));
        let env = self.variable.map(|(name, value)| json!({"name": name, "value": value}));
        let NodeNeeds { mut labels, mut tolerations, devices } = self.needs;
        labels.extend(target.node_selector.clone());
        tolerations.extend(self.colocation.iter().flat_map(|it| it.tolerations()).cloned());
        let mut resources = helper_resources();
        devices.into_iter().for_each(|(name, amount)| resources["limits"][name] = amount.into());
        let container = json!({
            "name": CONTAINER,
            "image": target.image,
            "command": [PROGRAM],
            "args": self.args,
            "env": Vec::from_iter(env),
            "stdin": self.has_input,
            "volumeMounts": mounts,
            "resources": resources,
            "securityContext": restricted_context(),
        });
        json!({
            "metadata": {"labels": no_sidecar, "annotations": no_sidecar},
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "securityContext": self.volume_group.map(|group| {
                    json!({"fsGroup": group, "fsGroupChangePolicy": "OnRootMismatch"})
                }),
                "serviceAccountName": target.service_account,
                "imagePullSecrets": Vec::from_iter(pull_secrets),
                "nodeSelector": labels,
                "affinity": self.colocation.map(Colocation::affinity),
                "tolerations": tolerations,
                "containers": [container],
                "volumes": volumes,
            },
        })
    }

    /// Starts the pod in a Job, passes the pod to `work` once it reaches `until`, and
    /// deletes the Job.
    pub async fn run<T>(
        self,
        (client, target, start_timeouts): (&Client, &Target, StartTimeouts),
        until: Until,
        work: impl AsyncFnOnce(Pod) -> Result<T>,
    ) -> Result<T> {
        let job = json!({
            "metadata": {"generateName": "kale-store-"},
            "spec": {
                "activeDeadlineSeconds": LEASE, "backoffLimit": 0, "ttlSecondsAfterFinished": LEASE,
                "template": self.template(target),
            },
        });
        let job: Job = serde_json::from_value(job).map_err(Error::new)?;
        let jobs = Api::<Job>::default_namespaced(client.clone());
        let job = once(jobs.create(&PostParams::default(), &job)).await;
        let name = job.map_err(|error| Error::new(explain(&error, "create Jobs")))?.name_any();
        let outcome = tokio::select! {
            outcome = async { work(await_pod(client, &name, until, start_timeouts).await?).await } => outcome,
            never = renew_lease(&jobs, &name) => match never {},
        };
        let _ = once(jobs.delete(&name, &DeleteParams::background())).await;
        outcome
    }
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

/// The volume source for the claim `name`.
pub(super) fn claim_source(name: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": name}})
}
