//! Early stopping.

use candle_core::{Result, Tensor};
use candle_nn::VarMap;
use kale_macros::RuntimeStore;

use super::TrainingConfig;
use crate::{Figures, failure, variables};

/// The best epoch so far. It is kept only if training may stop early.
#[derive(RuntimeStore)]
#[store(stable)]
pub(super) struct Best {
    /// The epoch's number, from 1.
    pub epoch: usize,
    metric_name: String,
    value: f64,
    weights: Vec<Tensor>,
}

impl Best {
    /// Gives the better of `best` and the epoch that has just ended.
    pub fn after(
        best: Option<Best>,
        config: &TrainingConfig,
        metrics: &Figures,
        weights: &VarMap,
    ) -> Result<Option<Best>> {
        if config.patience.is_none() {
            return Ok(None);
        }
        let loss = if metrics.contains_key("validation_loss") { "validation_loss" } else { "loss" };
        let (metric_name, more_is_better) = config.watched.clone().unwrap_or((loss.into(), false));
        let value = *metrics.get(&metric_name).ok_or_else(|| {
            let known = Vec::from_iter(metrics.keys().map(String::as_str)).join(", ");
            failure(format!(
                "early stopping watches `{metric_name}`, but the metrics of an epoch are {known}"
            ))
        })?;
        // The job that wrote a checkpoint may have monitored another metric.
        let is_better = |best: &Best| {
            best.metric_name != metric_name
                || best.value.is_nan()
                || if more_is_better { value > best.value } else { value < best.value }
        };
        if !best.as_ref().is_none_or(is_better) {
            return Ok(best);
        }
        let copies = variables::sorted(weights)
            .into_iter()
            .map(|(_, each)| each.as_detached_tensor().copy());
        let (epoch, weights) = (metrics["epoch"] as usize, copies.collect::<Result<_>>()?);
        Ok(Some(Best { epoch, metric_name, value, weights }))
    }

    /// Restores the best epoch's weights, and returns a message for the log.
    pub fn restore(&self, weights: &VarMap) -> Result<String> {
        let variables = variables::sorted(weights);
        variables.iter().zip(&self.weights).try_for_each(|((_, variable), best)| {
            variable.set(&best.to_device(variable.device())?)
        })?;
        let Best { epoch, metric_name, value, .. } = self;
        Ok(format!(
            "keeping the weights of epoch {epoch}, which had the best {metric_name}, {value:.4}"
        ))
    }
}
