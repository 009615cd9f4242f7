//! Compiles a notebook to a plan, a program and pipeline manifests.

pub mod plan;
