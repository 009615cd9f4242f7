//! What the training loop keeps in a checkpoint, beside the weights and the optimiser's state.

use candle_core::Result;
use kale_macros::RuntimeStore;

use super::Training;
use super::collector::Kept;
use super::stopping::Best;
use crate::stored::{from_bytes, to_bytes};
use crate::worker::{Extras, SumsOfFormat1};
use crate::{Tally, failure};

/// The training loop's position. The epoch is the length of the worker's history.
#[derive(Default, RuntimeStore)]
#[store(stable)]
pub(super) struct State {
    /// The batch size, the number of examples and the seed, which determine each step's examples.
    pace: (usize, Option<usize>, u64),
    pub step: usize,
    pub step_in_epoch: usize,
    pub pass: usize,
    pub step_in_pass: usize,
    pub best: Option<Best>,
}

impl State {
    pub fn new(batch_size: usize, examples: Option<usize>, seed: u64) -> State {
        State { pace: (batch_size, examples, seed), ..State::default() }
    }

    /// Describes the first setting in which this checkpointed state differs from the state of
    /// `job`.
    fn difference_from(&self, job: &State) -> Option<String> {
        let settings = |State { pace: (batch_size, examples, seed), .. }: &State| {
            let data = examples.map_or("a stream of data".into(), |it| format!("{it} examples"));
            [format!("batch size {batch_size}"), data, format!("seed {seed}")]
        };
        let (old, new) = settings(self).into_iter().zip(settings(job)).find(|it| it.0 != it.1)?;
        Some(format!("the checkpoint has {old}, and this job has {new}"))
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
        let state = from_bytes::<State>(&shared).map_err(|_| {
            failure("cannot resume: the checkpoint was written by a loop of your own, not by `distribute`")
        })?;
        if let Some(difference) = state.difference_from(&self.state) {
            return Err(failure(format!("cannot resume: {difference}")));
        }
        self.state = state;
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
