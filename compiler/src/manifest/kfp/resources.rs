//! Limits and requests. KFP supports only CPU, memory and one device.

use std::collections::BTreeMap;

use kale_pod::quantity;
use serde::Serialize;

use crate::plan::Options;

/// Each amount is written in both the old and the new field, as the SDK does.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(super) struct Resources {
    #[serde(flatten)]
    numbers: BTreeMap<&'static str, f64>,
    #[serde(flatten)]
    quantities: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    accelerator: Option<Accelerator>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Accelerator {
    r#type: String,
    count: String,
    resource_type: String,
    resource_count: String,
}

impl Resources {
    /// Also returns the tags that KFP cannot express.
    pub fn new(options: &Options) -> (Resources, Vec<String>) {
        let (mut resources, mut left_out) = (Resources::default(), Vec::new());
        let device = options.limits.iter().find(|(resource, _)| resource.contains('/'));
        resources.accelerator = device.map(|(resource, amount)| Accelerator {
            r#type: resource.clone(),
            count: quantity::parse(amount).unwrap_or_default().ceil().to_string(),
            resource_type: resource.clone(),
            resource_count: amount.clone(),
        });
        for (tag, amounts) in [("limit", &options.limits), ("request", &options.requests)] {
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
                resources.numbers.extend(quantity::parse(amount).map(|n| (old, n / unit)));
                resources.quantities.insert(new, amount.clone());
            }
        }
        (resources, left_out)
    }
}
