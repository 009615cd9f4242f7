//! The training loop that every worker of [`distribute`](crate::distribute) runs.

mod collector;
mod config;
mod joint_loss;
mod own_loss;
mod pending_metrics;
mod predictions;
mod scoring;
mod state;
mod stopping;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use candle_core::{ModuleT, Result, Tensor};
use candle_nn::VarMap;
use kale_core::curves::{Progress, log_curve, set_progress};
use kale_nn::onto;

use self::collector::Collector;
pub use self::config::Schedule;
pub(crate) use self::config::{Calls, TrainingConfig};
use self::pending_metrics::{Entry, PendingMetrics};
use self::predictions::Predictions;
use self::scoring::{LOSS, Loss, Mean, Scoring, read};
use self::state::State;
use self::stopping::Best;
use crate::data::Feed;
use crate::nn::loss::Classes;
use crate::optim::Optimizer;
use crate::roles::{Call, CreateModel, LoadData, Rate, Score, find};
use crate::worker::{Part, Stepped};
use crate::{Data, DistributedOptimizer, Tally, Trained, Travels, Worker, card, failure, nn};

/// The longest interval between log lines within an epoch.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);

/// The values that the notebook's functions have returned.
struct Parts {
    pretrained: Option<BTreeMap<String, Tensor>>,
    weights: VarMap,
    model: Box<dyn ModuleT>,
    data: Data,
    validation: Option<Data>,
    scoring: Scoring,
    schedule: Option<&'static Rate>,
    /// The most bytes of outputs that the workers exchange: for a step's loss, and for an epoch's
    /// metrics.
    limits: (usize, usize),
}

const LIMITS: (usize, usize) = (joint_loss::MOST_BYTES, collector::MOST_BYTES);

/// Calls the notebook's functions, and trains with their results.
pub(crate) fn run(worker: &mut Worker, calls: &Calls, config: &TrainingConfig) -> Result<Trained> {
    let load =
        |call: &Call| call.with(call.input(worker)?, |function: &LoadData, input| function(input));
    let weights = VarMap::new();
    let builder = worker.var_builder(&weights);
    let metrics = calls.metrics.iter().map(|(name, call)| Ok((name.clone(), Score::of(call)?)));
    let loss = match (calls.class_loss(), &calls.loss) {
        (None, Some(call)) => Loss::Other(Score::of(call)?),
        (of_classes, _) => of_classes.unwrap_or_default(),
    };
    let classes =
        Classes { ignore_index: config.ignore_index, weights: config.class_weights.clone() };
    let mut pretrained = config.pretrained.as_ref().map(|it| it.open(worker)).transpose()?;
    let parts = Parts {
        pretrained: pretrained
            .as_mut()
            .map(|it| kale_core::value::read::<_, Travels>(it))
            .transpose()?,
        data: load(&calls.data)?,
        validation: calls.validation.as_ref().map(load).transpose()?,
        model: calls.model.with(calls.model.input(worker)?, |function: &CreateModel, input| {
            function(builder, input)
        })?,
        weights,
        scoring: Scoring { loss, classes, metrics: metrics.collect::<Result<_>>()? },
        limits: LIMITS,
        schedule: calls.schedule.as_ref().map(|call| find(&call.function)).transpose()?,
    };
    fit(worker, config, parts)
}

fn fit(worker: &mut Worker, config: &TrainingConfig, parts: Parts) -> Result<Trained> {
    let Parts { weights, model, data, validation, scoring, schedule, limits, pretrained } = parts;
    let feed = Feed::new(worker, data, config.batch_size)?;
    let validation =
        validation.map(|data| Feed::new(worker, data, config.batch_size)).transpose()?;
    if let Some(pretrained) = pretrained {
        let new = nn::start_from(&weights, &pretrained)?;
        if worker.rank() == 0 && !new.is_empty() {
            println!("starting from the given weights, but afresh for {}", new.join(", "));
        }
    }
    // The seed already makes the workers' weights equal, unless the model function has set some
    // weights in another way.
    worker.broadcast_variables(&weights, 0)?;
    let optimizer = Optimizer::new(&weights, config.optimizer, config.learning_rate)?;
    let mut optimizer = DistributedOptimizer::new(optimizer);
    if let Some(most) = config.max_grad_norm {
        optimizer = optimizer.clip_gradient_norm(most);
    }
    match feed.examples() {
        Some(all) => println!(
            "training on {all} examples, {} of them a step on this worker",
            config.batch_size
        ),
        None => println!("training on a stream of batches"),
    }
    let state = State::new(config.batch_size, feed.examples(), worker.seed());
    let collector = Collector::new(scoring.unknown_metrics(), false, limits.1 / worker.size());
    let (tally, signature) = (Tally::start(), None);
    Training {
        worker,
        config,
        weights,
        model,
        feed,
        validation,
        scoring,
        schedule,
        optimizer,
        state,
        tally,
        collector,
        limits,
        pending_metrics: PendingMetrics::default(),
        signature,
    }
    .run()
}

struct Training<'a> {
    worker: &'a mut Worker,
    config: &'a TrainingConfig,
    weights: VarMap,
    model: Box<dyn ModuleT>,
    feed: Feed,
    validation: Option<Feed>,
    scoring: Scoring,
    schedule: Option<&'static Rate>,
    optimizer: DistributedOptimizer,
    state: State,
    tally: Tally,
    collector: Collector,
    limits: (usize, usize),
    pending_metrics: PendingMetrics,
    /// The model's signature as JSON, once this worker has had a batch.
    signature: Option<String>,
}

impl Training<'_> {
    fn run(mut self) -> Result<Trained> {
        self.restore()?;
        while self.epochs_done() < self.config.epochs && !self.should_stop_early() {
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
        self.config.steps_per_epoch.or(self.feed.steps_per_pass())
    }

    fn should_stop_early(&self) -> bool {
        let waited = self.state.best.as_ref().map(|best| self.epochs_done() - best.epoch);
        waited.zip(self.config.patience).is_some_and(|(waited, patience)| waited >= patience)
    }

    fn train_one_epoch(&mut self) -> Result<()> {
        let mut last_line = Instant::now();
        while self.config.steps_per_epoch.is_none_or(|steps| self.state.step_in_epoch < steps) {
            if self.feed.steps_per_pass() == Some(self.state.step_in_pass) || !self.step()? {
                if std::mem::take(&mut self.state.step_in_pass) == 0 {
                    return Err(failure(format!(
                        "the stream gave no batch on any worker in pass {}; it must start afresh each time that it is opened",
                        self.state.pass + 1
                    )));
                }
                self.state.pass += 1;
                match self.config.steps_per_epoch {
                    Some(_) => continue,
                    None => break,
                }
            }
            self.state.step += 1;
            self.state.step_in_epoch += 1;
            self.state.step_in_pass += 1;
            if self.pending_metrics.is_full() {
                self.settle()?;
            }
            self.log_progress(&mut last_line);
            if self
                .config
                .checkpoint_every
                .is_some_and(|every| self.state.step.is_multiple_of(every))
            {
                self.save()?;
            }
        }
        self.settle()
    }

    /// Returns `false`, and changes nothing, if no worker has a batch left.
    fn step(&mut self) -> Result<bool> {
        let (rank, number) = (self.worker.rank(), self.state.step + 1);
        self.optimizer.learning_rate = self.learning_rate()?;
        nn::seed_dropout(self.worker.seed(), rank as u64, number as u64);
        let batch = self.feed.at(self.state.pass, self.state.step_in_pass)?;
        let batch = batch.map(|(inputs, targets)| self.predict(&inputs, targets)).transpose()?;
        let loss = match self.scoring.unknown_loss().filter(|_| self.worker.size() > 1) {
            Some(loss) => joint_loss::of(self.worker, loss, batch.as_ref(), self.limits.0)?,
            None => batch.as_ref().map(|batch| self.scoring.loss(batch)).transpose()?,
        };
        let (mut part, mut examples, mut means) = (Part::Nothing, 0, Vec::new());
        if let Some((batch, loss)) = batch.as_ref().zip(loss.as_ref()) {
            // Only the ratios between the workers' loss weights matter. This scaling makes most of
            // them 1.
            part = Part::UnreadLoss(&loss.0, loss.1 / self.config.batch_size as f64);
            (examples, means) = (batch.examples(), vec![Mean::new(LOSS, loss)?]);
            means.extend(self.scoring.means(batch)?);
            self.collector.add(batch, self.worker.device(), &mut self.tally)?;
        }
        let loss = match self.optimizer.take_step(self.worker, part)? {
            Stepped::NoData => return Ok(false),
            Stepped::NoWeight => None,
            Stepped::Loss(loss) => Some(loss),
        };
        let entry = Entry { number, learning_rate: self.optimizer.learning_rate, examples, means };
        if self.worker.is_on_device() {
            self.pending_metrics.add(entry);
        } else {
            entry.add_to(&mut self.tally)?;
            loss.map(|loss| self.log(&entry, loss)).transpose()?;
        }
        Ok(true)
    }

    fn predict(&mut self, inputs: &Tensor, targets: Tensor) -> Result<Predictions> {
        let inputs = onto(inputs, self.worker.device())?;
        let outputs = self.model.forward_t(&inputs, true)?;
        if self.signature.is_none() {
            self.signature = serde_json::to_string(&card::signature(&inputs, &outputs)).ok();
        }
        let batch = Predictions { outputs, targets };
        if let Some(loss) = self.scoring.unknown_loss().filter(|_| self.worker.size() > 1)
            && own_loss::is_due(self.state.step + 1, &batch)
        {
            own_loss::check(&*self.model, &inputs, &batch, &[(LOSS.into(), loss.clone())])?;
        }
        Ok(batch)
    }

    /// Reads the metrics that earlier steps have left on the device.
    fn settle(&mut self) -> Result<()> {
        let steps = self.pending_metrics.settle(self.worker, &mut self.tally)?;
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
        let TrainingConfig { learning_rate, schedule, warm_up, epochs, .. } = self.config;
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
        let warm_up_share = (self.state.step + 1) as f64 / *warm_up.max(&1) as f64;
        Ok(learning_rate * factor * warm_up_share.min(1.0))
    }

    fn end_epoch(&mut self) -> Result<()> {
        self.worker.weigh_statistics(&self.weights, self.tally.examples())?;
        self.collector.finish(self.worker, &mut self.tally)?;
        self.validate()?;
        let tally = std::mem::replace(&mut self.tally, Tally::start());
        let metrics = self.worker.end_epoch_of(tally, Some(self.config.epochs))?;
        if self.validation.is_some() && !metrics.contains_key("validation_loss") {
            return Err(failure(
                "the validation data has no batch on any worker, or no label that counts",
            ));
        }
        self.state.best =
            Best::after(self.state.best.take(), self.config, &metrics, &self.weights)?;
        self.state.step_in_epoch = 0;
        Ok(())
    }

    fn validate(&mut self) -> Result<()> {
        let Training { validation: Some(feed), scoring, worker, tally, .. } = self else {
            return Ok(());
        };
        let mut unknown = scoring.unknown_metrics();
        unknown.extend(scoring.unknown_loss().map(|loss| (LOSS.into(), loss.clone())));
        let mut collector = Collector::new(unknown.clone(), true, self.limits.1 / worker.size());
        for step in 0.. {
            let Some((inputs, targets)) = feed.at(0, step)? else { break };
            let inputs = onto(&inputs, worker.device())?;
            let outputs = self.model.forward_t(&inputs, false)?.detach();
            let batch = Predictions { outputs, targets };
            let mut means = scoring.means(&batch)?;
            if scoring.unknown_loss().is_none() {
                means.push(Mean::new(LOSS, &scoring.loss(&batch)?)?);
            }
            for (name, mean, weight) in read(&means)? {
                tally.add_weighted(&format!("validation_{name}"), mean, weight);
            }
            if own_loss::is_due(step + 1, &batch) {
                own_loss::check(&*self.model, &inputs, &batch, &unknown)?;
            }
            collector.add(&batch, worker.device(), tally)?;
        }
        collector.finish(worker, tally)
    }

    fn label(&self) -> String {
        format!("epoch {}/{}", self.epochs_done() + 1, self.config.epochs)
    }

    fn log_progress(&self, last_line: &mut Instant) {
        if self.worker.rank() > 0 {
            return;
        }
        let steps = self.steps_per_epoch();
        let total = steps.map(|steps| steps as u64 * self.config.epochs as u64);
        set_progress(Progress { done: self.state.step as u64, total, note: self.label() });
        if last_line.elapsed() > PROGRESS_INTERVAL {
            let of = steps.map(|steps| format!("/{steps}")).unwrap_or_default();
            println!("{}, step {}{of}", self.label(), self.state.step_in_epoch);
            *last_line = Instant::now();
        }
    }
}
