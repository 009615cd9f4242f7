//! Limits and requests. KFP supports only CPU, memory and one device.

use kale_jobs::Resources;
use kale_plan::quantity;
use serde_json::{Value, json};

/// A container's `resources`, and the tags that KFP cannot express. Each amount is written in both
/// the old and the new field, as the SDK does.
pub(super) fn convert(Resources { limits, requests }: &Resources) -> (Value, Vec<String>) {
    let (mut resources, mut left_out) = (json!({}), Vec::new());
    let device = limits.iter().find(|(resource, _)| resource.contains('/'));
    if let Some((resource, amount)) = device {
        let count = quantity::parse(amount).unwrap_or_default().ceil().to_string();
        resources["accelerator"] = json!({"type": resource, "count": count, "resourceType": resource, "resourceCount": amount});
    }
    for (tag, amounts) in [("limit", limits), ("request", requests)] {
        for (resource, amount) in amounts {
            let (old, new, unit) = match (tag, resource.as_str()) {
                ("limit", "cpu") => ("cpuLimit", "resourceCpuLimit", 1.0),
                ("request", "cpu") => ("cpuRequest", "resourceCpuRequest", 1.0),
                ("limit", "memory") => ("memoryLimit", "resourceMemoryLimit", 1e9),
                ("request", "memory") => ("memoryRequest", "resourceMemoryRequest", 1e9),
                _ if device.is_some_and(|(device, _)| device == resource) => continue,
                _ => {
                    left_out.push(format!("{tag}:{resource}:{amount}"));
                    continue;
                }
            };
            resources[old] = json!(quantity::parse(amount).map(|number| number / unit));
            resources[new] = json!(amount);
        }
    }
    (crate::manifest::pruned(resources), left_out)
}
