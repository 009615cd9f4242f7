//! What `build` hands to `schedule`, and keeps in its cache.

use std::collections::BTreeSet;

use kale_core::program::Description;
use serde::{Deserialize, Serialize};

use crate::reach::Reaches;

/// What a build has found out about a notebook.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub description: Description,
    /// The variables that are moved before a cell binds their name anew.
    pub moved: BTreeSet<usize>,
    pub reaches: Reaches,
    /// What `rustc -V` said.
    pub compiler: String,
}
