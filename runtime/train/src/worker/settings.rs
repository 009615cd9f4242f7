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
    pub checkpoints: Option<PathBuf>,
    pub checkpoints_kept: usize,
    pub resume_from: Option<PathBuf>,
    pub model_name: Option<String>,
    pub model_version: Option<String>,
    pub model_tags: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            seed: 0,
            bf16: false,
            timeout: Duration::from_secs(600),
            checkpoints: None,
            checkpoints_kept: 5,
            resume_from: None,
            model_name: None,
            model_version: None,
            model_tags: BTreeMap::new(),
        }
    }
}
