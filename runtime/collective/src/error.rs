use std::time::Duration;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

/// Why a group could not form, or a collective operation failed. Rank 0 sends its diagnosis to the
/// other ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// The group did not form.
    #[error("the workers could not meet: {0}")]
    Rendezvous(String),

    /// A rank closed its connection.
    #[error("rank {rank} ended while the others were in {call}; its own log says why")]
    Gone {
        rank: usize,
        /// The call that the other ranks were in.
        call: String,
    },

    /// Ranks are connected but did not answer in time.
    #[error("{} did not take part in {call} within {timeout:?}: stalled, or cut off", name_ranks(.ranks))]
    Stalled {
        ranks: Vec<usize>,
        /// The call that the other ranks were in.
        call: String,
        /// How long the other ranks waited.
        timeout: Duration,
    },

    /// All ranks answer rank 0, but data did not pass between some of them.
    #[error("all ranks are alive, but the network between them failed: {0}")]
    Link(String),

    /// The ranks made different calls.
    #[error("every rank must make the same collective calls in the same order, but {0}")]
    Mismatch(String),

    /// A call named a rank that does not exist.
    #[error("there is no rank {rank} among {size} workers; ranks count from 0")]
    NoSuchRank {
        rank: usize,
        /// The number of workers.
        size: usize,
    },
}

impl Error {
    /// Whether this error only results from another rank's exit, whose own error should be shown.
    pub fn is_caused_by_peer(&self) -> bool {
        matches!(self, Error::Gone { .. })
    }
}

/// "rank 1" or "ranks 1, 2".
pub(crate) fn name_ranks(ranks: &[usize]) -> String {
    let numbers: Vec<String> = ranks.iter().map(usize::to_string).collect();
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, numbers.join(", "))
}
