//! What a finished task leaves in the store, so that a later run can do without it.
//!
//! | Key | Content |
//! |---|---|
//! | `runs/RUN/results/TASK.json` | The [`CacheEntry`]. It is written after all that it names. |
//! | `runs/RUN/results/TASK.events` | What the task printed, showed and reported |
//! | `runs/RUN/results/TASK.files/SHA` | The files that it wrote in a pod |
//! | `cache/keys/` | The [index](super::index) of receipts by their keys |
//! | `cache/last/PIPELINE/TASK` | The run that has last finished the task |

use std::collections::BTreeMap;
use std::io;

use kale_core::context::run_key;
use kale_core::digest::Content;
use kale_core::storage::Storage;
use serde::{Deserialize, Serialize};

use super::state::{Snapshot, State};
use crate::{Port, Value};

pub(super) const VERSION: u32 = 1;

/// A task's result, with all that it depended on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct CacheEntry {
    pub version: u32,
    /// The run that holds it, and its task there. Both come from where it lies.
    #[serde(skip)]
    pub place: (String, String),
    /// The run in which the cells ran.
    pub origin: String,
    pub key: String,
    pub ingredients: BTreeMap<String, String>,
    pub types: BTreeMap<String, String>,
    pub steps: Vec<String>,
    pub cells: Vec<usize>,
    /// The values that it stored.
    pub values: Vec<Value>,
    pub events: Content,
    /// The files that it has only looked at, as it found them.
    pub seen: Snapshot,
    /// The digests of the environment variables that it has read.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// Why running it again may give another result, though nothing else has changed.
    #[serde(default)]
    pub impurity: Option<Impurity>,
    /// When it began, in milliseconds since 1970.
    #[serde(default)]
    pub began: u64,
    /// The files that it has changed, as it left them.
    pub wrote: BTreeMap<String, Option<State>>,
    /// The ids of the jobs that it started, in the run `origin`.
    pub jobs: Vec<String>,
    /// Whether `wrote` lacks what those may yet write.
    pub awaits_jobs: bool,
    /// Why it must not be used again.
    pub flaw: Option<String>,
}

/// A result with one of these is finished work, which a resumed run keeps, but no value for a cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Impurity {
    Network,
    Process,
    SharedLibrary,
    /// It has changed this file, whose earlier state it may have used.
    Update(String),
}

impl std::fmt::Display for Impurity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Impurity::Network => f.write_str("used the network"),
            Impurity::Process => f.write_str("started a process"),
            Impurity::SharedLibrary => f.write_str("calls a shared library"),
            Impurity::Update(path) => write!(f, "updated the file `{path}`"),
        }
    }
}

/// The key of a part of the result of `task`.
fn key_of(run: &str, task: &str, part: &str) -> String {
    run_key(run, &format!("results/{task}.{part}"))
}

impl CacheEntry {
    /// The receipt of `task` in `run`, if that has finished it.
    pub fn read(store: &dyn Storage, run: &str, task: &str) -> io::Result<Option<CacheEntry>> {
        let Some(bytes) = store.read_bytes(&key_of(run, task, "json"))? else { return Ok(None) };
        let damaged = |_| io::Error::other(format!("its result in the run {run} is damaged"));
        let document: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if document["version"].as_u64() > Some(VERSION.into()) {
            return Err(io::Error::other(format!(
                "a newer kale-rs stored its result in the run {run}; upgrade to use it"
            )));
        }
        let entry = serde_json::from_value(document).map_err(damaged)?;
        Ok(Some(CacheEntry { place: (run.into(), task.into()), ..entry }))
    }

    /// The receipts of all the tasks that `run` has finished.
    pub fn all(store: &dyn Storage, run: &str) -> io::Result<Vec<CacheEntry>> {
        let keys = store.list(&run_key(run, "results"))?;
        let tasks = keys.iter().filter_map(|key| key.rsplit('/').next()?.strip_suffix(".json"));
        tasks.filter_map(|task| CacheEntry::read(store, run, task).transpose()).collect()
    }

    pub fn part(&self, part: &str) -> String {
        key_of(&self.place.0, &self.place.1, part)
    }

    pub fn write(&self, store: &dyn Storage) -> io::Result<()> {
        store.write_bytes(&self.part("json"), &serde_json::to_vec(self)?)
    }

    /// The stored value that stands where `port` does.
    pub fn value(&self, port: &Port) -> Option<&Value> {
        let is_it = |it: &Port| (&it.variable, it.position) == (&port.variable, port.position);
        self.values.iter().find(|value| is_it(&value.port))
    }

    /// What identifies the work that was done: the key, and the files and variables that were read.
    pub fn work(&self) -> String {
        let files = self.seen.iter().flat_map(|(path, state)| [path, &state.digest]);
        kale_core::digest::of_parts(
            [&self.key].into_iter().chain(files).chain(self.variables.values()),
        )
    }

    /// In words, how `ingredients` differ from its own. `None` if they do not.
    pub fn differences(&self, ingredients: &BTreeMap<String, String>) -> Option<String> {
        const MOST: usize = 3;
        let (old, new) = (&self.ingredients, ingredients);
        let differ = |name: &&String| old.get(*name).is_some_and(|digest| *digest != new[*name]);
        let mut names: Vec<&String> = new.keys().filter(differ).collect();
        // What has come or gone mostly follows from what has changed.
        if names.is_empty() {
            let all = old.keys().chain(new.keys());
            names.extend(all.filter(|name| old.get(*name) != new.get(*name)));
        }
        let mut shown: Vec<String> = names.iter().take(MOST).map(|it| it.to_string()).collect();
        shown.extend((names.len() > MOST).then(|| format!("{} more", names.len() - MOST)));
        let last = shown.pop()?;
        Some(match shown.is_empty() {
            true => format!("{last} has changed"),
            false => format!("{} and {last} have changed", shown.join(", ")),
        })
    }
}
