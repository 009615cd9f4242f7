//! Jobs whose workers are pods, and Kubernetes helpers for following pods.
//!
//! [`Cluster`] is the backend behind a `Job` whose step runs in a pod. The other modules also serve
//! the run controller and the engines, which follow the pods of steps.

pub mod access;
pub mod api;
pub mod batch;
pub mod clock;
mod jobs;
pub mod namespace;
pub mod pods;

use std::env;
use std::sync::Arc;

pub use jobs::{
    CUDA_WORKER_IMAGE_VARIABLE, Chooser, Cluster, KUEUE_VERSIONS, Listed, MPI_IMAGE,
    MPI_WORKER_IMAGE_VARIABLE, ReadyMade, WORKER_IMAGE_VARIABLE, served,
};
use kale_pod::conventions::{POD_NAME_VARIABLE, VOLUMES_MODE};

/// If a manifest started this program in a pod, makes the program run its jobs on that pod's
/// cluster. Elsewhere jobs stay local, even if there is a kubeconfig.
pub fn install(program: &mut kale_core::program::Program) {
    program.add_mode(VOLUMES_MODE, jobs::make_volumes_writable);
    if let Ok(pod) = env::var(POD_NAME_VARIABLE) {
        kale_jobs::backend::use_cluster(Arc::new(Cluster::of_pod(pod)));
    }
}
