//! What a job's workers are told to do, and how each carries it out.

use std::time::Duration;

use candle_core::Result;
use kale_collective::{Meeting, Membership, Ring};
use kale_jobs::WorkerError;

use crate::fit::{Recipe, fit};
use crate::roles::{CreateModel, LoadData, Work, find, from_bytes, to_bytes};
use crate::{Worker, failure};

/// Pods may start far apart, when one node has to be added or to pull an image.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A job's payload. A retried step finds its job again by these bytes, so nothing in them may vary by itself.
pub(crate) struct Order {
    pub(crate) seed: u64,
    pub(crate) timeout: Duration,
    pub(crate) task: Task,
}

pub(crate) enum Task {
    Fit { model: Call, data: Call, recipe: Recipe },
    Function(Call),
}

/// A function of the notebook, with its stored argument if it takes one.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) function: String,
    pub(crate) argument: Option<Vec<u8>>,
}

kale_core::__store_as!([M] M; Call as (String, Option<Vec<u8>>),
    |call| (call.function.clone(), call.argument.clone()),
    |(function, argument)| Some(Call { function, argument }));

kale_core::__store_as!([M] M; Order as (u64, Duration, Call, Option<(Call, Recipe)>),
|order| match &order.task {
    Task::Fit { model, data, recipe } => (order.seed, order.timeout, model.clone(), Some((data.clone(), *recipe))),
    Task::Function(call) => (order.seed, order.timeout, call.clone(), None),
},
|(seed, timeout, call, fit)| match fit {
    Some((data, recipe)) => Some(Order { seed, timeout, task: Task::Fit { model: call, data, recipe } }),
    None => Some(Order { seed, timeout, task: Task::Function(call) }),
});

/// The whole life of a worker process. Returns the job's result, as a stored value.
pub fn work(place: kale_jobs::Worker) -> std::result::Result<Vec<u8>, WorkerError> {
    let order: Order = from_bytes(&place.payload).map_err(|error| blame(error, false))?;
    let meeting = match place.meeting {
        kale_jobs::Meeting::File(path) => Meeting::File(path),
        kale_jobs::Meeting::Address(address) => Meeting::Address(address),
    };
    let (rank, size, token, timeout) = (place.rank, place.size, place.token, order.timeout);
    let member =
        Membership { rank, size, meeting, token, join_timeout: JOIN_TIMEOUT.max(timeout), timeout };
    let ring = Ring::join(&member).map_err(|error| blame(&error, error.is_caused_by_peer()))?;
    let mut worker = Worker::new(Box::new(ring), place.local_rank, order.seed);
    order.task.run(&mut worker).map_err(|error| blame(error, worker.lost_peer))
}

fn blame(error: impl ToString, on_peer: bool) -> WorkerError {
    if on_peer { WorkerError::Peer(error.to_string()) } else { WorkerError::Own(error.to_string()) }
}

impl Task {
    fn run(&self, worker: &mut Worker) -> Result<Vec<u8>> {
        match self {
            Task::Function(call) => {
                call.with(|function: &Work, argument| function(worker, argument))
            }
            Task::Fit { model, data, recipe } => {
                let examples = data.with(|function: &LoadData, argument| function(argument))?;
                let create = |builder| {
                    model.with(|function: &CreateModel, argument| function(builder, argument))
                };
                to_bytes(&fit(worker, *recipe, create, examples)?)
            }
        }
    }
}

impl Call {
    /// Finds the function in the role `R`, and has `invoke` call it.
    fn with<R: 'static, T>(&self, invoke: impl FnOnce(&R, &[u8]) -> Result<T>) -> Result<T> {
        invoke(find(&self.function)?, self.argument.as_deref().unwrap_or_default())
            .map_err(|error| failure(format!("`{}` failed: {error}", self.function)))
    }
}
