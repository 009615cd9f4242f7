//! The behaviour that differs between job kinds.
//!
//! Each entry in `kale_jobs::cluster_kinds!` generates a type here. A submodule implements
//! [`Driver`] for that type.

mod indexed;
mod mpi;
mod pytorchjob;
mod replicas;
mod tfjob;
mod trainer_api;
mod trainjob;

use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::backend::{HostRank, Place};
use kale_jobs::{Compute, Error, Kind, Rendezvous, Result};
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

pub use self::mpi::MPI_IMAGE;
pub(super) use self::trainer_api::TrainerApi;
use super::job_template::JobTemplate;
use crate::access::Permission;

macro_rules! drivers {
    ($($(#[$doc:meta])* $kind:ident = $key:literal, $title:literal;)*) => {
        $(struct $kind;)*

        /// The driver of every kind, in order of preference for a job that names no kind.
        pub const DRIVERS: &[&dyn Driver] = &[$(&$kind),*];
    };
}

kale_jobs::cluster_kinds!(drivers);

/// The fixed properties of a kind.
#[derive(Clone, Copy)]
pub struct Facts {
    pub kind: Kind,
    /// The article for the kind's name: `a` or `an`.
    pub article: &'static str,
    /// The `apiVersion` and `kind` of the job's object.
    pub api: [&'static str; 2],
    /// The operator that must be installed for this kind.
    pub operator: &'static str,
    /// The name of the workers' container.
    pub container: &'static str,
    /// The port on which rank 0 listens for the other ranks.
    pub port: u16,
    /// The label selector of the job's pods, to which the job's name is appended.
    pub selector: &'static str,
    /// The JSON pointer to the field in `spec` that suspends the job.
    pub suspend: &'static str,
    /// The name suffix of the batch Job through which the controller creates pods, if it uses one.
    pub inner_job: Option<&'static str>,
}

pub trait Driver: Sync {
    fn facts(&self) -> Facts;

    fn parts(&self, job: &JobTemplate) -> Result<Parts>;

    /// The permissions that a job needs beyond creating its own object.
    fn also_needs(&self, _compute: &Compute) -> Vec<Permission> {
        Vec::new()
    }

    /// For a job that may not create its [`Parts::before`], changes the job to need no such object,
    /// if possible. Returns a phrase that follows the job's name in a note.
    fn do_without_before(&self, _job: &mut JobTemplate) -> Option<String> {
        None
    }

    /// Whether the job was rejected only because the operator has yet to see [`Parts::before`].
    fn misses_before(&self, _refusal: &str) -> bool {
        false
    }

    /// The members of a job that [`Driver::parts`] has made, in the order of their ranks.
    fn members(&self, pods: usize) -> Vec<Member> {
        Member::numbered("worker", pods).collect()
    }

    /// The member that `pod` runs.
    fn member_of(&self, pod: &Pod) -> Option<Member> {
        replicas::member_of(pod)
    }

    /// Whether `object`, which another tool may have created, is a standalone training job.
    fn is_job(&self, _object: &DynamicObject) -> bool {
        true
    }

    /// The number of worker pods in `spec`, which another tool may have written.
    fn pods_in(&self, spec: &Value) -> usize;

    /// This host's number and the name of host 0, from the variables set by the job's controller.
    fn host_rank(&self, job: &str, variable: Variables<'_>) -> Option<(usize, String)>;

    /// The command with which a launcher pod starts `workers` in the other pods. The command is
    /// empty for a kind without a launcher.
    fn launcher(&self, _workers: usize) -> Vec<String> {
        Vec::new()
    }
}

/// Looks up an environment variable.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What a job is made of. The objects get the job's name and labels.
#[derive(Default)]
pub struct Parts {
    /// An object that must exist before the job.
    pub before: Option<Value>,
    pub spec: Value,
    /// An object that the job needs once it runs.
    pub after: Option<Value>,
}

/// A pod's role and index in its job. A replacement pod is the same member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub role: String,
    pub index: usize,
}

impl Member {
    fn numbered(role: &str, count: usize) -> impl Iterator<Item = Member> {
        (0..count).map(move |index| Member { role: role.into(), index })
    }

    /// Whether the member's role is ordered before the workers.
    pub fn leads(&self) -> bool {
        matches!(&*self.role, "launcher" | "master" | "chief")
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.role, self.index)
    }
}

impl Facts {
    pub fn resource(&self) -> ApiResource {
        let [api_version, kind] = self.api;
        crate::api::resource(api_version, kind)
    }

    /// The kind's name with its article, such as `an MPIJob`.
    pub fn one(&self) -> String {
        format!("{} {}", self.article, self.kind)
    }
}

pub fn driver(kind: Kind) -> Result<&'static dyn Driver> {
    let found = DRIVERS.iter().copied().find(|driver| driver.facts().kind == kind);
    found.ok_or_else(|| Error::new(format!("a cluster cannot run a {kind}")))
}

/// A supervisor's host number and rendezvous. An unknown host number is an error, never a guess.
pub fn host_rank(place: &Place, variable: Variables<'_>) -> Result<HostRank> {
    let (driver, Place { kind, hosts, address, .. }) = (driver(place.kind)?, place);
    let job = address.rsplit('/').next().unwrap_or_default();
    let found = match hosts {
        // Some operators set no variables for a job with one pod.
        1 => Some((0, "127.0.0.1".into())),
        _ => driver.host_rank(job, variable).filter(|(host, _)| host < hosts),
    };
    let (host, leader) = found.ok_or_else(|| {
        Error::new(format!("its {kind} does not tell this pod which of {hosts} it is"))
    })?;
    Ok(HostRank {
        host,
        rendezvous: Rendezvous::Address(format!("{leader}:{}", driver.facts().port)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host_rank_of(
        kind: Kind,
        hosts: usize,
        variables: &[(&str, &str)],
    ) -> Option<(usize, Rendezvous)> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
        let host_rank = host_rank(&Place::new(kind, "ns/j".into(), hosts), &variable).ok()?;
        Some((host_rank.host, host_rank.rendezvous))
    }

    #[test]
    fn every_kind_has_its_own_driver_and_is_in_the_shipped_role() {
        let role = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/rbac.yaml");
        let role = std::fs::read_to_string(role).unwrap();
        let facts = Vec::from_iter(DRIVERS.iter().map(|driver| driver.facts()));
        let keys = Vec::from_iter(facts.iter().map(|facts| facts.kind.key()));
        assert_eq!(format!("one of {}", keys.join(", ")), Kind::CHOICES);
        for plural in facts.iter().map(|facts| facts.resource().plural) {
            assert!(role.split(['[', ' ', ',', ']']).any(|word| word == plural), "{plural}");
        }
    }

    #[test]
    fn a_worker_never_guesses_its_rank() {
        let at = |host, address: &str| Some((host, Rendezvous::Address(address.into())));
        let config = r#"{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"index": 1}}"#;
        let torch = [("PET_NODE_RANK", "1"), ("PET_MASTER_ADDR", "m")];
        assert_eq!(host_rank_of(Kind::TfJob, 2, &[("TF_CONFIG", config)]), at(1, "a:2222"));
        let own = r#"{"cluster":{"worker":{"1":"j-worker-1.n.svc:2222"}},"task":{"index":1}}"#;
        assert_eq!(
            host_rank_of(Kind::TfJob, 2, &[("TF_CONFIG", own)]),
            at(1, "j-worker-0.n.svc:2222")
        );
        assert_eq!(host_rank_of(Kind::TfJob, 1, &[]), at(0, "127.0.0.1:2222"));
        assert_eq!(host_rank_of(Kind::TfJob, 2, &torch), None);
        assert_eq!(host_rank_of(Kind::TrainJob, 2, &torch), at(1, "m:29500"));
        assert_eq!(host_rank_of(Kind::PyTorchJob, 2, &[("RANK", "1")]), None);
        assert_eq!(
            host_rank_of(Kind::Indexed, 2, &[("JOB_COMPLETION_INDEX", "1")]),
            at(1, "j-0.j:2222")
        );
        assert_eq!(host_rank_of(Kind::Indexed, 2, &[("JOB_COMPLETION_INDEX", "2")]), None);
    }
}
