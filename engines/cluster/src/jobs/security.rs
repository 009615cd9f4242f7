//! The security context of a job's containers.

use kale_pod::admission::{Admission, restricted_context};
use kale_pod::conventions::USER;
use serde_json::Value;

/// A step's security `context`, without the fields that [`harden`] decides for the workers.
pub(super) fn without_hardening(mut context: Value) -> Value {
    let hardening = restricted_context();
    if let Some(fields) = context.as_object_mut() {
        fields.retain(|field, value| hardening[field] != *value);
    }
    context
}

/// Fills in the template's unset fields so that the pod meets Pod Security `restricted`.
///
/// A ready-made image, or a container that a profile adds, may need root. Such containers are
/// hardened only if the namespace would otherwise reject them. They then also get a `runAsUser`,
/// since their image may set no user.
pub(super) fn harden(template: &mut Value, is_ready_made: bool, admission: &Admission) {
    let pod = template["spec"]["securityContext"].clone();
    for list in ["containers", "initContainers"] {
        let containers = template["spec"].get_mut(list).and_then(Value::as_array_mut);
        for (index, container) in containers.into_iter().flatten().enumerate() {
            let runs_our_image = (list, index, is_ready_made) == ("containers", 0, false);
            let own = container["securityContext"].clone();
            let setting = |field| if own[field].is_null() { &pod[field] } else { &own[field] };
            let wants_root = setting("runAsUser") == 0
                || setting("runAsNonRoot") == false
                || own["privileged"] == true
                || own["capabilities"]["add"].is_array();
            if !admission.is_restricted && (wants_root || !runs_our_image) {
                continue;
            }
            let mut context = restricted_context();
            if !runs_our_image && setting("runAsUser").is_null() {
                context["runAsUser"] = USER.into();
            }
            // A pod's `Localhost` seccomp profile is at least as strict as the runtime's default.
            context
                .as_object_mut()
                .expect("it is an object")
                .retain(|field, _| field != "seccompProfile" || pod[field]["type"] != "Localhost");
            if own.is_object() {
                super::json::merge(&mut context, own);
            }
            container["securityContext"] = context;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn context(pod: Value, is_ready_made: bool, is_restricted: bool) -> Value {
        let mut template = json!({"spec": {"securityContext": pod, "containers": [{"name": "a"}]}});
        harden(&mut template, is_ready_made, &Admission { is_restricted, ..Admission::default() });
        template["spec"]["containers"][0]["securityContext"].clone()
    }

    #[test]
    fn our_image_is_hardened_unless_root_is_asked_for() {
        assert_eq!(context(json!({}), false, false), restricted_context());
        assert_eq!(context(json!({"runAsUser": 0}), false, false), Value::Null);
        assert_eq!(context(json!({"runAsNonRoot": false}), false, false), Value::Null);
    }

    #[test]
    fn a_ready_made_image_keeps_its_user_where_the_namespace_allows_that() {
        assert_eq!(context(json!({}), true, false), Value::Null);
        assert_eq!(context(json!({}), true, true)["runAsUser"], USER);
        assert_eq!(context(json!({"runAsUser": 7}), true, true), restricted_context());
        assert_eq!(without_hardening(restricted_context()), json!({}));
    }
}
