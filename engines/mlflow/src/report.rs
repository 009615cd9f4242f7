//! What MLflow gets of a run.

use std::collections::BTreeMap;

use kale_core::curves::{Curve, Point};
use kale_plan::KeptFile;
use kale_records::{KFP_ENGINE, Record, Status, StepRecord};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::keys::{self, LONGEST_PARAMETER, LONGEST_TAG};

pub(crate) const ERROR_TAG: &str = "kale.error";
/// The endings of written files that count as models.
const MODEL_FILES: [&str; 2] = [".safetensors", ".onnx"];

/// A run in MLflow's terms. All keys and values are within the server's limits.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// What identifies the run in its experiment. A pod and the user's machine arrive at the same.
    pub(crate) identity: String,
    pub(crate) name: String,
    pub(crate) experiment: String,
    pub(crate) sweep: Option<String>,
    pub(crate) status: Status,
    /// Times are in milliseconds since 1970.
    pub(crate) started: i64,
    pub(crate) ended: i64,
    pub(crate) parameters: BTreeMap<String, String>,
    pub(crate) tags: BTreeMap<String, String>,
    pub(crate) metrics: BTreeMap<String, Option<f64>>,
    pub(crate) curves: BTreeMap<String, Vec<Point>>,
    /// The artifacts by path, which has at most one directory.
    pub(crate) artifacts: BTreeMap<String, Artifact>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Artifact {
    Text(String),
    /// A file in the run's store. Without a key, the run has kept no copy.
    Blob {
        key: Option<String>,
        bytes: u64,
    },
}

impl Report {
    /// `run` must have its steps' output, which holds the curves. Results are reported only once
    /// the run has ended: a retry replaces them, and MLflow cannot remove a point.
    pub fn of(run: &Record) -> Report {
        let namespace = run.remote.as_ref().and_then(|remote| remote.namespace.as_deref());
        // KFP's ids are unique everywhere, but the names of objects only within their namespace.
        let parts = namespace.filter(|_| run.engine != KFP_ENGINE).into_iter();
        let parameters = run.parameters.values().map(|it| keys::value(it, LONGEST_PARAMETER));
        let names = keys::distinct(&Vec::from_iter(run.parameters.keys().cloned()));
        let mut report = Report {
            identity: quotable(&Vec::from_iter(parts.chain([run.store_id()])).join(".")),
            name: run.id.clone(),
            experiment: run.pipeline.clone(),
            sweep: run.sweep.as_deref().map(quotable),
            status: run.status,
            started: run.started.as_millisecond(),
            ended: end_of(run),
            parameters: names.into_iter().zip(parameters).collect(),
            tags: tags(run),
            metrics: BTreeMap::new(),
            curves: BTreeMap::new(),
            artifacts: BTreeMap::new(),
        };
        if run.status != Status::Running {
            report.add_numbers(&run.metrics, run.curves());
            report.add_artifacts(run);
        }
        report
    }

    /// Metrics and curves share one set of keys. A metric always keeps its name.
    fn add_numbers(&mut self, metrics: &BTreeMap<String, Option<f64>>, curves: Vec<Curve>) {
        let name_of = |curve: &Curve| {
            let is_shared = curves.iter().filter(|it| it.name == curve.name).count() > 1;
            match is_shared || metrics.contains_key(&curve.name) {
                true => format!("{}/{}", curve.job.as_deref().unwrap_or("curves"), curve.name),
                false => curve.name.clone(),
            }
        };
        let names = Vec::from_iter(metrics.keys().cloned().chain(curves.iter().map(name_of)));
        let mut keys = keys::distinct(&names);
        let of_curves = keys.split_off(metrics.len());
        self.metrics = keys.into_iter().zip(metrics.values().copied()).collect();
        self.curves = of_curves.into_iter().zip(curves.into_iter().map(|it| it.points)).collect();
    }

    fn add_artifacts(&mut self, run: &Record) {
        // Of the steps that have written or removed one path, the last counts.
        let last = run.file_changes().into_iter().map(|it| ((!it.is_model, &it.name), it));
        let is_model = |it: &&KeptFile| {
            !it.is_removed && (it.is_model || MODEL_FILES.iter().any(|end| it.name.ends_with(end)))
        };
        let models = Vec::from_iter(BTreeMap::from_iter(last).into_values().filter(is_model));
        let path = |it: &&KeptFile| format!("models/{}", it.name.replace('/', "-"));
        let paths = keys::distinct(&Vec::from_iter(models.iter().map(path)));
        let cards = run.models();
        for (path, KeptFile { key, bytes, .. }) in paths.into_iter().zip(models) {
            if let Some(card) = cards.iter().find(|it| key.is_some() && it.weights == *key) {
                let text = Artifact::Text(format!("{:#}", json!(card)));
                self.artifacts.insert(format!("{path}.json"), text);
            }
            self.artifacts.insert(path, Artifact::Blob { key: key.clone(), bytes: *bytes });
        }
        if run.parameters.values().any(|it| keys::value(it, LONGEST_PARAMETER) != *it) {
            let text = Artifact::Text(format!("{:#}", json!(run.parameters)));
            self.artifacts.insert("parameters.json".into(), text);
        }
    }
}

/// `id` as it can stand between the quotes of a search filter, which has no escapes.
fn quotable(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c), "_")
}

/// When the run ended or, if nobody saw that, when its last step did.
fn end_of(run: &Record) -> i64 {
    let end =
        |step: &StepRecord| Some(step.started?.as_millisecond() + (step.seconds * 1e3) as i64);
    let last = || run.steps.iter().filter_map(end).max();
    let ended = run.ended.map(|time| time.as_millisecond()).or_else(last);
    ended.unwrap_or(0).max(run.started.as_millisecond())
}

fn tags(run: &Record) -> BTreeMap<String, String> {
    let failures = run.steps.iter().filter_map(|step| step.failure.as_ref());
    let failures = failures.map(|it| format!("step `{}` failed: {}", it.step, it.message));
    let errors = failures.chain(run.errors.clone()).filter(|_| run.status == Status::Failed);
    let tags = [
        ("mlflow.source.name", run.notebook.clone()),
        ("kale.engine", run.engine.clone()),
        ("kale.image", run.image.clone().unwrap_or_default()),
        ("kale.url", run.remote.as_ref().and_then(|it| it.url.clone()).unwrap_or_default()),
        ("kale.resumes", run.resumed.first().cloned().unwrap_or_default()),
        (ERROR_TAG, Vec::from_iter(errors).join("\n")),
    ];
    let known = tags.into_iter().filter(|(_, text)| !text.is_empty());
    known.map(|(key, text)| (key.into(), keys::value(&text, LONGEST_TAG))).collect()
}

#[cfg(test)]
mod tests {
    use kale_plan::Plan;
    use kale_records::Remote;

    use super::*;

    fn record(engine: &str) -> Record {
        let mut run = Record::new(&Plan::default(), "nb.ipynb", engine, &BTreeMap::new());
        let namespace = Some("team".into());
        run.remote = Some(Remote { id: "of-kfp".into(), namespace, ..Remote::default() });
        run.id = "it's".into();
        run
    }

    #[test]
    fn a_run_is_identified_by_what_its_pods_know() {
        assert_eq!(Report::of(&record("argo")).identity, "team.it_s");
        assert_eq!(Report::of(&record(KFP_ENGINE)).identity, "of-kfp");
    }

    #[test]
    fn a_curve_is_qualified_only_if_its_name_is_taken() {
        let curve = |(job, name): (Option<&str>, &str)| Curve {
            job: job.map(String::from),
            name: name.into(),
            points: Vec::new(),
        };
        let curves = [(None, "loss"), (Some("a"), "lr"), (Some("b"), "lr"), (Some("a"), "acc")];
        let mut report = Report::of(&record("argo"));
        report.add_numbers(&[("loss".into(), Some(1.0))].into(), curves.map(curve).into());
        assert_eq!(Vec::from_iter(report.curves.keys()), ["a/lr", "acc", "b/lr", "curves/loss"]);
        assert_eq!(report.metrics["loss"], Some(1.0));
    }
}
