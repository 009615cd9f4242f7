//! The endpoint and credentials for an S3 bucket.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};

use crate::connection::{self, variable};

#[derive(Clone, Default)]
pub struct Access {
    /// The server's URL, if the server is not Amazon S3.
    pub endpoint: Option<String>,
    /// The bucket's region, `us-east-1` by default.
    pub region: Option<String>,
    /// A PEM file with CAs to trust in addition to the system's CAs, which an image may lack.
    pub ca: Option<PathBuf>,
    pub keys: Option<Keys>,
    /// Whether to use the pod's or the machine's AWS role if there are no keys.
    ///
    /// Using the role sends requests to a metadata address, so the user must opt in.
    pub machine_credentials: bool,
}

#[derive(Clone)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    /// The session token of temporary keys.
    pub token: Option<String>,
}

impl Access {
    /// Reads the `KALE_S3_…` variables. If they hold no keys, uses the `AWS_…` keys.
    ///
    /// `AWS_…` variables never select the server, since a run's pods and its user could then reach
    /// different servers.
    pub fn from_environment() -> Self {
        Self::from_variables(variable)
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let keys = |prefix| {
            let part = |name| variable(&format!("{prefix}_{name}"));
            let (id, secret) = (part("ACCESS_KEY_ID")?, part("SECRET_ACCESS_KEY")?);
            Some(Keys { id, secret, token: part("SESSION_TOKEN") })
        };
        Self {
            endpoint: variable("KALE_S3_ENDPOINT"),
            region: variable("KALE_S3_REGION"),
            ca: variable("KALE_S3_CA").map(PathBuf::from),
            keys: keys("KALE_S3").or_else(|| keys("AWS")),
            machine_credentials: variable("KALE_S3_MACHINE_CREDENTIALS")
                .is_some_and(|value| value == "true" || value == "1"),
        }
    }

    pub(crate) fn client(&self, bucket: &str, retry: RetryConfig) -> io::Result<AmazonS3> {
        let mut builder = match &self.keys {
            Some(Keys { id, secret, token }) => {
                // A secret made with `echo` ends in a line break, which no header can hold.
                let [id, secret] = [id.trim(), secret.trim()];
                let token = token.as_deref().map(str::trim);
                if [id, token.unwrap_or_default()]
                    .concat()
                    .contains(|c: char| !c.is_ascii_graphic())
                {
                    let message = "the S3 access key id or token contains an invalid character";
                    return Err(io::Error::new(ErrorKind::InvalidInput, message));
                }
                let builder = AmazonS3Builder::new();
                let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
                token.into_iter().fold(builder, AmazonS3Builder::with_token)
            }
            None if self.machine_credentials => with_role(variable),
            None => {
                return Err(io::Error::new(
                    ErrorKind::PermissionDenied,
                    format!(
                        "there are no keys for the bucket {bucket}: set `s3_secret`, or \
                         AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; to use the machine's AWS \
                         role instead, set `s3_machine_credentials = true`"
                    ),
                ));
            }
        };
        let endpoint = self.endpoint.as_deref();
        let options = connection::options(endpoint, self.ca.as_deref(), self.machine_credentials)?;
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(region) = &self.region {
            builder = builder.with_region(region);
        }
        let builder =
            builder.with_bucket_name(bucket).with_client_options(options).with_retry(retry);
        // Not every server supports bulk deletion.
        let builder = builder.with_disable_bulk_delete(true);
        builder.build().map_err(io::Error::other)
    }
}

/// Reads the variables for obtaining the role's keys. The library's `from_env` would also read an
/// endpoint from variables meant for the notebook, and prefer that endpoint to the store's.
fn with_role(variable: impl Fn(&str) -> Option<String>) -> AmazonS3Builder {
    use AmazonS3ConfigKey as Key;
    let keys = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", Key::WebIdentityTokenFile),
        ("AWS_ROLE_ARN", Key::RoleArn),
        ("AWS_ROLE_SESSION_NAME", Key::RoleSessionName),
        ("AWS_ENDPOINT_URL_STS", Key::StsEndpoint),
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", Key::ContainerCredentialsRelativeUri),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", Key::ContainerCredentialsFullUri),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Key::ContainerAuthorizationTokenFile),
        ("AWS_METADATA_ENDPOINT", Key::MetadataEndpoint),
    ];
    let given = keys.into_iter().filter_map(|(name, key)| Some((key, variable(name)?)));
    given.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(variables: &[(&str, &str)]) -> Access {
        Access::from_variables(|name| {
            variables.iter().find(|(given, _)| *given == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_stores_keys_are_never_mixed_with_the_notebooks() {
        let access = access(&[
            ("KALE_S3_ACCESS_KEY_ID", "store"),
            ("KALE_S3_SECRET_ACCESS_KEY", "store secret"),
            ("AWS_ACCESS_KEY_ID", "notebook"),
            ("AWS_SECRET_ACCESS_KEY", "notebook secret"),
            ("AWS_SESSION_TOKEN", "notebook token"),
        ]);
        let keys = access.keys.unwrap();
        assert_eq!((&*keys.id, &*keys.secret, keys.token), ("store", "store secret", None));
    }

    #[test]
    fn the_notebooks_variables_never_choose_the_server() {
        let theirs = |name: &str| name.starts_with("AWS_").then(|| name.to_owned());
        let access = Access::from_variables(theirs);
        assert_eq!((access.endpoint, access.region), (None, None));

        let builder = with_role(theirs);
        let value = |key| builder.get_config_value(&key);
        assert_eq!(value(AmazonS3ConfigKey::RoleArn).as_deref(), Some("AWS_ROLE_ARN"));
        assert_eq!(value(AmazonS3ConfigKey::S3Endpoint), None);
    }

    #[test]
    fn without_keys_there_is_no_client() {
        let error = access(&[("AWS_ACCESS_KEY_ID", "half a pair")])
            .client("data", RetryConfig::default())
            .unwrap_err();
        assert!(error.to_string().starts_with("there are no keys for the bucket data"));
    }

    #[test]
    fn an_endpoint_must_be_a_url() {
        let keys = Some(Keys { id: "id\n".into(), secret: "secret".into(), token: None });
        let access = Access { endpoint: Some("minio:9000".into()), keys, ..Access::default() };
        assert_eq!(
            access.client("data", RetryConfig::default()).unwrap_err().to_string(),
            "the store's endpoint is not a URL"
        );
    }
}
