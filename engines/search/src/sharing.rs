//! What the trials of a sweep have in common: steps that they can share, and files that they must not.

use std::collections::BTreeSet;
use std::path::Path;

use kale_plan::cache_keys::{CacheKeys, Effects, HOLE, TaskFingerprint};
use kale_plan::{Control, Plan};
use serde::{Deserialize, Serialize};

use crate::Search;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sharing {
    pub tasks: Vec<Task>,
    /// A step that may change the same file or server in two trials.
    pub clash: Option<String>,
    shares_files: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    pub name: String,
    /// The swept parameters that the task uses, directly or through its dependencies.
    pub depends_on: BTreeSet<String>,
    /// Whether any swept parameter can affect the task. `depends_on` is only a guess, which the
    /// task's cache key verifies.
    may_vary: bool,
    /// The result of a task that starts a job is valid only once the job has succeeded.
    pub starts_jobs: bool,
    pub can_be_shared: bool,
    /// The tasks of the elements whose results this task collects.
    pub gathers: Vec<String>,
}

impl Sharing {
    /// Trials share results only if they have a store in common.
    pub fn new(
        plan: &Plan,
        cache_keys: &CacheKeys,
        search: &Search,
        is_local: bool,
        has_store: bool,
    ) -> Sharing {
        let mut tasks: Vec<Task> = Vec::new();
        for (task, fingerprint) in plan.tasks.iter().zip(&cache_keys.fingerprints) {
            let is_swept = |name: &&String| search.sweeps(name);
            let mut depends_on = BTreeSet::from_iter(task.parameters.iter().filter(is_swept));
            let may_vary =
                !depends_on.is_empty() || task.needs.iter().any(|&it| tasks[it].may_vary);
            for &need in &task.needs {
                let taken = task.inputs.iter().filter(|value| value.producer == need);
                let taken = Vec::from_iter(taken.map(|value| &value.variable));
                // A cell that holds more than parameters is a step, which passes each parameter
                // on as a value.
                let is_parameter = |name: &&String| plan.tasks[need].parameters.contains(name);
                match !taken.is_empty() && taken.iter().all(is_parameter) {
                    true => depends_on.extend(taken.into_iter().filter(is_swept)),
                    false => depends_on.extend(&tasks[need].depends_on),
                }
            }
            let depends_on = depends_on.into_iter().cloned().collect();
            let needs = task.needs.iter().map(|&need| &plan.tasks[need]);
            let elements = needs.filter(|need| need.control.is_some_and(Control::is_foreach));
            tasks.push(Task {
                gathers: elements.map(|need| need.name.clone()).collect(),
                name: task.name.clone(),
                depends_on,
                may_vary,
                starts_jobs: fingerprint.starts_jobs,
                can_be_shared: has_store
                    && !fingerprint.leaves_process
                    && (fingerprint.tagged == Some(true) || !fingerprint.effects.reaches_outside()),
            });
        }
        let shares_files = is_local || !plan.metadata.volumes.is_empty();
        let sharing = Sharing { tasks, clash: None, shares_files };
        Sharing { clash: sharing.find_clash(plan, cache_keys, search, is_local), ..sharing }
    }

    /// Finds a step that may change the same file or server in two trials. Local trials share all
    /// files. Cluster trials share the volumes that are not created for each run.
    fn find_clash(
        &self,
        plan: &Plan,
        cache_keys: &CacheKeys,
        search: &Search,
        is_local: bool,
    ) -> Option<String> {
        let volumes = plan.metadata.volumes.iter().filter(|it| it.new_size.is_none());
        let mounts = Vec::from_iter(volumes.map(|it| Path::new(&it.mount_point)));
        for (index, fingerprint) in cache_keys.fingerprints.iter().enumerate() {
            let (task, effects) = (&self.tasks[index], &fingerprint.effects);
            let is_repeated = task.may_vary || !task.can_be_shared;
            let writes_again = writes_shared_file(effects, &mounts, search, is_local)
                && (is_repeated || self.is_overwritten(index, &cache_keys.fingerprints));
            if writes_again || is_repeated && effects.reaches_outside() {
                return Some(fingerprint.steps[0].clone());
            }
        }
        None
    }

    /// Whether a later task may change the output of the task `index`, which then runs again.
    fn is_overwritten(&self, index: usize, fingerprints: &[TaskFingerprint]) -> bool {
        let own = &fingerprints[index].effects;
        let mut later = self.tasks.iter().zip(fingerprints).skip(index + 1);
        later.any(|(task, fingerprint)| !task.may_vary && overwrites(&fingerprint.effects, own))
    }

    /// Whether trials clash if `task` turns out to write files, and each trial has to run it.
    pub fn clashes_if_repeated(&self, task: &str) -> bool {
        let (task, _) = kale_plan::lifted::planned(task);
        self.shares_files && self.tasks.iter().any(|it| it.name == task && !it.may_vary)
    }
}

/// Whether `effects` may write the same file in two trials: on a cluster, one under `mounts`.
fn writes_shared_file(
    effects: &Effects,
    mounts: &[&Path],
    search: &Search,
    is_local: bool,
) -> bool {
    let is_shared = |path: &String| {
        let mut swept = search.axes.iter().map(|axis| &axis.name);
        let is_own = swept.all(|name| path.contains(&format!("{HOLE}{name}{HOLE}")));
        let is_mounted = mounts.iter().any(|it| Path::new(path).starts_with(it));
        !is_own && (is_local || is_mounted || path.starts_with(HOLE))
    };
    let shares_any = is_local || !mounts.is_empty();
    shares_any && (effects.writes_anywhere || effects.writes.iter().any(is_shared))
}

/// Whether `later` may write to a path that `earlier` writes, or below one.
fn overwrites(later: &Effects, earlier: &Effects) -> bool {
    let meets = |path: &String| later.writes.iter().any(|it| Path::new(it).starts_with(path));
    earlier.writes.iter().any(|it| meets(it) || later.writes_anywhere)
        || earlier.writes_anywhere && (later.writes_anywhere || !later.writes.is_empty())
}

#[cfg(test)]
mod tests {
    use kale_plan::{self, Volume};

    use super::*;

    /// Whether trials clash if their only step has `effects`. `has_claim` mounts a
    /// claim at `/data`.
    fn clash(effects: Effects, is_local: bool, has_claim: bool) -> bool {
        let task = kale_plan::Task { parameters: vec!["lr".into()], ..kale_plan::Task::default() };
        let mut plan = Plan { tasks: vec![task], ..Plan::default() };
        let (name, mount_point) = ("data".into(), "/data".into());
        let claim = Volume { name, mount_point, new_size: None, variable: None };
        plan.metadata.volumes.extend(has_claim.then_some(claim));
        let fingerprint =
            TaskFingerprint { steps: vec!["train".into()], effects, ..TaskFingerprint::default() };
        let cache_keys = CacheKeys { fingerprints: vec![fingerprint], ..CacheKeys::default() };
        let search = crate::tests::search(crate::Algorithm::Grid, &[("lr", "1,2")]);
        Sharing::new(&plan, &cache_keys, &search, is_local, true).clash.is_some()
    }

    #[test]
    fn trials_on_a_cluster_clash_only_on_a_claim_or_a_server_that_they_share() {
        let writing = |path: &str| Effects { writes: vec![path.into()], ..Effects::default() };
        assert!(clash(writing("m.bin"), true, false) && !clash(writing("m.bin"), false, true));
        assert!(
            clash(writing("/data/m.bin"), false, true)
                && !clash(writing("/data/m.bin"), false, false)
        );
        assert!(!clash(writing(&format!("/data/{HOLE}lr{HOLE}")), false, true));
        assert!(clash(Effects { network: true, ..Effects::default() }, false, false));
    }
}
