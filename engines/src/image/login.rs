//! Registry logins, from Docker's configuration and its credential helpers, or Podman's.

use docker_credential::{CredentialRetrievalError as Error, DockerCredential};
use oci_client::secrets::RegistryAuth;

/// The user name with which Azure's registry, which issues identity tokens, takes one.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// What this machine has for one registry.
pub(super) enum Login {
    Stored {
        user: String,
        password: String,
    },
    Absent,
    /// With the cause, which matters only if the registry wants a login.
    Unreadable(String),
}

impl Login {
    pub fn find(host: &str) -> Login {
        let server = if host == "index.docker.io" { "https://index.docker.io/v1/" } else { host };
        let found = docker_credential::get_credential(server)
            .or_else(|error| docker_credential::get_podman_credential(host).or(Err(error)));
        Login::Unreadable(match found {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                return Login::Stored { user, password };
            }
            Ok(DockerCredential::IdentityToken(token)) => {
                return Login::Stored { user: TOKEN_USER.into(), password: token };
            }
            Err(Error::ConfigNotFound | Error::NoCredentialConfigured) => return Login::Absent,
            // The library's own message has all that the helper printed, which may hold a secret.
            Err(Error::HelperFailure { helper, .. }) => format!("{helper} has none, or failed"),
            Err(Error::HelperCommunicationError) => {
                "the credential helper that Docker's config.json names cannot be run".into()
            }
            Err(Error::ConfigReadError) => "Docker's config.json is missing or malformed".into(),
            Err(other) => other.to_string(),
        })
    }

    pub fn auth(&self) -> RegistryAuth {
        match self {
            Login::Stored { user, password } => RegistryAuth::Basic(user.clone(), password.clone()),
            Login::Absent | Login::Unreadable(_) => RegistryAuth::Anonymous,
        }
    }
}
