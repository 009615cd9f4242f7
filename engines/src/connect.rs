//! Clients for the servers that the settings name.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kale_s3::{Access, Bucket, Keys};
use kube::config::KubeConfigOptions;

use crate::settings::{S3, Settings};
use crate::{Error, Result};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

fn no_cluster(error: impl std::error::Error) -> Error {
    Error::new(format!(
        "no Kubernetes cluster is configured: {}; \
         check KUBECONFIG and the `context` setting (`kubectl config get-contexts` lists them)",
        with_causes(&error)
    ))
}

/// A client whose default namespace is the run's.
pub async fn kubernetes(settings: &Settings) -> Result<kube::Client> {
    kube::Client::try_from(kubernetes_config(settings).await?).map_err(no_cluster)
}

/// The configuration from which [`kubernetes`] creates its client.
pub async fn kubernetes_config(settings: &Settings) -> Result<kube::Config> {
    choose_tls_provider();
    let mut config = match settings.context.clone() {
        None => kube::Config::infer().await.map_err(no_cluster)?,
        context => {
            let options = KubeConfigOptions { context, ..<_>::default() };
            kube::Config::from_kubeconfig(&options).await.map_err(no_cluster)?
        }
    };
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

/// The S3 keys in the secret that the settings name, if any.
pub(crate) async fn keys_in_secret(s3: &S3, cluster: &kube::Client) -> Result<Option<Keys>> {
    let Some(name) = &s3.secret else { return Ok(None) };
    let [id, secret] = &s3.secret_keys;
    let to_error = |cause: String| {
        Error::new(format!(
            "the secret {name}, which `s3_secret` names, {cause}; create it with `kubectl -n {} create \
             secret generic {name} --from-literal={id}=… --from-literal={secret}=…`",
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
    Ok(Some(Keys { id: text(id)?, secret: text(secret)?, token: None }))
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
