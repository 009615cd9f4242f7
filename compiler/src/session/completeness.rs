//! Whether the code typed into a console is complete.

use crate::notebook::Cell;
use crate::syntax::{self, with_deep_stack};

/// Whether a console should run what has been typed, or wait for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// The code parses.
    Complete,
    /// The code ends prematurely.
    Incomplete,
    /// No further input could fix the code.
    Invalid,
}

/// Checks Rust code that has no evcxr commands above it.
pub fn completeness(code: &str) -> Completeness {
    let cell = Cell::new(1, true, code, Vec::new());
    let Some(error) = with_deep_stack(|| syntax::parse(&cell, 0).err()) else {
        return Completeness::Complete;
    };
    let is_at_end = error.labels.first().is_some_and(|(span, _)| span.bytes.is_empty());
    match is_at_end || error.message.contains("is never closed") {
        true => Completeness::Incomplete,
        false => Completeness::Invalid,
    }
}
