//! Helpers that build a pod template as JSON, the format of a profile's `patch`.

use kale_plan::text::escape;
use kale_pod::layers;
use serde_json::{Value, json};

/// The workers' container.
pub(super) fn container(template: &mut Value) -> &mut Value {
    &mut template["spec"]["containers"][0]
}

/// Adds an init container with the image, resources and security context of the workers' container.
pub(super) fn push_init_container(template: &mut Value, mut first: Value) {
    let own = container(template);
    for field in ["image", "imagePullPolicy", "resources", "securityContext"] {
        own.get(field).into_iter().for_each(|value| first[field] = value.clone());
    }
    first["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    push(&mut template["spec"]["initContainers"], first);
}

/// Whether `container` loads its layers from the store.
pub(super) fn loads_layers(container: &Value) -> bool {
    let mut variables = container["env"].as_array().into_iter().flatten();
    variables.any(|it| it["name"] == layers::INDEX_VARIABLE)
}

/// Adds an init container that runs the workers' agent with `args`. If the layers are in the store,
/// that container loads them for the whole pod.
pub(super) fn push_agent_container(template: &mut Value, name: &str, args: &[&str]) {
    let own = &*container(template);
    let mut first = json!({"name": name, "command": own["command"], "args": args});
    if loads_layers(own) {
        let is_read = |it: &&Value| it["name"].as_str().is_some_and(layers::is_read_by_loader);
        let variables = own["env"].as_array().into_iter().flatten();
        first["env"] = variables.filter(is_read).cloned().collect();
        first["volumeMounts"] = json!([{"name": layers::VOLUME, "mountPath": layers::ROOT}]);
    }
    push_init_container(template, first);
}

/// Adds to a list that need not exist yet.
pub(super) fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(list) => list.push(item),
        None => *list = json!([item]),
    }
}

/// The words of a command, escaped so that Kubernetes does not expand `$(NAME)`.
pub(super) fn literal(words: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
    words.into_iter().map(|word| escape(word.as_ref())).collect()
}

/// Merges objects key by key. In a list, an object is merged into the item with the same
/// `mountPath` or else the same `name`, and is appended if there is no such item. Any other value
/// replaces the target.
pub(super) fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(target), Value::Array(patch)) if patch.iter().all(Value::is_object) => {
            for item in patch {
                let key = ["mountPath", "name"].into_iter().find(|key| item[key].is_string());
                match target.iter_mut().find(|own| key.is_some_and(|key| own[key] == item[key])) {
                    Some(own) => merge(own, item),
                    None => target.push(item),
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

/// Removes the null and empty fields of `object`, and the nulls directly within its other fields.
pub(super) fn prune(object: &mut Value) {
    let Some(fields) = object.as_object_mut() else { return };
    fields.retain(|_, value| match value {
        Value::Object(inner) => {
            inner.retain(|_, value| !value.is_null());
            !inner.is_empty()
        }
        Value::Array(items) => !items.is_empty(),
        other => !other.is_null(),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_adds_to_lists_of_tables_and_replaces_others() {
        let mut pod = json!({
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
            "mounts": [{"name": "v", "mountPath": "/a"}],
            "args": ["x", "y"],
        });
        let mount = json!({"name": "v", "mountPath": "/b"});
        merge(
            &mut pod,
            json!({"env": [{"name": "B", "value": "3"}], "mounts": [mount], "args": ["z"]}),
        );
        let expected = json!({
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "3"}],
            "mounts": [{"name": "v", "mountPath": "/a"}, mount],
            "args": ["z"],
        });
        assert_eq!(pod, expected);
    }
}
