//! The input and output of the sweep controller.

use kale_core::context::run_key;
use kale_executor::cache::Policy;
use kale_plan::text::protect;
use kale_search::{Point, Sweep};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The agent's mode that runs the controller. Its argument is the path of a [`SweepSpec`].
pub const MODE: &str = "sweep";
/// The start of a log line that has a trial's index and the trial, as a JSON list.
pub const REPORT: &str = "[kale] trial ";

/// The folder in the store that has the blob [`TRIALS`] of the sweep `id`.
pub fn state_folder(id: &str) -> String {
    run_key(id, "state")
}

/// All trials that the controller has chosen, as a JSON list.
pub const TRIALS: &str = "trials.json";

/// The folder in the store that has `RUN/`[`LOG`] for each run that the controller has deleted.
pub fn logs_folder(id: &str) -> String {
    run_key(id, "logs")
}

/// The transcripts of a run's pods, one after another.
pub const LOG: &str = "log";

/// Only the agent of the command that wrote a spec reads it, so the spec needs no version.
#[derive(Debug, Serialize, Deserialize)]
pub struct SweepSpec {
    /// The sweep before any trial has started.
    pub sweep: Sweep,
    /// The id of each trial's run. With fixed ids, a new controller starts no trial twice.
    pub runs: Vec<String>,
    /// The part of the trials' policies that they have in common.
    pub policy: Policy,
    pub template: Template,
}

/// The manifests of a trial, with placeholders for all that differs between trials.
#[derive(Debug, Serialize, Deserialize)]
pub struct Template {
    /// The random start of each placeholder, so that no user's text is taken for one.
    marker: String,
    /// A JSON list: the run's object, and then the objects that it owns.
    pub objects: String,
}

impl Default for Template {
    fn default() -> Template {
        Template { marker: format!("x{}", kale_core::random_id(12)), objects: String::new() }
    }
}

impl Template {
    pub fn run_placeholder(&self) -> String {
        format!("{}-run", self.marker)
    }

    pub fn policy_placeholder(&self) -> String {
        format!("{}-policy", self.marker)
    }

    /// A placeholder for each parameter of `point`.
    pub fn value_placeholders(&self, point: &Point) -> Point {
        let names = point.keys().enumerate();
        names
            .map(|(index, name)| (name.clone(), format!("{}-{index}-value", self.marker)))
            .collect()
    }

    /// The manifests of one trial. Protected text needs no escapes, at any depth of nested JSON.
    pub fn fill(
        &self,
        run: &str,
        values: &Point,
        policy: &Policy,
    ) -> serde_json::Result<Vec<Value>> {
        let mut text = self.objects.replace(&self.run_placeholder(), run);
        text = text.replace(&self.policy_placeholder(), &policy.to_text());
        for (name, placeholder) in self.value_placeholders(values) {
            text = text.replace(&placeholder, &protect(&values[&name]));
        }
        serde_json::from_slice(text.as_bytes())
    }
}
