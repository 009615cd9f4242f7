//! The training loop that every worker of [`distribute`](crate::distribute) runs.

mod ledger;
mod recipe;
mod scoring;
mod stopping;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use candle_core::{ModuleT, Result};
use candle_nn::VarMap;
use kale_core::curves::{Progress, log_curve, set_progress};
use kale_nn::onto;

use self::ledger::{Entry, Ledger};
pub use self::recipe::Schedule;
pub(crate) use self::recipe::{Calls, Recipe, StoredMethod};
use self::scoring::{Scoring, read};
use self::stopping::Best;
use crate::data::Feed;
use crate::optim::Optimizer;
use crate::roles::{Call, CreateModel, LoadData, Rate, Score, find};
use crate::stored::{from_bytes, stored, to_bytes};
use crate::worker::{Extras, Part};
use crate::{Data, DistributedOptimizer, Tally, Trained, Worker, card, failure, nn};

/// How long a log may stay silent within an epoch.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);

/// What the notebook's functions have given.
struct Parts {
    weights: VarMap,
    model: Box<dyn ModuleT>,
    data: Data,
    validation: Option<Data>,
    scoring: Scoring,
    schedule: Option<&'static Rate>,
}

/// Calls the notebook's functions, and trains with what they give.
pub(crate) fn run(worker: &mut Worker, calls: &Calls, recipe: &Recipe) -> Result<Trained> {
    let load = |call: &Call| call.with(|function: &LoadData, argument| function(argument));
    let score = |call: &Call| -> Score {
        let call = call.clone();
        Box::new(move |outputs, targets| {
            call.with(|function: &Score, _| function(outputs, targets))
        })
    };
    let weights = VarMap::new();
    let builder = worker.var_builder(&weights);
    let metrics = calls.metrics.iter().map(|(name, call)| (name.clone(), score(call)));
    let parts = Parts {
        data: load(&calls.data)?,
        validation: calls.validation.as_ref().map(load).transpose()?,
        model: calls.model.with(|function: &CreateModel, argument| function(builder, argument))?,
        weights,
        scoring: Scoring { loss: calls.loss.as_ref().map(score), metrics: metrics.collect() },
        schedule: calls.schedule.as_ref().map(|call| find(&call.function)).transpose()?,
    };
    fit(worker, recipe, parts)
}

fn fit(worker: &mut Worker, recipe: &Recipe, parts: Parts) -> Result<Trained> {
    let Parts { weights, model, data, validation, scoring, schedule } = parts;
    let feed = Feed::new(worker, data, recipe.batch_size)?;
    let validation =
        validation.map(|data| Feed::new(worker, data, recipe.batch_size)).transpose()?;
    if let Some(pretrained) = &recipe.pretrained {
        let new = nn::start_from(&weights, pretrained)?;
        if worker.rank() == 0 && !new.is_empty() {
            println!("starting from the given weights, but afresh for {}", new.join(", "));
        }
    }
    // The seed already makes them equal, unless the model's function has set some by other means.
    worker.broadcast_variables(&weights, 0)?;
    let optimizer = Optimizer::new(&weights, recipe.optimizer.0, recipe.learning_rate)?;
    let mut optimizer = DistributedOptimizer::new(optimizer);
    if let Some(most) = recipe.longest_gradient {
        optimizer = optimizer.clip_gradient_norm(most);
    }
    match feed.examples() {
        Some(all) => println!(
            "training on {all} examples, {} of them a step on this worker",
            recipe.batch_size
        ),
        None => println!("training on a stream of batches"),
    }
    let state =
        State { pace: (recipe.batch_size, feed.examples(), worker.seed()), ..State::default() };
    let (tally, signature) = (Tally::start(), None);
    Training {
        worker,
        recipe,
        weights,
        model,
        feed,
        validation,
        scoring,
        schedule,
        optimizer,
        state,
        tally,
        ledger: Ledger::default(),
        signature,
    }
    .run()
}

struct Training<'a> {
    worker: &'a mut Worker,
    recipe: &'a Recipe,
    weights: VarMap,
    model: Box<dyn ModuleT>,
    feed: Feed,
    validation: Option<Feed>,
    scoring: Scoring,
    schedule: Option<&'static Rate>,
    optimizer: DistributedOptimizer,
    state: State,
    tally: Tally,
    ledger: Ledger,
    /// As JSON, once this worker has had a batch.
    signature: Option<String>,
}

/// Where the loop stands. The epoch is the length of the worker's history.
#[derive(Default)]
struct State {
    /// The batch size, the number of examples and the seed, which give a step its place in the data.
    pace: (usize, Option<usize>, u64),
    step: usize,
    step_in_epoch: usize,
    pass: usize,
    step_in_pass: usize,
    best: Option<Best>,
}

stored!(State { pace, step, step_in_epoch, pass, step_in_pass, best });

impl Training<'_> {
    fn run(mut self) -> Result<Trained> {
        self.restore()?;
        while self.epochs_done() < self.recipe.epochs && !self.has_lost_patience() {
            self.train_one_epoch()?;
            self.end_epoch()?;
            self.save()?;
            self.tally = Tally::start();
        }
        if let Some(best) = &self.state.best {
            let words = best.restore(&self.weights)?;
            if self.worker.rank() == 0 {
                println!("after {} epochs, {words}", self.epochs_done());
            }
        }
        let signatures = self.worker.gather_values("the model's signature", &self.signature)?;
        let signature =
            signatures.iter().flatten().find_map(|json| serde_json::from_str(json).ok());
        self.worker.publish(&self.weights, signature.unwrap_or_default())
    }

    fn epochs_done(&self) -> usize {
        self.worker.history.len()
    }

    fn steps_per_epoch(&self) -> Option<usize> {
        self.recipe.steps_per_epoch.or(self.feed.steps_per_pass())
    }

    fn has_lost_patience(&self) -> bool {
        let waited = self.state.best.as_ref().map(|best| self.epochs_done() - best.epoch);
        waited.zip(self.recipe.patience).is_some_and(|(waited, patience)| waited >= patience)
    }

    fn train_one_epoch(&mut self) -> Result<()> {
        let mut last_line = Instant::now();
        while self.recipe.steps_per_epoch.is_none_or(|steps| self.state.step_in_epoch < steps) {
            if self.feed.steps_per_pass() == Some(self.state.step_in_pass) || !self.step()? {
                if std::mem::take(&mut self.state.step_in_pass) == 0 {
                    return Err(failure(format!(
                        "the stream gave no batch on any worker in pass {}; it must start afresh each time that it is opened",
                        self.state.pass + 1
                    )));
                }
                self.state.pass += 1;
                match self.recipe.steps_per_epoch {
                    Some(_) => continue,
                    None => break,
                }
            }
            self.state.step += 1;
            self.state.step_in_epoch += 1;
            self.state.step_in_pass += 1;
            if self.ledger.is_full() {
                self.settle()?;
            }
            self.tell_progress(&mut last_line);
            if self
                .recipe
                .checkpoint_every
                .is_some_and(|every| self.state.step.is_multiple_of(every))
            {
                self.save()?;
            }
        }
        self.settle()
    }

    /// Gives `false`, and changes nothing, if no worker has a batch left.
    fn step(&mut self) -> Result<bool> {
        let (rank, number) = (self.worker.rank(), self.state.step + 1);
        self.optimizer.learning_rate = self.learning_rate()?;
        nn::seed_dropout(self.worker.seed(), rank as u64, number as u64);
        let (loss, examples, means) =
            match self.feed.at(self.state.pass, self.state.step_in_pass)? {
                None => (self.optimizer.take_step(self.worker, Part::Nothing)?, 0, Vec::new()),
                Some((inputs, targets)) => {
                    let inputs = onto(&inputs, self.worker.device())?;
                    let (outputs, examples) =
                        (self.model.forward_t(&inputs, true)?, targets.dim(0)?);
                    if self.signature.is_none() {
                        self.signature =
                            serde_json::to_string(&card::signature(&inputs, &outputs)).ok();
                    }
                    let (loss, means) = self.scoring.score(&outputs, &targets)?;
                    // Weighted, so that the mean over workers is the mean over examples when shares are unequal.
                    let weight = examples as f64 / self.recipe.batch_size as f64;
                    let part = Part::UnreadLoss(&loss, weight);
                    (self.optimizer.take_step(self.worker, part)?, examples, means)
                }
            };
        let Some(loss) = loss else { return Ok(false) };
        let entry = Entry { number, learning_rate: self.optimizer.learning_rate, examples, means };
        if self.worker.is_on_device() {
            self.ledger.add(entry);
        } else {
            if examples > 0 {
                self.tally.add(examples, &read(&entry.means)?);
            }
            self.log(&entry, loss)?;
        }
        Ok(true)
    }

    /// Reads the figures that steps have left on the device.
    fn settle(&mut self) -> Result<()> {
        let steps = self.ledger.settle(self.worker, &mut self.tally)?;
        steps.iter().try_for_each(|(entry, loss)| self.log(entry, *loss))
    }

    fn log(&self, &Entry { number, learning_rate, .. }: &Entry, loss: f64) -> Result<()> {
        if self.worker.rank() == 0 {
            log_curve("loss", number, loss);
            log_curve("learning_rate", number, learning_rate);
        }
        if !loss.is_finite() {
            return Err(failure(format!(
                "the loss is {loss} in {}, at step {number}. Check the data for NaN and for its scale, or lower the learning rate",
                self.label()
            )));
        }
        Ok(())
    }

    fn learning_rate(&self) -> Result<f64> {
        let Recipe { learning_rate, schedule, warm_up, epochs, .. } = self.recipe;
        let part = self
            .steps_per_epoch()
            .map_or(0.0, |steps| self.state.step_in_epoch as f64 / steps as f64);
        let done = self.epochs_done() as f64 + part;
        let factor =
            self.schedule.map_or_else(|| schedule.factor(done, *epochs), |rate| rate(done));
        if !(factor.is_finite() && factor >= 0.0) {
            return Err(failure(format!(
                "the schedule gives {factor} after {done} epochs; it must give a finite number from 0"
            )));
        }
        let warmth = (self.state.step + 1) as f64 / *warm_up.max(&1) as f64;
        Ok(learning_rate * factor * warmth.min(1.0))
    }

    fn end_epoch(&mut self) -> Result<()> {
        self.worker.weigh_statistics(&self.weights, self.tally.examples())?;
        if let Some(feed) = &mut self.validation {
            for step in 0.. {
                let Some((inputs, targets)) = feed.at(0, step)? else { break };
                let inputs = onto(&inputs, self.worker.device())?;
                let (_, means) =
                    self.scoring.score(&self.model.forward_t(&inputs, false)?, &targets)?;
                self.tally.add_validation(targets.dim(0)?, &read(&means)?);
            }
        }
        let tally = std::mem::replace(&mut self.tally, Tally::start());
        let figures = self.worker.end_epoch_of(tally, Some(self.recipe.epochs))?;
        if self.validation.is_some() && !figures.contains_key("validation_loss") {
            return Err(failure("the stream for validation gave no batch on any worker"));
        }
        self.state.best =
            Best::after(self.state.best.take(), self.recipe, &figures, &self.weights)?;
        self.state.step_in_epoch = 0;
        Ok(())
    }

    fn label(&self) -> String {
        format!("epoch {}/{}", self.epochs_done() + 1, self.recipe.epochs)
    }

    fn tell_progress(&self, last_line: &mut Instant) {
        if self.worker.rank() > 0 {
            return;
        }
        let steps = self.steps_per_epoch();
        let total = steps.map(|steps| steps as u64 * self.recipe.epochs as u64);
        set_progress(Progress { done: self.state.step as u64, total, note: self.label() });
        if last_line.elapsed() > PROGRESS_INTERVAL {
            let of = steps.map(|steps| format!("/{steps}")).unwrap_or_default();
            println!("{}, step {}{of}", self.label(), self.state.step_in_epoch);
            *last_line = Instant::now();
        }
    }

    fn save(&mut self) -> Result<()> {
        self.settle()?;
        let extras = || {
            let own = to_bytes(&(self.tally.sums.clone(), self.signature.clone()))?;
            Ok(Extras { shared: to_bytes(&self.state)?, own })
        };
        self.worker.save_with(self.state.step, &self.weights, &self.optimizer.state(), extras)
    }

    fn restore(&mut self) -> Result<()> {
        let Some((_, extras)) = self.worker.restore_with(&self.weights, &self.optimizer.state())?
        else {
            self.tally = Tally::start();
            return Ok(());
        };
        let state =
            from_bytes::<State>(&extras.shared).ok().filter(|state| state.pace == self.state.pace);
        self.state = state.ok_or_else(|| {
            failure("the checkpoint is of a job with another batch size, number of examples or seed, or of a loop of your own")
        })?;
        let (sums, signature) = from_bytes(&extras.own)?;
        (self.tally, self.signature) = (Tally::resume(sums), signature);
        Ok(())
    }
}
