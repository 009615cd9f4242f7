//! The address and credentials of Kubeflow Pipelines, read from the same places as in KFP's SDK.

use std::fmt;
use std::path::PathBuf;

use super::sources::{Environment, Sources};
use super::{invalid, values};
use crate::Result;

const IN_CLUSTER_HOST: &str = "http://ml-pipeline.kubeflow.svc.cluster.local:8888";

#[derive(Clone, Debug, Default)]
pub struct Kfp {
    /// The URL under which `/apis/v2beta1` is served, with no final slash.
    pub host: Option<String>,
    /// A CA to trust in addition to the system's.
    pub ca: Option<PathBuf>,
    pub login: KfpLogin,
}

/// The credentials for Kubeflow Pipelines. They come from variables, never from `kale.toml`.
#[derive(Clone, Default)]
pub struct KfpLogin {
    token: Option<String>,
    token_file: Option<PathBuf>,
    cookies: Option<String>,
}

impl Kfp {
    /// Whether the address is only a pod's default, and the pod has no token for it.
    pub fn is_unconfigured(&self) -> bool {
        self.host.as_deref() == Some(IN_CLUSTER_HOST) && !self.login.is_set()
    }

    pub(super) fn read(sources: &Sources, environment: &Environment) -> Result<Self> {
        let variable = |name| environment.get(name).map(str::to_owned);
        let mounted = environment.secrets.join("kubeflow/pipelines/token");
        let login = KfpLogin {
            token: variable("KF_PIPELINES_TOKEN"),
            token_file: variable("KF_PIPELINES_SA_TOKEN_PATH")
                .map(PathBuf::from)
                .or(mounted.exists().then_some(mounted)),
            cookies: variable("KF_PIPELINES_COOKIES"),
        };
        // In the SDK's variable, no scheme means TLS. An invalid value is ignored, since the
        // variable is not a kale-rs setting.
        let from_sdk = variable("KF_PIPELINES_ENDPOINT").and_then(|host| {
            let scheme = if host.contains("://") { "" } else { "https://" };
            values::url(&format!("{scheme}{host}")).ok()
        });
        let in_cluster = environment.pod_namespace().map(|_| IN_CLUSTER_HOST.to_owned());
        let host = sources.parse("kfp_host", values::url)?.or(from_sdk).or(in_cluster);
        Ok(Self { host, ca: sources.existing_file("kfp_ca")?, login })
    }
}

impl KfpLogin {
    /// The bearer token. Call this for each request: Kubernetes rotates the token file.
    pub fn token(&self) -> Result<Option<String>> {
        let (None, Some(file)) = (&self.token, &self.token_file) else {
            return Ok(self.token.clone());
        };
        let token = std::fs::read_to_string(file).map_err(|error| {
            let cause = format!(
                "the token for Kubeflow Pipelines cannot be read: {error}; \
                 correct KF_PIPELINES_SA_TOKEN_PATH, or set KF_PIPELINES_TOKEN"
            );
            invalid(file.display(), cause)
        })?;
        Ok(Some(token.trim().to_owned()))
    }

    pub fn is_set(&self) -> bool {
        self.token.is_some() || self.token_file.is_some() || self.cookies.is_some()
    }

    /// The value of a `Cookie` header.
    pub fn cookies(&self) -> Option<&str> {
        self.cookies.as_deref()
    }
}

impl fmt::Debug for KfpLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KfpLogin").finish_non_exhaustive()
    }
}
