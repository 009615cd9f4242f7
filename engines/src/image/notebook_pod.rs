//! The image of the Kubeflow notebook server in which the command runs.

use std::env;

use k8s_openapi::api::core::v1::{Container, Pod};
use kale_cluster::api::once;

use crate::connect;
use crate::settings::Settings;

/// Kubeflow's notebook controller sets this variable in the server's container.
const MARKER: &str = "NB_PREFIX";

/// The image, by its digest if the node reports one, since its tag may have moved. `None` outside
/// such a pod, and if the run's namespace does not show the pod.
pub async fn of_notebook_pod(settings: &Settings) -> Option<String> {
    let (prefix, name) = (env::var(MARKER).ok()?, env::var("HOSTNAME").ok()?);
    let pods = kube::Api::<Pod>::default_namespaced(connect::kubernetes(settings).await.ok()?);
    let Pod { spec, status, .. } = once(pods.get(&name)).await.ok()?;
    let is_server = |it: &Container| {
        it.env.iter().flatten().any(|it| it.name == MARKER && it.value.as_ref() == Some(&prefix))
    };
    let server = spec?.containers.into_iter().find(is_server)?;
    let mut states = status.and_then(|it| it.container_statuses).into_iter().flatten();
    let id = states.find(|it| it.name == server.name).map(|it| it.image_id).unwrap_or_default();
    let pinned = id.rsplit("://").next().filter(|it| it.contains("@sha256:"));
    pinned.map(String::from).or(server.image)
}
