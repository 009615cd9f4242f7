//! Keeps the features of candle's dependencies the same in every build.
//!
//! Cargo recompiles candle whenever one of its dependencies gains a feature, and the Kubernetes and
//! S3 clients add such features. This crate's manifest always enables them, so that one build of
//! candle serves all notebooks on a machine. The feature `kubernetes` does the same for those
//! clients, whose dependencies gain features from candle. The features `polars` and `transformers`
//! let one build of those crates serve a notebook both locally and on a cluster.
