//! Which earlier results a run may use.

use std::collections::BTreeMap;

/// The variable that holds a pod's [`Policy`].
pub const POLICY_VARIABLE: &str = "KALE_RUN_REUSE";

/// Which earlier results a run may use. Runs are named by their ids in the store.
#[derive(Clone, Debug, Default, PartialEq)]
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
    /// Encodes the policy as text that no orchestrator expands. The default policy is empty text.
    pub fn to_text(&self) -> String {
        let cache = self.cache.iter().map(|on| format!("cache={on}"));
        let resumed = self.resumed.iter().map(|run| format!("resume={run}"));
        let shared = self.shared.iter().map(|(task, run)| format!("share={task}/{run}"));
        let only = self.only.iter().map(|task| format!("only={task}"));
        let profiles = self.profiles.iter().map(|digest| format!("profiles={digest}"));
        cache.chain(resumed).chain(shared).chain(only).chain(profiles).collect::<Vec<_>>().join(",")
    }

    /// Reads what [`Policy::to_text`] wrote.
    pub fn from_text(text: &str) -> Policy {
        let mut policy = Policy::default();
        for (key, value) in text.split(',').filter_map(|word| word.split_once('=')) {
            match (key, value.split_once('/')) {
                ("cache", _) => policy.cache = value.parse().ok(),
                ("resume", _) => policy.resumed.push(value.into()),
                ("share", Some((task, run))) => _ = policy.shared.insert(task.into(), run.into()),
                ("only", _) => policy.only = Some(value.into()),
                ("profiles", _) => policy.profiles = Some(value.into()),
                _ => {}
            }
        }
        policy
    }

    /// Whether the task of `fingerprint` may use the result of any run.
    pub fn caches(&self, fingerprint: &super::TaskFingerprint) -> bool {
        self.cache.map_or(fingerprint.caches, |on| on && fingerprint.tagged != Some(false))
    }
}
