//! Training jobs on the cluster, and each way in which a job can fail.

mod choice;
mod faults;
mod kinds;
mod life;
mod notebook;
mod operators;
mod shell;
mod unreliable_api;
mod workloads;
