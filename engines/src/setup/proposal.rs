//! Inspects a cluster, and proposes the settings and the objects that runs on it need.

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Service, ServiceAccount};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::permissions::{is_optional, may_grant_role, pods_lack, shipped_role};
use super::store::kfp_bucket;
use crate::cluster::classes;
use crate::connect::refusal;
use crate::settings::{Settings, Store};
use crate::{Error, Result};

/// The names in `deploy/rbac.yaml`.
const OWN_NAME: &str = "kale";
const CLAIM: &str = "kale-store";
/// The service accounts of steps in multi-user and in single-user Kubeflow Pipelines.
const KUBEFLOW_ACCOUNTS: [&str; 2] = ["default-editor", "pipeline-runner"];

/// The volume to offer if the store has none.
pub struct VolumeRequest {
    /// A Kubernetes quantity.
    pub size: String,
    /// The storage class, if not the cluster's default.
    pub class: Option<String>,
}

/// What `kale-rs init` would do. Nothing has been changed yet.
pub struct Proposal {
    /// The settings that were not given, with the values found for them.
    pub settings: Vec<(&'static str, String)>,
    /// The objects that the cluster lacks, in creation order.
    pub offers: Vec<Offer>,
    /// Advice on what the user must do manually.
    pub notes: Vec<String>,
    cluster: Cluster,
}

/// Objects that can be created.
pub struct Offer {
    /// A description of the objects, which follows "Create" in a prompt.
    pub description: String,
    /// The setting that names the objects. It is valid only once they exist.
    pub setting: Option<(&'static str, String)>,
    objects: Vec<Value>,
}

impl Offer {
    fn failure(&self, error: &kube::Error) -> Error {
        let is_denied = matches!(error, kube::Error::Api(status) if status.code == 403);
        let fix = if is_denied { "; ask the cluster's administrator for it" } else { "" };
        Error::new(format!("cannot create {}: {}{fix}", self.description, refusal(error)))
    }
}

impl Proposal {
    /// Inspects the cluster that `settings` select.
    pub async fn new(settings: &Settings, volume: &VolumeRequest) -> Result<Proposal> {
        let cluster = Cluster::reach(settings).await?;
        let namespace = cluster.namespace().to_owned();
        let mut this =
            Proposal { settings: Vec::new(), offers: Vec::new(), notes: Vec::new(), cluster };
        if this.cluster.lacks_namespace().await {
            let object =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
            this.offer(format!("the namespace {namespace}"), vec![object]);
        }
        if settings.namespace.is_none() {
            this.settings.push(("namespace", namespace));
        }
        if let (None, Some(found)) = (settings.architecture, this.cluster.architecture()) {
            this.settings.push(("architecture", found.to_string()));
        }
        this.propose_account(settings).await;
        this.propose_store(settings, volume).await;
        if settings.registry.is_none() && settings.pod_image.is_none() && settings.own_pod.is_none()
        {
            this.find_registry().await;
        }
        if settings.kfp.host.is_none() {
            this.find_kfp().await;
        }
        this.notes.extend(super::jobs::note(&this.cluster, settings).await);
        Ok(this)
    }

    /// Creates the objects of one of [`Self::offers`].
    pub async fn accept(&self, offer: &Offer) -> Result<()> {
        for object in &offer.objects {
            let text =
                |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            let kind = text("/kind");
            let resource = kale_cluster::api::resource(text("/apiVersion"), kind);
            let client = self.cluster.client.clone();
            let api: Api<DynamicObject> = match kind {
                "Namespace" => Api::all_with(client, &resource),
                _ => Api::default_namespaced_with(client, &resource),
            };
            // Forced, so that the role of an earlier version is brought up to date.
            let how = PatchParams::apply("kale-rs").force();
            let applied = api.patch(text("/metadata/name"), &how, &Patch::Apply(object)).await;
            applied.map_err(|error| offer.failure(&error))?;
        }
        Ok(())
    }

    fn offer(&mut self, description: String, objects: Vec<Value>) {
        self.offers.push(Offer { description, setting: None, objects });
    }

    async fn propose_account(&mut self, settings: &Settings) {
        let mut account = settings.service_account.as_deref();
        for known in KUBEFLOW_ACCOUNTS {
            if account.is_none() && self.cluster.has::<ServiceAccount>(known).await == Some(true) {
                account = Some(known);
            }
        }
        let account = account.unwrap_or(OWN_NAME);
        if settings.service_account.is_none() {
            self.settings.push(("service_account", account.into()));
        }
        let namespace = self.cluster.namespace().to_owned();
        let is_missing = self.cluster.has::<ServiceAccount>(account).await == Some(false);
        let lacked = pods_lack(&self.cluster, account).await;
        let is_enough = match lacked {
            Ok(lacked) if lacked.is_empty() => true,
            Ok(lacked) if lacked.iter().all(is_optional) => !may_grant_role(&self.cluster).await,
            Ok(_) => false,
            // Only an administrator may query another account. Kubeflow's have the permissions.
            Err(_) => KUBEFLOW_ACCOUNTS.contains(&account),
        };
        if !is_missing && is_enough {
            return;
        }
        let binding = match account {
            OWN_NAME => OWN_NAME.to_owned(),
            other => format!("{OWN_NAME}-{other}"),
        };
        let rbac = "rbac.authorization.k8s.io";
        let mut objects = vec![
            json!(shipped_role()),
            json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": {"name": binding},
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": OWN_NAME},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            }),
        ];
        let what = if is_missing {
            objects.push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}));
            format!("the service account {account} in {namespace}, with the role {OWN_NAME}")
        } else {
            format!("the role {OWN_NAME} for the service account {account} in {namespace}")
        };
        self.offer(format!("{what}, which lets runs start and follow jobs"), objects);
    }

    async fn propose_store(&mut self, settings: &Settings, request: &VolumeRequest) {
        let claim = match &settings.store {
            Some(Store::Volume { claim }) => claim.as_str(),
            Some(_) => return,
            None => CLAIM,
        };
        let setting = settings.store.is_none().then(|| ("store", format!("pvc://{claim}")));
        if self.cluster.has::<PersistentVolumeClaim>(claim).await == Some(true) {
            return self.settings.extend(setting);
        }
        // Prefer a bucket: unlike most default storage classes, it serves pods on all nodes.
        if setting.is_some()
            && request.class.is_none()
            && let Some(bucket) = kfp_bucket(&self.cluster, settings).await
        {
            return self.settings.extend(bucket);
        }
        if let Some(blocker) = self.blocker_of(request).await {
            return self.notes.push(blocker);
        }
        let is_shared =
            classes::can_be_shared(&self.cluster.client, request.class.as_deref()).await;
        let has_one_node = self.cluster.nodes.as_ref().is_some_and(|nodes| nodes.len() == 1);
        let mode = if is_shared && !has_one_node { "ReadWriteMany" } else { "ReadWriteOnce" };
        if !is_shared && !has_one_node {
            self.notes.push(format!(
                "a ReadWriteOnce store keeps all pods of a run on one node. To train on several, \
                 use a bucket with --store s3://BUCKET/PREFIX, or a shared file system for {claim} \
                 with --storage-class"
            ));
        }
        let mut spec =
            json!({"accessModes": [mode], "resources": {"requests": {"storage": request.size}}});
        if let Some(class) = &request.class {
            spec["storageClassName"] = json!(class);
        }
        let objects = vec![json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": spec,
        })];
        let description = format!("the claim {claim} ({}, {mode}) as the store", request.size);
        self.offers.push(Offer { description, setting, objects });
    }

    /// Why a new claim would never get a volume, if a cause can be detected.
    async fn blocker_of(&self, request: &VolumeRequest) -> Option<String> {
        let classes = Api::<StorageClass>::all(self.cluster.client.clone());
        let Ok(classes) = classes.list(&ListParams::default()).await.map(|list| list.items) else {
            let has_class = request.class.is_some()
                || classes::default_class(&self.cluster.client).await.is_some();
            return (!has_class).then(|| {
                "no volume can be offered, since no default storage class can be seen; give \
                 --storage-class, or use a bucket with --store s3://BUCKET/PREFIX"
                    .into()
            });
        };
        let serves = |class: &StorageClass| match &request.class {
            Some(name) => class.name_any() == *name,
            None => classes::is_default(class),
        };
        if classes.iter().any(serves) {
            return None;
        }
        let lacked = match &request.class {
            Some(name) => format!("storage class {name}"),
            None => "default storage class".into(),
        };
        let names: Vec<_> = classes.iter().map(ResourceExt::name_any).collect();
        let choice = match names.is_empty() {
            true => String::new(),
            false => format!("give --storage-class one of {}, or ", names.join(", ")),
        };
        Some(format!(
            "no volume can be offered, since the cluster has no {lacked}; \
             {choice}use a bucket with --store s3://BUCKET/PREFIX"
        ))
    }

    /// kind, k3d and MicroK8s announce their registry in a ConfigMap.
    async fn find_registry(&mut self) {
        let maps = Api::<ConfigMap>::namespaced(self.cluster.client.clone(), "kube-public");
        let map = maps.get("local-registry-hosting").await.ok();
        let Some(host) = map.and_then(|map| local_registry(&map)) else { return };
        self.settings.extend([("registry", host), ("registry_plain_http", "true".into())]);
    }

    async fn find_kfp(&mut self) {
        let services = Api::<Service>::namespaced(self.cluster.client.clone(), "kubeflow");
        if services.get_metadata("ml-pipeline").await.is_ok() {
            self.notes.push(
                "Kubeflow Pipelines is installed. For `--on kfp`, set `kfp_host` to your gateway's \
                 https://HOST/pipeline, or to http://localhost:8888 while \
                 `kubectl -n kubeflow port-forward service/ml-pipeline 8888` runs"
                    .into(),
            );
        }
    }
}

/// The announced registry is trusted only if it is on localhost, since the code is pushed there.
fn local_registry(map: &ConfigMap) -> Option<String> {
    let hosting: Value =
        serde_saphyr::from_str(map.data.as_ref()?.get("localRegistryHosting.v1")?).ok()?;
    let host = hosting["host"].as_str()?;
    host.strip_prefix("localhost:")?.parse::<u16>().ok().map(|_| host.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_announced_registry_on_this_machine_is_used() {
        let announcing = |text: &str| {
            let data = Some([("localRegistryHosting.v1".into(), text.into())].into());
            local_registry(&ConfigMap { data, ..<_>::default() })
        };
        assert_eq!(announcing("host: \"localhost:5001\"\nhelp: x").unwrap(), "localhost:5001");
        assert_eq!(announcing("host: registry.example:5001"), None);
        assert_eq!(announcing("["), None);
    }
}
