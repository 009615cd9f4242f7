//! Each epoch's metrics, and the trained model that includes them.

use std::collections::BTreeMap;
use std::time::Instant;

use candle_core::{ModuleT, Result, Tensor};
use candle_nn::VarMap;
use kale_core::curves::{Progress, log_curve, set_progress};
use kale_core::model::{Card, Signature};
use kale_macros::RuntimeStore;

use super::{Worker, finite};
use crate::{Batch, BatchModel, Trained, card, failure};

/// An epoch's metrics by name, such as `loss`, `validation_accuracy`, `examples` and `seconds`.
pub type Figures = BTreeMap<String, f64>;

/// The entries that every epoch has, and that are not means over examples.
pub(crate) const COUNTS: [&str; 3] = ["epoch", "examples", "seconds"];

/// The entry of [`Sums::metrics`] whose sum is the number of tokens.
const TOKENS: &str = "kale/tokens";

/// Accumulates one worker's metrics over an epoch. Its timer runs from [`Tally::start`] to the last
/// training batch.
#[derive(Clone, Debug)]
pub struct Tally {
    pub(crate) sums: Sums,
    since: Instant,
}

#[derive(Clone, Debug, Default, RuntimeStore)]
#[store(stable)]
pub(crate) struct Sums {
    examples: usize,
    seconds: f64,
    /// Each metric's weighted sum, and the sum of the weights.
    metrics: BTreeMap<String, (f64, f64)>,
}

/// In a checkpoint of format 1, the weights are numbers of examples.
#[derive(RuntimeStore)]
#[store(stable)]
pub(crate) struct SumsOfFormat1 {
    examples: usize,
    seconds: f64,
    metrics: BTreeMap<String, (f64, usize)>,
}

impl From<SumsOfFormat1> for Sums {
    fn from(SumsOfFormat1 { examples, seconds, metrics }: SumsOfFormat1) -> Sums {
        let metrics = metrics.into_iter().map(|(name, (sum, count))| (name, (sum, count as f64)));
        Sums { examples, seconds, metrics: metrics.collect() }
    }
}

impl Tally {
    /// Begins an epoch.
    pub fn start() -> Tally {
        Tally { sums: Sums::default(), since: Instant::now() }
    }

    /// The number of training examples that have been added.
    pub(crate) fn examples(&self) -> usize {
        self.sums.examples
    }

    /// Adds a training batch of `examples` examples, with its means, such as `("loss", 0.4)`.
    pub fn add(&mut self, examples: usize, means: &[(&str, f64)]) {
        self.sums.examples += examples;
        self.sums.seconds +=
            std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        means.iter().for_each(|(name, mean)| self.add_weighted(name, *mean, examples as f64));
    }

    /// Counts tokens that the model has been trained on, for the epoch's `tokens`.
    pub fn add_tokens(&mut self, tokens: usize) {
        self.sums.add(TOKENS, tokens as f64, 1.0);
    }

    /// Adds a validation batch. The names get the prefix `validation_`.
    pub fn add_validation(&mut self, examples: usize, means: &[(&str, f64)]) {
        for (name, mean) in means {
            self.add_weighted(&format!("validation_{name}"), *mean, examples as f64);
        }
    }

    /// Adds a mean over something other than the examples, such as `weight` tokens.
    pub fn add_weighted(&mut self, metric_name: &str, mean: f64, weight: f64) {
        self.sums.add(metric_name, mean * weight, weight);
    }

    pub(crate) fn is_nan(&self, metric_name: &str) -> bool {
        self.sums.metrics.get(metric_name).is_some_and(|(sum, _)| sum.is_nan())
    }
}

impl Sums {
    /// Adds the sums of another worker.
    pub fn merge(&mut self, other: &Sums) {
        self.examples += other.examples;
        self.seconds = self.seconds.max(other.seconds);
        other.metrics.iter().for_each(|(name, (sum, weight))| self.add(name, *sum, *weight));
    }

    fn add(&mut self, name: &str, sum: f64, weight: f64) {
        // The mean of an empty batch is NaN.
        if weight > 0.0 {
            let metric_name = self.metrics.entry(name.into()).or_default();
            *metric_name = (metric_name.0 + sum, metric_name.1 + weight);
        }
    }
}

impl Worker {
    /// Reports the job's progress. Only rank 0's reports are used.
    pub fn report_progress(&self, steps_done: usize, steps: usize) {
        let note = format!("epoch {}", self.history.len() + 1);
        set_progress(Progress { done: steps_done as u64, total: Some(steps as u64), note });
    }

    /// Returns the means over all workers' examples, and records them in the history, the curves
    /// `epoch/NAME` and the log.
    pub fn end_epoch(&mut self, tally: Tally) -> Result<Figures> {
        self.end_epoch_of(tally, None)
    }

    pub(crate) fn end_epoch_of(&mut self, tally: Tally, epochs: Option<usize>) -> Result<Figures> {
        let mut all = Sums::default();
        self.gather_values("the epoch's totals", &tally.sums)?.iter().for_each(|it| all.merge(it));
        let tokens = all.metrics.remove(TOKENS).map(|(count, _)| count);
        let mean = |(name, (sum, weight)): (String, (f64, f64))| (name, sum / weight);
        let mut metrics: Figures = all.metrics.into_iter().map(mean).collect();
        let epoch = self.history.len() + 1;
        if self.rank() == 0 {
            let mut means = Vec::from_iter(&metrics);
            means.sort_by_key(|(name, _)| {
                (name.starts_with("validation_"), !name.ends_with("loss"))
            });
            let mut line = format!(
                "epoch {epoch}{}:",
                epochs.map(|all| format!("/{all}")).unwrap_or_default()
            );
            for (name, &mean) in means {
                log_curve(&format!("epoch/{name}"), epoch, mean);
                line += &format!(" {name} {mean:.4},");
            }
            line.extend(tokens.map(|count| format!(" {:.0} tokens/s,", count / all.seconds)));
            println!("{line} {:.0} examples/s", all.examples as f64 / all.seconds);
        }
        if let Some(count) = tokens {
            metrics.entry("tokens".into()).or_insert(count);
        }
        metrics.extend(COUNTS.map(String::from).into_iter().zip([
            epoch as f64,
            all.examples as f64,
            all.seconds,
        ]));
        self.history.push(metrics.clone());
        Ok(metrics)
    }

    /// Creates the model artifact, which is saved in the run's record. `inputs` is any batch, and
    /// is used to infer the model's signature. Fails unless all workers hold the same weights.
    pub fn trained(
        &mut self,
        weights: &VarMap,
        model: &dyn ModuleT,
        inputs: &Tensor,
    ) -> Result<Trained> {
        let signature = card::signature([inputs], &model.forward_t(inputs, false)?);
        self.average_statistics(weights)?;
        self.publish(weights, signature)
    }

    /// As [`Worker::trained`], for a model of named tensors.
    pub fn trained_on_batch(
        &mut self,
        weights: &VarMap,
        model: &dyn BatchModel,
        batch: &Batch,
    ) -> Result<Trained> {
        let signature = card::signature(batch.inputs(), &model.forward_batch(batch, false)?);
        self.average_statistics(weights)?;
        self.publish(weights, signature)
    }

    pub(crate) fn publish(&mut self, weights: &VarMap, signature: Signature) -> Result<Trained> {
        finite::check(weights)?;
        let checksums = self.check_identical(weights)?;
        println!(
            "all {} workers hold identical weights (checksum {})",
            checksums.len(),
            checksums[0]
        );
        let job = self.artifacts.as_ref().map_or("model", |artifacts| artifacts.job_name());
        let card = Card {
            name: self.settings.model_name.as_deref().unwrap_or(job).into(),
            version: self.settings.model_version.as_deref().unwrap_or("1").into(),
            tags: self.settings.model_tags.clone(),
            signature,
            ..card::describe(weights, &self.history)
        };
        let trained = Trained::new(weights, &card, &self.history, checksums)?;
        if let Some(artifacts) = self.artifacts.as_ref().filter(|_| self.rank() == 0) {
            artifacts.save_model(trained.file(), &card).map_err(failure)?;
        }
        Ok(trained)
    }
}
