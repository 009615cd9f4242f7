//! The builder's settings for a worker, which apply to both kinds of job.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use kale_macros::RuntimeStore;

#[derive(RuntimeStore)]
pub(crate) struct Settings {
    pub seed: u64,
    pub bf16: bool,
    pub timeout: Duration,
    /// Only `distribute` can shard its optimiser.
    pub shards_optimizer: bool,
    pub checkpoints: Option<PathBuf>,
    pub checkpoints_kept: usize,
    pub resume_from: Option<PathBuf>,
    pub model_name: Option<String>,
    pub model_version: Option<String>,
    pub model_tags: BTreeMap<String, String>,
}

impl Settings {
    /// The settings that affect the trained weights, serialised.
    pub fn of_result(&self) -> candle_core::Result<Vec<u8>> {
        crate::stored::to_bytes(&(self.seed, self.bf16, self.resume_from.clone()))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            seed: 0,
            bf16: false,
            timeout: Duration::from_secs(600),
            shards_optimizer: false,
            checkpoints: None,
            checkpoints_kept: 5,
            resume_from: None,
            model_name: None,
            model_version: None,
            model_tags: BTreeMap::new(),
        }
    }
}
