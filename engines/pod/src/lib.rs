//! The protocol between the engines and the agent in their pods.
//!
//! - [`launch`] is the command line of a step's container.
//! - [`conventions`] names the container's files, variables, labels and artifacts.
//! - [`admission`] describes what a namespace requires of a pod.
//! - [`transcript`] encodes events in the container's log.

pub mod admission;
pub mod conventions;
pub mod launch;
pub mod transcript;
