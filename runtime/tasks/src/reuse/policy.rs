//! Which earlier results a run may use.

use std::collections::BTreeMap;

/// The variable that holds a pod's [`Policy`].
pub const POLICY_VARIABLE: &str = "KALE_RUN_REUSE";

/// Which earlier results a run may use. Runs are named as their store knows them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// In place of the notebook's defaults, whether to use the results of any run.
    pub cache: Option<bool>,
    /// The run that this one continues, then the one which that continued, and so on.
    pub resumed: Vec<String>,
    /// For a task that trials of a sweep share, the trial that has run it.
    pub shared: BTreeMap<String, String>,
    /// The one task to run. The others give what they have stored, whatever has changed since.
    pub only: Option<String>,
    /// The digest of what compute profiles say that can change a result.
    pub profiles: Option<String>,
}

impl Policy {
    /// As words that no orchestrator expands. The default has none.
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
