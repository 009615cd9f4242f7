//! Early stopping.

use candle_core::{Result, Tensor};
use candle_nn::VarMap;
use kale_macros::RuntimeStore;

use super::TrainingConfig;
use crate::{Figures, failure, variables};

/// The best epoch so far. It is kept only if training may stop early.
#[derive(RuntimeStore)]
pub(super) struct Best {
    /// The epoch's number, from 1.
    pub epoch: usize,
    figure: String,
    value: f64,
    weights: Vec<Tensor>,
}

impl Best {
    /// Gives the better of `best` and the epoch that has just ended.
    pub fn after(
        best: Option<Best>,
        config: &TrainingConfig,
        figures: &Figures,
        weights: &VarMap,
    ) -> Result<Option<Best>> {
        if config.patience.is_none() {
            return Ok(None);
        }
        let loss = if figures.contains_key("validation_loss") { "validation_loss" } else { "loss" };
        let (figure, more_is_better) = config.watched.clone().unwrap_or((loss.into(), false));
        let value = *figures.get(&figure).ok_or_else(|| {
            let known = Vec::from_iter(figures.keys().map(String::as_str)).join(", ");
            failure(format!(
                "early stopping watches `{figure}`, but the metrics of an epoch are {known}"
            ))
        })?;
        // The job that wrote a checkpoint may have monitored another metric.
        let is_better = |best: &Best| {
            best.figure != figure
                || best.value.is_nan()
                || if more_is_better { value > best.value } else { value < best.value }
        };
        if !best.as_ref().is_none_or(is_better) {
            return Ok(best);
        }
        let copies = variables::sorted(weights)
            .into_iter()
            .map(|(_, each)| each.as_detached_tensor().copy());
        let (epoch, weights) = (figures["epoch"] as usize, copies.collect::<Result<_>>()?);
        Ok(Some(Best { epoch, figure, value, weights }))
    }

    /// Restores the best epoch's weights, and returns a message for the log.
    pub fn restore(&self, weights: &VarMap) -> Result<String> {
        let variables = variables::sorted(weights);
        variables.iter().zip(&self.weights).try_for_each(|((_, variable), best)| {
            variable.set(&best.to_device(variable.device())?)
        })?;
        let Best { epoch, figure, value, .. } = self;
        Ok(format!("keeping the weights of epoch {epoch}, which had the best {figure}, {value:.4}"))
    }
}
