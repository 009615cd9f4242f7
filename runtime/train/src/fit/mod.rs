//! The training loop that every worker of [`distribute`](crate::distribute) runs.

mod collector;
mod config;
mod joint_loss;
mod labels;
mod own_loss;
mod pending_metrics;
mod predictions;
mod saving;
mod scoring;
mod state;
mod step;
mod stopping;
#[cfg(test)]
mod tests;
mod validation;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;
use kale_core::curves::{Progress, set_progress};
use kale_core::model::Signature;

use self::collector::Collector;
pub use self::config::Schedule;
pub(crate) use self::config::{Calls, TrainingConfig, warm_up_factor};
use self::pending_metrics::PendingMetrics;
use self::saving::Clock;
use self::scoring::{Loss, Scoring};
use self::state::State;
use self::stopping::{BestEpoch, BestWeights};
pub use self::validation::Validation;
use crate::data::Feed;
use crate::nn::loss::Classes;
use crate::optim::{Optimizer, Shard};
use crate::roles::{Call, CreateModel, LoadData, Rate, Score, find};
use crate::weights::Weights;
use crate::{
    BatchModel, Data, DistributedOptimizer, Tally, Trained, Travels, Worker, card, failure,
};

/// The longest interval between log lines within an epoch.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);

/// The values that the notebook's functions have returned.
struct Parts {
    pretrained: Option<BTreeMap<String, Tensor>>,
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
        scoring: Scoring { loss, classes, metrics: metrics.collect::<Result<_>>()? },
        limits: LIMITS,
        schedule: calls.schedule.as_ref().map(|call| find(&call.function)).transpose()?,
    };
    let input = calls.model.input(worker)?;
    fit(worker, config, parts, |builder| {
        calls.model.with(input, |function: &CreateModel, input| function(builder, input))
    })
}

fn fit(
    worker: &mut Worker,
    config: &TrainingConfig,
    parts: Parts,
    create_model: impl FnOnce(VarBuilder<'static>) -> Result<Box<dyn BatchModel>>,
) -> Result<Trained> {
    let Parts { data, validation, scoring, schedule, limits, pretrained } = parts;
    worker.has_own_loop = false;
    let has_files = worker.settings.checkpoints.is_some() || worker.settings.resume_from.is_some();
    if worker.rank() == 0 && (has_files || worker.stores_checkpoints()) {
        let mut sum = crc32fast::Hasher::new();
        [&data].into_iter().chain(&validation).try_for_each(|it| it.add_to_checksum(&mut sum))?;
        worker.data_checksum = format!("{:08x}", sum.finalize());
    }
    let (model, weights) = Weights::of_model(worker, &config.tuning, pretrained, create_model)?;
    weights.check(&config.may_be_unused, "`.allow_unused(…)`")?;
    let feed = Feed::new(worker, data, config.batch_size)?;
    let validation =
        validation.map(|data| Feed::new(worker, data, config.batch_size)).transpose()?;
    match feed.examples() {
        Some(all) => println!(
            "training on {all} examples, {} of them a step on this worker",
            config.batch_size.saturating_mul(config.accumulation)
        ),
        None => println!("training on a stream of batches"),
    }
    let pace = (config.batch_size, feed.examples(), worker.seed());
    Training {
        optimizer: optimizer(worker, config, &weights)?,
        best_weights: match config.patience {
            Some(_) => BestWeights::new(&weights.changing)?,
            None => BestWeights::default(),
        },
        state: State::new(pace, worker.size() * config.accumulation),
        collector: Collector::new(scoring.unknown_metrics(), false, limits.1 / worker.size()),
        validation: validation.map(|feed| Validation {
            feed,
            scoring: scoring.clone(),
            most_bytes: limits.1,
        }),
        worker,
        config,
        weights,
        model,
        feed,
        scoring,
        schedule,
        tally: Tally::start(),
        most_exchanged: limits.0,
        pending_metrics: PendingMetrics::default(),
        signature: None,
        clock: Clock::start(),
    }
    .run()
}

fn optimizer(
    worker: &Worker,
    config: &TrainingConfig,
    weights: &Weights,
) -> Result<DistributedOptimizer> {
    let shard = if worker.settings.shards_optimizer { worker.shard() } else { Shard::WHOLE };
    let mut own =
        Optimizer::sharded(&weights.trained, config.optimizer, config.learning_rate, shard)?;
    for group in &config.groups {
        weights.check(group.names(), "`.group(…)`")?;
        own.apply_group(group)?;
    }
    let optimizer = DistributedOptimizer::new(own);
    Ok(match config.max_grad_norm {
        Some(most) => optimizer.clip_gradient_norm(most),
        None => optimizer,
    })
}

struct Training<'a> {
    worker: &'a mut Worker,
    config: &'a TrainingConfig,
    weights: Weights,
    model: Box<dyn BatchModel>,
    feed: Feed,
    validation: Option<Validation>,
    scoring: Scoring,
    schedule: Option<&'static Rate>,
    optimizer: DistributedOptimizer,
    state: State,
    best_weights: BestWeights,
    tally: Tally,
    collector: Collector,
    /// The most bytes of outputs that the workers exchange for a step's loss.
    most_exchanged: usize,
    pending_metrics: PendingMetrics,
    /// The model's signature, once this worker has had a batch.
    signature: Option<Signature>,
    clock: Clock,
}

impl Training<'_> {
    fn run(mut self) -> Result<Trained> {
        self.restore()?;
        while !self.is_finished() {
            self.train_one_epoch()?;
            self.end_epoch()?;
            self.save_after_epoch()?;
            self.tally = Tally::start();
        }
        if let Some(warning) = self.check_unused()? {
            self.worker.warn(warning);
        }
        if let Some(best) = &self.state.best {
            self.best_weights.restore()?;
            if self.worker.rank() == 0 {
                println!("after {} epochs, {}", self.epochs_done(), best.describe());
            }
        }
        let Training { worker, weights, optimizer, best_weights, mut signature, .. } = self;
        // The result is a copy of the model, which can take their memory.
        drop((optimizer, best_weights));
        let own = signature.as_ref().map(card::signature_to_json);
        for json in worker.gather_values("the model's signature", &own)?.iter().flatten() {
            card::widen(&mut signature, card::signature_of_json(json));
        }
        worker.publish(&weights.all, signature.unwrap_or_default())
    }

    fn epochs_done(&self) -> usize {
        self.worker.history.len()
    }

    /// The last step of a pass takes the examples that are left.
    fn steps_per_epoch(&self) -> Option<usize> {
        let of_pass = self.feed.examples().map(|all| all.div_ceil(self.state.examples_per_step()));
        self.config.steps_per_epoch.or(of_pass)
    }

    fn is_finished(&self) -> bool {
        let waited = self.state.best.as_ref().map(|best| self.epochs_done() - best.epoch);
        self.epochs_done() >= self.config.epochs
            || waited.zip(self.config.patience).is_some_and(|(waited, patience)| waited >= patience)
    }

    fn train_one_epoch(&mut self) -> Result<()> {
        let mut last_line = Instant::now();
        while self.config.steps_per_epoch.is_none_or(|steps| self.state.step_in_epoch < steps) {
            if self.feed.examples().is_some_and(|all| self.state.position >= all) || !self.step()? {
                if std::mem::take(&mut self.state.position) == 0 {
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
            if self.pending_metrics.is_full() {
                self.settle()?;
            }
            self.log_progress(&mut last_line);
            self.save_after_step()?;
        }
        self.settle()
    }

    fn end_epoch(&mut self) -> Result<()> {
        self.worker.weigh_statistics(&self.weights.all, self.tally.examples())?;
        self.collector.finish(self.worker, &mut self.tally)?;
        if let Some(validation) = &mut self.validation {
            validation.run(self.worker, &*self.model, &mut self.tally)?;
        }
        let tally = std::mem::replace(&mut self.tally, Tally::start());
        let metrics = self.worker.end_epoch_of(tally, Some(self.config.epochs))?;
        if self.validation.is_some() && !metrics.contains_key("validation_loss") {
            return Err(failure(
                "the validation data has no batch on any worker, or no label that counts",
            ));
        }
        if let Some(better) = BestEpoch::after(self.state.best.as_ref(), self.config, &metrics)? {
            self.state.best = Some(better);
            self.best_weights.keep()?;
        }
        self.state.step_in_epoch = 0;
        Ok(())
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
