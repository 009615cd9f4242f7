//! What a function that runs on every worker is given.

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::{VarBuilder, VarMap};
use kale_collective::{Communicator, Reduction, Values};
use safetensors::View;
use sha2::{Digest, Sha256};

use crate::{failure, nn, variables};

/// One worker's view of its job, with Horovod's vocabulary.
///
/// The methods that take `&mut self` are collective: every worker must call the same ones in the same order, with
/// tensors of the same shape and type. Workers that do not are named in an error. Results carry no gradient.
pub struct Worker {
    communicator: Box<dyn Communicator>,
    local_rank: usize,
    seed: u64,
    device: Device,
    /// A collective call failed only because another worker had.
    pub(crate) lost_peer: bool,
}

impl Worker {
    pub(crate) fn new(communicator: Box<dyn Communicator>, local_rank: usize, seed: u64) -> Self {
        Worker { communicator, local_rank, seed, device: Device::Cpu, lost_peer: false }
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

    /// The device that this worker computes on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The job's seed, which is the same on all workers.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// A builder that adds variables to `weights`, with the same starting values on every worker.
    pub fn var_builder(&self, weights: &VarMap) -> VarBuilder<'static> {
        nn::seeded_builder(weights, self.seed, &self.device)
    }

    /// Returns once every worker has called it.
    pub fn barrier(&mut self) -> Result<()> {
        self.collective(|group| group.barrier())
    }

    /// Combines the workers' floating-point tensors element by element. All get the same bits.
    pub fn all_reduce(&mut self, tensor: &Tensor, reduction: Reduction) -> Result<Tensor> {
        self.reduce(&describe(tensor), tensor, reduction)
    }

    /// The tensor that the worker `root` gave.
    pub fn broadcast(&mut self, tensor: &Tensor, root: usize) -> Result<Tensor> {
        self.copy_from(&describe(tensor), tensor, root)
    }

    /// The workers' tensors, joined in rank order along the first dimension, in which they may differ.
    pub fn all_gather(&mut self, tensor: &Tensor) -> Result<Tensor> {
        let mut shape = if tensor.rank() == 0 { vec![1] } else { tensor.dims().to_vec() };
        let what = format!("{:?} rows of shape {:?}", tensor.dtype(), &shape[1..]);
        let rows = self.gather_counts(&what, shape[0])?;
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

    /// Replaces the gradient of each of `weights` with its mean over all workers.
    ///
    /// A parameter that has no gradient is an error that names it.
    pub fn average_gradients(&mut self, weights: &VarMap, gradients: &mut GradStore) -> Result<()> {
        let parameters = variables::parameters(weights)?;
        let needs_f64 = parameters.iter().any(|(_, parameter)| parameter.dtype() == DType::F64);
        let dtype = if needs_f64 { DType::F64 } else { DType::F32 };
        let flat = variables::gradients_of(&parameters, gradients)?
            .iter()
            .map(|gradient| gradient.flatten_all()?.to_dtype(dtype))
            .collect::<Result<Vec<_>>>()?;
        let what = format!("the gradients of the parameters {}", digest(&parameters, |_, _| {}));
        let mean = self.reduce(&what, &Tensor::cat(&flat, 0)?, Reduction::Mean)?;
        let mut start = 0;
        for (_, parameter) in &parameters {
            let own = mean.narrow(0, start, parameter.elem_count())?;
            gradients
                .insert(parameter, own.reshape(parameter.shape())?.to_dtype(parameter.dtype())?);
            start += parameter.elem_count();
        }
        Ok(())
    }

    /// Checks that `weights` are the same on all workers, bit for bit. Returns each worker's checksum of them.
    pub fn check_identical(&mut self, weights: &VarMap) -> Result<Vec<String>> {
        let own =
            digest(&variables::sorted(weights), |hasher, variable| hasher.update(variable.data()));
        let gathered =
            self.collective(|group| group.all_gather("the weights' checksums", own.as_bytes()))?;
        let checksums: Vec<String> =
            gathered.iter().map(|bytes| String::from_utf8_lossy(bytes).into()).collect();
        match checksums.iter().position(|checksum| checksum != &checksums[0]) {
            None => Ok(checksums),
            Some(rank) => Err(failure(format!(
                "the weights of rank {rank} differ from those of rank 0. \
                 Something other than averaged gradients has changed them, or they did not start equal"
            ))),
        }
    }

    /// Every worker's `count`, in rank order.
    pub(crate) fn gather_counts(&mut self, what: &str, count: usize) -> Result<Vec<usize>> {
        let mut counts = vec![0.0; self.size()];
        counts[self.rank()] = count as f64;
        self.collective(|group| group.all_reduce(what, Values::F64(&mut counts), Reduction::Sum))?;
        Ok(counts.into_iter().map(|count| count as usize).collect())
    }

    pub(crate) fn reduce(
        &mut self,
        what: &str,
        tensor: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor> {
        let (shape, device) = (tensor.shape(), tensor.device());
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
        call(&mut *self.communicator)
            .inspect_err(|error| self.lost_peer = error.is_caused_by_peer())
            .map_err(failure)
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
    hasher.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::Duration;

    use kale_collective::{Meeting, Membership, Ring};

    use super::*;

    /// Runs `body` on a thread for each rank, over a real ring.
    pub(crate) fn on_workers<T: Send>(
        size: usize,
        body: impl Fn(&mut Worker) -> Result<T> + Sync,
    ) -> Vec<Result<T>> {
        let folder = tempfile::tempdir().unwrap();
        let run = |rank| {
            let (meeting, timeout) =
                (Meeting::File(folder.path().join("address")), Duration::from_secs(120));
            let member = Membership {
                rank,
                size,
                meeting,
                token: "job".into(),
                join_timeout: timeout,
                timeout,
            };
            body(&mut Worker::new(Box::new(Ring::join(&member).unwrap()), rank, 0))
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    #[test]
    fn tensors_are_reduced_broadcast_and_gathered() -> Result<()> {
        let results = on_workers(3, |worker| {
            let rank = worker.rank();
            let own =
                (Tensor::new(&[[0f32, 1.], [2., 3.]], worker.device())? + rank as f64)?.t()?;
            assert_eq!(
                worker.all_reduce(&own, Reduction::Sum)?.to_vec2::<f32>()?,
                [[3., 9.], [6., 12.]]
            );
            assert_eq!(worker.broadcast(&own, 2)?.to_vec2::<f32>()?, [[2., 4.], [3., 5.]]);
            assert_eq!(
                worker.all_gather(&own.narrow(0, 0, rank)?)?.to_vec2::<f32>()?,
                [[1., 3.], [2., 4.], [3., 5.]]
            );
            assert_eq!(
                worker.all_gather(&Tensor::new(rank as u32, worker.device())?)?.to_vec1::<u32>()?,
                [0, 1, 2]
            );
            Ok(())
        });
        results.into_iter().collect()
    }

    #[test]
    fn shapes_must_agree_even_when_sizes_do() {
        for result in on_workers(2, |worker| {
            let shape = [(2, 3), (3, 2)][worker.rank()];
            worker.all_reduce(&Tensor::zeros(shape, DType::F32, worker.device())?, Reduction::Sum)
        }) {
            let error = result.unwrap_err().to_string();
            assert!(
                error.contains("rank 1 called all_reduce(Sum) of F32 values of shape [3, 2]"),
                "{error}"
            );
        }
    }

    #[test]
    fn different_weights_are_noticed_and_a_broadcast_mends_them() -> Result<()> {
        let results = on_workers(2, |worker| {
            let weights = VarMap::new();
            let weight = worker.var_builder(&weights).get_with_hints(
                3,
                "w",
                candle_nn::Init::Const(worker.rank() as f64),
            )?;
            assert!(
                worker
                    .check_identical(&weights)
                    .unwrap_err()
                    .to_string()
                    .contains("weights of rank 1 differ")
            );
            worker.broadcast_variables(&weights, 1)?;
            assert_eq!(weight.to_vec1::<f32>()?, [1.; 3]);
            assert_eq!(worker.check_identical(&weights)?.len(), 2);
            Ok(())
        });
        results.into_iter().collect()
    }
}
