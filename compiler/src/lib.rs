//! Compiles a notebook to a plan, a program and pipeline manifests.

pub mod manifest;
mod names;
pub mod picture;
pub mod plan;
mod tags {
    pub(crate) mod quantity;
}
