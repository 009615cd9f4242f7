//! The file through which a task reports its metrics and artifacts to KFP.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use kale_core::context::Run;
use kale_core::model::{self, Card};
use kale_core::storage::write_whole;
use kale_core::task::Task;
use kale_plan::Event;
use kale_pod::conventions::{METRICS_ARTIFACT, MODEL_ARTIFACT};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize)]
struct ExecutorInput {
    outputs: Outputs,
}

/// Part of KFP's executor input. Without `output_file`, also the executor output.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outputs {
    #[serde(default)]
    artifacts: BTreeMap<String, ArtifactList>,
    #[serde(skip_serializing)]
    output_file: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct ArtifactList {
    artifacts: Vec<Artifact>,
}

#[derive(Serialize, Deserialize)]
struct Artifact {
    #[serde(default)]
    name: String,
    uri: String,
    #[serde(skip_deserializing)]
    metadata: BTreeMap<String, Value>,
}

pub(crate) fn write_output(executor_input: &str, task: &Task, events: &[Event]) -> io::Result<()> {
    let ExecutorInput { mut outputs } = serde_json::from_str(executor_input)?;
    let lists = outputs.artifacts.get_mut(METRICS_ARTIFACT).into_iter();
    for artifact in lists.flat_map(|list| &mut list.artifacts) {
        let finite = |event: &Event| match event {
            Event::Metric { name, value } => Some((name.clone(), json!((*value)?))),
            _ => None,
        };
        artifact.metadata = events.iter().filter_map(finite).collect();
    }
    let shown = events.iter().filter_map(|event| match event {
        Event::Displayed { output, .. } => Some(output),
        _ => None,
    });
    let card = model::shown_in(shown).pop();
    if let (Some(card), Some(path)) = (card, task.value_files.get(MODEL_ARTIFACT)) {
        copy_weights(&card, path)?;
        let lists = outputs.artifacts.get_mut(MODEL_ARTIFACT).into_iter();
        for artifact in lists.flat_map(|list| &mut list.artifacts) {
            artifact.metadata = serde_json::from_value(json!(card))?;
        }
    }
    write_whole(&outputs.output_file, &mut |out| Ok(serde_json::to_writer(out, &outputs)?))
}

fn copy_weights(card: &Card, path: &Path) -> io::Result<()> {
    let key = card.weights.as_deref().unwrap_or_default();
    // A cached step shows the card of an earlier run, which `clean` may have removed.
    let Some(mut weights) = Run::current()?.store.read(key)? else {
        eprintln!("warning: the artifact `{MODEL_ARTIFACT}` has no file: the store has no `{key}`");
        return Ok(());
    };
    write_whole(path, &mut |out| io::copy(&mut weights, out).map(drop))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_become_the_metadata_of_their_artifact() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("new/output.json");
        let list = |uri| json!({"artifacts": [{"name": "7", "uri": uri, "type": {}}]});
        let artifacts = json!({"metrics": list("s3://m"), "model_1": list("s3://v")});
        let input = json!({"inputs": {}, "outputs": {"outputFile": file, "artifacts": artifacts}});
        let metrics = [("accuracy", Some(0.5)), ("loss", None)];
        let events = metrics.map(|(name, value)| Event::Metric { name: name.into(), value });
        write_output(&input.to_string(), &Task::default(), &events).unwrap();

        let output: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let list =
            |uri, metadata| json!({"artifacts": [{"name": "7", "uri": uri, "metadata": metadata}]});
        let metrics = list("s3://m", json!({"accuracy": 0.5}));
        let expected = json!({"metrics": metrics, "model_1": list("s3://v", json!({}))});
        assert_eq!(output, json!({"artifacts": expected}));
    }
}
