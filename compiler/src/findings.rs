//! The results that `build` passes to `schedule`, and keeps in its cache.

use std::collections::BTreeSet;

use kale_core::program::Description;
use serde::{Deserialize, Serialize};

use crate::reach::Reaches;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub description: Description,
    /// The variables that a cell has moved, according to rustc's errors.
    pub moved: BTreeSet<usize>,
    pub reaches: Reaches,
    /// The output of `rustc -V`.
    pub compiler: String,
}
