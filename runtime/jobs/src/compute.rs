//! What a job asks of a cluster. A compute profile is a [`Compute`] with a name.

use std::collections::BTreeMap;

use kale_pod::quantity;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Kind, Result};

/// The most workers that a job can have.
pub const MAX_WORKERS: usize = 1024;
/// Fewer bytes are a slip in the unit: Kubernetes reads `8` as bytes, and `512m` as half of one.
const LEAST_SIZE: f64 = 1e6;

/// Where a job's pods go and what they get. What is not set is as in the pod of the job's step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compute {
    /// What to create on a cluster. Elsewhere every job is local.
    pub kind: Option<Kind>,
    /// The number of workers in all pods together.
    pub workers: Option<usize>,
    /// How many of them share a pod. MPI calls these slots.
    pub workers_per_pod: Option<usize>,
    /// What each pod of workers gets.
    pub resources: Resources,
    /// What the pod that runs `mpirun` gets.
    pub launcher: Resources,
    /// A ready-made image, or the base under the notebook's program.
    pub image: Option<String>,
    /// The image that holds the notebook's program on top of `image`, once that has been made.
    pub program_image: Option<String>,
    /// The labels that a node must have.
    pub node_selector: BTreeMap<String, String>,
    /// Kubernetes tolerations.
    pub tolerations: Vec<Value>,
    /// The pods' service account.
    pub service_account: Option<String>,
    /// The size of `/dev/shm`.
    pub shared_memory: Option<String>,
    /// The Kueue queue in which the job waits for its turn.
    pub queue: Option<String>,
    /// The ClusterTrainingRuntime that a TrainJob is made from, in place of one of its own.
    pub runtime: Option<String>,
    /// Merged last into the template of the workers' pods.
    pub patch: Option<Value>,
}

/// Kubernetes quantities by resource, such as `2Gi` of `memory`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    /// The most that a pod may use.
    pub limits: BTreeMap<String, String>,
    /// What a node must have free for it.
    pub requests: BTreeMap<String, String>,
}

impl Compute {
    /// The number of workers.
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

    /// These wishes, with those of `profile` wherever they are silent.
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

    /// Refuses what no cluster would take. An operator accepts it, and then makes no pod.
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
    /// These amounts, and those of `others` for each resource that these do not name.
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
    let fault = match quantity::parse(text) {
        Some(amount) if amount == 0.0 || amount >= least => return Ok(amount),
        Some(_) => "less than a megabyte",
        None => "no amount",
    };
    Err(Error::new(format!("`{text}` is {fault} of {what}: write it as in {examples}")))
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
