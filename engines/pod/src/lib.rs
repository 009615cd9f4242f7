//! The protocol between the engines and the agent in their pods.

pub mod admission;
pub mod conventions;
pub mod launch;
pub mod layers;
pub mod transcript;
