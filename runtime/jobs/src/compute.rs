//! A job's cluster requirements. A compute profile is a named [`Compute`].

use std::collections::BTreeMap;

use kale_plan::quantity;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Kind, Result};

/// The most workers that a job can have.
pub const MAX_WORKERS: usize = 1024;
/// A smaller size in bytes means a wrong unit: Kubernetes reads `8` as 8 bytes, and `512m` as half
/// a byte.
const LEAST_SIZE: f64 = 1e6;

/// The placement and resources of a job's pods. Unset fields are inherited from the pod of the step
/// that starts the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compute {
    /// The kind of job to create on a cluster. Outside a cluster, every job is local.
    pub kind: Option<Kind>,
    /// The number of workers in all pods together.
    pub workers: Option<usize>,
    /// The number of workers in each pod, which MPI calls slots.
    pub workers_per_pod: Option<usize>,
    /// The resources of each worker pod.
    pub resources: Resources,
    /// The resources of the pod that runs `mpirun`.
    pub launcher: Resources,
    /// A ready-made image, or the base image for the notebook's program.
    pub image: Option<String>,
    /// The image that adds the notebook's program to `image`, once it has been built.
    pub program_image: Option<String>,
    /// The labels that a node must have.
    pub node_selector: BTreeMap<String, String>,
    /// Kubernetes tolerations.
    pub tolerations: Vec<Value>,
    pub service_account: Option<String>,
    /// The size of `/dev/shm`.
    pub shared_memory: Option<String>,
    /// The Kueue queue to which the job is submitted.
    pub queue: Option<String>,
    /// The ClusterTrainingRuntime that a TrainJob uses instead of creating its own runtime.
    pub runtime: Option<String>,
    /// Merged last into the template of the workers' pods.
    pub patch: Option<Value>,
}

/// Kubernetes quantities by resource, such as `2Gi` of `memory`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    /// The maximum amounts that a pod may use.
    pub limits: BTreeMap<String, String>,
    /// The amounts that a node must have free for the pod.
    pub requests: BTreeMap<String, String>,
}

impl Compute {
    pub fn workers(&self) -> usize {
        self.workers.unwrap_or(self.workers_per_pod())
    }

    /// How many workers share a pod.
    pub fn workers_per_pod(&self) -> usize {
        self.workers_per_pod.unwrap_or(1)
    }

    /// The number of pods that hold workers.
    pub fn pods(&self) -> usize {
        self.workers() / self.workers_per_pod()
    }

    /// Returns `self`, with the unset fields filled in from `profile`.
    pub fn over(self, profile: Compute) -> Compute {
        let (image, program_image) = match self.image {
            Some(own) => (Some(own), self.program_image),
            None => (profile.image, profile.program_image),
        };
        Compute {
            kind: self.kind.or(profile.kind),
            workers: self.workers.or(profile.workers),
            workers_per_pod: self.workers_per_pod.or(profile.workers_per_pod),
            resources: self.resources.over(profile.resources),
            launcher: self.launcher.over(profile.launcher),
            image,
            program_image,
            node_selector: profile.node_selector.into_iter().chain(self.node_selector).collect(),
            tolerations: [profile.tolerations, self.tolerations].concat(),
            service_account: self.service_account.or(profile.service_account),
            shared_memory: self.shared_memory.or(profile.shared_memory),
            queue: self.queue.or(profile.queue),
            runtime: self.runtime.or(profile.runtime),
            patch: self.patch.or(profile.patch),
        }
    }

    /// Rejects values that no cluster accepts. An operator would take the job, but create no pod.
    pub fn check(&self) -> Result<()> {
        let (workers, each) = (self.workers(), self.workers_per_pod());
        for (whole, count) in [("a pod", each), ("a job", workers)] {
            if !(1..=MAX_WORKERS).contains(&count) {
                let message = format!("{whole} has 1 to {MAX_WORKERS} workers, not {count}");
                return Err(Error::new(message));
            }
        }
        if workers % each != 0 {
            return Err(Error::new(format!(
                "{workers} workers do not fill pods of {each}: `workers` counts those of all \
                 pods, and must be a multiple of `workers_per_pod`"
            )));
        }
        if let Some(size) = &self.shared_memory {
            amount("shared memory", size)?;
        }
        self.resources.check().and(self.launcher.check())
    }
}

impl Resources {
    /// Returns `self`, plus the amounts in `others` for each resource that `self` does not name.
    pub fn over(self, mut others: Resources) -> Resources {
        let is_named =
            |name: &String| self.limits.contains_key(name) || self.requests.contains_key(name);
        others.limits.retain(|name, _| !is_named(name));
        others.requests.retain(|name, _| !is_named(name));
        others.limits.extend(self.limits);
        others.requests.extend(self.requests);
        others
    }

    fn check(&self) -> Result<()> {
        for (resource, text) in self.limits.iter().chain(&self.requests) {
            if !quantity::is_resource(resource) {
                return Err(Error::new(format!(
                    "`{resource}` is no resource: name cpu, memory, ephemeral-storage, \
                     or a device such as nvidia.com/gpu"
                )));
            }
            if amount(resource, text)?.fract() != 0.0 && quantity::is_exclusive(resource) {
                return Err(Error::new(format!("`{text}` of {resource} is no whole number")));
            }
        }
        for (resource, request) in &self.requests {
            let Some(limit) = self.limits.get(resource) else { continue };
            let (requested, most) = (amount(resource, request)?, amount(resource, limit)?);
            if requested > most || (quantity::is_exclusive(resource) && requested != most) {
                return Err(Error::new(format!(
                    "the request for {request} of {resource} does not fit its limit of {limit}"
                )));
            }
        }
        Ok(())
    }
}

fn amount(what: &str, text: &str) -> Result<f64> {
    let (least, examples) = match what {
        "cpu" => (0.0, "2 or 500m"),
        _ if what.contains('/') => (0.0, "2"),
        _ => (LEAST_SIZE, "512Mi or 4Gi"),
    };
    let problem = match quantity::parse(text) {
        Some(amount) if amount == 0.0 || amount >= least => return Ok(amount),
        Some(_) => "less than a megabyte",
        None => "no amount",
    };
    Err(Error::new(format!("`{text}` is {problem} of {what}: write it as in {examples}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compute(fields: Value) -> Compute {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn bad_counts_and_quantities_are_refused() {
        let limit = |name: &str, text| json!({"resources": {"limits": {name: text}}});
        let both = json!({"limits": {"cpu": "500m"}, "requests": {"cpu": "1"}});
        for (fields, words) in [
            (json!({"workers": 0}), "a job has 1 to 1024 workers, not 0"),
            (json!({"workers": 1025}), "not 1025"),
            (json!({"workers_per_pod": 0}), "a pod has 1 to 1024 workers, not 0"),
            (json!({"workers": 3, "workers_per_pod": 2}), "3 workers do not fill pods of 2"),
            (json!({"shared_memory": "1 GB"}), "`1 GB` is no amount of shared memory"),
            (limit("memory", "-1Gi"), "`-1Gi` is no amount of memory"),
            (limit("memory", "512m"), "less than a megabyte of memory: write it as in 512Mi"),
            (json!({"shared_memory": "8"}), "`8` is less than a megabyte of shared memory"),
            (limit("gpu", "1"), "`gpu` is no resource"),
            (limit("nvidia.com/gpu", "0.5"), "no whole number"),
            (json!({"launcher": both}), "request for 1 of cpu does not fit its limit of 500m"),
        ] {
            let error = compute(fields).check().unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn a_call_wins_over_its_profile_resource_by_resource() {
        let amounts = json!({"cpu": "2", "memory": "8Gi"});
        let resources = json!({"limits": amounts, "requests": amounts});
        let profile = compute(json!({"kind": "mpijob", "workers": 8, "resources": resources}));
        let call = compute(json!({"workers": 2, "resources": {"limits": {"memory": "1Gi"}}}));
        let resources = json!({"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "2"}});
        let expected = json!({"kind": "mpijob", "workers": 2, "resources": resources});
        assert_eq!(call.over(profile), compute(expected));
    }
}
