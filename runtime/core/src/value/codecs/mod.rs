//! Macros that implement [`Store`](super::Store) for the types of other crates.
//!
//! Each takes a marker type and the crate's name. It expands in the crate that owns the marker, so
//! it serves whichever version that crate uses, and this crate depends on none of them.

mod candle;
mod chrono;
mod json;
mod ndarray;
mod polars;
pub mod safetensors;
