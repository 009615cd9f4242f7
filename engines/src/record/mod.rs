//! What is known of a run. A [`Record`] is the sum of the run's [`Event`]s, on every engine.

mod history;
mod journal;
#[cfg(test)]
mod tests;
mod training;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};

pub use history::History;
use jiff::Timestamp;
pub use journal::{Journal, Observer};
use kale_compiler::plan::Plan;
use kale_core::task::{Failure, Output};
use kale_pod::Event;
use serde::{Deserialize, Serialize};

/// The format of a run's folder.
const VERSION: u32 = 1;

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
    /// What runs it.
    pub engine: EngineKind,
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
    /// What it printed and showed. That is stored as events, so that listing runs stays quick.
    #[serde(skip)]
    pub shown: Shown,
}

/// What a step printed and showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Shown {
    /// Its standard output, less rich output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    /// Its cells' final expressions, plots and tables.
    pub outputs: Vec<Output>,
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

/// Defines an enum that is stored and shown as one lower-case word.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

words! {
    /// What runs a plan.
    EngineKind {
        /// Processes on this machine.
        #[default]
        Local = "local",
        /// Kubernetes Jobs.
        Kubernetes = "kubernetes",
        /// An Argo Workflow.
        Argo = "argo",
        /// Kubeflow Pipelines.
        Kfp = "kfp",
    }
}

words! {
    /// Where a run stands.
    Status {
        /// It has not ended.
        #[default]
        Running = "running",
        /// Every step and job has succeeded.
        Succeeded = "succeeded",
        /// A step or a job has failed, or the run was lost.
        Failed = "failed",
        /// Somebody has stopped it.
        Cancelled = "cancelled",
    }
}

words! {
    /// Where a step stands. In a run that has ended, none is pending or running.
    StepStatus {
        /// It has yet to start.
        #[default]
        Pending = "pending",
        /// It has started.
        Running = "running",
        /// All its cells ran.
        Succeeded = "succeeded",
        /// Its last attempt failed.
        Failed = "failed",
        /// A failure, or the run's end, kept it from running.
        Skipped = "skipped",
    }
}

impl Record {
    /// A run of `plan` that begins now. `given` holds the parameters that the user has set.
    pub fn new(
        plan: &Plan,
        notebook: &str,
        engine: EngineKind,
        given: &BTreeMap<String, String>,
    ) -> Record {
        let started = Timestamp::now();
        let random = RandomState::new().hash_one(std::process::id()) as u16;
        let defaults = plan.parameters.iter().map(|p| (p.name.clone(), p.default.clone()));
        let steps = plan.steps.iter().map(|step| {
            let task = plan.tasks.iter().find(|task| task.steps.contains(&step.name));
            StepRecord {
                name: step.name.clone(),
                task: task.map(|task| task.name.clone()).unwrap_or_default(),
                joined_with: step.joined_with.clone(),
                ..StepRecord::default()
            }
        });
        Record {
            version: VERSION,
            id: format!("{}-{random:04x}", started.strftime("%Y%m%d-%H%M%S")),
            pipeline: plan.name.clone(),
            notebook: notebook.into(),
            engine,
            status: Status::Running,
            started,
            ended: None,
            parameters: defaults.chain(given.clone()).collect(),
            metrics: BTreeMap::new(),
            steps: steps.collect(),
            errors: Vec::new(),
            remote: None,
        }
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

    /// Takes in what has happened.
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Started { step } => self.change(step, StepRecord::begin),
            Event::Printed { step, text, stderr } => self.change(step, |step| {
                let Shown { stdout: out, stderr: err, .. } = &mut step.shown;
                if *stderr { err } else { out }.push_str(text);
            }),
            Event::Displayed { step, output } => {
                self.change(step, |step| step.shown.outputs.push(output.clone()));
            }
            Event::Succeeded { step, seconds } => self.change(step, |step| {
                (step.status, step.seconds, step.failure) = (StepStatus::Succeeded, *seconds, None);
            }),
            Event::Failed { failure, seconds } => self.fail(failure, *seconds),
            Event::Metric { name, value } => _ = self.metrics.insert(name.clone(), *value),
            Event::Note { .. } => {}
            Event::Error { message } => self.errors.push(message.clone()),
        }
    }

    /// Ends the run, and with it the steps that have not ended.
    pub fn finish(&mut self, status: Status) {
        let unfinished = |step: &&StepRecord| step.status != StepStatus::Succeeded;
        self.status = status;
        // Its output and metrics would be missing from a run that looks whole.
        if let (Status::Succeeded, Some(step)) = (status, self.steps.iter().find(unfinished)) {
            self.status = Status::Failed;
            self.errors.push(format!(
                "the {} engine reports success, but the log of the step `{}` cannot be read to \
                 its end, so the run's results are not known",
                self.engine, step.name
            ));
        }
        let message = match status {
            Status::Cancelled => kale_pod::Reason::Cancelled.to_string(),
            _ => "the run ended before the step did".into(),
        };
        for step in &mut self.steps {
            match step.status {
                StepStatus::Pending => step.status = StepStatus::Skipped,
                StepStatus::Running => {
                    let (name, message) = (step.name.clone(), message.clone());
                    step.status = StepStatus::Failed;
                    step.failure = Some(Failure { step: name, message, place: None });
                }
                _ => {}
            }
        }
    }

    /// Forgets all events, so that they can be applied from the first again.
    pub(crate) fn rewind(&mut self) {
        self.metrics.clear();
        self.errors.clear();
        for step in &mut self.steps {
            let StepRecord { name, task, joined_with, .. } = std::mem::take(step);
            *step = StepRecord { name, task, joined_with, ..StepRecord::default() };
        }
    }

    fn fail(&mut self, failure: &Failure, seconds: f64) {
        let mut joined = Vec::new();
        self.change(&failure.step, |step| {
            if matches!(step.status, StepStatus::Pending | StepStatus::Failed) {
                step.begin();
            }
            (step.status, step.seconds) = (StepStatus::Failed, seconds);
            step.failure = Some(failure.clone());
            joined.clone_from(&step.joined_with);
        });
        // Joined steps can alternate, so another may have been between two of its cells.
        for step in &mut self.steps {
            if step.status == StepStatus::Running && joined.contains(&step.name) {
                step.status = StepStatus::Skipped;
            }
        }
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut StepRecord)) {
        self.steps.iter_mut().find(|step| step.name == name).map(change);
    }
}

impl StepRecord {
    fn begin(&mut self) {
        self.attempts += 1;
        (self.status, self.seconds) = (StepStatus::Running, 0.0);
        (self.failure, self.shown) = (None, Shown::default());
    }
}
