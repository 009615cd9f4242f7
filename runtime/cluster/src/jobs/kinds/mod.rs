//! All that differs between the kinds of job. Each kind is a [`Driver`] in a file of its own.

mod indexed;
mod mpi;
mod pytorchjob;
mod replicas;
mod tfjob;
mod trainjob;

use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::backend::{Place, Seat};
use kale_jobs::{Error, Kind, Meeting, Result};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

pub use self::mpi::MPI_IMAGE;
pub(super) use self::trainjob::STOCK_RUNTIME;
use super::blueprint::Blueprint;

/// Every kind, in the order in which a job that names none gets them.
pub const DRIVERS: &[&dyn Driver] = &[
    &tfjob::TfJob,
    &pytorchjob::PyTorchJob,
    &trainjob::TrainJob,
    &mpi::V2BETA1,
    &mpi::V1,
    &indexed::Indexed,
];

/// What is fixed about a kind.
#[derive(Clone, Copy)]
pub struct Facts {
    /// The name of the kind.
    pub kind: Kind,
    /// The group, version and kind of its object.
    pub api: [&'static str; 3],
    /// What has to be installed for it.
    pub operator: &'static str,
    /// The name of the workers' container.
    pub(super) container: &'static str,
    /// Where rank 0 waits for the others.
    pub(super) port: u16,
    /// The labels of its pods, up to the job's name.
    pub(super) selector: &'static str,
    /// The pointer to the switch in its `spec` that holds it back.
    pub(super) suspend: &'static str,
    /// How the name ends of a batch Job through which the controller makes pods.
    pub(super) inner_job: Option<&'static str>,
}

/// One kind of job.
pub trait Driver: Sync {
    /// What is fixed about it.
    fn facts(&self) -> Facts;

    /// The parts of a job.
    fn parts(&self, job: &Blueprint) -> Result<Parts>;

    /// The members of a job that [`Driver::parts`] has made, in the order of their ranks.
    fn members(&self, pods: usize) -> Vec<Member> {
        Member::numbered("worker", pods).collect()
    }

    /// The member that a pod is.
    fn member_of(&self, pod: &Pod) -> Option<Member>;

    /// The number of pods of workers in anybody's `spec`.
    fn pods_in(&self, spec: &Value) -> usize;

    /// A host's number and the name of host 0, from the variables that its controller has set.
    fn seat(&self, job: &str, variable: Variables<'_>) -> Option<(usize, String)>;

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
    pub(super) before: Option<Value>,
    pub(super) spec: Value,
    /// An object that the job needs once it runs.
    pub(super) after: Option<Value>,
}

/// One pod's part in its job, which a replacement takes over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub(super) role: String,
    pub(super) index: usize,
}

impl Member {
    fn numbered(role: &str, count: usize) -> impl Iterator<Item = Member> {
        (0..count).map(move |index| Member { role: role.into(), index })
    }

    /// Whether its role comes before the workers'.
    pub(super) fn leads(&self) -> bool {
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
        let [group, version, kind] = self.api;
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }
}

pub(super) fn driver(kind: Kind) -> Result<&'static dyn Driver> {
    let found = DRIVERS.iter().copied().find(|driver| driver.facts().kind == kind);
    found.ok_or_else(|| Error::new(format!("a cluster cannot run a {kind}")))
}

/// A supervisor's place. It never guesses its rank.
pub(super) fn seat(place: &Place, variable: Variables<'_>) -> Result<Seat> {
    let (driver, Place { kind, hosts, address, .. }) = (driver(place.kind)?, place);
    let job = address.rsplit('/').next().unwrap_or_default();
    let found = match hosts {
        // A lone pod is told nothing by some operators.
        1 => Some((0, "127.0.0.1".into())),
        _ => driver.seat(job, variable).filter(|(host, _)| host < hosts),
    };
    let (host, leader) = found.ok_or_else(|| {
        Error::new(format!("its {kind} does not tell this pod which of {hosts} it is"))
    })?;
    Ok(Seat { host, meeting: Meeting::Address(format!("{leader}:{}", driver.facts().port)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat_of(kind: Kind, hosts: usize, variables: &[(&str, &str)]) -> Option<(usize, Meeting)> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
        let seat = seat(&Place::new(kind, "ns/j".into(), hosts), &variable).ok()?;
        Some((seat.host, seat.meeting))
    }

    #[test]
    fn a_worker_never_guesses_its_rank() {
        let at = |host, address: &str| Some((host, Meeting::Address(address.into())));
        let config = r#"{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"index": 1}}"#;
        let torch = [("PET_NODE_RANK", "1"), ("PET_MASTER_ADDR", "m")];
        assert_eq!(seat_of(Kind::TfJob, 2, &[("TF_CONFIG", config)]), at(1, "a:2222"));
        assert_eq!(seat_of(Kind::TfJob, 1, &[]), at(0, "127.0.0.1:2222"));
        assert_eq!(seat_of(Kind::TfJob, 2, &torch), None);
        assert_eq!(seat_of(Kind::TrainJob, 2, &torch), at(1, "m:29500"));
        assert_eq!(seat_of(Kind::PyTorchJob, 2, &[("RANK", "1")]), None);
        assert_eq!(
            seat_of(Kind::Indexed, 2, &[("JOB_COMPLETION_INDEX", "1")]),
            at(1, "j-0.j:2222")
        );
        assert_eq!(seat_of(Kind::Indexed, 2, &[("JOB_COMPLETION_INDEX", "2")]), None);
    }
}
