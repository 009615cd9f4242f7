//! What the training loop keeps in a checkpoint, beside the weights and the optimiser's state.

use candle_core::{Result, Tensor};
use kale_macros::RuntimeStore;

use super::Training;
use super::collector::Kept;
use super::stopping::BestEpoch;
use crate::stored::{from_bytes, to_bytes};
use crate::worker::{Extras, Item, Restored, Sums, SumsOfFormat1};
use crate::{Tally, card, failure, variables};

/// The batch size, the number of examples and the seed, which determine the order of the data.
type Pace = (usize, Option<usize>, u64);

/// The training loop's position. The epoch is the length of the worker's history.
#[derive(Default, RuntimeStore)]
#[store(stable)]
pub(super) struct State {
    pace: Pace,
    /// The batches that all workers together take in a step.
    batches_per_step: usize,
    pub step: usize,
    pub step_in_epoch: usize,
    pub pass: usize,
    /// The position in the pass, as the feed counts it.
    pub position: usize,
    pub best: Option<BestEpoch>,
}

/// [`State`] in the checkpoint formats 1 and 2.
#[derive(RuntimeStore)]
#[store(stable)]
struct StateOfFormat2 {
    pace: Pace,
    step: usize,
    step_in_epoch: usize,
    pass: usize,
    step_in_pass: usize,
    /// With all weights, in the order of their names.
    best: Option<(BestEpoch, Vec<Tensor>)>,
}

impl State {
    pub fn new(pace: Pace, batches_per_step: usize) -> State {
        State { pace, batches_per_step, ..State::default() }
    }

    pub fn examples_per_step(&self) -> usize {
        self.pace.0.saturating_mul(self.batches_per_step)
    }

    /// Describes the first setting for which `job` cannot find this state's position in its data.
    fn difference_from(&self, job: &State) -> Option<String> {
        let settings = |State { pace: (batch_size, examples, seed), .. }: &State| {
            let stream = format!("a stream of data with batch size {batch_size}");
            [examples.map_or(stream, |it| format!("{it} examples")), format!("seed {seed}")]
        };
        let (old, new) = settings(self).into_iter().zip(settings(job)).find(|it| it.0 != it.1)?;
        Some(format!("the checkpoint has {old}, and this job has {new}"))
    }
}

impl Training<'_> {
    /// The variables of a checkpoint, beside the model's.
    fn items(&self, with_best: bool) -> Result<Vec<Item>> {
        let mut items = Item::of_optimizer(&self.optimizer);
        items.extend(Item::all("lora/", &self.weights.adapters.state()?));
        if with_best {
            items.extend(Item::optional("best/", &self.best_weights.variables()));
        }
        Ok(items)
    }

    pub(super) fn save(&mut self, to_directory: bool) -> Result<()> {
        self.settle()?;
        let signature = self.signature.as_ref().map(card::signature_to_json);
        let own = (self.tally.sums.clone(), signature, self.collector.kept.clone());
        let extras = Extras { shared: to_bytes(&self.state)?, own: to_bytes(&own)? };
        let items = self.items(self.state.best.is_some())?;
        self.worker.save_with(self.state.step, &self.weights.all, items, extras, to_directory)
    }

    pub(super) fn restore(&mut self) -> Result<()> {
        let restored = self.worker.restore_with(&self.weights.all, self.items(true)?)?;
        self.tally = Tally::start();
        let Some(restored) = restored else { return Ok(()) };
        let saved = self.read_state(&restored)?;
        if let Some(difference) = saved.difference_from(&self.state) {
            return Err(failure(format!("cannot resume: {difference}")));
        }
        self.continue_from(saved, restored.workers);
        if !restored.is_stored && self.is_finished() {
            self.worker.warn(format!(
                "nothing is trained, since the checkpoint of `.resume_from` is after epoch {}, by which this job's \
                 `epochs` or early stopping have ended the training",
                self.epochs_done()
            ));
        }
        for own in &restored.own {
            let (sums, signature, kept): (Sums, Option<String>, _) = if restored.format == 1 {
                let (sums, signature): (SumsOfFormat1, _) = from_bytes(own)?;
                (sums.into(), signature, Kept::after_earlier_batches(self.state.step_in_epoch > 0))
            } else {
                from_bytes(own)?
            };
            self.tally.sums.merge(&sums);
            card::widen(
                &mut self.signature,
                signature.as_deref().and_then(card::signature_of_json),
            );
            self.collector.take_over(kept, self.worker.device(), &mut self.tally)?;
        }
        Ok(())
    }

    /// Also completes the best epoch's weights.
    fn read_state(&self, restored: &Restored) -> Result<State> {
        let foreign = |_| {
            failure(
                "cannot resume: the checkpoint was written by a loop of your own, not by `distribute`",
            )
        };
        // The checkpoint has no second value for a weight that its job had frozen.
        for copied in self.best_weights.iter() {
            if restored.missing.iter().any(|it| it.id() == copied.best.id()) {
                copied.best.set(&copied.weight)?;
            }
        }
        if restored.format > 2 {
            return from_bytes(&restored.shared).map_err(foreign);
        }
        let StateOfFormat2 { pace, step, step_in_epoch, pass, step_in_pass, best } =
            from_bytes(&restored.shared).map_err(foreign)?;
        let (best, values) = best.unzip();
        for ((name, _), values) in
            variables::sorted(&self.weights.all).iter().zip(values.iter().flatten())
        {
            if let Some(copied) = self.best_weights.iter().find(|it| it.name == *name) {
                copied.best.set(&values.to_device(copied.best.device())?)?;
            }
        }
        let position = step_in_pass * restored.workers * pace.1.map_or(1, |_| pace.0);
        Ok(State {
            step,
            step_in_epoch,
            pass,
            position,
            best,
            ..State::new(pace, restored.workers)
        })
    }

    /// Continues from the state of a job that had this many `workers`.
    fn continue_from(&mut self, mut saved: State, workers: usize) {
        let (old, new) = (saved.examples_per_step(), self.state.examples_per_step());
        if old != new {
            self.worker.warn(format!(
                "a step took {old} examples before the checkpoint, and takes {new} now, so the result differs from that \
                 of an uninterrupted job. To avoid this, keep the product of the workers, the batch size and \
                 `accumulate_gradients` the same"
            ));
            if self.config.steps_per_epoch.is_none() && self.feed.examples().is_some() {
                saved.step_in_epoch = saved.position.div_ceil(new);
            }
        }
        if self.feed.is_sharded() && workers != self.worker.size() && saved.position > 0 {
            saved.position = 0;
            self.worker.warn(format!(
                "the checkpoint is of {workers} workers, whose shards of the stream were others, so the current pass \
                 over the data starts again"
            ));
        }
        let best = saved.best.take().filter(|_| self.config.patience.is_some());
        let State { pace, batches_per_step, .. } = self.state;
        self.state = State { pace, batches_per_step, best, ..saved };
    }
}
