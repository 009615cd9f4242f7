//! The endpoint and credentials for a bucket of Google Cloud Storage, or a container of Azure Blob
//! Storage.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ObjectStore, RetryConfig};

use crate::connection::{self, variable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Google,
    Azure,
}

impl Cloud {
    /// The cloud whose stores have addresses such as `address`.
    pub fn of(address: &str) -> Option<Cloud> {
        match address.split_once("://")?.0 {
            "gs" => Some(Cloud::Google),
            "az" => Some(Cloud::Azure),
            _ => None,
        }
    }

    /// The first word of this cloud's settings.
    pub fn prefix(self) -> &'static str {
        match self {
            Cloud::Google => "gcs",
            Cloud::Azure => "azure",
        }
    }
}

#[derive(Clone)]
pub struct CloudAccess {
    pub cloud: Cloud,
    /// The server's URL, if that is not the cloud's public one.
    pub endpoint: Option<String>,
    /// Azure's storage account.
    pub account: Option<String>,
    /// A PEM file with CAs to trust in addition to the system's CAs, which an image may lack.
    pub ca: Option<PathBuf>,
    /// A Google service account's key in JSON, or the key of Azure's storage account.
    pub key: Option<String>,
    /// Whether to use the pod's or the machine's identity if there is no key.
    ///
    /// That may send requests to a metadata address, so the user must opt in.
    pub machine_credentials: bool,
}

impl CloudAccess {
    /// The variable from which a pod takes the key.
    pub const KEY_VARIABLE: &str = "KALE_CLOUD_KEY";
    const VARIABLES: [&str; 4] = [
        "KALE_CLOUD_ENDPOINT",
        "KALE_CLOUD_ACCOUNT",
        "KALE_CLOUD_CA",
        "KALE_CLOUD_MACHINE_CREDENTIALS",
    ];

    /// The variables that give a pod this access, except for the key.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let ca = self.ca.as_ref().map(|file| file.display().to_string());
        let machine = self.machine_credentials.then(|| "true".into());
        let values = [self.endpoint.clone(), self.account.clone(), ca, machine];
        Self::VARIABLES.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)))
    }

    /// A pod's access. The clouds' own variables are ignored, since they are the notebook's.
    pub(crate) fn in_pod(cloud: Cloud) -> Self {
        let [endpoint, account, ca, machine] = Self::VARIABLES.map(variable);
        let (ca, key) = (ca.map(PathBuf::from), variable(Self::KEY_VARIABLE));
        CloudAccess { cloud, endpoint, account, ca, key, machine_credentials: machine.is_some() }
    }

    /// The key that the user has given to the cloud's own tools, if any.
    pub fn own_key(cloud: Cloud) -> io::Result<Option<String>> {
        match cloud {
            Cloud::Azure => Ok(variable("AZURE_STORAGE_KEY")),
            Cloud::Google => variable("GOOGLE_APPLICATION_CREDENTIALS")
                .map(|path| {
                    let at = |error| kale_core::storage::at(path.as_ref(), error);
                    fs::read_to_string(&path).map_err(at)
                })
                .transpose(),
        }
    }

    pub(crate) fn client(
        &self,
        name: &str,
        retry: RetryConfig,
    ) -> io::Result<Arc<dyn ObjectStore>> {
        let prefix = self.cloud.prefix();
        if self.key.is_none() && !self.machine_credentials {
            let message = format!(
                "there is no key for the bucket {name}: set `{prefix}_secret`; to use the \
                 machine's own identity instead, set `{prefix}_machine_credentials = true`"
            );
            return Err(io::Error::new(ErrorKind::PermissionDenied, message));
        }
        let endpoint = self.endpoint.as_deref();
        let options = connection::options(endpoint, self.ca.as_deref(), self.machine_credentials)?;
        // A secret made with `echo` ends in a line break.
        let key = self.key.as_deref().map(str::trim);
        let (built, kind_of_key) = match self.cloud {
            Cloud::Google => {
                let builder = GoogleCloudStorageBuilder::new().with_bucket_name(name);
                let builder = endpoint.into_iter().fold(builder, |it, url| it.with_base_url(url));
                let builder =
                    key.into_iter().fold(builder, |it, key| it.with_service_account_key(key));
                let built = builder.with_client_options(options).with_retry(retry).build();
                (built.map(|it| Arc::new(it) as _), "a service account's key in JSON")
            }
            Cloud::Azure => {
                let builder = match key {
                    Some(key) => MicrosoftAzureBuilder::new().with_access_key(key),
                    None => with_azure_identity(variable),
                };
                let builder =
                    endpoint.into_iter().fold(builder, |it, url| it.with_endpoint(url.into()));
                let builder = self.account.iter().fold(builder, |it, name| it.with_account(name));
                let builder = builder.with_container_name(name).with_client_options(options);
                (builder.with_retry(retry).build().map(|it| Arc::new(it) as _), "an account's key")
            }
        };
        built.map_err(|error| match key {
            // The library's message may quote the key.
            Some(_) => io::Error::new(
                ErrorKind::InvalidInput,
                format!(
                    "the key for the bucket {name} is not {kind_of_key}; check `{prefix}_secret`"
                ),
            ),
            None => io::Error::other(error),
        })
    }
}

/// In a pod, uses the workload identity or else the node's. Elsewhere, uses the login of `az`.
fn with_azure_identity(variable: impl Fn(&str) -> Option<String>) -> MicrosoftAzureBuilder {
    let keys = [
        ("AZURE_CLIENT_ID", AzureConfigKey::ClientId),
        ("AZURE_TENANT_ID", AzureConfigKey::AuthorityId),
        ("AZURE_FEDERATED_TOKEN_FILE", AzureConfigKey::FederatedTokenFile),
        ("AZURE_AUTHORITY_HOST", AzureConfigKey::AuthorityHost),
    ];
    let given = keys.into_iter().filter_map(|(name, key)| Some((key, variable(name)?)));
    let builder =
        given.fold(MicrosoftAzureBuilder::new(), |it, (key, value)| it.with_config(key, value));
    builder.with_use_azure_cli(env::var_os("KUBERNETES_SERVICE_HOST").is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(cloud: Cloud, key: Option<&str>) -> String {
        let (account, key) = (Some("team".into()), key.map(String::from));
        let access = CloudAccess {
            cloud,
            endpoint: None,
            account,
            ca: None,
            key,
            machine_credentials: false,
        };
        access.client("data", RetryConfig::default()).unwrap_err().to_string()
    }

    #[test]
    fn without_a_key_no_metadata_address_is_asked() {
        assert!(error(Cloud::Google, None).contains("`gcs_machine_credentials = true`"));
        assert!(error(Cloud::Azure, None).contains("`azure_machine_credentials = true`"));
    }

    #[test]
    fn a_malformed_key_is_not_repeated() {
        for cloud in [Cloud::Google, Cloud::Azure] {
            let message = error(cloud, Some(r#""private words""#));
            assert!(message.contains("is not a") && !message.contains("private"), "{message}");
        }
    }
}
