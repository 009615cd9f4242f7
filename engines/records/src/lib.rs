//! Run records. On every engine, a [`Record`] is built by applying the run's [`Event`]s in order.

mod clean;
mod curves;
mod error;
mod events;
mod history;
mod journal;
mod live;
mod parts;
mod requests;
#[cfg(test)]
mod tests;
mod tracking;
mod training;
mod words;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::UNIX_EPOCH;

pub use clean::{Limits, Retention};
pub use curves::PlacedCurve;
pub use error::{Error, Result};
pub use events::is_cancellation;
pub use history::History;
use jiff::Timestamp;
pub use journal::{Journal, Observer};
use kale_executor::Spool;
use kale_plan::live::JobState;
use kale_plan::{Bundle, Control, Failure, KeptFile, Plan, StoredValue};
use serde::{Deserialize, Serialize};
pub use tracking::{Delivery, Tracking};
pub use words::{Status, StepStatus};

use self::live::LiveCurves;

/// The format version of a run's directory.
const VERSION: u32 = 3;

/// The name of the engine whose runs are processes on this machine.
pub const LOCAL_ENGINE: &str = "local";
pub const KFP_ENGINE: &str = "kfp";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The format version of this record and of its events.
    pub version: u32,
    /// The start time in UTC and a random suffix: 20 characters from `a-z`, `0-9` and `-`. A
    /// scheduled run's id starts with its schedule's id instead.
    pub id: String,
    pub pipeline: String,
    /// The notebook's file name.
    pub notebook: String,
    /// An identifier of the notebook's file that survives a rename.
    pub file_id: Option<String>,
    /// The engine's name, which may be known only to a later version of kale-rs.
    pub engine: String,
    pub status: Status,
    pub started: Timestamp,
    /// When the run ended, if the end was observed.
    pub ended: Option<Timestamp>,
    /// The value of every parameter, given or default.
    pub parameters: BTreeMap<String, String>,
    /// The metrics by name. `None` stands for NaN or an infinity.
    pub metrics: BTreeMap<String, Option<f64>>,
    /// The steps, in notebook order.
    pub steps: Vec<StepRecord>,
    /// The errors that belong to no step.
    pub errors: Vec<String>,
    /// The run's location, if it is on a cluster.
    pub remote: Option<Remote>,
    /// The names of the parameters that the user has set.
    pub given: Vec<String>,
    /// The image of the run's pods, pinned by digest.
    pub image: Option<String>,
    /// Whether that image has the agent. The images of release 0.1 do not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_agent: bool,
    /// The address of a cluster's store.
    pub store: Option<String>,
    /// The run that this run resumes, then the run that one resumed, and so on.
    pub resumed: Vec<String>,
    /// The id of the sweep in which this run is a trial.
    pub sweep: Option<String>,
    /// What the trials of that sweep are ranked by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<Objective>,
    /// The name of the schedule that started this run.
    #[serde(default)]
    pub schedule: Option<String>,
    /// Why the sweep has stopped this trial early. The trial's status is then `Cancelled`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    /// Whether the run can start jobs, or use the jobs of earlier runs.
    pub uses_jobs: bool,
    /// Whether the notebook loads outputs of earlier runs.
    pub reads_runs: bool,
    /// Each cell's place, if the cells come from several files.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cell_names: BTreeMap<usize, String>,
    /// The files and the models that the run has left.
    #[serde(default)]
    pub files: Vec<KeptFile>,
    /// The names of the values that `output:` tags ask for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exports: Vec<String>,
    /// The last known state of each job that the run has started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobState>,
    /// How far the run has been sent to MLflow, if a server was set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mlflow: Option<Tracking>,
    /// The reported points of each job, by its id. They are stored only as events.
    #[serde(skip)]
    job_curves: BTreeMap<String, LiveCurves>,
    /// The files to save next to a new record, by name.
    #[serde(skip)]
    pub attachments: Vec<(String, String)>,
}

/// The metric by which a sweep ranks its trials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objective {
    pub metric: String,
    /// Whether the smallest value is the best.
    pub is_minimized: bool,
}

impl Objective {
    /// The objective of a sweep that was given no direction.
    pub fn by_name(metric: &str) -> Objective {
        let is_minimized = metric.contains("loss") || metric.contains("error");
        Objective { metric: metric.into(), is_minimized }
    }
}

/// One step of a run, or one [part](kale_plan::Part) of a step. All fields but `attempts` describe
/// the last attempt. A step's status, time and failure take in all its parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    /// The name of the task that runs the step.
    pub task: String,
    /// The other steps of that task.
    pub joined_with: Vec<String>,
    pub status: StepStatus,
    pub attempts: u32,
    pub seconds: f64,
    pub failure: Option<Failure>,
    /// The numbers of the step's cells.
    pub cells: Vec<usize>,
    pub needs: Vec<String>,
    /// A digest of the task's code, including the items and crates that the code uses.
    pub code: Option<String>,
    /// Whether the step's task can start a job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_jobs: bool,
    pub started: Option<Timestamp>,
    /// For a cached step, the store id of the run that executed it.
    pub cached_from: Option<String>,
    /// Why the step ran although caching or resuming was requested.
    pub reason: Option<String>,
    pub values: Vec<StoredValue>,
    /// Whether the step was excluded because `--step` selected another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
    /// What the step's tag `foreach` or `when` asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control: Option<Control>,
    /// The part that lists the step's elements, or evaluates its condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Box<StepRecord>>,
    /// The plan's name for the task of the step's elements.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub element_task: Option<String>,
    /// The elements of a `foreach` step, in order. There are none until they have been listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instances: Option<Vec<StepRecord>>,
    /// Whether the step was skipped because its condition is false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub condition_is_false: bool,
    /// The step's output. It is stored only as events, so that listing runs stays fast.
    #[serde(skip)]
    pub shown: Shown,
}

/// What a step printed and showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Shown {
    /// Standard output, excluding rich output.
    pub stdout: Spool,
    pub stderr: Spool,
    /// The cells' final expressions, plots and tables.
    pub outputs: Vec<ShownOutput>,
    #[serde(skip)]
    curves: LiveCurves,
    /// The last cell that has begun, or 0.
    #[serde(skip)]
    cell: usize,
}

/// A final expression, a plot or a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ShownOutput {
    pub cell: usize,
    pub mime: String,
    pub data: Spool,
}

/// Everything needed to find a run on its cluster again, even if the settings have changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// The run's id on the cluster: an object's name, or KFP's run id.
    pub id: String,
    pub namespace: Option<String>,
    /// The kubeconfig context.
    pub context: Option<String>,
    /// The URL of Kubeflow Pipelines.
    pub host: Option<String>,
    /// The URL of the run's page.
    pub url: Option<String>,
    /// Any other data that the engine needs later.
    #[serde(default)]
    pub details: BTreeMap<String, String>,
}

/// A file identifier that survives a rename. The creation time distinguishes the file from a later
/// file that reuses its inode.
pub fn file_id(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    let created_at = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(format!("{}-{}", metadata.ino(), created_at.as_nanos()))
}

pub fn sweep_id() -> String {
    format!("sweep-{}", new_id(Timestamp::now()))
}

/// An id for a run or sweep that begins at `time`. Ids are unique within a process.
fn new_id(time: Timestamp) -> String {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| (kale_core::random_number() as u16).into());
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
        let steps = plan.steps.iter().map(|step| StepRecord::new(plan, step));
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
            has_agent: false,
            store: None,
            resumed: Vec::new(),
            sweep: None,
            objective: None,
            schedule: None,
            stopped: None,
            uses_jobs: plan.uses_jobs,
            reads_runs: false,
            cell_names: BTreeMap::new(),
            files: Vec::new(),
            exports: plan.tasks.iter().flat_map(|task| task.exports.clone()).collect(),
            jobs: Vec::new(),
            mlflow: None,
            job_curves: BTreeMap::new(),
            attachments: Vec::new(),
        }
    }

    /// Adds the details of the built notebook. Steps that `plan` leaves out are skipped.
    pub fn describe(&mut self, bundle: &Bundle, plan: &Plan) {
        let Bundle { cache_keys, files, cell_names, .. } = bundle;
        self.cell_names.clone_from(cell_names);
        self.reads_runs = cache_keys.reads_runs;
        self.file_id = file_id(&files.folder.join(&self.notebook));
        for (name, text) in &files.attachments {
            let name = if *name == self.notebook { self.notebook_copy() } else { name };
            self.attachments.push((name.into(), text.clone()));
        }
        // A compiled bundle has no notebook, but has the sources of its cells.
        if files.attachments.is_empty() {
            let json = String::from_utf8_lossy(&bundle.to_json()).into();
            self.attachments.push((Bundle::FILE.into(), json));
        }
        for step in &mut self.steps {
            let tasks = step.head.iter().map(|head| &head.task).chain(&step.element_task);
            let all = tasks.chain([&step.task]).map(|task| cache_keys.fingerprint(task));
            step.code = all.collect::<Option<Vec<_>>>().map(|all| {
                kale_plan::digest::digest(all.iter().flat_map(|it| it.key_parts.values()))
            });
            if !plan.tasks.iter().any(|task| task.name == step.task) {
                (step.left_out, step.status) = (true, StepStatus::Skipped);
            }
        }
    }

    fn notebook_copy(&self) -> &'static str {
        if self.notebook.to_lowercase().ends_with(".rs") { "notebook.rs" } else { "notebook.ipynb" }
    }

    /// The run's id in its store. Kubeflow Pipelines gives pods only KFP's own run id.
    pub fn store_id(&self) -> &str {
        let kfp = self.remote.as_ref().filter(|_| self.engine == KFP_ENGINE);
        kfp.map_or(&self.id, |remote| &remote.id)
    }

    /// The status as tables show it, where a trial that was stopped early is `stopped`.
    pub fn shown_status(&self) -> String {
        if self.stopped.is_some() { "stopped".into() } else { self.status.to_string() }
    }

    /// The run's duration, if its end was observed.
    pub fn seconds(&self) -> Option<f64> {
        Some(self.ended?.duration_since(self.started).as_secs_f64())
    }

    /// The values that the run's steps have stored, in notebook order.
    pub fn values(&self) -> Vec<StoredValue> {
        let of_step = |step: &StepRecord| {
            let is_replaced = |it: &&StoredValue| {
                step.values.iter().any(|own| own.port.variable == it.port.variable)
            };
            let of_head = step.head.iter().flat_map(|head| &head.values);
            Vec::from_iter(of_head.filter(|it| !is_replaced(it)).chain(&step.values).cloned())
        };
        self.steps.iter().flat_map(of_step).collect()
    }

    pub fn remote(&self) -> crate::Result<&Remote> {
        let missing = || format!("the record of the run {} does not say where it is", self.id);
        self.remote.as_ref().ok_or_else(|| crate::Error::new(missing()))
    }
}
