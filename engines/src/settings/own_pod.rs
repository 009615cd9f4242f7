//! The defaults of a command that runs in a pod, as in a Kubeflow notebook.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::Value;

use super::sources::Environment;
use super::{PodImage, Settings, kfp_bucket};
use crate::connect::{self, refusal};
use crate::{Result, block_on};

/// A command that needs no cluster must not wait long for one.
const TIMEOUT: Duration = Duration::from_secs(15);

/// The pod that this process runs in, as its mounted token describes it.
#[derive(Clone, Debug)]
pub struct OwnPod {
    pub namespace: String,
    name: Option<String>,
    /// The service account, unless it is the namespace's default.
    pub(super) account: Option<String>,
    /// Why the cluster has given no default for a setting.
    failures: Vec<String>,
}

impl OwnPod {
    pub(super) fn of(environment: &Environment) -> Option<OwnPod> {
        let (namespace, claims) = (environment.pod_namespace()?, claims(environment));
        let name_of = |what| Some(claims.as_ref()?["kubernetes.io"][what]["name"].as_str()?.into());
        Some(OwnPod {
            namespace,
            name: name_of("pod").or_else(|| environment.get("HOSTNAME").map(String::from)),
            account: name_of("serviceaccount").filter(|name| name != "default"),
            failures: Vec::new(),
        })
    }

    async fn read(&self, client: &kube::Client) -> std::result::Result<Pod, String> {
        let pods = Api::<Pod>::namespaced(client.clone(), &self.namespace);
        let found = pods.get(self.name.as_deref().ok_or("its name is not known")?).await;
        found.map_err(|error| refusal(&error))
    }
}

fn claims(environment: &Environment) -> Option<Value> {
    let file = environment.secrets.join("kubernetes.io/serviceaccount/token");
    let token = std::fs::read_to_string(file).ok()?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

impl Settings {
    /// As [`Settings::load`], but in a pod the cluster is asked for the store and the pod's image.
    pub fn discover(folder: &Path, flags: &[(&str, String)]) -> Result<Settings> {
        let given = Settings::load(folder, flags)?;
        let wants_image = given.registry.is_none() && given.pod_image.is_none();
        let Some(own) = given.own_pod.as_ref().filter(|_| wants_image || given.store.is_none())
        else {
            return Ok(given);
        };
        let ask = async {
            let client = connect::kubernetes(&given).await.map_err(|error| error.to_string())?;
            let both = futures::future::join(kfp_bucket::find(&client, true), own.read(&client));
            let silent = |_| "the Kubernetes API does not answer".to_owned();
            tokio::time::timeout(TIMEOUT, both).await.map_err(silent)
        };
        // On a thread of its own, since the caller may be inside the runtime.
        let answer = std::thread::scope(|scope| scope.spawn(|| block_on(ask)).join());
        let (bucket, pod) = (answer.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .unwrap_or_else(|why| (Err(why.clone()), Err(why)));

        let (mut settings, mut failures) = (given.clone(), Vec::new());
        match bucket {
            _ if given.store.is_some() => {}
            Ok(found) => {
                settings = Self::load_in(folder, flags, &found, &Environment::of_this_process())?;
            }
            Err(why) => failures.push(format!("Kubeflow's bucket cannot be the store: {why}")),
        }
        match pod {
            _ if !wants_image => {}
            Ok(pod) => settings.use_image_of(&pod),
            Err(why) => failures.push(format!("this pod's image is not known: {why}")),
        }
        settings.own_pod = Some(OwnPod { failures, ..own.clone() });
        Ok(settings)
    }

    fn use_image_of(&mut self, pod: &Pod) {
        self.pod_image = image_of(pod);
        if self.namespace == pod.namespace() {
            let secrets = pod.spec.iter().flat_map(|it| it.image_pull_secrets.iter().flatten());
            for secret in secrets {
                let is_new = !self.pull_secrets.contains(&secret.name);
                self.pull_secrets.extend(is_new.then(|| secret.name.clone()));
            }
        }
    }

    /// The end of a message about a missing setting: why this pod has no default for one.
    pub(crate) fn why_no_defaults(&self) -> String {
        self.own_pod.iter().flat_map(|own| &own.failures).map(|why| format!(" ({why})")).collect()
    }
}

/// The image of the notebook's container, which need not be the first: Istio adds its own.
fn image_of(pod: &Pod) -> Option<PodImage> {
    let all = &pod.spec.as_ref()?.containers;
    let named = |name: Option<&String>| all.iter().find(|it| Some(&it.name) == name);
    let own = named(pod.labels().get("notebook-name"))
        .or(named(pod.annotations().get("kubectl.kubernetes.io/default-container")))
        .or(all.iter().find(|it| it.name != "istio-proxy"))?;
    let mut statuses = pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten());
    let id = statuses.find(|it| it.name == own.name).map(|it| it.image_id.clone());
    Some(PodImage { name: own.image.clone()?, id: id.filter(|id| !id.is_empty()) })
}

#[cfg(test)]
mod tests {
    use kale_cluster::pod_builder::typed;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_notebook_s_container_gives_the_image_and_its_pod_the_pull_secrets() {
        let containers =
            ["istio-proxy", "first", "mine"].map(|it| json!({"name": it, "image": it}));
        let mut pod: Pod = typed(json!({
            "metadata": {"namespace": "a"},
            "spec": {"containers": containers, "imagePullSecrets": [{"name": "pull"}]},
            "status": {"containerStatuses": [{"name": "mine", "imageID": "mine@sha256:1"}]},
        }));
        assert_eq!(image_of(&pod), Some(PodImage { name: "first".into(), id: None }));
        pod.labels_mut().insert("notebook-name".into(), "mine".into());
        for (namespace, secrets) in [("a", vec!["pull"]), ("other", vec![])] {
            let mut settings = Settings { namespace: Some(namespace.into()), ..<_>::default() };
            settings.use_image_of(&pod);
            assert_eq!(settings.pod_image.unwrap().id.unwrap(), "mine@sha256:1");
            assert_eq!(settings.pull_secrets, secrets);
        }
    }
}
