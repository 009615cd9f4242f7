//! The interface behind which every kind of job sits.
//!
//! A job has one or more *hosts*, with the same number of workers on each. A backend only has to
//! run [`Record::supervisor_args`] on every host, say what has become of the hosts, and pass on
//! what they print.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

pub use crate::log::mark;
pub use crate::wait_for_dns::WAIT_FOR_DNS_MODE;
use crate::{Compute, Kind, Rendezvous, Result};

/// The exit code of a supervisor that was ended by a peer's failure, or from outside.
pub const INTERRUPTED: u8 = crate::worker::PEER_FAILED;
/// The exit code of a supervisor that was ended from outside, and wants to be replaced.
pub const REPLACE_ME: u8 = 143;
/// Why a job that outlasts its run is stopped.
pub const RUN_ENDED: &str = "its run has ended";

/// Runs jobs of some kinds.
pub trait Backend: Send + Sync {
    /// Chooses the kind and place of a new job, and creates nothing. `unique` is a few letters and
    /// digits that no other job has.
    fn place(&self, name: &str, unique: &str, compute: &Compute) -> Result<Place>;

    /// Starts the hosts, and returns without waiting for them.
    fn start(&self, job: &Record) -> Result<()>;

    /// Begins to watch the hosts and, with `logs`, their output from its first line.
    fn watch(&self, job: &Record, logs: bool) -> Result<Box<dyn Watch>>;

    /// All that a host has printed so far. It is empty if the host is gone.
    fn log(&self, job: &Record, host: usize) -> Result<Vec<String>>;

    /// Ends the hosts, waits for them to go, and removes all that [`Backend::start`] made. It is
    /// no error if that has been done before.
    fn remove(&self, job: &Record) -> Result<()>;

    /// In a supervisor: which host this is, and where the workers meet.
    fn host_rank(&self, job: &Record) -> Result<HostRank>;

    /// In a supervisor: returns once the job should stop, above all because its run has ended.
    fn await_stop(&self, job: &Record) -> String;

    /// In a supervisor: tidies up after the host has reported. If the job was `stopped`, nobody
    /// may be left to remove it.
    fn leave(&self, job: &Record, stopped: bool);
}

/// Follows the hosts of one job.
pub trait Watch {
    /// The hosts' state and their new lines. The first call returns at once, and the others when
    /// there is news, or within about a second.
    fn next(&mut self) -> Result<Update>;
}

/// What a [`Watch`] has seen.
#[derive(Debug, Default)]
pub struct Update {
    /// The state of each host.
    pub hosts: Vec<Host>,
    /// The state of each pod in which a launcher starts workers.
    pub mpi_worker_pods: Vec<Host>,
    /// New lines, each with the number of its host.
    pub lines: Vec<(usize, String)>,
}

/// What a backend can tell of a host from outside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    /// It has yet to start, for the reason given if there is more to it than start-up.
    Waiting(Option<String>),
    /// Its supervisor runs.
    Running,
    /// Its supervisor ended with success.
    Succeeded,
    /// It has ended otherwise, or will never start. The words follow "rank N".
    Failed(String),
}

/// A supervisor's place in its job.
#[derive(Clone, Debug)]
pub struct HostRank {
    /// The host's number, from 0.
    pub host: usize,
    /// Where the workers find rank 0.
    pub rendezvous: Rendezvous,
}

/// Where a job runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The kind that was chosen.
    pub kind: Kind,
    /// What the backend knows the job by, such as a namespace and an object's name.
    pub address: String,
    /// The number of hosts.
    pub hosts: usize,
    /// A command such as `mpirun -np 4`, with which the only host starts the workers elsewhere.
    pub launcher: Vec<String>,
    /// The number of pods in which the launcher starts them.
    #[serde(rename = "carriers")]
    pub mpi_worker_pods: usize,
}

impl Place {
    /// A place whose hosts run their workers themselves.
    pub fn new(kind: Kind, address: String, hosts: usize) -> Place {
        Place { kind, address, hosts, launcher: Vec::new(), mpi_worker_pods: 0 }
    }

    /// Whether a launcher starts the workers.
    pub fn is_launched(&self) -> bool {
        !self.launcher.is_empty()
    }
}

/// What is fixed about a job when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The run's id.
    pub run: String,
    /// Names the job among those of its run.
    pub id: String,
    /// The name that the notebook knows it by. Several jobs may have had it.
    pub name: String,
    /// The number of workers on all hosts together.
    pub workers: usize,
    /// How often all workers may be started again after a failure.
    pub restarts: usize,
    /// What it asks of a cluster.
    pub compute: Compute,
    /// For a job from a ready-made image, what its pods run. Such a job has no supervisors.
    pub command: Option<Vec<String>>,
    /// For a job on GPUs, the build that its workers run. Their supervisors run the ordinary one.
    pub cuda_program: Option<PathBuf>,
    /// Where it runs.
    pub place: Place,
    /// When it was started, in milliseconds since 1970.
    pub started: u64,
    pub(crate) token: String,
    /// Tells this build of the program from others.
    pub(crate) program: String,
    /// The type of the result.
    pub(crate) output: String,
}

impl Record {
    /// The arguments with which each host runs the program.
    pub fn supervisor_args(&self) -> [String; 2] {
        [kale_core::job::HOST_MODE.into(), self.id.clone()]
    }

    /// The ranks of the workers on a host.
    pub(crate) fn ranks(&self, host: usize) -> std::ops::Range<usize> {
        let each = self.workers / self.place.hosts;
        host * each..(host + 1) * each
    }
}

static CLUSTER: OnceLock<Arc<dyn Backend>> = OnceLock::new();

/// Makes this process start its jobs through `backend` instead of as local processes.
pub fn use_cluster(backend: Arc<dyn Backend>) {
    CLUSTER.get_or_init(|| backend);
}

pub(crate) fn cluster() -> Option<Arc<dyn Backend>> {
    CLUSTER.get().cloned()
}
