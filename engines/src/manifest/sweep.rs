//! The Job of a sweep controller.

use kale_agent::run_spec::RUN_FAILED;
use kale_agent::sweep::spec::MODE;
use kale_core::context::STORE_VARIABLE;
use kale_plan::Plan;
use kale_plan::text::escape;
use serde_json::{Value, json};

use super::{STORE_MOUNT, Store, Target, pod};

const SPEC_FOLDER: &str = "/kale/sweep";
const SPEC_FILE: &str = "sweep.json";
/// How often the controller may crash, or be deleted by hand. Evictions are not counted.
const RESTARTS: u32 = 12;

pub fn job_name(id: &str) -> String {
    format!("kale-{id}")
}

/// The Job of the sweep `id`, and the ConfigMap that holds its `spec`. The Job is deleted
/// `lifetime` seconds after its end.
pub fn controller(plan: &Plan, target: &Target, id: &str, spec: &str, lifetime: u32) -> [Value; 2] {
    let name = job_name(id);
    let mut pod = target.helper_pod(&[MODE, &format!("{SPEC_FOLDER}/{SPEC_FILE}")]);
    pod.volume("sweep-spec", json!({"configMap": {"name": name}}));
    pod.mount("sweep-spec", SPEC_FOLDER);
    target.add_variables(&mut pod, |_| true);
    if let Some(store) = &target.store {
        let address = if let Store::Url(url) = store { url } else { STORE_MOUNT };
        pod.variable(STORE_VARIABLE, &escape(address));
        pod::mount_store(&mut pod, store);
    }
    // The controller shares a ReadWriteOnce store with the trials.
    pod::bind_to_run(&mut pod, plan, target, id);
    target.colocation.iter().for_each(|colocation| pod.tolerate(colocation.tolerations()));
    let evicted = json!([{"type": "DisruptionTarget", "status": "True"}]);
    let rules = [
        json!({"action": "Ignore", "onPodConditions": evicted}),
        json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [RUN_FAILED]}}),
    ];
    let job = json!({
        "backoffLimit": RESTARTS,
        "podFailurePolicy": {"rules": rules},
        "template": pod.build(),
        "ttlSecondsAfterFinished": lifetime,
    });
    let (metadata, data) = (json!({"name": name}), json!({SPEC_FILE: spec}));
    [
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
    ]
}
