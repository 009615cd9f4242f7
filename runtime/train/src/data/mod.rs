//! Examples to train on: tensors in memory, or a stream of batches.

mod feed;
mod sampler;

use std::fmt::{self, Display};
use std::sync::Arc;

use candle_core::{Result, Tensor};

pub(crate) use self::feed::Feed;
pub use self::sampler::Sampler;
use crate::failure;

/// Inputs and their targets, with one row for each example.
pub(crate) type Batch = (Tensor, Tensor);
type Batches = Box<dyn Iterator<Item = Result<Batch>>>;
type Open = Arc<dyn Fn(Pass) -> Result<Batches> + Send + Sync>;
type Change = Arc<dyn Fn(Tensor, Tensor) -> Result<Batch> + Send + Sync>;

/// Training data, which a loading function can return instead of two tensors. A clone shares the
/// examples.
#[derive(Clone)]
pub struct Data {
    source: Source,
    changes: Vec<Change>,
}

#[derive(Clone)]
enum Source {
    Tensors(Batch),
    Stream { open: Open, is_sharded: bool },
}

/// The parameters that a stream receives each time it is opened.
///
/// A restart reopens the stream and skips the completed batches, so the same `Pass` must give the
/// same batches.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pass {
    /// The number of earlier passes.
    pub number: usize,
    /// Which shard to read, from 0.
    pub rank: usize,
    /// The number of shards.
    pub size: usize,
    /// The job's batch size. Batches of any other size are used unchanged.
    pub batch_size: usize,
    /// A seed for shuffling. It is derived from the job's seed and `number`, and is the same on all
    /// workers.
    pub seed: u64,
}

impl Data {
    /// Examples in memory. The first dimension of both tensors indexes the examples.
    pub fn new(inputs: Tensor, targets: Tensor) -> Result<Data> {
        let batch = (inputs.detach().contiguous()?, targets.detach().contiguous()?);
        if !(1..=u32::MAX as usize).contains(&count(&batch)?) {
            return Err(failure(format!(
                "there must be 1 to {} examples, but the inputs have the shape {:?}",
                u32::MAX,
                inputs.dims()
            )));
        }
        Ok(Data { source: Source::Tensors(batch), changes: Vec::new() })
    }

    /// A stream of batches, a few of which are prefetched on another thread. Each of the n workers
    /// reads all batches, and keeps every n-th.
    pub fn stream<I, E>(open: impl Fn(Pass) -> Result<I> + Send + Sync + 'static) -> Data
    where
        I: IntoIterator<Item = std::result::Result<(Tensor, Tensor), E>, IntoIter: 'static>,
        E: Display + 'static,
    {
        Data::of_stream(open, false)
    }

    /// As [`Data::stream`], but `open` returns only the shard of `pass.rank`. The shards may differ
    /// in length.
    pub fn sharded_stream<I, E>(open: impl Fn(Pass) -> Result<I> + Send + Sync + 'static) -> Data
    where
        I: IntoIterator<Item = std::result::Result<(Tensor, Tensor), E>, IntoIter: 'static>,
        E: Display + 'static,
    {
        Data::of_stream(open, true)
    }

    fn of_stream<I, E>(
        open: impl Fn(Pass) -> Result<I> + Send + Sync + 'static,
        is_sharded: bool,
    ) -> Data
    where
        I: IntoIterator<Item = std::result::Result<Batch, E>, IntoIter: 'static>,
        E: Display + 'static,
    {
        let open: Open = Arc::new(move |pass| {
            Ok(Box::new(open(pass)?.into_iter().map(|batch| batch.map_err(failure))))
        });
        Data { source: Source::Stream { open, is_sharded }, changes: Vec::new() }
    }

    /// Applies `change` to each batch, so that examples can be stored in a more compact form than
    /// the model takes.
    pub fn map(
        mut self,
        change: impl Fn(Tensor, Tensor) -> Result<(Tensor, Tensor)> + Send + Sync + 'static,
    ) -> Data {
        self.changes.push(Arc::new(change));
        self
    }

    /// The number of examples. Fails for a stream.
    pub fn count(&self) -> Result<usize> {
        count(self.tensors()?)
    }

    /// The inputs and targets at `indices`. Fails for a stream.
    pub fn batch(&self, indices: &[u32]) -> Result<(Tensor, Tensor)> {
        let (inputs, targets) = self.tensors()?;
        let rows = |all: &Tensor| all.index_select(&Tensor::new(indices, all.device())?, 0);
        self.change((rows(inputs)?, rows(targets)?))
    }

    fn tensors(&self) -> Result<&Batch> {
        match &self.source {
            Source::Tensors(batch) => Ok(batch),
            Source::Stream { .. } => Err(failure("a stream can only be read in its own order")),
        }
    }

    fn change(&self, batch: Batch) -> Result<Batch> {
        let batch =
            self.changes.iter().try_fold(batch, |batch, change| change(batch.0, batch.1))?;
        count(&batch).map(|_| batch)
    }
}

fn count((inputs, targets): &Batch) -> Result<usize> {
    match (inputs.dims(), targets.dims()) {
        ([rows, ..], [target_rows, ..]) if rows == target_rows => Ok(*rows),
        (inputs, targets) => Err(failure(format!(
            "inputs of shape (n, …) need targets of shape (n, …), but the shapes are {inputs:?} and {targets:?}"
        ))),
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Tensors((inputs, targets)) => {
                write!(f, "Data(inputs {:?}, targets {:?})", inputs.dims(), targets.dims())
            }
            Source::Stream { .. } => f.write_str("Data(a stream)"),
        }
    }
}

/// What a function that loads data returns: inputs and targets, or [`Data`].
pub trait IntoData {
    /// Checks the shapes.
    fn into_data(self) -> Result<Data>;
}

impl IntoData for Data {
    fn into_data(self) -> Result<Data> {
        Ok(self)
    }
}

impl IntoData for (Tensor, Tensor) {
    fn into_data(self) -> Result<Data> {
        Data::new(self.0, self.1)
    }
}
