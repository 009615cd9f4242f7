//! The report that a supervisor writes to the store.

use kale_core::now_millis;
use serde::{Deserialize, Serialize};

/// How and when one host ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub ending: Ending,
    /// In milliseconds since 1970.
    pub at: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Succeeded,
    /// A worker failed with an error of its own.
    Failed {
        rank: usize,
        cause: String,
    },
    /// A worker lost a peer, or the host was terminated. The cause may be another host's failure.
    Interrupted {
        rank: usize,
        cause: String,
    },
    /// The whole job has to stop.
    Stopped(String),
}

impl Report {
    pub fn now(ending: Ending) -> Report {
        Report { ending, at: now_millis() }
    }
}
