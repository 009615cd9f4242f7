//! Registry credentials. They come from Docker's configuration and credential helpers, from
//! Podman's configuration, or from the pull secrets, since a notebook's pod has neither tool.

use std::fmt;

use docker_credential::{CredentialRetrievalError as Error, DockerCredential};
use k8s_openapi::api::core::v1::Secret;
use kale_cluster::api::once;
use oci_client::secrets::RegistryAuth;
use serde_json::{Value, json};

use crate::connect;
use crate::settings::{Registry, Settings};

/// The user name that Azure's registry expects with one of its identity tokens.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// The Docker configurations in the secrets that `pull_secrets` names.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PullSecrets(Vec<String>);

impl fmt::Debug for PullSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PullSecrets").finish_non_exhaustive()
    }
}

/// The configured registry, with the credentials from each pull secret that the user may read.
pub async fn registry_of(settings: &Settings) -> crate::Result<Registry> {
    let mut registry = settings.required_registry()?.clone();
    for name in &settings.pull_secrets {
        registry.pull_secrets.0.extend(read_secret(settings, name).await);
    }
    Ok(registry)
}

async fn read_secret(settings: &Settings, name: &str) -> Option<String> {
    let secrets =
        kube::Api::<Secret>::default_namespaced(connect::kubernetes(settings).await.ok()?);
    let data = once(secrets.get(name)).await.ok()?.data?;
    let config: Value = serde_json::from_slice(&data.get(".dockerconfigjson")?.0).ok()?;
    // Keep only `auths`: other fields could name a credential helper, which would run here.
    Some(json!({"auths": config["auths"]}).to_string())
}

/// This machine's credentials for one registry.
pub(super) enum Login {
    Stored {
        user: String,
        password: String,
    },
    Absent,
    /// Holds the cause, which matters only if the registry requires a login.
    Unreadable(String),
}

impl Login {
    pub fn find(host: &str, secrets: &PullSecrets) -> Login {
        let server = if host == "index.docker.io" { "https://index.docker.io/v1/" } else { host };
        let found = docker_credential::get_credential(server)
            .or_else(|error| docker_credential::get_podman_credential(host).or(Err(error)));
        let in_secret = |config: &String| {
            docker_credential::get_credential_from_reader(config.as_bytes(), server).ok()
        };
        let found = found.or_else(|error| secrets.0.iter().find_map(in_secret).ok_or(error));
        match found {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                Login::Stored { user, password }
            }
            Ok(DockerCredential::IdentityToken(token)) => {
                Login::Stored { user: TOKEN_USER.into(), password: token }
            }
            Err(Error::ConfigNotFound | Error::NoCredentialConfigured) => Login::Absent,
            Err(error) => Login::Unreadable(explain(error)),
        }
    }

    pub fn auth(&self) -> RegistryAuth {
        match self {
            Login::Stored { user, password } => RegistryAuth::Basic(user.clone(), password.clone()),
            Login::Absent | Login::Unreadable(_) => RegistryAuth::Anonymous,
        }
    }
}

fn explain(error: Error) -> String {
    match error {
        // The library's error message includes the helper's output, which may contain a secret.
        Error::HelperFailure { helper, .. } => format!("{helper} has none, or failed"),
        Error::HelperCommunicationError => {
            "the credential helper that Docker's config.json names cannot be run".into()
        }
        Error::ConfigReadError => "Docker's config.json is missing or malformed".into(),
        other => other.to_string(),
    }
}
