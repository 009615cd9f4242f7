//! The values that pass between tasks, as described in fingerprints, cache entries and events.

use serde::{Deserialize, Serialize};

use crate::digest::Content;

/// A value that a task loads or stores.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// The value's name in the store.
    pub name: String,
    /// The variable's name in the notebook.
    pub variable: String,
    /// The step that loads or stores the value.
    pub step: String,
    /// The index, from 0, of the task's cell at which the value is loaded or stored.
    pub position: usize,
    pub type_name: String,
    /// A digest of the type, and of the notebook's definitions within the type.
    pub shape: String,
}

/// A value in a run's part of the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredValue {
    #[serde(flatten)]
    pub port: Port,
    #[serde(flatten)]
    pub content: Content,
}
