//! The kinds of value that settings take. Each parser's error says what it expects.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use kale_s3::Cloud;

use super::CloudBucket;
use super::sources::Sources;

/// The CPU architecture of a cluster's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    /// This machine's architecture.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// The most common among `nodes`. A tie goes to this machine's, the simplest to build for.
    pub(crate) fn most_common(nodes: impl Iterator<Item = Self>) -> Option<Self> {
        let mut counts = BTreeMap::<Self, usize>::new();
        nodes.for_each(|node| *counts.entry(node).or_default() += 1);
        counts
            .iter()
            .max_by_key(|&(&kind, count)| (count, kind == Self::HOST))
            .map(|(&kind, _)| kind)
    }

    /// Whether this machine's native programs run on a node of this architecture.
    pub fn is_native(self) -> bool {
        cfg!(target_os = "linux") && self == Self::HOST
    }

    /// The Rust target for cross-compiling to this architecture. Zig, which does the linking, can
    /// link musl statically, but not glibc.
    pub fn target(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-unknown-linux-musl",
            Self::Arm64 => "aarch64-unknown-linux-musl",
        }
    }
}

impl FromStr for Architecture {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "amd64" | "x86_64" => Ok(Self::Amd64),
            "arm64" | "aarch64" => Ok(Self::Arm64),
            _ => Err("amd64 or arm64"),
        }
    }
}

/// The name that Kubernetes and images use.
impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

/// Where a cluster run keeps its values, and its jobs' arguments, logs and results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Store {
    /// An absolute path that is the same directory for this machine and for every node.
    Directory(PathBuf),
    /// A PersistentVolumeClaim in the run's namespace.
    Volume {
        claim: String,
    },
    S3(S3),
    Cloud(CloudBucket),
}

/// A location in an S3 bucket, and the `s3_*` settings with which it is accessed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3 {
    /// `s3://BUCKET` or `s3://BUCKET/PREFIX`.
    pub url: String,
    pub endpoint: Option<String>,
    /// The server's URL as pods reach it. The default is `endpoint`.
    pub pod_endpoint: Option<String>,
    pub region: Option<String>,
    /// A CA to trust in addition to the usual ones.
    pub ca: Option<PathBuf>,
    pub secret: Option<String>,
    pub secret_keys: [String; 2],
    /// Whether to use the pod's or machine's AWS role if there are no keys.
    pub machine_credentials: bool,
}

/// The store's CA bundle in an image, since a base image may have no CAs or lack the server's.
pub const S3_CA_FILE: &str = "/kale/s3-ca.crt";

impl S3 {
    /// Whether pods use TLS to reach the bucket or to obtain its credentials.
    pub fn pods_use_tls(&self) -> bool {
        self.machine_credentials
            || self.pod_endpoint.as_ref().is_none_or(|url| !url.starts_with("http://"))
    }

    /// The variables with which a pod finds the server: name and value.
    pub fn pod_variables(&self) -> Vec<(&'static str, String)> {
        let variables = [
            ("KALE_S3_ENDPOINT", self.pod_endpoint.clone()),
            ("KALE_S3_REGION", self.region.clone()),
            ("KALE_S3_CA", self.pods_use_tls().then(|| S3_CA_FILE.into())),
            ("KALE_S3_MACHINE_CREDENTIALS", self.machine_credentials.then(|| "true".into())),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// The variables that a pod takes from the secret: name, secret and key.
    pub fn pod_secret_variables(&self) -> Vec<(&'static str, &str, &str)> {
        let Some(secret) = self.secret.as_deref() else { return Vec::new() };
        let [id, key] = &self.secret_keys;
        vec![("KALE_S3_ACCESS_KEY_ID", secret, id), ("KALE_S3_SECRET_ACCESS_KEY", secret, key)]
    }
}

impl Store {
    pub(super) fn read(sources: &Sources) -> crate::Result<Option<Self>> {
        let endpoint = sources.parse("s3_endpoint", url)?;
        let s3 = S3 {
            url: String::new(),
            pod_endpoint: sources.parse("s3_pod_endpoint", url)?.or(endpoint.clone()),
            endpoint,
            region: sources.parse("s3_region", text)?,
            ca: sources.existing_file("s3_ca")?,
            secret: sources.parse("s3_secret", object_name)?,
            secret_keys: sources
                .parse("s3_secret_keys", two_names)?
                .unwrap_or(["AWS_ACCESS_KEY_ID".into(), "AWS_SECRET_ACCESS_KEY".into()]),
            machine_credentials: sources.switch("s3_machine_credentials")?,
        };
        const EXPECTED: &str =
            "a directory, pvc://CLAIM, or BUCKET/PREFIX after s3://, gs:// or az://";
        let in_cloud = sources.parse("store", |text| {
            let url = text.trim_end_matches('/');
            let is_plain = url.split('/').skip(2).all(is_plain_segment);
            Ok(Cloud::of(url).filter(|_| is_plain).map(|cloud| (cloud, url.to_owned())))
        })?;
        if let Some((cloud, url)) = in_cloud.flatten() {
            return Ok(Some(Self::Cloud(CloudBucket::read(sources, cloud, url)?)));
        }
        sources.parse("store", |text| match text.trim_end_matches('/').split_once("://") {
            Some(("pvc", claim)) => {
                Ok(Self::Volume { claim: object_name(claim).map_err(|_| EXPECTED)? })
            }
            Some(("s3", path)) if path.split('/').all(is_plain_segment) => {
                Ok(Self::S3(S3 { url: format!("s3://{path}"), ..s3.clone() }))
            }
            None if !text.is_empty() && !text.contains("://") && !text.starts_with("pvc:") => {
                sources.path("store").map(Self::Directory).ok_or(EXPECTED)
            }
            _ => Err(EXPECTED),
        })
    }
}

/// The value of the `store` setting.
impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::Volume { claim } => write!(f, "pvc://{claim}"),
            Self::S3(s3) => s3.url.fmt(f),
            Self::Cloud(bucket) => bucket.url.fmt(f),
        }
    }
}

fn is_plain_segment(segment: &str) -> bool {
    !matches!(segment, "" | "." | "..")
        && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn two_names(text: &str) -> Result<[String; 2], &'static str> {
    match text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        [id, key] if is_plain_segment(id) && is_plain_segment(key) => Ok([id.into(), key.into()]),
        _ => Err("two names, such as [\"accesskey\", \"secretkey\"]"),
    }
}

pub(super) fn text(text: &str) -> Result<String, &'static str> {
    let plain = !text.is_empty() && !text.contains(char::is_control);
    plain.then(|| text.to_owned()).ok_or("a name")
}

pub(super) fn truth(text: &str) -> Result<bool, &'static str> {
    match text {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("true or false"),
    }
}

pub(super) fn seconds(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&seconds| seconds > 0).ok_or("a number of seconds above 0")
}

/// An RFC 1123 label, as namespaces are named.
pub(super) fn label(text: &str) -> Result<String, &'static str> {
    let valid = (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    valid.then(|| text.to_owned()).ok_or("up to 63 lower-case letters, digits and inner dashes")
}

/// An RFC 1123 subdomain, as most Kubernetes objects are named.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    let valid = text.len() <= 253 && text.split('.').all(|part| label(part).is_ok());
    valid.then(|| text.to_owned()).ok_or("a name of lower-case letters, digits, dashes and dots")
}

pub(super) fn url(text: &str) -> Result<String, &'static str> {
    let valid = reqwest::Url::parse(text).is_ok_and(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().or(url.query()).or(url.fragment()).is_none()
    });
    let expected = "an http:// or https:// URL, with no password, `?` or `#`";
    valid.then(|| text.trim_end_matches('/').to_owned()).ok_or(expected)
}

/// An image's name, as in `debian:12`.
pub fn image(text: &str) -> Result<String, &'static str> {
    let is_valid = text.parse::<oci_client::Reference>().is_ok();
    is_valid.then(|| text.to_owned()).ok_or("the name of an image, such as debian:12")
}

pub(super) fn registry(text: &str) -> Result<String, &'static str> {
    let prefix = text.trim_end_matches('/');
    // A first segment that is not a host would publish the image on Docker Hub, as that user.
    let names_its_host = format!("{prefix}/image")
        .parse::<oci_client::Reference>()
        .is_ok_and(|image| prefix.split('/').next() == Some(image.registry()));
    let expected = "a host and a lower-case path, such as registry.example/team or docker.io/USER, \
                    with no scheme or tag";
    names_its_host.then(|| prefix.to_owned()).ok_or(expected)
}
