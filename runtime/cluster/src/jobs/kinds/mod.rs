//! All that differs between the kinds of job.
//!
//! Each line in the list of `kale-jobs` gives a type here, which a file of its own makes a [`Driver`].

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
use super::blueprint::Blueprint;
use crate::access::Permission;

macro_rules! drivers {
    ($($(#[$doc:meta])* $kind:ident = $key:literal, $title:literal;)*) => {
        $(struct $kind;)*

        /// Every kind, in the order in which a job that names none gets them.
        pub const DRIVERS: &[&dyn Driver] = &[$(&$kind),*];
    };
}

kale_jobs::cluster_kinds!(drivers);

/// What is fixed about a kind.
#[derive(Clone, Copy)]
pub struct Facts {
    /// The name of the kind.
    pub kind: Kind,
    /// `a` or `an`, whichever comes before that name.
    pub article: &'static str,
    /// The `apiVersion` and `kind` of its object.
    pub api: [&'static str; 2],
    /// What has to be installed for it.
    pub operator: &'static str,
    /// The name of the workers' container.
    pub container: &'static str,
    /// Where rank 0 waits for the others.
    pub port: u16,
    /// The labels of its pods, up to the job's name.
    pub selector: &'static str,
    /// The pointer to the switch in its `spec` that holds it back.
    pub suspend: &'static str,
    /// How the name ends of a batch Job through which the controller makes pods.
    pub inner_job: Option<&'static str>,
}

/// One kind of job.
pub trait Driver: Sync {
    /// What is fixed about it.
    fn facts(&self) -> Facts;

    /// The parts of a job.
    fn parts(&self, job: &Blueprint) -> Result<Parts>;

    /// The permissions that a job needs beyond creating its own object.
    fn also_needs(&self, _compute: &Compute) -> Vec<Permission> {
        Vec::new()
    }

    /// Changes a job that may not create its [`Parts::before`] so that it needs none, if that can be
    /// done. The words follow the job's name in a note.
    fn do_without_before(&self, _job: &mut Blueprint) -> Option<String> {
        None
    }

    /// Whether the job was refused only because its [`Parts::before`] has not been noticed yet.
    fn misses_before(&self, _refusal: &str) -> bool {
        false
    }

    /// The members of a job that [`Driver::parts`] has made, in the order of their ranks.
    fn members(&self, pods: usize) -> Vec<Member> {
        Member::numbered("worker", pods).collect()
    }

    /// The member that a pod is.
    fn member_of(&self, pod: &Pod) -> Option<Member>;

    /// Whether anybody's `object` of this kind is a training job in its own right.
    fn is_job(&self, _object: &DynamicObject) -> bool {
        true
    }

    /// The number of pods of workers in anybody's `spec`.
    fn pods_in(&self, spec: &Value) -> usize;

    /// A host's number and the name of host 0, from the variables that its controller has set.
    fn host_rank(&self, job: &str, variable: Variables<'_>) -> Option<(usize, String)>;

    /// The command with which a pod of its own starts `workers` in the others, if one does.
    fn launcher(&self, _workers: usize) -> Vec<String> {
        Vec::new()
    }
}

/// Looks up a variable of the environment.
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

/// One pod's part in its job, which a replacement takes over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub role: String,
    pub index: usize,
}

impl Member {
    fn numbered(role: &str, count: usize) -> impl Iterator<Item = Member> {
        (0..count).map(move |index| Member { role: role.into(), index })
    }

    /// Whether its role comes before the workers'.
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
    /// The API resource of the kind's objects.
    pub fn resource(&self) -> ApiResource {
        let [api_version, kind] = self.api;
        crate::api::resource(api_version, kind)
    }

    /// Such as `an MPIJob`.
    pub fn one(&self) -> String {
        format!("{} {}", self.article, self.kind)
    }
}

pub fn driver(kind: Kind) -> Result<&'static dyn Driver> {
    let found = DRIVERS.iter().copied().find(|driver| driver.facts().kind == kind);
    found.ok_or_else(|| Error::new(format!("a cluster cannot run a {kind}")))
}

/// A supervisor's place. It never guesses its rank.
pub fn host_rank(place: &Place, variable: Variables<'_>) -> Result<HostRank> {
    let (driver, Place { kind, hosts, address, .. }) = (driver(place.kind)?, place);
    let job = address.rsplit('/').next().unwrap_or_default();
    let found = match hosts {
        // A lone pod is told nothing by some operators.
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
