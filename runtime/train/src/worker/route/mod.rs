//! How tensors on a GPU are summed: through NCCL, or through the host and the ring.
//!
//! NCCL would wait indefinitely for a lost peer. Each NCCL call therefore runs on its own thread,
//! while the ranks exchange their status over the ring. If a rank has died or stalled, the ring's
//! error names that rank, and the communicator is aborted.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use candle_core::{DType, Result, Tensor};
use kale_collective::{Communicator, Error, Reduction, Values};
use kale_nn::{to_vec, with_values_mut};

use super::Worker;
use crate::failure;

/// The heartbeat interval of ranks that are waiting for NCCL.
const HEARTBEAT: Duration = Duration::from_millis(200);
/// How long to wait for an abort. The process is about to exit in any case.
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

/// The part of NCCL that a worker needs to form a group.
pub(crate) trait Library: Send + 'static {
    /// Creates the rendezvous id of a new group.
    fn new_id(&self) -> Result<Vec<u8>>;

    /// Blocks, with no timeout, until all ranks have joined.
    fn join(&self, id: &[u8], rank: usize, size: usize) -> Result<Arc<dyn Link>>;
}

/// One rank's communicator in an NCCL group.
pub(crate) trait Link: Send + Sync {
    /// Sums a contiguous `f32` tensor in place. Blocks until all ranks have taken part or
    /// [`Link::abort`] is called.
    fn sum(&self, values: &Tensor) -> Result<()>;

    fn abort(&self);
}

#[derive(Clone)]
pub(crate) enum Route {
    ThroughHost,
    Direct(Arc<dyn Link>),
}

impl Worker {
    /// Chooses the route together with the other workers. Returns a log message about the route,
    /// unless this is the only worker. `gpu` is the unique id of this worker's GPU, and an error in
    /// `library` says why NCCL is unavailable.
    pub(crate) fn choose_route(
        &mut self,
        gpu: &str,
        library: std::result::Result<impl Library, String>,
    ) -> Result<Option<String>> {
        let own = (gpu.to_owned(), library.as_ref().err().cloned());
        let all = self.gather_values("the workers' GPUs", &own)?;
        self.route = Some(Route::ThroughHost);
        let library = match (blocker(&all), library) {
            _ if all.len() == 1 => return Ok(None),
            (Some(why), _) | (None, Err(why)) => {
                return Ok(Some(format!("note: {why}, so gradients travel through the host")));
            }
            (None, Ok(library)) => library,
        };
        let (rank, size, timeout) = (self.rank(), self.size(), self.settings.timeout);
        let id = if rank == 0 { library.new_id() } else { Ok(Vec::new()) };
        let id = id.map_err(|error| failure(format!("NCCL cannot start: {error}; {WAY_OUT}")))?;
        let id = self.gather_values("NCCL's id", &id)?.swap_remove(0);
        let join = move || library.join(&id, rank, size);
        let link = self.collective(|group| watch(group, "NCCL's start", timeout, join))?;
        self.route = Some(Route::Direct(link));
        Ok(Some("gradients travel through NCCL".into()))
    }
}

const WAY_OUT: &str = "NCCL_DEBUG=INFO shows more, and KALE_NCCL=off trains without NCCL";

/// Why the workers cannot use NCCL, given each worker's GPU id and any error from loading NCCL.
fn blocker(workers: &[(String, Option<String>)]) -> Option<String> {
    let mut ranks = workers.iter().enumerate();
    let sharing = ranks.clone().find_map(|(rank, (gpu, _))| {
        let first = workers[..rank].iter().position(|(other, _)| other == gpu)?;
        Some(format!(
            "there are fewer GPUs than workers, and ranks {first} and {rank} share one, \
             which NCCL refuses"
        ))
    });
    sharing.or_else(|| {
        ranks.find_map(|(rank, (_, why))| Some(format!("on rank {rank}, {}", why.as_ref()?)))
    })
}

/// The sum over all workers of `values`, a flat `f32` or `f64` tensor that may be overwritten. The
/// inner error comes from the communicator.
pub(super) fn sum(
    route: Option<&Route>,
    group: &mut dyn Communicator,
    what: &str,
    values: Tensor,
    timeout: Duration,
) -> Result<kale_collective::Result<Tensor>> {
    let outcome = match (route, values.dtype()) {
        (None, DType::F32) => with_values_mut(&values, |values| {
            group.all_reduce(what, Values::F32(values), Reduction::Sum)
        })?,
        (Some(Route::Direct(link)), DType::F32) => {
            sum_directly(link, group, what, &values, timeout)
        }
        _ => return through_host(group, what, &values, Reduction::Sum),
    };
    Ok(outcome.map(|()| values))
}

/// Reduces a copy of a floating-point `tensor` over the ring, in at least `f32` precision. The
/// inner error comes from the communicator.
pub(super) fn through_host(
    group: &mut dyn Communicator,
    what: &str,
    tensor: &Tensor,
    reduction: Reduction,
) -> Result<kale_collective::Result<Tensor>> {
    let (shape, device) = (tensor.shape(), tensor.device());
    let (outcome, reduced) = if tensor.dtype() == DType::F64 {
        let mut numbers = to_vec(tensor)?;
        let outcome = group.all_reduce(what, Values::F64(&mut numbers), reduction);
        (outcome, Tensor::from_vec(numbers, shape, device)?)
    } else {
        let mut numbers = to_vec(&tensor.to_dtype(DType::F32)?)?;
        let outcome = group.all_reduce(what, Values::F32(&mut numbers), reduction);
        (outcome, Tensor::from_vec(numbers, shape, device)?.to_dtype(tensor.dtype())?)
    };
    Ok(outcome.map(|()| reduced))
}

fn sum_directly(
    link: &Arc<dyn Link>,
    group: &mut dyn Communicator,
    what: &str,
    values: &Tensor,
    timeout: Duration,
) -> kale_collective::Result<()> {
    let what = &format!("NCCL's sum of {what} ({} numbers)", values.elem_count());
    let (own, values) = (link.clone(), values.clone());
    // NCCL does not check that the ranks make the same call, so check that over the ring first.
    let agreed = group.all_gather(what, &[]);
    agreed.and_then(|_| watch(group, what, timeout, move || own.sum(&values))).inspect_err(|_| {
        let link = link.clone();
        let _ = apart(move || link.abort()).recv_timeout(ABORT_TIMEOUT);
    })
}

/// Runs `work` on a detached thread.
fn apart<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> mpsc::Receiver<T> {
    let (sender, outcome) = mpsc::channel();
    thread::spawn(move || drop(sender.send(work())));
    outcome
}

/// Returns the result of `work`, once it has succeeded on every rank.
fn watch<T: Send + 'static>(
    group: &mut dyn Communicator,
    what: &str,
    timeout: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> kale_collective::Result<T> {
    // Any other status is an error message.
    const BUSY: &[u8] = &[0];
    const DONE: &[u8] = &[1];
    let (began, outcome, mut done) = (Instant::now(), apart(work), None);
    loop {
        let news = done.take().map_or_else(|| outcome.recv_timeout(HEARTBEAT.min(timeout / 4)), Ok);
        let word = match &news {
            Ok(Ok(_)) => DONE.into(),
            Ok(Err(error)) => error.to_string().into_bytes(),
            Err(RecvTimeoutError::Timeout) if began.elapsed() < timeout => BUSY.into(),
            Err(RecvTimeoutError::Timeout) => format!("no end within {timeout:?}").into_bytes(),
            Err(RecvTimeoutError::Disconnected) => b"a panic".into(),
        };
        let words = group.all_gather(what, &word)?;
        if let Some(rank) = words.iter().position(|word| word != BUSY && word != DONE) {
            let cause = String::from_utf8_lossy(&words[rank]);
            return Err(Error::Link(format!("rank {rank} in {what}: {cause}; {WAY_OUT}")));
        }
        match news {
            Ok(Ok(value)) if words.iter().all(|word| word == DONE) => return Ok(value),
            news => done = news.ok(),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
