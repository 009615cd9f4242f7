//! Carries out a run from inside a cluster that has no workflow controller.
//!
//! The *conductor* is the notebook's own program in a Job. It reads a [`RunSpec`], makes one more
//! Job for each attempt at a task, and leaves an [`Outcome`] as its termination message. It keeps
//! no state: its Jobs have fixed names, so a conductor that replaces an evicted one finds them.

mod conduct;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kale_tasks::schedule::Node;
use serde::{Deserialize, Serialize};

/// The program's mode that conducts. Its argument is the path of a [`RunSpec`].
pub const MODE: &str = "conduct";
/// The exit code of a run that has failed. After any other failure, a new conductor takes over.
pub const RUN_FAILED: u8 = 1;

/// Adds the conductor's mode to a notebook's program.
pub fn install(program: &mut kale_core::program::Program) {
    program.add_mode(MODE, conduct::main);
}

/// A run, as its conductor needs it.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunSpec {
    /// The format, which is [`RunSpec::VERSION`].
    pub version: u32,
    /// The name of the conductor's Job, which owns all others.
    pub name: String,
    /// The seconds that the run may take.
    pub timeout: Option<u64>,
    /// The tasks. A [`Node`]'s needs are indices into this list.
    pub tasks: Vec<(Node, Part)>,
    /// What runs last, whatever the outcome.
    pub exit: Option<Part>,
}

impl RunSpec {
    /// The format that this build writes and reads.
    pub const VERSION: u32 = 1;
}

/// Work that takes one pod.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    /// The task's name.
    pub name: String,
    /// Its pod.
    pub template: PodTemplateSpec,
}

/// The causes of failure that no step's log holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// By the task's name, why its last attempt failed.
    #[serde(default)]
    pub faults: BTreeMap<String, String>,
    /// A cause that lies in no task.
    pub error: Option<String>,
}

impl Outcome {
    /// Kubernetes keeps the last 4096 bytes of a termination message, which would be no JSON.
    fn to_message(&self) -> String {
        let shorten = |text: &mut String| text.truncate(text.floor_char_boundary(600));
        let mut short = self.clone();
        short.faults.values_mut().chain(&mut short.error).for_each(shorten);
        loop {
            let message = serde_json::to_string(&short).expect("an outcome is plain data");
            if message.len() < 4096 || short.faults.pop_last().is_none() {
                return message;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_outcome_fits_a_termination_message() {
        let faults = (0..100).map(|task| (format!("t{task:02}"), "ö".repeat(1000))).collect();
        let message = Outcome { faults, error: Some("late".into()) }.to_message();
        assert!(message.len() < 4096);
        let read: Outcome = serde_json::from_str(&message).unwrap();
        assert_eq!((&read.faults["t00"], read.error), (&"ö".repeat(300), Some("late".into())));
    }
}
