//! The messages of KFP's `pipeline_spec.proto`, as far as a plan uses them.

use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::FlowMap;

use crate::manifest::is_default;

/// Above this many entries, each entry is written on one line, because indentation would take up
/// half of the file.
const ROOMY: usize = 24;

/// One entry for each task.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Table<T>(pub BTreeMap<String, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(BTreeMap::new())
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        for (key, entry) in &self.0 {
            match self.0.len() > ROOMY && fits_one_line(entry) {
                true => map.serialize_entry(key, &FlowMap(entry))?,
                false => map.serialize_entry(key, entry)?,
            }
        }
        map.end()
    }
}

/// Within braces, the YAML parsers of KFP's server and SDK end an unquoted string at a `?`.
fn fits_one_line(entry: &impl Serialize) -> bool {
    serde_json::to_string(entry).is_ok_and(|text| !text.contains('?'))
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    pub pipeline_info: Info,
    pub schema_version: &'static str,
    pub sdk_version: &'static str,
    pub root: Component,
    pub components: Table<Component>,
    pub deployment_spec: Deployment<Executor>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Info {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Component {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executor_label: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub input_definitions: Ports<Parameter, Artifact>,
    #[serde(skip_serializing_if = "is_default")]
    pub output_definitions: Ports<Parameter, Artifact>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dag: Option<Dag>,
}

/// A value for each of a component's parameters and artifacts.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Ports<P, A> {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, P>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub artifacts: BTreeMap<String, A>,
}

impl<P, A> Default for Ports<P, A> {
    fn default() -> Self {
        Ports { parameters: BTreeMap::new(), artifacts: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Parameter {
    parameter_type: ParameterType,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_value: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    is_optional: bool,
}

impl Parameter {
    pub fn new(parameter_type: ParameterType, default_value: Option<Value>) -> Parameter {
        Parameter { parameter_type, is_optional: default_value.is_some(), default_value }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum ParameterType {
    NumberInteger,
    NumberDouble,
    Boolean,
    String,
    List,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Artifact {
    artifact_type: Schema,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Schema {
    schema_title: &'static str,
    schema_version: &'static str,
}

impl Artifact {
    pub fn new(schema_title: &'static str) -> Artifact {
        Artifact { artifact_type: Schema { schema_title, schema_version: "0.0.1" } }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Dag {
    pub tasks: Table<Task>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Task {
    pub task_info: Name,
    pub component_ref: Name,
    /// Always empty, which disables KFP's cache, whose key covers neither files nor variables.
    pub caching_options: Empty,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dependent_tasks: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Ports<Input, ArtifactInput>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_policy: Option<RetryPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger_policy: Option<TriggerPolicy>,
}

impl Task {
    /// A task that waits for nothing, and runs the component that is named after it.
    pub fn new(key: &str) -> Task {
        Task {
            // Before 2.14, KFP records a task under this name but looks the task up by its key.
            task_info: Name { name: key.into() },
            component_ref: Name { name: format!("comp-{key}") },
            caching_options: Empty {},
            dependent_tasks: Vec::new(),
            inputs: Ports::default(),
            retry_policy: None,
            trigger_policy: None,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Name {
    pub name: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Empty {}

/// Where a parameter's value comes from.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(super) enum Input {
    Outer { component_input_parameter: String },
    Constant { runtime_value: Constant },
    Output { task_output_parameter: OutputParameter },
}

impl Input {
    pub fn constant(value: impl Into<Value>) -> Input {
        Input::Constant { runtime_value: Constant { constant: value.into() } }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Constant {
    constant: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OutputParameter {
    pub producer_task: String,
    pub output_parameter_key: &'static str,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ArtifactInput {
    pub task_output_artifact: OutputArtifact,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OutputArtifact {
    pub producer_task: String,
    pub output_artifact_key: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RetryPolicy {
    pub max_retry_count: u32,
    pub backoff_duration: &'static str,
    pub backoff_factor: u32,
    /// The backend uses this as the time limit for all attempts together, and treats a missing
    /// value as 0 s.
    pub backoff_max_duration: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct TriggerPolicy {
    pub strategy: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Deployment<T> {
    pub executors: Table<T>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Executor {
    pub container: Container,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Container {
    pub image: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<Variable>,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: super::resources::Resources,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Variable {
    pub name: String,
    pub value: String,
}
