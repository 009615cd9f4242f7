//! The program mode that makes the volume claims of a step's pod writable under Kubeflow Pipelines.
//!
//! The kubelet changes a volume's group when it mounts the volume for a pod with `fsGroup`, which
//! KFP cannot set. So the step starts such a pod on its own node, and waits for that pod to finish.

use std::process::ExitCode;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kale_core::program::DESCRIBE_MODE;
use kale_jobs::{Error, Result};
use kale_pod::admission::{helper_resources, restricted_context};
use kale_pod::conventions::{CONTAINER, ISTIO_INJECTION, POD_NAME_VARIABLE};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{Cluster, block_on, cannot, variable};
use crate::api::{once, retry};
use crate::batch::{JobState, inspect};
use crate::pods::StartTimeouts;

/// The volume is already attached to the node, so only a full quota can delay the pod for long.
const TIMEOUT: u64 = 120;

/// The arguments are the paths at which the claims are mounted.
pub(crate) fn make_volumes_writable(paths: &[String]) -> ExitCode {
    let cluster = Cluster::of_pod(variable(POD_NAME_VARIABLE).unwrap_or_default());
    let done = cluster.client().and_then(|client| {
        block_on(async { run(client, &job(&cluster.own_pod(client).await?, paths)?).await })
    });
    done.map_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(client: &Client, job: &Job) -> Result<()> {
    let jobs = Api::<Job>::default_namespaced(client.clone());
    let created = once(jobs.create(&PostParams::default(), job)).await;
    let name =
        created.map_err(cannot("create the Job that changes the volume's group"))?.name_any();
    let outcome = loop {
        let job = retry(|| jobs.get(&name)).await.map_err(cannot("read Jobs"))?;
        match inspect(client, &job, StartTimeouts::of(TIMEOUT))
            .await
            .map_err(cannot("list pods"))?
            .0
        {
            JobState::Active(_) => tokio::time::sleep(Duration::from_millis(400)).await,
            JobState::Succeeded => break Ok(()),
            JobState::Failed(why) | JobState::Stuck(why) => {
                break Err(Error::new(format!("the Job {name} has failed: {why}")));
            }
        }
    };
    let _ = once(jobs.delete(&name, &DeleteParams::background())).await;
    outcome
}

fn job(step: &Pod, paths: &[String]) -> Result<Job> {
    let pod = step.spec.clone().unwrap_or_default();
    let own = pod.containers.into_iter().find(|it| it.name == CONTAINER).unwrap_or_default();
    let mut mounts = own.volume_mounts.unwrap_or_default();
    mounts.retain(|mount| paths.contains(&mount.mount_path));
    let mut volumes = pod.volumes.unwrap_or_default();
    volumes.retain(|volume| mounts.iter().any(|mount| mount.name == volume.name));
    let no_sidecar = json!({ISTIO_INJECTION: "false"});
    let container = json!({
        "name": CONTAINER,
        "image": own.image,
        "command": [kale_core::gpu::ordinary_program()?, DESCRIBE_MODE],
        "resources": helper_resources(),
        "securityContext": restricted_context(),
        "volumeMounts": mounts,
    });
    let group = rustix::process::getegid().as_raw();
    let spec: Value = json!({
        "containers": [container],
        "imagePullSecrets": pod.image_pull_secrets,
        "nodeName": pod.node_name,
        "restartPolicy": "Never",
        "securityContext": {"fsGroup": group, "fsGroupChangePolicy": "OnRootMismatch"},
        "serviceAccountName": pod.service_account_name,
        "tolerations": pod.tolerations,
        "volumes": volumes,
    });
    let template =
        json!({"metadata": {"labels": no_sidecar, "annotations": no_sidecar}, "spec": spec});
    let job = json!({
        "metadata": {"generateName": "kale-volumes-"},
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 300, "template": template},
    });
    serde_json::from_value(job).map_err(|error| Error::new(error.to_string()))
}
