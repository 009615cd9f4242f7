//! Whether a run's pods can mount its claims, and on which node.

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kale_cluster::api::once;
use kale_cluster::helper::{self, Until};
use kale_cluster::pod_builder::PodBuilder;
use kale_cluster::pods::current_warning;
use kale_plan::{Plan, gpu};
use kale_pod::conventions::{EXIT_MODE, HOSTNAME_LABEL, USER, gpu_toleration};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::classes;
use crate::manifest::{Colocation, Target};
use crate::settings::{Compute, Settings, Store};
use crate::{Error, Result};

/// The claims of a run that only one node at a time can mount.
#[derive(Debug, Default)]
pub(super) struct SingleNode {
    pub names: Vec<String>,
    /// The node on which a pod currently uses one of the claims.
    pub attached: Option<Colocation>,
}

impl SingleNode {
    /// Fails if a claim of the run is missing, cannot bind, or cannot serve the run's pods.
    pub async fn of(client: &Client, plan: &Plan, settings: &Settings) -> Result<SingleNode> {
        let store = match &settings.store {
            Some(Store::Volume { claim }) => {
                Some((claim, "`store` names; `kale-rs init` can create it"))
            }
            _ => None,
        };
        let volumes = plan.metadata.volumes.iter().filter(|volume| volume.new_size.is_none());
        let volumes = volumes.map(|volume| (&volume.name, "the notebook's `volumes` name"));
        let (api, mut found) = (Api::default_namespaced(client.clone()), SingleNode::default());
        for (name, source) in store.into_iter().chain(volumes) {
            // A user who may not read claims may still mount them.
            let Ok(claim) = once(api.get_opt(name)).await else { continue };
            let namespace = client.default_namespace();
            let claim = claim.ok_or_else(|| {
                Error::new(format!(
                    "the namespace {namespace} has no volume claim {name}, which {source}"
                ))
            })?;
            if let Some(blocker) = blocker(client, &claim).await {
                return Err(Error::new(blocker));
            }
            if is_single_node(&claim) {
                found.add(client, plan, &claim).await?;
            }
        }
        Ok(found)
    }

    async fn add(
        &mut self,
        client: &Client,
        plan: &Plan,
        claim: &PersistentVolumeClaim,
    ) -> Result<()> {
        let name = claim.name_any();
        let user = user_of(client, &name).await;
        if has_mode(claim, "ReadWriteOncePod") && (user.is_some() || plan.has_concurrent_pods()) {
            let why = user.map_or("this run has pods that run at the same time".into(), |pod| {
                format!("the pod {} uses it", pod.name_any())
            });
            return Err(Error::new(format!(
                "the claim {name} is ReadWriteOncePod, and {why}; use a claim with another access \
                 mode, or a bucket"
            )));
        }
        if let Some(pod) = user {
            let here = beside(client, &pod).await;
            if let Some(Colocation::Node { name: first, .. }) = &self.attached
                && let Colocation::Node { name: second, .. } = &here
                && first != second
            {
                return Err(Error::new(format!(
                    "no pod can mount the ReadWriteOnce claims {} and {name} together, since pods \
                     on the nodes {first} and {second} use them; stop the pod {}, or use a \
                     ReadWriteMany claim",
                    self.names.join(", "),
                    pod.name_any()
                )));
            }
            self.attached = Some(here);
        }
        self.names.push(name);
        Ok(())
    }

    /// Finds a node that can mount all the claims, by scheduling a probe pod that mounts them.
    pub async fn probe(
        &self,
        client: &Client,
        plan: &Plan,
        target: &Target,
        settings: &Settings,
    ) -> Result<Colocation> {
        let mut pod = target.helper_pod(&[EXIT_MODE]);
        for (index, claim) in self.names.iter().enumerate() {
            let volume = format!("volume-{index}");
            pod.claim(&volume, claim);
            pod.mount(&volume, &format!("/kale/{volume}"));
        }
        // On a `local` volume, only the first pod to mount it can set the group.
        pod.volume_group(plan.metadata.security_context.run_as_group.unwrap_or(USER.into()));
        let pod = with_needs_of_run(pod.clone(), plan, target).unwrap_or(pod);
        let place = async |pod| Result::Ok(beside(client, &pod).await);
        helper::run(client, pod, settings.start_timeouts(), Until::Succeeded, place)
            .await
            .map_err(Error::new)
    }
}

/// Makes `pod` ask for what a single node must provide to all steps of `plan` and their workers.
/// Returns `None` if their node selectors conflict.
fn with_needs_of_run(mut pod: PodBuilder, plan: &Plan, target: &Target) -> Option<PodBuilder> {
    let mut devices = Vec::from_iter(target.cuda_image.as_ref().map(|_| gpu::RESOURCE));
    for task in &plan.tasks {
        let profile = task.options.compute.as_ref().and_then(|name| target.profiles.0.get(name));
        if let Some(Compute { node_selector, tolerations, .. }) = profile {
            let mut labels = pod.spec.node_selector.iter().flatten();
            labels
                .all(|(label, value)| node_selector.get(label).is_none_or(|it| it == value))
                .then_some(())?;
            pod.select_nodes(node_selector);
            pod.tolerate(tolerations);
        }
        let limits = profile.iter().flat_map(|it| &it.resources.limits).chain(&task.options.limits);
        let own = limits.filter(|(resource, amount)| resource.contains('/') && *amount != "0");
        devices.extend(own.map(|(resource, _)| resource.as_str()));
    }
    pod.tolerate(devices.contains(&gpu::RESOURCE).then(gpu_toleration).as_slice());
    let limits = pod.container.resources.get_or_insert_default().limits.get_or_insert_default();
    limits.extend(devices.into_iter().map(|device| (device.into(), Quantity("1".into()))));
    Some(pod)
}

/// The node on which a pod must currently run to mount the claim `name`, if any.
pub(super) async fn where_attached(client: &Client, name: &str) -> Option<Colocation> {
    let claim = once(Api::default_namespaced(client.clone()).get(name)).await.ok()?;
    is_single_node(&claim).then_some(())?;
    Some(beside(client, &user_of(client, name).await?).await)
}

/// Why `claim` will not get a volume, if a cause can be detected.
pub(crate) async fn blocker(client: &Client, claim: &PersistentVolumeClaim) -> Option<String> {
    if is_bound(claim) {
        return None;
    }
    let (name, namespace) = (claim.name_any(), client.default_namespace());
    let class = classes::class_of(claim).filter(|it| !it.is_empty())?;
    let classes = Api::<StorageClass>::all(client.clone());
    let why = if matches!(once(classes.get_opt(class)).await, Ok(None)) {
        format!("the cluster has no storage class {class}")
    } else if !is_single_node(claim)
        && classes::serves_many_nodes(client, class).await == Some(false)
    {
        format!("its storage class {class} cannot serve ReadWriteMany")
    } else {
        current_warning(client, namespace, &claim.uid()?).await?
    };
    Some(format!(
        "the claim {name} cannot get a volume: {why}; delete it with `kubectl -n {namespace} \
         delete pvc {name}`, and create it with another class or access mode, as `kale-rs init` does"
    ))
}

pub(crate) fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
}

pub(crate) fn is_single_node(claim: &PersistentVolumeClaim) -> bool {
    !has_mode(claim, "ReadWriteMany") && !has_mode(claim, "ReadOnlyMany")
}

fn has_mode(claim: &PersistentVolumeClaim, mode: &str) -> bool {
    claim.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten()).any(|it| it == mode)
}

/// A scheduled pod that currently mounts the claim `name`.
async fn user_of(client: &Client, name: &str) -> Option<Pod> {
    let alive = ListParams::default()
        .fields("status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=");
    let pods = once(Api::<Pod>::default_namespaced(client.clone()).list(&alive)).await.ok()?;
    pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).find(|pod| {
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        volumes.filter_map(|it| it.persistent_volume_claim.as_ref()).any(|it| it.claim_name == name)
    })
}

async fn beside(client: &Client, pod: &Pod) -> Colocation {
    let spec = pod.spec.clone().unwrap_or_default();
    let name = spec.node_name.unwrap_or_default();
    // The hostname label equals the node's name, except with some cloud providers.
    let node = once(Api::<Node>::all(client.clone()).get_metadata(&name)).await.ok();
    let hostname = node.and_then(|node| node.labels().get(HOSTNAME_LABEL).cloned());
    // Skip tolerations with a time limit, since Kubernetes adds those to every pod.
    let tolerations =
        spec.tolerations.into_iter().flatten().filter(|it| it.toleration_seconds.is_none());
    let tolerations = tolerations.map(|it| json!(it)).collect();
    Colocation::Node { hostname: hostname.unwrap_or(name.clone()), name, tolerations }
}

#[cfg(test)]
mod tests {
    use kale_plan::Task;

    use super::*;

    #[test]
    fn the_probe_asks_for_the_devices_and_nodes_of_the_run() {
        let (mut task, mut profile) = (Task::default(), Compute::default());
        task.options.compute = Some("big".into());
        profile.resources.limits.insert("nvidia.com/gpu".into(), "2".into());
        profile.node_selector.insert("pool".into(), "a100".into());
        let target = Target {
            profiles: kale_jobs::Profiles([("big".into(), profile)].into()),
            ..Target::default()
        };
        let plan = Plan { tasks: vec![task], ..Plan::default() };
        let pod = with_needs_of_run(target.helper_pod(&[]), &plan, &target).unwrap();
        let spec = json!(pod.build().spec);
        assert_eq!(spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "1");
        assert_eq!(spec["nodeSelector"], json!({"pool": "a100"}));
        assert_eq!(spec["tolerations"], json!([gpu_toleration()]));
    }
}
