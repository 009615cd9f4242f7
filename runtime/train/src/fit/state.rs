//! What the training loop keeps in a checkpoint, beside the weights and the optimiser's state.

use candle_core::Result;

use super::Training;
use super::collector::Kept;
use super::stopping::Best;
use crate::stored::{from_bytes, stored, to_bytes};
use crate::worker::{Extras, SumsOfFormat1};
use crate::{Tally, failure};

/// Where the loop stands. The epoch is the length of the worker's history.
#[derive(Default)]
pub(super) struct State {
    /// The batch size, the number of examples and the seed, which give a step its place in the data.
    pace: (usize, Option<usize>, u64),
    pub step: usize,
    pub step_in_epoch: usize,
    pub pass: usize,
    pub step_in_pass: usize,
    pub best: Option<Best>,
}

stored!(State { pace, step, step_in_epoch, pass, step_in_pass, best });

impl State {
    pub fn new(batch_size: usize, examples: Option<usize>, seed: u64) -> State {
        State { pace: (batch_size, examples, seed), ..State::default() }
    }
}

impl Training<'_> {
    pub(super) fn save(&mut self) -> Result<()> {
        self.settle()?;
        let extras = || {
            let own =
                (self.tally.sums.clone(), self.signature.clone(), self.collector.kept.clone());
            Ok(Extras { shared: to_bytes(&self.state)?, own: to_bytes(&own)? })
        };
        self.worker.save_with(self.state.step, &self.weights, &self.optimizer.state(), extras)
    }

    pub(super) fn restore(&mut self) -> Result<()> {
        let Some(restored) = self.worker.restore_with(&self.weights, &self.optimizer.state())?
        else {
            self.tally = Tally::start();
            return Ok(());
        };
        let Extras { shared, own } = restored.extras;
        let state = from_bytes::<State>(&shared).ok().filter(|state| state.pace == self.state.pace);
        self.state = state.ok_or_else(|| {
            failure("the checkpoint is of a job with another batch size, number of examples or seed, or of a loop of your own")
        })?;
        let sums;
        (sums, self.signature, self.collector.kept) = if restored.format == 1 {
            let (sums, signature): (SumsOfFormat1, _) = from_bytes(&own)?;
            (sums.into(), signature, Kept::after_earlier_batches(self.state.step_in_epoch > 0))
        } else {
            from_bytes(&own)?
        };
        self.tally = Tally::resume(sums);
        Ok(())
    }
}
