//! Keeps the features of the crates under candle the same in every build.
//!
//! Cargo compiles candle again whenever a crate below it gains a feature, and the Kubernetes and S3 clients add some.
//! This crate's manifest turns those on always, so that one build of candle serves all notebooks on a machine.
//! Its feature `kubernetes` does the same for those clients, to which candle adds features in turn.
//! `polars` and `transformers` let one build of those crates serve a notebook both locally and on a cluster.
