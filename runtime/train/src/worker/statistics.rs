//! Batch normalisation's running statistics, which each worker gathers from its own examples.

use candle_core::{DType, Result};
use candle_nn::VarMap;
use kale_collective::Reduction;

use super::Worker;
use crate::{failure, number, variables};

impl Worker {
    /// Averages batch normalisation's running statistics over the workers. Each worker is weighted
    /// by the number of steps in which it has had data since the last call.
    pub fn average_statistics(&mut self, weights: &VarMap) -> Result<()> {
        let steps = std::mem::take(&mut self.steps_with_data);
        self.weigh_statistics(weights, steps)
    }

    /// Like `average_statistics`, with each worker weighted by `seen`. Weighting matters because a
    /// worker that has had no data still holds stale statistics.
    pub(crate) fn weigh_statistics(&mut self, weights: &VarMap, seen: usize) -> Result<()> {
        let mut statistics = variables::sorted(weights);
        statistics.retain(|(name, _)| variables::is_statistic(name));
        if statistics.is_empty() {
            return Ok(());
        }
        let share = match self.gather_values("the running statistics", &seen)?.iter().sum::<usize>()
        {
            0 => 1.0 / self.size() as f64,
            total => seen as f64 / total as f64,
        };
        for (name, statistic) in &statistics {
            let part = (statistic.detach().to_dtype(DType::F64)? * share)?;
            let mean = self.reduce(name, &part, Reduction::Sum)?;
            // Training does not read the running statistics, so the loss would not reveal a NaN in
            // them.
            if number(name, &mean.sum_all()?)?.is_nan() {
                return Err(failure(format!(
                    "`{name}` is NaN, so the model would give NaN outside training. Either the loss has been NaN, or \
                     candle-nn's batch normalisation was given one example: choose a batch size that leaves no worker \
                     with just one at the end of a pass"
                )));
            }
            statistic.set(&mean.to_dtype(statistic.dtype())?)?;
        }
        Ok(())
    }
}
