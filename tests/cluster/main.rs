//! Tests on a real Kubernetes, registry and S3 server. `scripts/test cluster` starts those.

#[path = "../behaviour/mod.rs"]
mod behaviour;
#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/mod.rs"]
mod support;

mod controllers;
mod cuda;
mod engines;
mod fashion_mnist;
mod files;
mod images;
mod jobs;
mod kernel;
mod kfp;
mod other_architecture;
mod panel;
mod real_work;
mod restarts;
mod reuse;
mod run_faults;
mod s3;
mod setup;
