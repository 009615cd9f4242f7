//! kale-rs's corrections to candle-nn. `edits.toml` connects them to candle's own code.

#![warn(warnings, clippy::all)]

pub(crate) mod attention;
pub(crate) mod flash;
pub(crate) mod functions;
pub(crate) mod fused;
pub(crate) mod norms;
pub(crate) mod rope;
