//! The task and the settings that are sent to a job's workers.

use std::io;

use kale_core::value::{Decoder, Encoder, Store};

use crate::Travels;
use crate::fit::{Calls, TrainingConfig};
use crate::roles::Call;
use crate::stored::stored;
use crate::worker::Settings;

/// A job's payload. A retried step finds its job again by these bytes, so they must be
/// deterministic.
pub(crate) struct JobPayload {
    pub settings: Settings,
    pub task: Task,
}

pub(crate) enum Task {
    Fit(Box<(Calls, TrainingConfig)>),
    Function(Call),
}

stored!(JobPayload { settings, task });

impl Store<Travels> for Task {
    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        match self {
            Task::Fit(fit) => out.count(0).and_then(|()| fit.save(out)),
            Task::Function(call) => out.count(1).and_then(|()| call.save(out)),
        }
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        match input.count()? {
            0 => Store::load(input).map(Task::Fit),
            _ => Store::load(input).map(Task::Function),
        }
    }
}
