//! Clients for the servers that the settings name.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kale_s3::{Access, Bucket, CloudAccess, Keys};
use kube::config::{KubeConfigOptions, KubeconfigError};

use crate::settings::{CloudBucket, S3, Settings};
use crate::{Error, Result};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

fn no_cluster(why: impl std::fmt::Display) -> Error {
    Error::new(format!("no Kubernetes cluster is configured: {why}"))
}

/// The cause and the way out, for a user of the command or of the panel.
fn explain(error: &KubeconfigError) -> String {
    const GIVE_FILE: &str = "save your cluster's kubeconfig as ~/.kube/config, or name it in \
                             KUBECONFIG before you start kale-rs or JupyterLab";
    const CHOOSE: &str =
        "set `context` in kale.toml to one that `kubectl config get-contexts` lists";
    match error {
        KubeconfigError::ReadConfig(cause, path) if cause.kind() == ErrorKind::NotFound => {
            format!("{} does not exist; {GIVE_FILE}", path.display())
        }
        KubeconfigError::FindPath => format!("there is no kubeconfig; {GIVE_FILE}"),
        KubeconfigError::CurrentContextNotSet => {
            format!("the kubeconfig selects no context; {CHOOSE}, or {GIVE_FILE}")
        }
        KubeconfigError::LoadContext(name) => {
            format!("the kubeconfig has no context `{name}`; {CHOOSE}")
        }
        other => format!("the kubeconfig cannot be used ({}); correct it", with_causes(other)),
    }
}

/// A client whose default namespace is the run's.
pub async fn kubernetes(settings: &Settings) -> Result<kube::Client> {
    let client = kube::Client::try_from(kubernetes_config(settings).await?);
    client.map_err(|error| no_cluster(format!("{}; check the kubeconfig", with_causes(&error))))
}

/// The configuration from which [`kubernetes`] creates its client.
pub async fn kubernetes_config(settings: &Settings) -> Result<kube::Config> {
    choose_tls_provider();
    let is_in_a_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let options = KubeConfigOptions { context: settings.context.clone(), ..<_>::default() };
    let mut config = match kube::Config::from_kubeconfig(&options).await {
        Ok(config) => config,
        Err(error) if options.context.is_none() && is_in_a_pod => kube::Config::incluster()
            .map_err(|_| {
                no_cluster(format!(
                    "this pod has no service account token, which `automountServiceAccountToken` \
                     gives it, and {}",
                    explain(&error)
                ))
            })?,
        Err(error) => return Err(no_cluster(explain(&error))),
    };
    config.apply_debug_overrides();
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    if let Some(namespace) = &settings.namespace {
        config.default_namespace.clone_from(namespace);
    }
    Ok(config)
}

/// Opens the store's bucket with the keys that pods get, or else with keys from the environment.
pub async fn bucket(s3: &S3, cluster: impl Into<Option<&kube::Client>>) -> Result<Bucket> {
    let own = Access::from_environment();
    let in_secret = match cluster.into() {
        Some(cluster) => keys_in_secret(s3, cluster).await,
        None => Ok(None),
    };
    let keys = match in_secret {
        Ok(keys) => keys.or(own.keys),
        Err(error) => Some(own.keys.ok_or(error)?),
    };
    let S3 { endpoint, region, ca, machine_credentials, .. } = s3.clone();
    let access = Access { endpoint, region, ca, keys, machine_credentials };
    Bucket::open(&s3.url, &access).map_err(Error::new)
}

/// Like [`bucket`], for Google's or Azure's storage.
pub async fn cloud_bucket(bucket: &CloudBucket, cluster: Option<&kube::Client>) -> Result<Bucket> {
    let own = || CloudAccess::own_key(bucket.cloud).map_err(Error::new);
    let in_secret = match cluster {
        Some(cluster) => cloud_key_in_secret(bucket, cluster).await,
        None => Ok(None),
    };
    let key = match in_secret {
        Ok(Some(key)) => Some(key),
        Ok(None) => own()?,
        Err(error) => Some(own()?.ok_or(error)?),
    };
    Bucket::open_in_cloud(&bucket.url, &bucket.access(key)).map_err(Error::new)
}

/// The S3 keys in the secret that the settings name, if any.
pub(crate) async fn keys_in_secret(s3: &S3, cluster: &kube::Client) -> Result<Option<Keys>> {
    let Some(name) = &s3.secret else { return Ok(None) };
    let values = read_secret("s3_secret", name, &s3.secret_keys, cluster).await?;
    let [id, secret] = values.try_into().expect("there is a value for each key");
    Ok(Some(Keys { id, secret, token: None }))
}

pub(crate) async fn cloud_key_in_secret(
    bucket: &CloudBucket,
    cluster: &kube::Client,
) -> Result<Option<String>> {
    let Some(name) = &bucket.secret else { return Ok(None) };
    let setting = format!("{}_secret", bucket.cloud.prefix());
    Ok(read_secret(&setting, name, std::slice::from_ref(&bucket.secret_key), cluster).await?.pop())
}

/// The values of `keys` in the secret `name`, which `setting` names.
async fn read_secret(
    setting: &str,
    name: &str,
    keys: &[String],
    cluster: &kube::Client,
) -> Result<Vec<String>> {
    let to_error = |cause: String| {
        let literals = String::from_iter(keys.iter().map(|key| format!(" --from-literal={key}=…")));
        Error::new(format!(
            "the secret {name}, which `{setting}` names, {cause}; create it with `kubectl -n {} \
             create secret generic {name}{literals}`",
            cluster.default_namespace()
        ))
    };
    let found = kube::Api::<Secret>::default_namespaced(cluster.clone()).get_opt(name).await;
    let found = found.map_err(|error| {
        Error::new(format!("the secret {name} cannot be read: {}", refusal(&error)))
    })?;
    let data = found.ok_or_else(|| to_error("does not exist".into()))?.data.unwrap_or_default();
    let text = |key: &String| match data.get(key) {
        Some(value) => Ok(String::from_utf8_lossy(&value.0).into_owned()),
        None => Err(to_error(format!("has no key {key}"))),
    };
    keys.iter().map(text).collect()
}

/// The API server's error message, or why the request got no response.
pub(crate) fn refusal(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => with_causes(other),
    }
}

/// An HTTP client builder that trusts the CAs in the file `ca` in addition to the system's.
pub fn http(ca: Option<&Path>) -> Result<reqwest::ClientBuilder> {
    choose_tls_provider();
    let roots = ca.map(read_certificates).transpose()?.unwrap_or_default();
    let roots = roots.iter().filter_map(|der| reqwest::Certificate::from_der(der).ok());
    Ok(reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).tls_certs_merge(roots))
}

/// The certificates of a PEM file, each in DER.
pub(crate) fn read_certificates(file: &Path) -> Result<Vec<Vec<u8>>> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let read = CertificateDer::pem_file_iter(file).and_then(|all| {
        all.map(|der| Ok(der?.to_vec())).collect::<std::result::Result<Vec<_>, _>>()
    });
    let cause = match read {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => format!("{} holds no PEM certificate", file.display()),
        Err(error) => format!("{}: {error}", file.display()),
    };
    Err(Error::new(format!("TLS cannot be set up: {cause}")))
}

/// Installs the TLS provider, without which reqwest panics. Only the first call has an effect.
#[allow(deprecated, reason = "the other provider, aws-lc, would need CMake to cross-build")]
pub(crate) fn choose_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// An error's message followed by its causes, which is where HTTP clients put the useful detail.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}
