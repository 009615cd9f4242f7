//! The state of a sweep. All of it can be saved, so that another process can take the sweep over.

use std::collections::{BTreeMap, BTreeSet};

use kale_plan::cache_keys::CacheKeys;
use kale_plan::{Event, Plan};
use serde::{Deserialize, Serialize};

use crate::median::Curves;
use crate::sharing::Sharing;
use crate::{Point, Search};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub search: Search,
    /// The trials whose values have been chosen.
    pub trials: Vec<Trial>,
    sharing: Sharing,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    pub values: Point,
    pub stage: Stage,
    /// The id of the trial's record, once the trial has started.
    pub run: Option<String>,
    /// The ids of the records of the runs that the trial resumes, the newest first.
    pub resumed: Vec<String>,
    /// Why the sweep has ended the trial, or is about to.
    pub reason: Option<String>,
    /// The value of the search's objective, if that is known and finite.
    pub objective: Option<f64>,
    /// When a sweep controller submitted the trial and saw its end, in milliseconds since 1970.
    pub submitted: Option<u64>,
    pub ended: Option<u64>,
    /// The trial's id in the store, once it has stored a result.
    store_id: String,
    stored: BTreeSet<String>,
    /// A task that has turned out to write files which trials share.
    clash: Option<String>,
    curves: Curves,
}

/// In the order in which a trial can pass through them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    #[default]
    Waiting,
    Running,
    /// The trial has failed, or the user has cancelled it.
    Failed,
    /// The sweep has stopped the trial because of its curve.
    Stopped,
    Succeeded,
}

impl Stage {
    pub fn has_ended(self) -> bool {
        self > Stage::Running
    }
}

/// A trial that is to start.
pub struct Start {
    pub index: usize,
    /// For each task that another trial has run, that trial's id in the store.
    pub shared: BTreeMap<String, String>,
}

impl Sweep {
    /// A sweep that has chosen all trials which depend on no result.
    pub fn new(search: Search) -> Sweep {
        let mut sweep = Sweep { search, trials: Vec::new(), sharing: Sharing::default() };
        sweep.choose();
        sweep
    }

    /// Finds what the trials of the built `plan` can share.
    pub fn share(&mut self, plan: &Plan, cache_keys: &CacheKeys, is_local: bool, has_store: bool) {
        self.sharing = Sharing::new(plan, cache_keys, &self.search, is_local, has_store);
    }

    fn choose(&mut self) {
        while self.trials.len() < self.search.count()
            && let Some(values) = self.search.next_point(&self.trials)
        {
            self.trials.push(Trial { values, ..Trial::default() });
        }
    }

    pub fn count(&self, stage: Stage) -> usize {
        self.trials.iter().filter(|trial| trial.stage == stage).count()
    }

    /// A step that may change the same file or server in two trials.
    pub fn clash(&self) -> Option<&str> {
        let found = || self.trials.iter().find_map(|trial| trial.clash.as_deref());
        self.sharing.clash.as_deref().or_else(found)
    }

    /// Why no more trials start, although the search has more.
    pub fn halt(&self) -> Option<String> {
        let Search { objective, goal, max_failures, .. } = &self.search;
        if let (Some(objective), Some(goal)) = (objective, goal) {
            let mut results = self.trials.iter().filter(|trial| trial.stage == Stage::Succeeded);
            if results.any(|it| objective.cost(it.objective) <= objective.cost(Some(*goal))) {
                return Some(format!("`{}` has reached the goal of {goal}", objective.name));
            }
        }
        let limit = max_failures.filter(|&limit| self.count(Stage::Failed) >= limit)?;
        Some(format!("the failed trials have reached the limit of {limit}"))
    }

    /// Whether no trial is running, and none will start.
    pub fn is_over(&self) -> bool {
        let ended = self.trials.iter().filter(|trial| trial.stage.has_ended()).count();
        self.count(Stage::Running) == 0 && (ended >= self.search.count() || self.halt().is_some())
    }

    /// Starts the first trial that need not wait: for room, for a result, or for a shared step.
    pub fn start_next(&mut self) -> Option<Start> {
        let must_take_turns = self.clash().is_some() && !self.search.ignores_clashes;
        let room = if must_take_turns { 1 } else { self.search.parallel };
        if self.count(Stage::Running) >= room || self.halt().is_some() {
            return None;
        }
        self.choose();
        let mut waiting =
            (0..self.trials.len()).filter(|&it| self.trials[it].stage == Stage::Waiting);
        let start = waiting.find_map(|index| self.start_of(index))?;
        self.trials[start.index].stage = Stage::Running;
        Some(start)
    }

    /// The trial `index` with the results that it can reuse, unless it must wait for a shared step.
    pub fn start_of(&self, index: usize) -> Option<Start> {
        let (own, mut shared) = (&self.trials[index].values, BTreeMap::new());
        for task in self.sharing.tasks.iter().filter(|task| task.can_be_shared) {
            let is_alike =
                |it: &&Trial| task.depends_on.iter().all(|name| it.values[name] == own[name]);
            let mut alike = self.trials[..index].iter().filter(is_alike);
            let has_it = |it: &&Trial| {
                it.stored.contains(&task.name) && (it.stage.has_ended() || !task.starts_jobs)
            };
            match alike.clone().rfind(has_it) {
                Some(other) => _ = shared.insert(task.name.clone(), other.store_id.clone()),
                None if alike.any(|it| !it.stage.has_ended()) => return None,
                None => {}
            }
        }
        Some(Start { index, shared })
    }

    /// Whether [`Sweep::observe`] has a use for `event`.
    pub fn needs(event: &Event) -> bool {
        match event {
            Event::Displayed { output, .. } => output.mime == kale_core::curves::MIME,
            Event::Stored { .. } | Event::Metric { .. } => true,
            other => matches!(other, Event::Logged { .. } | Event::Job { .. }),
        }
    }

    /// Takes in an event of the trial `index`, whose id in the store is `run`. Events may repeat.
    pub fn observe(&mut self, index: usize, run: &str, event: &Event) {
        let (trial, Search { objective, stop_by, .. }) = (&mut self.trials[index], &self.search);
        match event {
            Event::Stored { task, writes_again, .. } => {
                let tasks = self.sharing.tasks.iter().filter(|it| it.name == *task);
                trial.stored.extend(tasks.flat_map(|it| &it.gathers).chain([task]).cloned());
                trial.store_id = run.into();
                // No other trial has started yet, since each waits for a common task.
                if *writes_again && self.sharing.clashes_if_repeated(task) {
                    trial.clash.get_or_insert_with(|| task.clone());
                }
            }
            Event::Metric { name, value } => {
                if objective.as_ref().is_some_and(|objective| objective.name == *name) {
                    trial.objective = *value;
                }
            }
            other => stop_by.iter().for_each(|curve| trial.curves.observe(&curve.name, other)),
        }
    }

    /// Gives a [`Trial::reason`] to each running trial that should now stop, and returns those.
    pub fn poor_trials(&mut self) -> Vec<usize> {
        let Some(criterion) = &self.search.stop_by else { return Vec::new() };
        let peers = self.trials.iter().filter(|trial| trial.stage == Stage::Succeeded);
        let peers = Vec::from_iter(peers.map(|trial| &trial.curves));
        let verdict = |(index, trial): (usize, &Trial)| {
            (trial.stage == Stage::Running && trial.reason.is_none()).then_some(())?;
            Some((index, trial.curves.verdict(criterion, &peers)?))
        };
        let poor = Vec::from_iter(self.trials.iter().enumerate().filter_map(verdict));
        let note = |(index, reason): (usize, String)| {
            self.trials[index].reason = Some(reason);
            index
        };
        poor.into_iter().map(note).collect()
    }

    /// Records that the trial `index` has ended.
    pub fn end(&mut self, index: usize, stage: Stage, reason: Option<String>) {
        let trial = &mut self.trials[index];
        (trial.stage, trial.reason) = (stage, reason);
        match stage {
            Stage::Succeeded => trial.curves.thin(),
            _ => trial.curves = Curves::default(),
        }
    }
}
