//! The task and the settings that are sent to a job's workers.

use kale_macros::RuntimeStore;

use crate::fit::{Calls, TrainingConfig};
use crate::roles::Call;
use crate::worker::Settings;

/// A job's payload. A retried step finds its job again by these bytes, so they must be
/// deterministic.
#[derive(RuntimeStore)]
pub(crate) struct JobPayload {
    pub settings: Settings,
    pub task: Task,
}

#[derive(RuntimeStore)]
pub(crate) enum Task {
    Fit(Box<(Calls, TrainingConfig)>),
    Function(Call),
}
