//! Tests on a real Kubernetes, registry and S3 server. `scripts/test cluster` starts those.

#[path = "../behaviour/mod.rs"]
mod behaviour;
#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/mod.rs"]
mod support;

mod cancelled;
mod clouds;
mod controllers;
mod cuda;
mod engines;
mod fashion_mnist;
mod files;
mod images;
mod jobs;
mod kernel;
mod kfp;
mod kfp_versions;
mod loader;
mod lost_node;
mod mlflow;
mod no_registry;
mod old_glibc;
mod other_architecture;
mod outcomes;
mod panel;
mod profile;
mod python;
mod real_work;
mod restarts;
mod reuse;
mod run_faults;
mod s3;
mod schedules;
mod setup;
mod stock;
mod storage;
mod sweeps;
