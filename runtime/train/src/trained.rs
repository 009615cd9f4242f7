//! What training gives back.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};

use crate::variables;

/// The outcome of [`distribute`](crate::distribute). It can be stored, so a later step can use it.
#[derive(Clone)]
pub struct Trained {
    /// One entry for each epoch.
    pub history: Vec<Epoch>,
    /// The checksum of each worker's final weights, by rank. Training fails unless they are all the same.
    pub checksums: Vec<String>,
    /// The content of a safetensors file.
    weights: Vec<u8>,
}

/// The figures of one epoch, over all workers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Epoch {
    /// The mean loss on the examples that it trained on.
    pub loss: f64,
    /// The share of those that the model got right at the time.
    pub accuracy: f64,
    /// How many they were.
    pub examples: usize,
    /// How long it took.
    pub seconds: f64,
}

kale_core::__store_as!([M] M; Epoch as (f64, f64, usize, f64),
    |epoch| (epoch.loss, epoch.accuracy, epoch.examples, epoch.seconds),
    |(loss, accuracy, examples, seconds)| Some(Epoch { loss, accuracy, examples, seconds }));

kale_core::__store_as!([M] M; Trained as (Vec<Epoch>, Vec<String>, Vec<u8>),
    |trained| (trained.history.clone(), trained.checksums.clone(), trained.weights.clone()),
    |(history, checksums, weights)| Some(Trained { history, checksums, weights }));

impl Trained {
    pub(crate) fn new(
        weights: &VarMap,
        history: Vec<Epoch>,
        checksums: Vec<String>,
    ) -> Result<Self> {
        let tensors = variables::sorted(weights)
            .into_iter()
            .map(|(name, variable)| (name, variable.into_inner()));
        Ok(Trained { history, checksums, weights: safetensors::serialize(tensors, None)? })
    }

    /// The examples that all workers together went through in a second of the training loop.
    pub fn images_per_second(&self) -> f64 {
        let total = |figure: fn(&Epoch) -> f64| self.history.iter().map(figure).sum::<f64>();
        total(|epoch| epoch.examples as f64) / total(|epoch| epoch.seconds)
    }

    /// A builder that holds the trained weights, on the CPU. Give it to the function that made the model.
    pub fn var_builder(&self) -> Result<VarBuilder<'static>> {
        Ok(VarBuilder::from_tensors(self.tensors()?, DType::F32, &Device::Cpu))
    }

    /// The trained weights by name, on the CPU.
    pub fn tensors(&self) -> Result<HashMap<String, Tensor>> {
        candle_core::safetensors::load_buffer(&self.weights, &Device::Cpu)
    }

    /// Writes the weights as a safetensors file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(kale_core::storage::write_whole(path.as_ref(), &mut |out| out.write_all(&self.weights))?)
    }
}

impl fmt::Debug for Trained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trained")
            .field("history", &self.history)
            .field("checksums", &self.checksums)
            .finish_non_exhaustive()
    }
}
