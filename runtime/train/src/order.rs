//! What a job's workers are told to do, and how each carries it out.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use candle_core::Result;
use kale_collective::{Meeting, Membership, Ring};
use kale_core::value::{Decoder, Encoder, Store};
use kale_jobs::WorkerError;

use crate::fit::{self, Calls, Recipe};
use crate::roles::{Work, find};
use crate::stored::{from_bytes, stored, to_bytes};
use crate::{Travels, Worker, failure};

/// Pods may start far apart, when one node has to be added or to pull an image.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A job's payload. A retried step finds its job again by these bytes, so nothing in them may vary by itself.
pub(crate) struct Order {
    pub settings: Settings,
    pub task: Task,
}

/// What both forms of job can be told.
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

pub(crate) enum Task {
    Fit(Box<(Calls, Recipe)>),
    Function(Call),
}

/// A function of the notebook, with its stored argument if it takes one.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) function: String,
    pub(crate) argument: Option<Vec<u8>>,
}

stored!(Order { settings, task });
stored!(Call { function, argument });
stored!(Settings {
    seed,
    bf16,
    timeout,
    checkpoints,
    checkpoints_kept,
    resume_from,
    model_name,
    model_version,
    model_tags
});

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

/// The whole life of a worker process. Returns the job's result, as a stored value.
pub fn work(place: kale_jobs::Worker) -> std::result::Result<Vec<u8>, WorkerError> {
    let order: Order = from_bytes(&place.payload).map_err(|error| blame(error, false))?;
    let meeting = match place.meeting {
        kale_jobs::Meeting::File(path) => Meeting::File(path),
        kale_jobs::Meeting::Address(address) => Meeting::Address(address),
    };
    let (rank, size, token, timeout) =
        (place.rank, place.size, place.token, order.settings.timeout);
    let member =
        Membership { rank, size, meeting, token, join_timeout: JOIN_TIMEOUT.max(timeout), timeout };
    let ring = Ring::join(&member).map_err(|error| blame(&error, error.is_caused_by_peer()))?;
    let mut worker = Worker::new(Box::new(ring), order.settings);
    (worker.local_rank, worker.local_size) = (place.local_rank, place.local_size);
    (worker.attempt, worker.may_restart) = (place.attempt, place.attempt < place.restarts);
    worker.shelf = Some(place.shelf);
    // Only a job on GPUs starts its workers in the CUDA build.
    #[cfg(feature = "cuda")]
    if place.uses_gpu {
        worker.use_gpu().map_err(|error| blame(error, worker.lost_peer))?;
    }
    order.task.run(&mut worker).map_err(|error| blame(error, worker.lost_peer))
}

fn blame(error: impl ToString, on_peer: bool) -> WorkerError {
    let mut message = error.to_string();
    if let Some(advice) = kale_core::gpu::advice(&message) {
        message = format!("{message}\n{advice}");
    }
    if on_peer { WorkerError::Peer(message) } else { WorkerError::Own(message) }
}

impl Task {
    fn run(&self, worker: &mut Worker) -> Result<Vec<u8>> {
        match self {
            Task::Function(call) => {
                call.with(|function: &Work, argument| function(worker, argument))
            }
            Task::Fit(task) => to_bytes(&fit::run(worker, &task.0, &task.1)?),
        }
    }
}

impl Call {
    /// Finds the function in the role `R`, and has `invoke` call it.
    pub fn with<R: 'static, T>(&self, invoke: impl FnOnce(&R, &[u8]) -> Result<T>) -> Result<T> {
        invoke(find(&self.function)?, self.argument.as_deref().unwrap_or_default())
            .map_err(|error| failure(format!("`{}` failed: {error}", self.function)))
    }
}
