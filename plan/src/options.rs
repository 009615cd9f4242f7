//! How a task runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What tags say about how a step runs. All text is the user's, checked but not escaped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Kubernetes quantities by resource, such as `memory` or `nvidia.com/gpu`.
    pub limits: BTreeMap<String, String>,
    /// Like `limits`.
    pub requests: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Secrets, by the environment variable that they set.
    pub secrets: BTreeMap<String, SecretKey>,
    /// The base image.
    pub image: Option<String>,
    /// Whether an earlier run's result may be used.
    pub cache: Option<bool>,
    /// Whether the user asserts that the step shares no files, servers or other crates' state with
    /// another step.
    pub independent: Option<bool>,
    /// Whether the step gets a page of its own.
    pub report: Option<bool>,
    pub retries: Option<u32>,
    /// The seconds that one attempt may take.
    pub timeout: Option<u64>,
    /// The name of a compute profile.
    pub compute: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretKey {
    pub secret: String,
    pub key: String,
}
