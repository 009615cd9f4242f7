//! Which earlier results a run may use.

use std::collections::BTreeMap;

use kale_plan::text::{protect, unprotect};
use serde::{Deserialize, Serialize};

/// The variable that holds a pod's [`Policy`].
pub const POLICY_VARIABLE: &str = "KALE_RUN_REUSE";

/// Runs are named by their ids in the store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// Whether to reuse the results of any run. Overrides the notebook's defaults.
    pub cache: Option<bool>,
    /// The run that this run resumes, then the run which that run resumed, and so on.
    pub resumed: Vec<String>,
    /// For each task that the trials of a sweep share, the trial that ran the task.
    pub shared: BTreeMap<String, String>,
    /// The only task to run. The other tasks reuse their stored results, even if out of date.
    pub only: Option<String>,
    /// The digest of the compute profile settings that can change a result.
    pub profiles: Option<String>,
}

impl Policy {
    /// Encodes the policy as text that no orchestrator expands.
    pub fn to_text(&self) -> String {
        protect(&serde_json::json!(self).to_string()).into()
    }

    /// Reads [`POLICY_VARIABLE`], or else returns the default.
    pub fn from_env() -> Policy {
        let text = std::env::var(POLICY_VARIABLE).ok().and_then(|text| unprotect(&text));
        text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    /// The runs whose checkpoints a job may take over. `--step` asks for all of a step's work.
    pub(super) fn continued(&self) -> &[String] {
        if self.only.is_some() { &[] } else { &self.resumed }
    }

    /// Whether the task of `fingerprint` may use the result of any run.
    pub fn caches(&self, fingerprint: &kale_plan::cache_keys::TaskFingerprint) -> bool {
        self.cache.map_or(fingerprint.caches, |on| on && fingerprint.tagged != Some(false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forced_step_takes_over_no_checkpoint() {
        let policy = Policy { resumed: vec!["first".into()], ..Policy::default() };
        assert_eq!(policy.continued(), ["first"]);
        assert!(Policy { only: Some("train".into()), ..policy }.continued().is_empty());
    }
}
