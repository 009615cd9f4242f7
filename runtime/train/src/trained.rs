//! The result of training.

use std::collections::HashMap;
use std::path::Path;
use std::{fmt, fs, io};

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};
use kale_core::model::Card;
use kale_core::storage::{at, write_whole};
use kale_core::value::portable::{Object, Portable};
use kale_macros::RuntimeStore;
use safetensors::SafeTensors;

use crate::{Figures, card, failure, variables};

/// A trained model: its weights, its card and its history. It is serialisable, so a later step can
/// use it.
#[derive(Clone, RuntimeStore)]
#[store(stable)]
pub struct Trained {
    /// One entry for each epoch.
    pub history: Vec<Epoch>,
    /// The checksum of each worker's final weights, by rank. Training fails unless they are all the
    /// same.
    pub checksums: Vec<String>,
    /// The content of a safetensors file, whose metadata is the card.
    weights: Vec<u8>,
}

/// The metrics of one epoch, over all workers.
#[derive(Clone, Copy, Debug, PartialEq, RuntimeStore)]
#[store(stable)]
#[non_exhaustive]
pub struct Epoch {
    /// The mean loss on the epoch's training examples.
    pub loss: f64,
    /// The fraction of training examples that the model classified correctly when it saw them. NaN
    /// if the targets are not class indices.
    pub accuracy: f64,
    /// The number of training examples.
    pub examples: usize,
    /// The duration in seconds.
    pub seconds: f64,
}

impl Epoch {
    fn of(metric: impl Fn(&str) -> Option<f64>) -> Epoch {
        let [loss, accuracy, examples, seconds] = ["loss", "accuracy", "examples", "seconds"]
            .map(|name| metric(name).unwrap_or(f64::NAN));
        Epoch { loss, accuracy, examples: examples as usize, seconds }
    }
}

impl Trained {
    pub(crate) fn new(
        weights: &VarMap,
        card: &Card,
        history: &[Figures],
        checksums: Vec<String>,
    ) -> Result<Self> {
        let tensors = variables::sorted(weights)
            .into_iter()
            .map(|(name, variable)| (name, variable.into_inner()));
        let weights = safetensors::serialize(tensors, Some(card::to_metadata(card)))?;
        let history = history.iter().map(|metrics| Epoch::of(|name| metrics.get(name).copied()));
        Ok(Trained { history: history.collect(), checksums, weights })
    }

    /// Reads a safetensors file, such as one that [`Trained::save`] wrote. The result's `checksums`
    /// is empty.
    pub fn load(path: impl AsRef<Path>) -> Result<Trained> {
        let path = path.as_ref();
        let weights = fs::read(path).map_err(|error| failure(at(path, error)))?;
        Self::of_file(weights).map_err(|error| failure(format!("{}: {error}", path.display())))
    }

    fn of_file(weights: Vec<u8>) -> Result<Trained> {
        let mut trained = Trained { history: Vec::new(), checksums: Vec::new(), weights };
        let card = trained.card()?;
        trained
            .history
            .extend(card.history.iter().map(|metrics| Epoch::of(|name| *metrics.get(name)?)));
        Ok(trained)
    }

    /// The model's name, version, tags, signature, layers, parameter count and history.
    pub fn card(&self) -> Result<Card> {
        let (_, header) = SafeTensors::read_metadata(&self.weights)
            .map_err(|error| failure(format!("this is not a whole safetensors file: {error}")))?;
        card::from_metadata(header.metadata().clone().unwrap_or_default())
    }

    /// One metric's value for each epoch, such as `validation_accuracy` or a custom metric.
    pub fn figure(&self, name: &str) -> Result<Vec<f64>> {
        let history = self.card()?.history;
        if history.iter().all(|metrics| !metrics.contains_key(name)) {
            let known = history.iter().take(1).flat_map(|metrics| metrics.keys().cloned());
            let known = known.collect::<Vec<_>>().join(", ");
            return Err(failure(format!("the history has no `{name}`; it has {known}")));
        }
        Ok(history
            .iter()
            .map(|metrics| metrics.get(name).copied().flatten().unwrap_or(f64::NAN))
            .collect())
    }

    pub(crate) fn file(&self) -> &[u8] {
        &self.weights
    }

    /// The throughput of the training loop, summed over all workers.
    pub fn examples_per_second(&self) -> f64 {
        let total =
            |metric_name: fn(&Epoch) -> f64| self.history.iter().map(metric_name).sum::<f64>();
        total(|epoch| epoch.examples as f64) / total(|epoch| epoch.seconds)
    }

    /// Like [`Trained::examples_per_second`], for the labels that count if each example has a
    /// sequence of them. In a loop of your own, [`Tally::add_tokens`](crate::Tally::add_tokens)
    /// counts them.
    pub fn tokens_per_second(&self) -> Result<f64> {
        let epochs = self.figure("tokens")?.into_iter().zip(&self.history);
        let counted = epochs.filter(|(tokens, _)| !tokens.is_nan());
        let (tokens, seconds) =
            counted.fold((0.0, 0.0), |sums, (tokens, it)| (sums.0 + tokens, sums.1 + it.seconds));
        Ok(tokens / seconds)
    }

    /// A builder that holds the trained weights, on the CPU. Pass it to the function that created
    /// the model.
    pub fn var_builder(&self) -> Result<VarBuilder<'static>> {
        Ok(VarBuilder::from_tensors(self.tensors()?, DType::F32, &Device::Cpu))
    }

    /// The trained weights by name, on the CPU.
    pub fn tensors(&self) -> Result<HashMap<String, Tensor>> {
        candle_core::safetensors::load_buffer(&self.weights, &Device::Cpu)
    }

    /// Writes the weights as a safetensors file, with the card as its metadata.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(write_whole(path.as_ref(), &mut |out| out.write_all(&self.weights))?)
    }
}

impl<M> Portable<M> for Trained {
    fn to_object(&self) -> io::Result<Object> {
        Ok(Object::Model(self.weights.clone()))
    }

    fn from_object(object: Object) -> io::Result<Trained> {
        let Object::Model(weights) = object else { return Err(object.is_no::<Trained>()) };
        Self::of_file(weights).map_err(io::Error::other)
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
