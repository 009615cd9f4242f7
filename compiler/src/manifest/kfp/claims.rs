//! The KFP tasks that create a run's own claims, and delete them after the run succeeds.

use serde_json::json;

use super::spec::{Component, Container, Input, OutputParameter, Parameter, ParameterType, Task};
use super::{Node, Pod};
use crate::manifest::Target;
use crate::manifest::pod::access_mode;
use crate::manifest::setup::Mount;
use crate::plan::{Plan, Volume};

/// The output that holds the name of a new claim.
pub(super) fn name_of(mount: &Mount) -> OutputParameter {
    OutputParameter {
        producer_task: format!("create--{}", mount.name),
        output_parameter_key: "name",
    }
}

pub(super) fn create(plan: &Plan, target: &Target, mount: &Mount, volume: &Volume) -> Node {
    let made = name_of(mount);
    let inputs = [
        ("access_modes", ParameterType::List, Input::constant(json!([access_mode(plan, target)]))),
        ("size", ParameterType::String, Input::constant(volume.new_size.clone())),
        ("pvc_name_suffix", ParameterType::String, Input::constant(format!("-{}", volume.name))),
    ];
    let class = plan.metadata.storage_class.as_ref().or(target.default_storage_class.as_ref());
    let class =
        class.map(|it| ("storage_class_name", ParameterType::String, Input::constant(&**it)));
    let mut node =
        built_in(made.producer_task, "argostub/createpvc", inputs.into_iter().chain(class));
    let output = Parameter::new(ParameterType::String, None);
    node.component.output_definitions.parameters.insert(made.output_parameter_key.into(), output);
    node
}

pub(super) fn delete(mount: &Mount, after: &[String]) -> Node {
    let made = name_of(mount);
    let needs = after.iter().cloned().chain([made.producer_task.clone()]).collect();
    let name = Input::Output { task_output_parameter: made };
    let inputs = [("pvc_name", ParameterType::String, name)];
    let mut node = built_in(format!("delete--{}", mount.name), "argostub/deletepvc", inputs);
    node.task.dependent_tasks = needs;
    node
}

/// KFP's driver recognises these tasks by their image, and starts no container for them.
fn built_in(
    key: String,
    image: &str,
    inputs: impl IntoIterator<Item = (&'static str, ParameterType, Input)>,
) -> Node {
    let (mut task, mut component) = (Task::new(&key), Component::default());
    for (name, kind, input) in inputs {
        component.input_definitions.parameters.insert(name.into(), Parameter::new(kind, None));
        task.inputs.parameters.insert(name.into(), input);
    }
    let container = Container { image: image.into(), ..Container::default() };
    Node { key, task, component, container, pod: Pod::default() }
}
