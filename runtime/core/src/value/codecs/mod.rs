//! Macros that implement [`Store`](super::Store) for the types of other crates.
//!
//! Each macro takes a marker type and the other crate's name. The macro expands in the crate that
//! owns the marker, so it works with whichever version is used there, and `kale-core` depends on
//! none of these crates.

mod candle;
mod chrono;
mod json;
mod ndarray;
mod polars;
mod portable;
pub mod safetensors;
