//! Jobs whose workers are pods, and what else it takes to follow a pod.
//!
//! [`Cluster`] is the backend behind a `Job` whose step runs in a pod. The other modules also
//! serve the conductor and the engines, which follow the pods of steps.

pub mod api;
pub mod batch;
pub mod clock;
mod jobs;
pub mod pods;

use std::env;
use std::sync::Arc;

pub use jobs::{
    CUDA_WORKER_IMAGE_VARIABLE, Cluster, KUEUE_VERSIONS, Listed, MPI_IMAGE,
    MPI_WORKER_IMAGE_VARIABLE, ReadyMade, WORKER_IMAGE_VARIABLE, candidates, served,
};
use kale_pod::conventions::POD_NAME_VARIABLE;

/// Makes a program that a manifest has started in a pod run its jobs on that pod's cluster.
/// Anywhere else this does nothing, whatever kubeconfig there is.
pub fn install() {
    if let Ok(pod) = env::var(POD_NAME_VARIABLE) {
        kale_jobs::backend::use_cluster(Arc::new(Cluster::of_pod(pod)));
    }
}
