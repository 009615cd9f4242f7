//! The spec of a job that has not been started, and the methods that all job builders share.

use std::collections::BTreeMap;
use std::env;

use kale_core::gpu;
use kale_core::job::PROFILE_VARIABLE;
use kale_plan::gpu::RESOURCE;
use kale_plan::quantity;
use serde::{Deserialize, Serialize};

use crate::{Compute, Error, Profiles, Resources, Result, backend};

const MAX_NAME: usize = 128;

/// A job to be started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    /// The name by which the job can be found. By default it is derived from the step's name.
    pub name: Option<String>,
    /// The profile that fills in `compute`. By default, the one in the step's `compute:` tag.
    pub profile: Option<String>,
    /// The requirements that the builder's methods have set.
    pub compute: Compute,
    /// The maximum number of times that all workers are restarted after a failure.
    pub restarts: usize,
    /// Whether the workers compute on GPUs. By default they do if their pods have GPUs.
    pub cuda: Option<bool>,
    /// For a job from a ready-made image, the command that its pods run. If the list is empty, the
    /// pods run the image's default command.
    pub command: Option<Vec<String>>,
    /// The input of every worker. A retried step reuses its job only if these bytes are unchanged.
    #[serde(skip)]
    pub payload: Vec<u8>,
    /// A digest of the parts of the payload that determine the result. A job continues from the
    /// checkpoint of an earlier job only if this is the same.
    #[serde(skip)]
    pub work: Option<String>,
    /// Large inputs, by the SHA-256 hashes with which the payload refers to them.
    #[serde(skip)]
    pub arguments: BTreeMap<String, Vec<u8>>,
}

impl Spec {
    /// Merges the job's requirements with its profile, and validates the result.
    pub fn resolve(&self) -> Result<Compute> {
        self.name.as_deref().map_or(Ok(()), check_name)?;
        let tagged = || env::var(PROFILE_VARIABLE).ok().filter(|name| !name.is_empty());
        let mut compute = self.compute.clone();
        if let Some(name) = self.profile.clone().or_else(tagged) {
            match Profiles::of_this_process()?.get(&name) {
                Ok(profile) => compute = compute.over(profile.clone()),
                // A notebook that was written for a cluster must also run locally.
                Err(_) if backend::cluster().is_none() => eprintln!(
                    "note: kale.toml has no [compute.{name}], so this local job uses the defaults"
                ),
                Err(error) => return Err(error),
            }
        }
        compute.check().map(|()| compute)
    }

    /// Whether the workers compute on GPUs. If so, adds one GPU per worker to `compute`, unless
    /// `compute` already asks for GPUs. `can` is whether a cluster or a CUDA build is available.
    pub(crate) fn claim_gpus(&self, compute: &mut Compute, can: bool) -> bool {
        let Resources { limits, requests } = &compute.resources;
        let is_given = quantity::has_gpus(limits, requests);
        let by_default = is_given || env::var_os(gpu::STEP_VARIABLE).is_some();
        if self.command.is_some() || !self.cuda.unwrap_or(by_default && can) {
            if is_given && self.cuda.is_none() && !can {
                eprintln!(
                    "note: with no CUDA build, this job computes on the CPU; `.cuda(true)` insists on GPUs"
                );
            }
            return false;
        }
        if !is_given {
            let count = compute.workers_per_pod().to_string();
            compute.resources.requests.remove(RESOURCE);
            compute.resources.limits.insert(RESOURCE.into(), count);
        }
        true
    }
}

/// Rejects an invalid job name. A valid one is later adapted to the rules of the job's kind.
pub fn check_name(name: &str) -> Result<()> {
    match (1..=MAX_NAME).contains(&name.chars().count()) && !name.contains(char::is_control) {
        true => Ok(()),
        false => Err(Error::new(format!("a job's name is one line of 1 to {MAX_NAME} characters"))),
    }
}

/// Adds the methods that all job builders share. The builder needs the fields `spec`, a [`Spec`],
/// and `problems`, a `Vec<String>` of errors that its `start` reports.
#[macro_export]
macro_rules! spec_methods {
    () => {
        /// How many workers there are, in all pods together. The default is the profile's, or 1.
        pub fn workers(mut self, workers: impl TryInto<usize> + std::fmt::Display) -> Self {
            self.spec.compute.workers = Some(self.count("workers", workers));
            self
        }

        /// On a cluster, how many workers share each pod. The default is 1.
        pub fn workers_per_pod(mut self, workers: impl TryInto<usize> + std::fmt::Display) -> Self {
            self.spec.compute.workers_per_pod = Some(self.count("workers_per_pod", workers));
            self
        }

        /// The name by which `Job::find` finds the job again.
        pub fn name(mut self, name: impl Into<String>) -> Self {
            self.spec.name = Some(name.into());
            self
        }

        /// The kind of job on a cluster. A local run always has local workers.
        pub fn kind(mut self, kind: $crate::Kind) -> Self {
            self.spec.compute.kind = Some(kind);
            self
        }

        /// The compute profile in `kale.toml` that supplies the values no other method sets.
        pub fn profile(mut self, name: impl Into<String>) -> Self {
            self.spec.profile = Some(name.into());
            self
        }

        /// On a cluster, each pod's limit for a resource, as in the tag `limit:`.
        pub fn limit(mut self, resource: &str, amount: impl std::fmt::Display) -> Self {
            self.spec.compute.resources.limits.insert(resource.into(), amount.to_string());
            self
        }

        /// On a cluster, how much of a resource each pod needs, as in the tag `request:`.
        pub fn request(mut self, resource: &str, amount: impl std::fmt::Display) -> Self {
            self.spec.compute.resources.requests.insert(resource.into(), amount.to_string());
            self
        }

        /// As `limit`, for the pod in which an MPIJob runs `mpirun`.
        pub fn launcher_limit(mut self, resource: &str, amount: impl std::fmt::Display) -> Self {
            self.spec.compute.launcher.limits.insert(resource.into(), amount.to_string());
            self
        }

        /// As `request`, for the pod in which an MPIJob runs `mpirun`.
        pub fn launcher_request(mut self, resource: &str, amount: impl std::fmt::Display) -> Self {
            self.spec.compute.launcher.requests.insert(resource.into(), amount.to_string());
            self
        }

        fn count(
            &mut self,
            setting: &str,
            value: impl TryInto<usize> + std::fmt::Display,
        ) -> usize {
            let problem = format!("`.{setting}({value})` must be from 1 to {}", u32::MAX);
            let count = value.try_into().ok();
            count.filter(|count| (1..=u32::MAX as usize).contains(count)).unwrap_or_else(|| {
                self.problems.push(problem);
                1
            })
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_on_gpus_claims_one_for_each_worker_of_a_pod() {
        for (cuda, given, can, expected) in [
            (Some(true), None, true, (true, Some("4"))),
            (Some(true), Some("0"), true, (true, Some("4"))),
            (Some(true), Some("2"), false, (true, Some("2"))),
            (Some(false), Some("2"), true, (false, Some("2"))),
            (None, Some("2"), true, (true, Some("2"))),
            (None, Some("2"), false, (false, Some("2"))),
            (None, None, true, (false, None)),
        ] {
            let mut compute = Compute { workers_per_pod: Some(4), ..Compute::default() };
            compute.resources.limits.extend(given.map(|it| (RESOURCE.into(), it.into())));
            let uses_gpus = Spec { cuda, ..Spec::default() }.claim_gpus(&mut compute, can);
            let limit = compute.resources.limits.get(RESOURCE).map(String::as_str);
            assert_eq!((uses_gpus, limit), expected, "{cuda:?} {given:?} {can}");
        }
    }
}
