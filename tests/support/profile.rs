//! A namespace like a profile of Kubeflow 26.03, on a cluster whose administrator is strict.

#[path = "notebook_pod.rs"]
pub mod notebook_pod;

use std::ops::Deref;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::{Namespace, S3_ENDPOINT, S3_KEYS, ca_file, has_stock_files};

pub const ACCOUNT: &str = "default-editor";

/// The profile's account has `kubeflow-edit`, which covers no nodes, storage classes, roles,
/// TFJobs, PyTorchJobs or MPIJobs, and only reads TrainingRuntimes. Pod Security `restricted` is
/// enforced, and there is a generous quota with no LimitRange. The namespace has the claim
/// `kale-store`.
///
/// The methods of [`Namespace`] act as the administrator. Only the settings are the account's.
pub struct Profile {
    namespace: Namespace,
    folder: TempDir,
}

impl Deref for Profile {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Profile {
    /// Without the release's own roles, reports the test as skipped and returns `None`.
    pub fn new(label: &str) -> Option<Profile> {
        let profile = Profile::empty(label)?;
        profile.add_claim("kale-store", "shared", "ReadWriteMany");
        Some(profile)
    }

    /// As [`Self::new`], but with no claim.
    pub fn empty(label: &str) -> Option<Profile> {
        if !has_stock_files("a test in a stock profile") {
            return None;
        }
        let namespace = Namespace::empty(label);
        namespace.kubectl(["create", "serviceaccount", ACCOUNT]);
        let subject = format!("--serviceaccount={}:{ACCOUNT}", namespace.name);
        let role = "--clusterrole=kubeflow-edit";
        namespace.kubectl(["create", "rolebinding", ACCOUNT, role, &subject]);
        namespace.enforce("restricted");
        namespace.set_quota("200", "400Gi");

        let profile = Profile { namespace, folder: TempDir::new().unwrap() };
        let cluster =
            json!({"server": "https://10.244.0.1:6443", "certificate-authority": ca_file()});
        let context = json!({"cluster": "test", "user": ACCOUNT, "namespace": profile.name});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": context}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": ACCOUNT, "user": {"token": profile.token(&[])}}],
        });
        std::fs::write(profile.kubeconfig(), config.to_string()).unwrap();
        Some(profile)
    }

    /// Adds the secret and the ConfigMap that KFP gives a profile, and returns the store they imply.
    pub fn add_artifact_store(&self) -> String {
        let secret = |key| json!({"name": "mlpipeline-minio-artifact", "key": key});
        let repository = json!({"s3": {
            "endpoint": S3_ENDPOINT.trim_start_matches("http://"), "insecure": true, "bucket": "kale",
            "accessKeySecret": secret("accesskey"), "secretKeySecret": secret("secretkey"),
        }});
        self.apply(&json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "artifact-repositories"},
            "data": {"default-namespaced": repository.to_string()},
        }));
        self.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mlpipeline-minio-artifact"},
            "stringData": {"accesskey": S3_KEYS.0, "secretkey": S3_KEYS.1},
        }));
        format!("s3://kale/private/{}/kale", self.name)
    }

    /// A kubeconfig with the account's token, whose context selects this namespace.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// The token that the PodDefault `access-ml-pipeline` would mount in a notebook's pod.
    pub fn kfp_token(&self) -> String {
        self.token(&["--audience=pipelines.kubeflow.org"])
    }

    /// The token that every pod of the account has, which KFP rejects.
    pub fn ordinary_token(&self) -> String {
        self.token(&[])
    }

    /// As [`Namespace::settings`], but both the command and its pods use the account.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        self.as_account(self.namespace.settings())
    }

    /// As [`Namespace::s3_settings`], but both the command and its pods use the account.
    pub fn s3_settings(&self) -> Vec<(&'static str, String)> {
        self.as_account(self.namespace.s3_settings())
    }

    fn as_account(&self, mut settings: Vec<(&'static str, String)>) -> Vec<(&'static str, String)> {
        settings.retain(|(name, _)| !["KUBECONFIG", "KALE_SERVICE_ACCOUNT"].contains(name));
        settings.push(("KUBECONFIG", self.kubeconfig().display().to_string()));
        settings.push(("KALE_SERVICE_ACCOUNT", ACCOUNT.into()));
        settings
    }

    fn token(&self, flags: &[&str]) -> String {
        let args = [&["create", "token", ACCOUNT, "--duration=24h"], flags].concat();
        self.kubectl(args).trim().into()
    }
}
