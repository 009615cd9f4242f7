//! What a function that runs on every worker is given.

mod buckets;
mod checkpoint;
#[cfg(feature = "cuda")]
mod gpu;
mod gradients;
mod history;
mod optimizer;
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only a worker on a GPU has a route"))]
pub(crate) mod route;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::HashMap;
use std::path::PathBuf;

use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::{VarBuilder, VarMap};
use kale_collective::{Communicator, Reduction, Values};
use kale_core::value::Store;
use kale_jobs::Shelf;
use safetensors::View;
use sha2::{Digest, Sha256};

pub(crate) use self::checkpoint::Extras;
pub(crate) use self::gradients::Part;
pub(crate) use self::history::COUNTS;
pub use self::history::{Figures, Tally};
pub use self::optimizer::DistributedOptimizer;
use self::route::Route;
use crate::order::Settings;
use crate::stored::{from_bytes, to_bytes};
use crate::{Travels, failure, nn, variables};

/// One worker's view of its job, with Horovod's vocabulary.
///
/// The methods that take `&mut self` are collective: every worker must call the same ones in the same order, with
/// tensors of the same shape and type. Workers that do not are named in an error. Results carry no gradient.
pub struct Worker {
    communicator: Box<dyn Communicator>,
    device: Device,
    /// How tensors on that device are summed. A worker on the CPU needs none.
    route: Option<Route>,
    bucket_capacity: usize,
    pub(crate) settings: Settings,
    pub(crate) local_rank: usize,
    pub(crate) local_size: usize,
    pub(crate) attempt: usize,
    pub(crate) may_restart: bool,
    /// Absent only in tests.
    pub(crate) shelf: Option<Shelf>,
    pub(crate) history: Vec<Figures>,
    /// A collective call failed only because another worker had.
    pub(crate) lost_peer: bool,
    /// For each set of parameters, the order in which the large gradients were last ready.
    orders: HashMap<String, Vec<usize>>,
    /// Those that this process has written, the oldest first.
    checkpoint_files: Vec<PathBuf>,
}

impl Worker {
    pub(crate) fn new(communicator: Box<dyn Communicator>, settings: Settings) -> Self {
        nn::seed_dropout(settings.seed, communicator.rank() as u64, 0);
        nn::set_bf16(settings.bf16);
        Worker {
            local_rank: communicator.rank(),
            local_size: communicator.size(),
            communicator,
            device: Device::Cpu,
            route: None,
            bucket_capacity: buckets::CAPACITY,
            settings,
            attempt: 0,
            may_restart: false,
            shelf: None,
            history: Vec::new(),
            lost_peer: false,
            orders: HashMap::new(),
            checkpoint_files: Vec::new(),
        }
    }

    /// Whether it is on a device, where reading a number means waiting for all work before it.
    pub(crate) fn is_on_device(&self) -> bool {
        self.route.is_some()
    }

    /// This worker's number, from 0.
    pub fn rank(&self) -> usize {
        self.communicator.rank()
    }

    /// The number of workers.
    pub fn size(&self) -> usize {
        self.communicator.size()
    }

    /// This worker's number among those on the same machine or in the same pod.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// The number of workers on this machine or in this pod.
    pub fn local_size(&self) -> usize {
        self.local_size
    }

    /// How often the job's workers have been started again.
    pub fn restarts(&self) -> usize {
        self.attempt
    }

    /// The device that this worker computes on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The job's seed, which is the same on all workers.
    pub fn seed(&self) -> u64 {
        self.settings.seed
    }

    /// A builder that adds variables to `weights`, with the same starting values on every worker.
    pub fn var_builder(&self, weights: &VarMap) -> VarBuilder<'static> {
        nn::seeded_builder(weights, self.seed(), &self.device)
    }

    /// Returns once every worker has called it.
    pub fn barrier(&mut self) -> Result<()> {
        self.collective(|group| group.barrier())
    }

    /// Combines the workers' floating-point tensors element by element. All get the same bits.
    pub fn all_reduce(&mut self, tensor: &Tensor, reduction: Reduction) -> Result<Tensor> {
        self.reduce(&describe(tensor), tensor, reduction)
    }

    /// As [`Worker::all_reduce`] with no copy, for a contiguous `f32` tensor. All that shares its memory changes too.
    pub fn all_reduce_in_place(&mut self, tensor: &Tensor, reduction: Reduction) -> Result<()> {
        let what = describe(tensor);
        if !tensor.device().is_cpu() {
            let reduced = self.reduce(&what, tensor, reduction)?.flatten_all()?;
            return match tensor.is_contiguous() {
                true => tensor.detach().reshape(reduced.shape())?.slice_set(&reduced, 0, 0),
                false => Err(failure(format!("a contiguous tensor is needed, not {tensor:?}"))),
            };
        }
        nn::with_values_mut(tensor, |values| {
            self.collective(|group| group.all_reduce(&what, Values::F32(values), reduction))
        })?
    }

    /// The tensor that the worker `root` gave.
    pub fn broadcast(&mut self, tensor: &Tensor, root: usize) -> Result<Tensor> {
        self.copy_from(&describe(tensor), tensor, root)
    }

    /// The workers' tensors, joined in rank order along the first dimension, in which they may differ.
    pub fn all_gather(&mut self, tensor: &Tensor) -> Result<Tensor> {
        let mut shape = if tensor.rank() == 0 { vec![1] } else { tensor.dims().to_vec() };
        let what = format!("{:?} rows of shape {:?}", tensor.dtype(), &shape[1..]);
        let rows = self.gather_values(&what, &shape[0])?;
        shape[0] = rows.iter().sum();
        let bytes = self.collective(|group| group.all_gather(&what, &tensor.data()))?.concat();
        Tensor::from_raw_buffer(&bytes, tensor.dtype(), &shape, tensor.device())
    }

    /// Sets every variable to its value on the worker `root`. It serves for weights and for an optimiser's state.
    pub fn broadcast_variables(&mut self, variables: &VarMap, root: usize) -> Result<()> {
        variables::sorted(variables).iter().try_for_each(|(name, variable)| {
            variable.set(&self.copy_from(
                &format!("`{name}`, {}", describe(variable)),
                variable,
                root,
            )?)
        })
    }

    /// Every worker's `value`, of any type that can be stored, in rank order.
    pub fn all_gather_values<T: Store<Travels>>(&mut self, value: &T) -> Result<Vec<T>> {
        self.gather_values(std::any::type_name::<T>(), value)
    }

    /// Sets batch normalisation's running statistics to their means, since each worker has seen only its own examples.
    pub fn average_statistics(&mut self, weights: &VarMap) -> Result<()> {
        let all = variables::sorted(weights);
        for (name, statistic) in all.iter().filter(|(name, _)| variables::is_statistic(name)) {
            let mean = self.reduce(name, statistic, Reduction::Mean)?;
            // Training does not read them, so its loss would not show this.
            if crate::number(name, &mean.sum_all()?)?.is_nan() {
                return Err(failure(format!(
                    "`{name}` is NaN, so the model would give NaN outside training. Either the loss has been NaN, or \
                     candle-nn's batch normalisation was given one example: choose a batch size that leaves no worker \
                     with just one at the end of a pass"
                )));
            }
            statistic.set(&mean)?;
        }
        Ok(())
    }

    /// Checks that `weights` are the same on all workers, bit for bit. Returns each worker's checksum of them.
    pub fn check_identical(&mut self, weights: &VarMap) -> Result<Vec<String>> {
        let own =
            digest(&variables::sorted(weights), |hasher, variable| hasher.update(variable.data()));
        let checksums = self.gather_values("the weights' checksums", &own)?;
        match checksums.iter().position(|checksum| checksum != &checksums[0]) {
            None => Ok(checksums),
            Some(rank) => Err(failure(format!(
                "the weights of rank {rank} differ from those of rank 0. \
                 Something other than averaged gradients has changed them, or they did not start equal"
            ))),
        }
    }

    pub(crate) fn gather_values<T: Store<Travels>>(
        &mut self,
        what: &str,
        value: &T,
    ) -> Result<Vec<T>> {
        let own = to_bytes(value)?;
        let all = self.collective(|group| group.all_gather(what, &own))?;
        all.iter().map(|bytes| from_bytes(bytes)).collect()
    }

    pub(crate) fn reduce(
        &mut self,
        what: &str,
        tensor: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor> {
        let (shape, device) = (tensor.shape(), tensor.device());
        let route = self.route.clone().filter(|_| device.same_device(&self.device));
        // Only the ring promises a NaN for `Min` and `Max`.
        if let (Some(route @ Route::Direct(_)), DType::F32, Reduction::Sum | Reduction::Mean) =
            (route, tensor.dtype(), reduction)
            && tensor.elem_count() > 0
        {
            let values = buckets::flatten(std::slice::from_ref(tensor))?;
            let sum = self.sum_by(&route, &format!("{what}, for their {reduction:?}"), values)?;
            let count = if reduction == Reduction::Mean { self.size() } else { 1 };
            return (sum / count as f64)?.reshape(shape);
        }
        match tensor.dtype() {
            DType::F64 => {
                let mut values = nn::to_vec(tensor)?;
                self.collective(|group| {
                    group.all_reduce(what, Values::F64(&mut values), reduction)
                })?;
                Tensor::from_vec(values, shape, device)
            }
            dtype if dtype.is_float() => {
                let mut values = nn::to_vec(&tensor.to_dtype(DType::F32)?)?;
                self.collective(|group| {
                    group.all_reduce(what, Values::F32(&mut values), reduction)
                })?;
                Tensor::from_vec(values, shape, device)?.to_dtype(dtype)
            }
            dtype => Err(failure(format!(
                "all_reduce takes floating-point tensors, not {dtype:?}: convert with `to_dtype(DType::F64)`"
            ))),
        }
    }

    fn copy_from(&mut self, what: &str, tensor: &Tensor, root: usize) -> Result<Tensor> {
        let mut bytes = tensor.data().into_owned();
        self.collective(|group| group.broadcast(what, &mut bytes, root))?;
        Tensor::from_raw_buffer(&bytes, tensor.dtype(), tensor.dims(), tensor.device())
    }

    fn collective<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Communicator) -> kale_collective::Result<T>,
    ) -> Result<T> {
        let outcome = call(&mut *self.communicator);
        self.heed(outcome)
    }

    fn heed<T>(&mut self, outcome: kale_collective::Result<T>) -> Result<T> {
        outcome.inspect_err(|error| self.lost_peer = error.is_caused_by_peer()).map_err(failure)
    }
}

fn describe(tensor: &Tensor) -> String {
    format!("{:?} values of shape {:?}", tensor.dtype(), tensor.dims())
}

/// A short hash of the variables' names and shapes, and of whatever `more` adds for each.
fn digest(variables: &[(String, Var)], more: impl Fn(&mut Sha256, &Tensor)) -> String {
    let mut hasher = Sha256::new();
    for (name, variable) in variables {
        hasher.update(format!("{name}: {}\n", describe(variable)));
        more(&mut hasher, variable);
    }
    kale_core::digest::hex(&hasher.finalize()[..8])
}
