//! Checks that the cluster has what the settings and the compute profiles require for jobs.

use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use kale_cluster::access::{Permission, Subject};
use kale_cluster::{Chooser, KUEUE_VERSIONS, MPI_IMAGE, namespace, served};
use kube::ResourceExt;
use kube::api::{Api, DynamicObject};

use super::Finding;
use super::cluster::Cluster;
use crate::settings::{Compute, JobKind, Settings};

pub(super) async fn check(cluster: &Cluster, settings: &Settings) -> Vec<Finding> {
    let served = match served(&cluster.client).await {
        Ok(served) => served,
        Err(error) => return vec![Finding::warning(error.to_string())],
    };
    let has_mpi = settings.mpi_image.is_some();
    let client = &cluster.client;
    let account = settings.service_account.as_deref().unwrap_or("default");
    let creator = Subject::account(client, account).await;
    let is_restricted = namespace::admission(client).await.is_restricted;
    let chooser = Chooser { client, creator, has_mpi, is_restricted };
    let usual = Compute { kind: settings.job_kind, ..Compute::default() };
    let mut findings = vec![match chooser.choose(&usual).await {
        Ok(kind) => {
            let keys = Vec::from_iter(served.iter().map(|kind| kind.key())).join(", ");
            let mut lacked = chooser.lacks(kind, &usual).await.unwrap_or_default();
            // Without this permission, a TrainJob uses the installed runtime.
            lacked.retain(|it| it.resource != "trainingruntimes");
            // A missing account is reported by the permissions check.
            let is_missing = cluster.has::<ServiceAccount>(account).await == Some(false);
            match lacked.is_empty() || is_missing {
                true => Finding::ok(format!(
                    "{kind}s are served, and are what jobs get; the kinds here are {keys}"
                )),
                false => Finding::fault(format!(
                    "jobs are {kind}s, but the service account may not {}; run `kale-rs init`, or \
                     set `job_kind` to another of {keys}",
                    Permission::list(&lacked)
                )),
            }
        }
        Err(error) => Finding::fault(format!("`job_kind` does not fit: {error}")),
    }];
    if settings.job_kind.is_some_and(JobKind::is_mpi) && !has_mpi {
        findings.push(Finding::warning(format!(
            "an MPIJob needs an image with Open MPI: {}",
            mpi_advice()
        )));
    }
    for (name, profile) in &settings.profiles.0 {
        let mut problems = problems_of(profile, cluster).await;
        problems.extend(chooser.choose(profile).await.err().map(|error| error.to_string()));
        findings.push(match problems.is_empty() {
            true => Finding::ok(format!("the cluster has what the profile `{name}` names")),
            // Only a warning: a profile may be meant for another cluster, or for autoscaled nodes.
            false => Finding::warning(format!("in the profile `{name}`, {}", problems.join("; "))),
        });
    }
    findings
}

/// The advice that `init` shows if the cluster serves MPIJobs and `mpi_image` is unset.
pub(super) async fn note(cluster: &Cluster, settings: &Settings) -> Option<String> {
    let has_mpijobs = served(&cluster.client).await.ok()?.into_iter().any(JobKind::is_mpi);
    (has_mpijobs && settings.mpi_image.is_none())
        .then(|| format!("MPIJobs are served. To use them, {}", mpi_advice()))
}

fn mpi_advice() -> String {
    format!(
        "set `mpi_image` to an image such as {MPI_IMAGE}, or give a compute profile that `image`"
    )
}

async fn problems_of(profile: &Compute, cluster: &Cluster) -> Vec<String> {
    let mut problems = Vec::new();
    if let Some(account) = &profile.service_account
        && cluster.has::<ServiceAccount>(account).await == Some(false)
    {
        problems.push(format!("there is no service account {account}"));
    }
    if let Some(queue) = &profile.queue
        && lacks_queue(cluster, queue).await
    {
        problems.push(format!("Kueue has no LocalQueue {queue}, so jobs would wait for ever"));
    }
    let is_selected = |node: &Node| {
        profile.node_selector.iter().all(|(label, value)| node.labels().get(label) == Some(value))
    };
    if cluster.nodes.as_ref().is_some_and(|nodes| !nodes.iter().any(is_selected)) {
        problems.push("no node has the labels of `node_selector`".into());
    }
    problems
}

async fn lacks_queue(cluster: &Cluster, queue: &str) -> bool {
    for version in KUEUE_VERSIONS {
        let kind = kale_cluster::api::resource(&format!("kueue.x-k8s.io/{version}"), "LocalQueue");
        let queues = Api::<DynamicObject>::default_namespaced_with(cluster.client.clone(), &kind);
        let found = queues.get(queue).await;
        if !matches!(found, Err(kube::Error::Api(status)) if status.code == 404) {
            return false;
        }
    }
    true
}
