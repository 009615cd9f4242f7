//! Training jobs on the cluster, and each fault that can befall one.

mod choice;
mod faults;
mod kinds;
mod life;
mod notebook;
mod operators;
mod shell;
mod unreliable_api;
mod workloads;
