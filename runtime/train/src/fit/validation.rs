//! The validation loop.

use candle_core::Result;

use super::collector::{self, Collector};
use super::own_loss;
use super::predictions::Predictions;
use super::scoring::{LOSS, Loss, Mean, Scoring, read};
use crate::data::Feed;
use crate::nn::loss::Classes;
use crate::roles::{LOSSES, Score};
use crate::{BatchModel, IntoData, LossOutput, ScoreFn, Tally, Worker, failure};

/// Evaluates a model on data that the workers share out, as [`distribute`](crate::distribute) does
/// after each epoch. By default it computes the cross-entropy and the accuracy.
#[must_use]
pub struct Validation {
    pub(super) feed: Feed,
    pub(super) scoring: Scoring,
    /// The most bytes of outputs that all workers together keep for the metrics.
    pub(super) most_bytes: usize,
}

impl Validation {
    /// Every worker must make this call, with all the data. Each takes `batch_size` examples at a
    /// time.
    pub fn new(worker: &mut Worker, data: impl IntoData, batch_size: usize) -> Result<Validation> {
        if batch_size == 0 {
            return Err(failure("validation needs a batch size above 0"));
        }
        let feed = Feed::new(worker, data.into_data()?, batch_size)?;
        Ok(Validation { feed, scoring: Scoring::default(), most_bytes: collector::MOST_BYTES })
    }

    /// The loss, as for the builder's `loss`. It may also be a closure.
    pub fn loss<Output: LossOutput, F: ScoreFn<Output>>(mut self, loss: F) -> Validation {
        let of_classes = LOSSES.name_of::<F>().and_then(Loss::of_classes);
        self.scoring.loss = of_classes.unwrap_or_else(|| Loss::Other(Score::of_function(loss)));
        self
    }

    /// The ignored label and the class weights, for the cross-entropy and `nll`.
    pub fn classes(mut self, classes: Classes) -> Validation {
        self.scoring.classes = classes;
        self
    }

    /// An additional metric, as for the builder's `metric`. It may also be a closure.
    pub fn metric<Output>(mut self, name: &str, metric: impl ScoreFn<Output>) -> Validation {
        self.scoring.metrics.push((name.into(), Score::of_function(metric)));
        self
    }

    /// Adds `validation_loss` and the other validation metrics to `tally`, for
    /// [`Worker::end_epoch`]. Every worker must make this call.
    pub fn run(
        &mut self,
        worker: &mut Worker,
        model: &dyn BatchModel,
        tally: &mut Tally,
    ) -> Result<()> {
        let Validation { feed, scoring, most_bytes } = self;
        for (at, (name, _)) in scoring.metrics.iter().enumerate() {
            if name == LOSS || scoring.metrics[..at].iter().any(|(taken, _)| taken == name) {
                return Err(failure(format!(
                    "no metric can be named `{name}`, since that name is taken"
                )));
            }
        }
        let mut unknown = scoring.unknown_metrics();
        unknown.extend(scoring.unknown_loss().map(|loss| (LOSS.into(), loss.clone())));
        let mut collector = Collector::new(unknown.clone(), true, *most_bytes / worker.size());
        for step in 0usize.. {
            let Some(batch) = feed.at(0, step.saturating_mul(feed.stride()))? else { break };
            let inputs = batch.to_device(worker.device())?;
            let outputs = model.forward_batch(&inputs, false)?.detach();
            let batch = Predictions { outputs, targets: batch.labels()?.clone() };
            let mut means = Vec::new();
            if scoring.unknown_loss().is_none() {
                means.push(Mean::new(LOSS, &scoring.loss(&batch)?)?);
            }
            means.extend(scoring.means(&batch)?);
            for (name, mean, weight) in read(&means)? {
                tally.add_weighted(&format!("validation_{name}"), mean, weight);
            }
            if own_loss::is_due(step + 1, &batch) {
                own_loss::check(model, &inputs, &batch, &unknown)?;
            }
            collector.add(&batch, worker.device(), tally)?;
        }
        collector.finish(worker, tally)
    }
}
