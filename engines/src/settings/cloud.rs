//! The settings of a store on Google Cloud Storage or Azure Blob Storage.

use kale_s3::{Cloud, CloudAccess};

use super::sources::Sources;
use super::values::{self, S3_CA_FILE};
use crate::Result;

/// A location in a bucket, and the `gcs_*` or `azure_*` settings with which it is accessed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudBucket {
    pub cloud: Cloud,
    /// `gs://BUCKET/PREFIX` or `az://CONTAINER/PREFIX`.
    pub url: String,
    pub endpoint: Option<String>,
    pub account: Option<String>,
    pub secret: Option<String>,
    /// The key's name in that secret.
    pub secret_key: String,
    pub machine_credentials: bool,
}

impl CloudBucket {
    pub(super) fn read(sources: &Sources, cloud: Cloud, url: String) -> Result<Self> {
        let (account, usual_key) = match cloud {
            Cloud::Google => (None, "key.json"),
            Cloud::Azure => {
                let account = sources.parse("azure_account", account)?;
                (Some(account.ok_or_else(|| super::missing("azure_account"))?), "AZURE_STORAGE_KEY")
            }
        };
        let key = |name| format!("{}_{name}", cloud.prefix());
        Ok(CloudBucket {
            cloud,
            url,
            account,
            endpoint: sources.parse(&key("endpoint"), values::url)?,
            secret: sources.parse(&key("secret"), values::object_name)?,
            secret_key: sources
                .parse(&key("secret_key"), values::text)?
                .unwrap_or(usual_key.into()),
            machine_credentials: sources.switch(&key("machine_credentials"))?,
        })
    }

    pub fn access(&self, key: Option<String>) -> CloudAccess {
        let CloudBucket { cloud, endpoint, account, machine_credentials, .. } = self.clone();
        CloudAccess { cloud, endpoint, account, ca: None, key, machine_credentials }
    }

    /// The variables with which a pod finds the server: name and value.
    pub fn pod_variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        CloudAccess { ca: Some(S3_CA_FILE.into()), ..self.access(None) }.variables()
    }
}

/// The name becomes part of a host name, to which the key's signatures are sent.
fn account(text: &str) -> std::result::Result<String, &'static str> {
    let is_valid = (3..=24).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    is_valid.then(|| text.into()).ok_or("3 to 24 lower-case letters and digits")
}
