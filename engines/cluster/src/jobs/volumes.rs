//! Makes the volume claims of a step's pod writable under Kubeflow Pipelines.
//!
//! The kubelet changes a volume's group when it mounts the volume for a pod with `fsGroup`, which
//! KFP cannot set. So the step starts such a pod on its own node, and waits for that pod to finish.

use kale_jobs::{Error, Result};
use kale_pod::conventions::EXIT_MODE;
use kale_pod::layers::SHELL;

use super::{Cluster, block_on, template};
use crate::helper::{self, Until};
use crate::pod_builder::PodBuilder;
use crate::pod_image::index_of;
use crate::pods::StartTimeouts;

/// The volume is already attached to the node, so only a full quota can delay the pod for long.
const TIMEOUT: u64 = 120;

impl Cluster {
    /// Makes the claims that this pod mounts at `paths` writable.
    pub fn make_volumes_writable(&self, paths: &[String]) -> Result<()> {
        let client = self.client()?;
        let (spec, own) = template::parts_of(&block_on(self.own_pod(client))?);
        let mut pod = PodBuilder::helper(own.image.as_deref().unwrap_or_default(), &[EXIT_MODE]);
        // The step's image has no agent then, but it has a shell.
        if index_of(&own).is_some() {
            pod.container.command = Some([SHELL, "-c", ":"].map(String::from).into());
            pod.avoid_root();
        }
        pod.copy_mounts(&spec, &own, |mount| paths.contains(&mount.mount_path));
        pod.volume_group(rustix::process::getegid().as_raw().into());
        pod.spec.image_pull_secrets = spec.image_pull_secrets;
        pod.spec.node_name = spec.node_name;
        pod.spec.service_account_name = spec.service_account_name;
        pod.spec.tolerations = spec.tolerations;
        let nothing = |_| std::future::ready(Result::<()>::Ok(()));
        block_on(helper::run(client, pod, StartTimeouts::of(TIMEOUT), Until::Succeeded, nothing))
            .map_err(|why| Error::new(format!("the pod that changes its group has failed: {why}")))
    }
}
