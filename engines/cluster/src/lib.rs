//! Jobs whose workers are pods, and Kubernetes helpers for following pods.
//!
//! [`Cluster`] is the backend behind a `Job` whose step runs in a pod. The other modules also serve
//! the run controller and the engines, which follow the pods of steps.

pub mod access;
pub mod api;
pub mod batch;
pub mod clock;
pub mod helper;
mod jobs;
pub mod namespace;
pub mod pod_builder;
mod pod_image;
pub mod pods;

pub use jobs::{
    CUDA_WORKER_IMAGE_VARIABLE, Chooser, Cluster, KUEUE_VERSIONS, Listed, MPI_IMAGE,
    MPI_WORKER_IMAGE_VARIABLE, ReadyMade, WORKER_IMAGE_VARIABLE, served,
};
