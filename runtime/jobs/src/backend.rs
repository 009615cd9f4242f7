//! The interface that every job backend implements.
//!
//! A job has one or more *hosts*, with the same number of workers on each. A backend only has to
//! run [`Record::supervisor_args`] on every host, report the hosts' state, and forward their
//! output.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use kale_process::descendants::JOB_HOST_MODE;
use serde::{Deserialize, Serialize};

use crate::resume::Identity;
use crate::{Compute, Kind, Rendezvous, Result};

/// The exit code of a supervisor that was ended by a peer's failure, or from outside.
pub const INTERRUPTED: u8 = crate::worker::PEER_FAILED;
/// The exit code of a supervisor that was terminated from outside and should be replaced.
pub const REPLACE_ME: u8 = 143;
/// The reason given for stopping a job that outlives its run.
pub const RUN_ENDED: &str = "its run has ended";

/// Runs jobs of some kinds.
pub trait Backend: Send + Sync {
    /// Chooses the kind and address of a new job, and creates nothing. `unique` is a short
    /// alphanumeric string that no other job has.
    fn place(&self, name: &str, unique: &str, compute: &Compute) -> Result<Place>;

    /// Starts the hosts, and returns without waiting for them.
    fn start(&self, job: &Record) -> Result<()>;

    /// Begins to watch the hosts and, with `logs`, their output from its first line.
    fn watch(&self, job: &Record, logs: bool) -> Result<Box<dyn Watch>>;

    /// The lines that a host has printed so far. The list is empty if the host no longer exists.
    fn log(&self, job: &Record, host: usize) -> Result<Vec<String>>;

    /// Stops the hosts, waits for them to exit, and removes everything that [`Backend::start`]
    /// created. This method is idempotent.
    fn remove(&self, job: &Record) -> Result<()>;
}

/// What a supervisor needs from the backend of its job.
pub trait HostBackend: Send + Sync {
    /// Returns the host's number and the workers' rendezvous.
    fn host_rank(&self, job: &Record) -> Result<HostRank>;

    /// Blocks until the job should stop, usually because its run has ended,
    /// and returns the reason.
    fn await_stop(&self, job: &Record) -> String;

    /// Cleans up after the host has stored its report. If the job was
    /// `stopped`, no other process may be left to remove the job.
    fn leave(&self, job: &Record, stopped: bool);
}

/// Follows the hosts of one job.
pub trait Watch {
    /// The hosts' state and their new lines. The first call returns at once. Later calls return
    /// when something changes, or within about a second.
    fn next(&mut self) -> Result<Update>;
}

/// The result of one poll of a [`Watch`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Update {
    pub hosts: Vec<Host>,
    /// The state of each pod in which a launcher starts workers.
    pub mpi_worker_pods: Vec<Host>,
    /// New lines, each with the number of its host.
    pub lines: Vec<(usize, String)>,
}

/// A host's state, as a backend observes it from outside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Host {
    /// The host has not started. A reason is given if the delay is more than normal start-up.
    Waiting(Option<String>),
    Running,
    Succeeded,
    /// The host has failed, or will never start. The message is a phrase that follows "rank N".
    Failed(String),
}

/// A supervisor's host number and rendezvous.
#[derive(Clone, Debug)]
pub struct HostRank {
    /// The host's number, from 0.
    pub host: usize,
    pub rendezvous: Rendezvous,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub kind: Kind,
    /// The backend's identifier for the job, such as a namespace and an object's name.
    pub address: String,
    pub hosts: usize,
    /// A command such as `mpirun -np 4`, with which the only host starts the workers elsewhere.
    pub launcher: Vec<String>,
    /// The number of pods in which the launcher starts the workers.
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

/// The properties of a job that are fixed when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub run: String,
    /// The job's id, which is unique within its run.
    pub id: String,
    /// The job's name in the notebook. Several jobs may share a name.
    pub name: String,
    /// The number of workers on all hosts together.
    pub workers: usize,
    /// The maximum number of times that all workers are restarted after a failure.
    pub restarts: usize,
    pub compute: Compute,
    /// For a job from a ready-made image, which has no supervisors, the command that its pods run.
    pub command: Option<Vec<String>>,
    /// For a GPU job, the CUDA build that the workers run.
    pub cuda_program: Option<PathBuf>,
    pub place: Place,
    /// When the job was started, in milliseconds since 1970.
    pub started: u64,
    /// A secret that only the job's own processes know.
    pub token: String,
    /// A digest that identifies this build of the program.
    pub(crate) program: String,
    /// The type of the result.
    pub(crate) output: String,
    /// Present if a later job may continue from this job's checkpoint.
    #[serde(default)]
    pub(crate) identity: Option<Identity>,
    /// Whether the job was started with an earlier job's checkpoint and curves.
    #[serde(default)]
    pub(crate) has_earlier_checkpoint: bool,
}

impl Record {
    /// The arguments with which each host runs the agent. `program` is the notebook's program.
    pub fn supervisor_args(&self, program: &Path) -> [OsString; 3] {
        [JOB_HOST_MODE.into(), program.into(), self.id.clone().into()]
    }

    /// The ranks of the workers on a host.
    pub fn ranks(&self, host: usize) -> std::ops::Range<usize> {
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
