//! Labelled examples, and the order in which the workers go through them.

use candle_core::{DType, Result, Tensor};
use rand::seq::SliceRandom;

use crate::failure;
use crate::random::generator;

/// Inputs, with a class for each.
pub(crate) struct Examples {
    inputs: Tensor,
    labels: Tensor,
    /// One more than the highest label.
    pub(crate) classes: usize,
}

impl Examples {
    pub(crate) fn new(inputs: Tensor, labels: Tensor) -> Result<Self> {
        let count = inputs.dims().first().copied().unwrap_or(0);
        if labels.dims() != [count] || !(1..=u32::MAX as usize).contains(&count) {
            return Err(failure(format!(
                "inputs of shape (n, …) need labels of shape (n,), with n from 1 to {}, but the shapes are {:?} and {:?}",
                u32::MAX,
                inputs.dims(),
                labels.dims()
            )));
        }
        if !labels.dtype().is_int() {
            return Err(failure(format!(
                "labels must be class numbers of an integer type, not {:?}. Convert them with `to_dtype`, \
                 or write the loop for another kind of target with `distribute_fn`",
                labels.dtype()
            )));
        }
        let wide = labels.to_dtype(DType::I64)?;
        let (lowest, highest) =
            (wide.min(0)?.to_scalar::<i64>()?, wide.max(0)?.to_scalar::<i64>()?);
        if lowest < 0 || highest >= i64::from(u32::MAX) {
            return Err(failure(format!(
                "labels number the classes from 0, but they run from {lowest} to {highest}"
            )));
        }
        let (inputs, labels) =
            (inputs.detach().contiguous()?, wide.to_dtype(DType::U32)?.contiguous()?);
        Ok(Examples { inputs, labels, classes: highest as usize + 1 })
    }

    pub(crate) fn len(&self) -> usize {
        self.labels.elem_count()
    }

    /// The inputs and the `u32` labels at `indices`.
    pub(crate) fn select(&self, indices: &[u32]) -> Result<(Tensor, Tensor)> {
        let indices = Tensor::new(indices, self.inputs.device())?;
        Ok((self.inputs.index_select(&indices, 0)?, self.labels.index_select(&indices, 0)?))
    }
}

/// The examples of one step, for all workers together. It depends on nothing but the seed and the step's number, so
/// workers agree on it without talking, and however many they are.
pub(crate) struct Batches {
    seed: u64,
    batch: usize,
    order: Vec<u32>,
    /// The pass over the data that `order` was shuffled for.
    pass: Option<usize>,
}

impl Batches {
    pub(crate) fn new(examples: usize, batch: usize, seed: u64) -> Self {
        Batches { seed, batch, order: (0..examples as u32).collect(), pass: None }
    }

    /// The last step of a pass takes the examples that are left.
    pub(crate) fn steps_per_pass(&self) -> usize {
        self.order.len().div_ceil(self.batch)
    }

    pub(crate) fn at(&mut self, step: usize) -> &[u32] {
        let (pass, start) =
            (step / self.steps_per_pass(), step % self.steps_per_pass() * self.batch);
        if self.pass.replace(pass) != Some(pass) {
            self.order.sort_unstable();
            self.order.shuffle(&mut generator(self.seed, &format!("pass {pass}")));
        }
        let rest = &self.order[start..];
        &rest[..self.batch.min(rest.len())]
    }
}

/// One rank's part of a batch. The parts differ in length by one at most, and may be empty.
pub(crate) fn shard(batch: &[u32], rank: usize, size: usize) -> &[u32] {
    &batch[batch.len() * rank / size..batch.len() * (rank + 1) / size]
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn each_pass_gives_every_example_to_one_rank_in_a_new_order() {
        let mut batches = Batches::new(25, 6, 0);
        let mut pass = |number: usize| {
            let steps = (5 * number..5 * number + 5).map(|step| batches.at(step).to_vec());
            steps
                .flat_map(|batch| [0, 1, 2].map(|rank| shard(&batch, rank, 3).to_vec()).concat())
                .collect::<Vec<_>>()
        };
        let (first, mut second) = (pass(0), pass(1));
        assert_ne!(first, second);
        assert_eq!(first, pass(0));
        second.sort();
        assert_eq!(second, (0..25).collect::<Vec<_>>());
    }

    #[test]
    fn labels_that_are_not_one_class_for_each_input_are_refused() -> Result<()> {
        let inputs = Tensor::zeros((2, 3), DType::F32, &Device::Cpu)?;
        for (labels, cause) in [
            (Tensor::new(&[0u8, 1, 2], &Device::Cpu)?, "the shapes are [2, 3] and [3]"),
            (Tensor::new(&[0.5f32, 1.], &Device::Cpu)?, "not F32"),
            (Tensor::new(&[-1i64, 1], &Device::Cpu)?, "from -1 to 1"),
        ] {
            let error = Examples::new(inputs.clone(), labels).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
        Ok(())
    }
}
