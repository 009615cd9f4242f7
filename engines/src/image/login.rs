//! Registry logins, from Docker's configuration and its credential helpers, or Podman's.

use docker_credential::{CredentialRetrievalError as Error, DockerCredential};
use oci_client::secrets::RegistryAuth;

/// The user name with which Azure's registry, which issues identity tokens, takes one.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// The login for `host`, which is anonymous if none is stored, or why it cannot be read.
pub(super) fn find(host: &str) -> Result<RegistryAuth, String> {
    let server = if host == "index.docker.io" { "https://index.docker.io/v1/" } else { host };
    let found = docker_credential::get_credential(server)
        .or_else(|error| docker_credential::get_podman_credential(host).or(Err(error)));
    match found {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(RegistryAuth::Basic(TOKEN_USER.into(), token))
        }
        Err(Error::ConfigNotFound | Error::NoCredentialConfigured) => Ok(RegistryAuth::Anonymous),
        // The library's own message has all that the helper printed, which may hold a secret.
        Err(Error::HelperFailure { helper, .. }) => Err(format!("{helper} has none, or failed")),
        Err(Error::HelperCommunicationError) => {
            Err("the credential helper that Docker's config.json names cannot be run".into())
        }
        Err(Error::ConfigReadError) => Err("Docker's config.json is missing or malformed".into()),
        Err(other) => Err(other.to_string()),
    }
}
