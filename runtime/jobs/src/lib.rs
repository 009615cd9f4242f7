//! Starting, following and stopping multi-worker jobs. This crate does not deal with tensors.
//!
//! A step calls [`start`] and gets a [`Job`]. A [`backend`] then runs the agent on each of the
//! job's hosts (this machine, or a pod), as a *supervisor*. The supervisor starts the host's
//! [`Worker`]s, prefixes their lines with their rank, and writes its log and a report to the store.
//! The job's outcome is derived from these reports, so it does not depend on the job's kind and
//! remains available after the job is deleted. The backend's view of a host is used only if the
//! host has not reported.

mod artifacts;
pub mod backend;
mod compute;
pub mod derive;
pub mod ending;
mod error;
pub mod folder;
mod handle;
mod image;
mod in_kernel;
mod inputs;
mod job;
#[doc(hidden)]
pub mod kernel;
mod kind;
pub mod local;
pub mod log;
mod monitor;
mod profiles;
pub mod remote;
mod resume;
mod run;
mod spec;
mod start;
mod status;
pub mod worker;

use kale_core::program::Program;

pub use artifacts::JobArtifacts;
pub use compute::{Compute, MAX_WORKERS, Resources};
pub use error::{Error, Result};
pub use handle::{Handle, JobEvent};
pub use image::{ImageJob, image_job};
pub use job::Job;
pub use kale_core::job::Rendezvous;
pub use kind::Kind;
pub use profiles::Profiles;
pub use run::Jobs;
pub use spec::{Spec, check_name};
pub use start::start;
pub use status::{Failure, Status};
pub use worker::{Work, Worker, WorkerError};

/// Adds the program mode of a worker, which calls `work`. In a pod, also makes the program start
/// its jobs on that pod's cluster. Elsewhere jobs stay local, even if there is a kubeconfig.
pub fn install(program: &mut Program, work: Work) {
    worker::set_work(work);
    program.add_mode(worker::MODE, worker::main);
    if std::env::var_os(kale_core::context::POD_NAME_VARIABLE).is_some() {
        backend::use_cluster(std::sync::Arc::new(remote::ThroughAgent));
    }
}
