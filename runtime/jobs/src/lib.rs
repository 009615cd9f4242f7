//! Starting, following and stopping multi-worker jobs. This crate does not deal with tensors.
//!
//! A step calls [`start`] and gets a [`Job`]. A [`backend`] then runs the notebook's own program
//! once on each of the job's hosts (this machine, or a pod), as a *supervisor*. The supervisor
//! starts the host's [`Worker`]s, prefixes their lines with their rank, and writes its log and a
//! report to the store. The job's outcome is derived from these reports, so it does not depend on
//! the job's kind and remains available after the job is deleted. The backend's view of a host is
//! used only if the host has not reported.

mod artifacts;
pub mod backend;
mod compute;
mod ending;
mod error;
mod folder;
mod handle;
mod image;
mod in_kernel;
mod job;
#[doc(hidden)]
pub mod kernel;
mod kind;
mod local;
mod log;
mod profiles;
mod run;
mod spec;
mod start;
mod status;
mod supervisor;
mod verdict;
mod wait_for_dns;
mod worker;

use kale_core::program::Program;

pub use artifacts::JobArtifacts;
pub use compute::{Compute, MAX_WORKERS, Resources};
pub use error::{Error, Result};
pub use handle::{Handle, News};
pub use image::{ImageJob, image_job};
pub use job::Job;
pub use kind::Kind;
pub use local::LAUNCHER_VARIABLE;
pub use profiles::Profiles;
pub use run::Jobs;
pub use spec::{Spec, check_name};
pub use start::start;
pub use status::{Failure, Status};
pub use worker::{Rendezvous, Work, Worker, WorkerError};

/// Adds the program modes that run jobs, whose workers call `work`, and that end a run's jobs.
pub fn install(program: &mut Program, work: Work) {
    worker::set_work(work);
    program.add_mode(worker::MODE, worker::main);
    program.add_mode(kale_core::job::HOST_MODE, supervisor::main);
    program.add_mode(supervisor::launch::rank::MODE, supervisor::launch::rank::main);
    program.add_mode(wait_for_dns::WAIT_FOR_DNS_MODE, wait_for_dns::main);
    program.add_mode(kale_core::job::RUN_MODE, run::main);
}
