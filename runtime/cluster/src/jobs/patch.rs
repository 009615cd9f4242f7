//! Merging one piece of a manifest into another.

use serde_json::Value;

/// Merges tables key by key. In a list, a table is merged into the one that has its `mountPath` or
/// else its `name`, and is added if there is none. Anything else replaces what is there.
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

/// Leaves out the fields of `object` that say nothing, and the nulls within the others.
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
    use serde_json::json;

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
