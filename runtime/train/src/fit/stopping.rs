//! Early stopping.

use candle_core::{Result, Var};
use candle_nn::VarMap;
use kale_macros::RuntimeStore;

use super::TrainingConfig;
use crate::{Figures, failure, variables};

/// The best epoch so far. It is kept only if training may stop early.
#[derive(RuntimeStore)]
#[store(stable)]
pub(super) struct BestEpoch {
    /// The epoch's number, from 1.
    pub epoch: usize,
    metric_name: String,
    value: f64,
}

impl BestEpoch {
    /// The epoch that has just ended, if it is better than `best`.
    pub fn after(
        best: Option<&BestEpoch>,
        config: &TrainingConfig,
        metrics: &Figures,
    ) -> Result<Option<BestEpoch>> {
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
        let is_better = best.is_none_or(|best| {
            best.metric_name != metric_name
                || best.value.is_nan()
                || if more_is_better { value > best.value } else { value < best.value }
        });
        Ok(is_better.then(|| BestEpoch { epoch: metrics["epoch"] as usize, metric_name, value }))
    }

    /// A message for the log.
    pub fn describe(&self) -> String {
        let BestEpoch { epoch, metric_name, value } = self;
        format!(
            "keeping the weights of epoch {epoch}, which had the best {metric_name}, {value:.4}"
        )
    }
}

/// The best epoch's values of the weights that training changes.
#[derive(Default)]
pub(super) struct BestWeights(Vec<Copied>);

pub(super) struct Copied {
    pub name: String,
    pub weight: Var,
    pub best: Var,
}

impl BestWeights {
    pub fn new(weights: &VarMap) -> Result<BestWeights> {
        let copy = |(name, weight): (String, Var)| {
            Ok(Copied { name, best: Var::from_tensor(&weight.detach())?, weight })
        };
        variables::sorted(weights).into_iter().map(copy).collect::<Result<_>>().map(BestWeights)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Copied> {
        self.0.iter()
    }

    pub fn keep(&self) -> Result<()> {
        self.iter().try_for_each(|it| it.best.set(&it.weight))
    }

    pub fn restore(&self) -> Result<()> {
        self.iter().try_for_each(|it| it.weight.set(&it.best))
    }

    pub fn variables(&self) -> VarMap {
        let all = VarMap::new();
        self.iter().for_each(|it| variables::insert(&all, &it.name, it.best.clone()));
        all
    }
}
