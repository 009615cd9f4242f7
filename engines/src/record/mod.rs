//! What is known of a run. A [`Record`] is the sum of the run's [`Event`]s, on every engine.

mod clean;
mod events;
mod history;
mod journal;
mod ownership;
#[cfg(test)]
mod tests;
mod training;
mod words;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

pub use clean::{Limits, Verdict};
pub use history::History;
use jiff::Timestamp;
pub use journal::{Journal, Observer};
use kale_compiler::plan::Plan;
use kale_compiler::{Pipeline, Program};
use kale_core::task::Failure;
use kale_tasks::{Spool, Value};
pub use ownership::Owner;
use serde::{Deserialize, Serialize};
pub use words::{Status, StepStatus};

/// The format of a run's folder.
const VERSION: u32 = 2;

/// The name of the engine whose runs are processes on this machine.
pub const LOCAL_ENGINE: &str = "local";
/// The name of the engine for Kubeflow Pipelines.
pub const KFP_ENGINE: &str = "kfp";

/// One run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The format of this record and of its events.
    pub version: u32,
    /// The time in UTC and a random part: 20 of `a-z`, `0-9` and `-`.
    pub id: String,
    /// The pipeline's name.
    pub pipeline: String,
    /// The notebook's file name.
    pub notebook: String,
    /// What identifies that file whatever it is renamed to.
    pub file_id: Option<String>,
    /// The name of what runs it, which may be an engine that only a later kale-rs has.
    pub engine: String,
    /// Where it stands.
    pub status: Status,
    /// When it began.
    pub started: Timestamp,
    /// When it ended, if that was seen.
    pub ended: Option<Timestamp>,
    /// The value of every parameter, given or default.
    pub parameters: BTreeMap<String, String>,
    /// `None` stands for NaN or an infinity.
    pub metrics: BTreeMap<String, Option<f64>>,
    /// The steps, in notebook order.
    pub steps: Vec<StepRecord>,
    /// The causes of failure that lie in no step.
    pub errors: Vec<String>,
    /// Where a cluster has it.
    pub remote: Option<Remote>,
    /// The names of the parameters that the user has set.
    pub given: Vec<String>,
    /// The image of its pods, by digest.
    pub image: Option<String>,
    /// The address of a cluster's store.
    pub store: Option<String>,
    /// The run that it continues, then the one which that continued, and so on.
    pub resumed: Vec<String>,
    /// The id of the sweep of which it is a trial.
    pub sweep: Option<String>,
    /// Whether it can start jobs, or use those of earlier runs.
    pub uses_jobs: bool,
    /// Whether its notebook loads outputs of earlier runs.
    pub reads_runs: bool,
    /// The files that go beside a new record, by name.
    #[serde(skip)]
    attachments: Vec<(&'static str, String)>,
}

/// One step of a run. All but `attempts` tell of its last attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    /// The step's name.
    pub name: String,
    /// The name of the task that runs it.
    pub task: String,
    /// The other steps of that task.
    pub joined_with: Vec<String>,
    /// Where it stands.
    pub status: StepStatus,
    /// How often it has been tried.
    pub attempts: u32,
    /// The time that it took.
    pub seconds: f64,
    /// Why it failed.
    pub failure: Option<Failure>,
    /// Its cells.
    pub cells: Vec<usize>,
    /// The steps that it waits for.
    pub needs: Vec<String>,
    /// A digest of its task's code, with the items and crates that it uses.
    pub code: Option<String>,
    /// Whether its task can start a job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_jobs: bool,
    /// When it began.
    pub started: Option<Timestamp>,
    /// If it is cached, the run in which it ran, as the store knows that.
    pub cached_from: Option<String>,
    /// Why it ran, though earlier results were asked for.
    pub reason: Option<String>,
    /// The values that it has stored.
    pub values: Vec<Value>,
    /// Whether the run was for another step alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
    /// What it printed and showed. That is stored as events, so that listing runs stays quick.
    #[serde(skip)]
    pub shown: Shown,
}

/// What a step printed and showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Shown {
    /// Its standard output, less rich output.
    pub stdout: Spool,
    /// Its standard error.
    pub stderr: Spool,
    /// Its cells' final expressions, plots and tables.
    pub outputs: Vec<ShownOutput>,
}

/// A final expression, a plot or a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ShownOutput {
    /// The cell that has shown it.
    pub cell: usize,
    /// Its media type.
    pub mime: String,
    /// Its content.
    pub data: Spool,
}

/// All that is needed to find a run on a cluster again, whatever the settings are by then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// What the cluster knows the run by: an object's name, or KFP's id.
    pub id: String,
    /// The namespace of its pods.
    pub namespace: Option<String>,
    /// The kubeconfig context.
    pub context: Option<String>,
    /// The URL of Kubeflow Pipelines.
    pub host: Option<String>,
    /// The run's page.
    pub url: Option<String>,
    /// Whatever else the engine needs again.
    #[serde(default)]
    pub details: BTreeMap<String, String>,
}

/// An id for a sweep that begins now.
pub fn sweep_id() -> String {
    format!("sweep-{}", new_id(Timestamp::now()))
}

/// An id for what begins at `time`. No two of one process are the same.
fn new_id(time: Timestamp) -> String {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| (RandomState::new().hash_one(std::process::id()) as u16).into());
    format!("{}-{:04x}", time.strftime("%Y%m%d-%H%M%S"), NEXT.fetch_add(1, Ordering::Relaxed))
}

impl Record {
    /// A run of `plan` that begins now. `given` holds the parameters that the user has set.
    pub fn new(
        plan: &Plan,
        notebook: &str,
        engine: &str,
        given: &BTreeMap<String, String>,
    ) -> Record {
        let started = Timestamp::now();
        let defaults = plan.parameters.iter().map(|p| (p.name.clone(), p.default.clone()));
        let steps = plan.steps.iter().map(|step| {
            let task = plan.tasks.iter().find(|task| task.steps.contains(&step.name));
            StepRecord {
                name: step.name.clone(),
                task: task.map(|task| task.name.clone()).unwrap_or_default(),
                joined_with: step.joined_with.clone(),
                cells: step.cells.clone(),
                needs: step.needs.clone(),
                starts_jobs: task.is_some_and(|task| task.starts_jobs),
                ..StepRecord::default()
            }
        });
        Record {
            version: VERSION,
            id: new_id(started),
            pipeline: plan.name.clone(),
            notebook: notebook.into(),
            file_id: None,
            engine: engine.into(),
            status: Status::Running,
            started,
            ended: None,
            parameters: defaults.chain(given.clone()).collect(),
            metrics: BTreeMap::new(),
            steps: steps.collect(),
            errors: Vec::new(),
            remote: None,
            given: given.keys().cloned().collect(),
            image: None,
            store: None,
            resumed: Vec::new(),
            sweep: None,
            uses_jobs: plan.uses_jobs,
            reads_runs: false,
            attachments: Vec::new(),
        }
    }

    /// Adds what a built notebook tells. Of its steps, only those of `plan` are to run.
    pub fn describe(&mut self, pipeline: &Pipeline, program: &Program, plan: &Plan) {
        let cache_keys = pipeline.cache_keys();
        self.reads_runs = cache_keys.reads_runs;
        self.file_id = ownership::file_id(&pipeline.folder().join(&self.notebook));
        self.attachments.push((self.notebook_copy(), pipeline.file().into()));
        let lock = std::fs::read_to_string(program.lock_file());
        self.attachments.extend(lock.map(|text| ("Cargo.lock", text)));
        for step in &mut self.steps {
            let ingredients = cache_keys.fingerprint(&step.task).map(|it| it.ingredients.values());
            step.code = ingredients.map(kale_core::digest::of_parts);
            if !plan.tasks.iter().any(|task| task.name == step.task) {
                (step.left_out, step.status) = (true, StepStatus::Skipped);
            }
        }
    }

    fn notebook_copy(&self) -> &'static str {
        if self.notebook.to_lowercase().ends_with(".rs") { "notebook.rs" } else { "notebook.ipynb" }
    }

    /// What its store knows the run by. Kubeflow Pipelines gives pods only an id of its own.
    pub fn store_id(&self) -> &str {
        let kfp = self.remote.as_ref().filter(|_| self.engine == KFP_ENGINE);
        kfp.map_or(&self.id, |remote| &remote.id)
    }

    /// The time that it took, if its end was seen.
    pub fn seconds(&self) -> Option<f64> {
        Some(self.ended?.duration_since(self.started).as_secs_f64())
    }

    /// The values that its steps have stored, in notebook order.
    pub fn values(&self) -> Vec<Value> {
        self.steps.iter().flat_map(|step| step.values.clone()).collect()
    }

    /// Where a cluster has the run.
    pub fn remote(&self) -> crate::Result<&Remote> {
        let missing = || format!("the record of the run {} does not say where it is", self.id);
        self.remote.as_ref().ok_or_else(|| crate::Error::new(missing()))
    }

    /// The step that takes the blame when the task named `task` fails outside any cell.
    pub fn first_step(&self, task: &str) -> Option<&str> {
        self.steps.iter().find(|step| step.task == task).map(|step| step.name.as_str())
    }
}
