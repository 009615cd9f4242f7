//! What a manifest tells the pod that reports a cluster's run.

use std::env;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kale_plan::text::{protect, unprotect};
use serde::{Deserialize, Serialize};

use crate::{Login, Server};

/// The name of the exit task that reports the run. No step's task has such a name.
pub const TASK: &str = "run--end";
/// The variable that holds the [`Destination`].
pub const VARIABLE: &str = "KALE_RUN_MLFLOW";
/// The variable that holds the pod's namespace, except under KFP.
pub const NAMESPACE_VARIABLE: &str = "KALE_RUN_NAMESPACE";
/// The variables that a secret sets.
pub const TOKEN_VARIABLE: &str = "KALE_MLFLOW_TOKEN";
pub const USER_VARIABLE: &str = "KALE_MLFLOW_USERNAME";
pub const PASSWORD_VARIABLE: &str = "KALE_MLFLOW_PASSWORD";

/// Where a run is reported. It is part of a manifest, so it has no place for credentials.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Destination {
    uri: String,
    /// The server's private CAs, in base64.
    roots: Vec<String>,
    /// The id of the sweep in which the run is a trial.
    pub sweep: Option<String>,
}

impl Destination {
    pub fn new(server: &Server) -> Destination {
        let roots = server.roots.iter().map(|der| BASE64_STANDARD.encode(der)).collect();
        Destination { uri: server.uri.clone(), roots, sweep: None }
    }

    /// The value of [`VARIABLE`], which no orchestrator expands.
    pub fn to_text(&self) -> String {
        protect(&serde_json::json!(self).to_string()).into()
    }

    pub fn from_env() -> Option<Destination> {
        serde_json::from_str(&unprotect(&env::var(VARIABLE).ok()?)?).ok()
    }

    /// The server, with the credentials in this pod's environment.
    pub fn server(&self) -> Server {
        let [token, user, password] =
            [TOKEN_VARIABLE, USER_VARIABLE, PASSWORD_VARIABLE].map(|name| env::var(name).ok());
        let roots = self.roots.iter().filter_map(|text| BASE64_STANDARD.decode(text).ok());
        let login = Login { token, user, password };
        Server { uri: self.uri.clone(), roots: roots.collect(), login }
    }
}
