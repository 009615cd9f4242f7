//! Tests on a real Kubernetes, registry and S3 server. `scripts/test cluster` starts those.

#[path = "../support/cluster.rs"]
mod cluster;

mod controllers;
mod images;
mod s3;
