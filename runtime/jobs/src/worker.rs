//! The program mode that runs one worker of a job.

use std::io;
use std::process::ExitCode;
use std::sync::OnceLock;

use kale_core::job::Rendezvous;
use kale_core::trace;
use kale_process::lifeline::{self, Lifeline};
use serde::{Deserialize, Serialize};

use crate::folder::Blob;
use crate::{Error, JobArtifacts, Jobs};

pub(crate) const MODE: &str = "job-worker";
/// The exit code of a worker that has failed only because a peer has.
pub(crate) const PEER_FAILED: u8 = 86;

/// The function that a program's workers run. Rank 0 returns the job's result, serialised by
/// [`kale_core::value::write`].
pub type Work = fn(Worker) -> Result<Vec<u8>, WorkerError>;

/// A worker's view of its job.
#[non_exhaustive]
pub struct Worker {
    /// The job's id, which is unique within its run.
    pub job: String,
    /// This worker's number, from 0.
    pub rank: usize,
    pub size: usize,
    /// This worker's number among the workers on its host.
    pub local_rank: usize,
    /// The number of workers on this host.
    pub local_size: usize,
    pub uses_gpu: bool,
    /// The number of restarts so far.
    pub attempt: usize,
    pub restarts: usize,
    /// Storage for later attempts, and for processes that follow the job.
    pub artifacts: JobArtifacts,
    /// A secret that only the workers of this attempt share.
    pub token: String,
    pub rendezvous: Rendezvous,
    pub payload: Vec<u8>,
}

#[derive(Debug)]
pub enum WorkerError {
    Own(String),
    /// The worker has lost a peer. If that peer has failed too, it counts as the cause.
    Peer(String),
}

static WORK: OnceLock<Work> = OnceLock::new();

pub(crate) fn set_work(work: Work) {
    WORK.get_or_init(|| work);
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerArgs {
    pub job: String,
    pub rank: usize,
    pub local_rank: usize,
    pub local_size: usize,
    pub attempt: usize,
    pub rendezvous: Rendezvous,
}

impl WorkerArgs {
    pub fn args(&self) -> io::Result<[String; 2]> {
        Ok([MODE.into(), serde_json::to_string(self)?])
    }
}

pub(crate) fn main(args: &[String]) -> ExitCode {
    let (message, code) = match work(args) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(WorkerError::Own(message)) => (message, 1),
        Err(WorkerError::Peer(message)) => (message, PEER_FAILED),
    };
    eprintln!("error: {message}");
    ExitCode::from(code)
}

fn work(args: &[String]) -> Result<(), WorkerError> {
    let own = |error: Error| WorkerError::Own(error.to_string());
    let worker_args = args.first().and_then(|text| serde_json::from_str(text).ok());
    let (Some(worker_args), Some(work)) = (worker_args, WORK.get()) else {
        return Err(WorkerError::Own("only a job can start a worker".into()));
    };
    let WorkerArgs { job: id, rank, local_rank, local_size, attempt, rendezvous } = worker_args;
    lifeline::take_stdin().and_then(Lifeline::hold).map_err(|error| own(error.into()))?;
    let job = Jobs::current().and_then(|jobs| jobs.open(&id)).map_err(own)?;
    let artifacts = JobArtifacts::of_worker(&job, rank, attempt);
    let sharing = artifacts.share_curves().map_err(own)?;
    let payload = job.folder.read_bytes(Blob::Payload).map_err(own)?;
    trace::start();
    let result = work(Worker {
        job: id,
        rank,
        size: job.record.workers,
        local_rank,
        local_size,
        uses_gpu: job.record.cuda_program.is_some(),
        attempt,
        restarts: job.record.restarts,
        artifacts,
        token: format!("{}-{attempt}", job.record.token),
        rendezvous,
        payload,
    })?;
    let accesses = serde_json::to_vec(&trace::finish()).expect("it is plain data");
    job.folder.write_bytes(Blob::Accesses { rank, attempt }, &accesses).map_err(own)?;
    sharing.finish().map_err(own)?;
    if rank == 0 {
        job.folder.write_bytes(Blob::Result, &result).map_err(own)?;
    }
    Ok(())
}
