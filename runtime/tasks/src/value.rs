//! The values that pass between tasks, as recipes, receipts and events name them.

use kale_core::digest::Content;
use serde::{Deserialize, Serialize};

/// A value that a task loads or stores.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// Its name in the store.
    pub name: String,
    /// The variable's name in the notebook.
    pub variable: String,
    /// The step that loads or stores it.
    pub step: String,
    /// At which of the task's cells, counted from 0, that happens.
    pub position: usize,
    /// Its Rust type.
    pub type_name: String,
    /// A digest of that type, and of the notebook's definitions in it.
    pub shape: String,
}

/// A value in a run's part of the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    /// What it is.
    #[serde(flatten)]
    pub port: Port,
    /// Its size and hash.
    #[serde(flatten)]
    pub content: Content,
}
