//! The input and output of the run controller, for a cluster that has no workflow controller.
//!
//! The *run controller* is the agent, running in a Job. It reads a [`RunSpec`],
//! creates another Job for each task attempt, and writes an [`Outcome`] as its termination message.
//! The controller is stateless: the Jobs have fixed names, so a replacement for an evicted
//! controller finds them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kale_executor::schedule::Node;
use serde::{Deserialize, Serialize};

/// The agent's mode that runs the controller. Its argument is the path of a [`RunSpec`].
pub const MODE: &str = "controller";
/// The exit code for a failed run. After any other failure, a new controller resumes the run.
pub const RUN_FAILED: u8 = 1;
/// The variable that holds the name of the controller's Job, if a CronJob has created that Job.
pub const JOB_NAME_VARIABLE: &str = "KALE_JOB_NAME";

#[derive(Debug, Serialize, Deserialize)]
pub struct RunSpec {
    /// The format version, which must be [`RunSpec::VERSION`].
    pub version: u32,
    /// The name of the run controller's Job, which owns all other Jobs of the run.
    pub name: String,
    /// The run's timeout, in seconds.
    pub timeout: Option<u64>,
    /// The tasks. A [`Node`]'s needs are indices into this list.
    pub tasks: Vec<(Node, Part)>,
    /// The exit task, which runs last. After a stuck Job, it runs only to report to MLflow.
    pub exit: Option<Part>,
    /// Set if the spec serves every run of a schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repetition: Option<Repetition>,
}

/// What the controller of a scheduled run does in place of the command that submits a single run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Repetition {
    /// The text that stands for the run's id throughout the spec. The id is the Job's name.
    pub placeholder: String,
    /// The claims that the run creates for itself.
    pub claims: Vec<serde_json::Value>,
}

impl RunSpec {
    pub const VERSION: u32 = 1;

    /// Reads the spec of one run. A schedule's spec needs the name of the controller's `job`.
    pub(crate) fn parse(text: &str, job: Option<&str>) -> Option<RunSpec> {
        let read = |text: &str| serde_json::from_str::<RunSpec>(text).ok();
        let run_spec = read(text).filter(|it| it.version == RunSpec::VERSION)?;
        let Some(Repetition { placeholder, .. }) = &run_spec.repetition else {
            return Some(run_spec);
        };
        Some(RunSpec { name: job?.into(), ..read(&text.replace(placeholder, job?))? })
    }
}

/// A task that runs in one pod.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub template: PodTemplateSpec,
}

/// The causes of failure that appear in no step's log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// Why each task's last attempt failed, by task name.
    #[serde(default, rename = "faults")]
    pub errors: BTreeMap<String, String>,
    /// An error that is not specific to a task.
    pub error: Option<String>,
}

impl Outcome {
    /// Shortens the outcome to fit a termination message. Kubernetes keeps only the last 4096
    /// bytes, which would not be valid JSON.
    pub(crate) fn to_message(&self) -> String {
        let shorten = |text: &mut String| text.truncate(text.floor_char_boundary(600));
        let mut short = self.clone();
        short.errors.values_mut().chain(&mut short.error).for_each(shorten);
        loop {
            let message = serde_json::to_string(&short).expect("an outcome is plain data");
            if message.len() < 4096 || short.errors.pop_last().is_none() {
                return message;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_of_a_schedule_gets_its_own_id() {
        let text = r#"{"version": 1, "name": "kale-ID", "tasks": [],
            "repetition": {"placeholder": "ID", "claims": ["ID-scratch"]}}"#;
        let run_spec = RunSpec::parse(text, Some("nb-7")).unwrap();
        assert_eq!(run_spec.name, "nb-7");
        assert_eq!(run_spec.repetition.unwrap().claims, ["nb-7-scratch"]);
        assert!(RunSpec::parse(text, None).is_none());
    }

    #[test]
    fn a_long_outcome_fits_a_termination_message() {
        let errors = (0..100).map(|task| (format!("t{task:02}"), "ö".repeat(1000))).collect();
        let message = Outcome { errors, error: Some("late".into()) }.to_message();
        assert!(message.len() < 4096);
        let read: Outcome = serde_json::from_str(&message).unwrap();
        assert_eq!((&read.errors["t00"], read.error), (&"ö".repeat(300), Some("late".into())));
    }
}
