//! The builder methods for jobs in which kale-rs runs the training loop.

use std::fmt::Display;
use std::marker::PhantomData;

use candle_core::{Result, Tensor};
use kale_core::value::Store;
use kale_jobs::Job;

use super::{JobBuilder, call, lacks_argument};
use crate::fit::{Calls, TrainingConfig};
use crate::optim::Method;
use crate::payload::Task;
use crate::roles::{Call, LOSSES};
use crate::worker::COUNTS;
use crate::{
    Arguments, DataFn, LossOutput, ModelFn, Schedule, ScheduleFn, ScoreFn, Trained, Travels,
};

/// Trains a model on one worker or many. By default, it trains a classifier with Adam on the
/// cross-entropy.
///
/// Every worker calls both functions, which must be `fn` items of the notebook. `load_data` returns
/// all the inputs and their targets, as a pair or a [`Batch`](crate::Batch), or
/// [`Data`](crate::Data).
pub fn distribute<ModelArgs: Arguments, DataArgs: Arguments>(
    create_model: impl ModelFn<ModelArgs>,
    load_data: impl DataFn<DataArgs>,
) -> JobBuilder<Fit<ModelArgs, DataArgs>> {
    let mut problems = Vec::new();
    let (model, data) = (call(&create_model, &mut problems), call(&load_data, &mut problems));
    let calls =
        Calls { model, data, validation: None, loss: None, metrics: Vec::new(), schedule: None };
    JobBuilder::new(Fit { calls, config: TrainingConfig::default(), types: PhantomData }, problems)
}

/// The form of [`JobBuilder`] that [`distribute`] makes.
pub struct Fit<ModelArgs, DataArgs> {
    calls: Calls,
    pub(super) config: TrainingConfig,
    types: PhantomData<(ModelArgs, DataArgs)>,
}

impl<ModelArgs: Arguments, DataArgs: Arguments> JobBuilder<Fit<ModelArgs, DataArgs>> {
    /// How many epochs to train for. The default is 1.
    pub fn epochs(mut self, epochs: impl TryInto<usize> + Display) -> Self {
        self.form.config.epochs = self.count("epochs", epochs);
        self
    }

    /// The number of steps in an epoch. Each epoch continues in the data where the previous epoch
    /// stopped. The default is one pass over the data.
    pub fn steps_per_epoch(mut self, steps: impl TryInto<usize> + Display) -> Self {
        self.form.config.steps_per_epoch = Some(self.count("steps_per_epoch", steps));
        self
    }

    /// How many examples each worker takes in a batch. The default is 128.
    pub fn batch_size(mut self, batch_size: impl TryInto<usize> + Display) -> Self {
        self.form.config.batch_size = self.count("batch_size", batch_size);
        self
    }

    /// How many batches each worker takes in a step. The step equals that of one larger batch, but
    /// only one batch's activations are in memory at a time. The default is 1.
    pub fn accumulate_gradients(mut self, batches: impl TryInto<usize> + Display) -> Self {
        self.form.config.accumulation = self.count("accumulate_gradients", batches);
        self
    }

    /// Whether each worker keeps only its share of the optimiser's state, as in stage 1 of ZeRO.
    pub fn shard_optimizer(mut self, is_sharded: bool) -> Self {
        self.settings.shards_optimizer = is_sharded;
        self
    }

    /// Initialises the model from these weights, matched by name. Other weights, such as a new
    /// head's, keep their usual initialisation, and the log names them.
    pub fn start_from(mut self, weights: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        self.form.config.pretrained = self.store(&std::collections::BTreeMap::from_iter(weights));
        self
    }

    /// How the weights are updated. The default is `Method::adam()`.
    pub fn optimizer(mut self, method: Method) -> Self {
        self.problems.extend(method.check().err().map(|error| error.to_string()));
        self.form.config.optimizer = method;
        self
    }

    /// The optimiser's learning rate, which is not scaled by the number of workers. The default is
    /// 0.001.
    pub fn learning_rate(mut self, rate: impl Into<f64>) -> Self {
        self.form.config.learning_rate = self.positive("learning_rate", rate.into());
        self
    }

    /// How the learning rate changes over the epochs.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        if !schedule.is_sound() {
            self.problems.push(format!(
                "`.schedule({schedule:?})` needs finite numbers from 0, and `every` from 1"
            ));
        }
        (self.form.config.schedule, self.form.calls.schedule) = (schedule, None);
        self
    }

    /// A custom schedule: a `fn` that takes the epochs completed so far, and returns the factor for
    /// the learning rate.
    pub fn schedule_fn(mut self, factor: impl ScheduleFn<()>) -> Self {
        self.form.calls.schedule = Some(call(&factor, &mut self.problems));
        self
    }

    /// Raises the learning rate linearly over the first `steps` steps, on top of any schedule.
    pub fn warm_up(mut self, steps: impl TryInto<usize> + Display) -> Self {
        self.form.config.warm_up = self.count_from_zero("warm_up", steps);
        self
    }

    /// Scales the averaged gradients down whenever their norm, taken over all parameters, is above
    /// `most`.
    pub fn clip_gradient_norm(mut self, most: impl Into<f64>) -> Self {
        self.form.config.max_grad_norm = Some(self.positive("clip_gradient_norm", most.into()));
        self
    }

    /// The loss to minimise: a `fn` of the notebook or of `kale::nn::loss`. If the function returns
    /// a mean with its weight, such as the number of tokens, the workers need not exchange their
    /// outputs.
    pub fn loss<Output: LossOutput>(mut self, loss: impl ScoreFn<Output>) -> Self {
        self.form.calls.loss = Some(self.score(&loss));
        self
    }

    /// A label that the cross-entropy, `nll` and the accuracy ignore. A custom loss must ignore the
    /// label itself.
    pub fn ignore_index(mut self, label: impl TryInto<i64> + Display) -> Self {
        let problem = format!("`.ignore_index({label})` must fit an `i64`");
        self.form.config.ignore_index = label.try_into().ok();
        self.problems.extend(self.form.config.ignore_index.is_none().then_some(problem));
        self
    }

    /// The weight of each class in the cross-entropy or `nll`.
    pub fn class_weights<W: Into<f64>>(mut self, weights: impl IntoIterator<Item = W>) -> Self {
        self.form.config.class_weights = Some(weights.into_iter().map(W::into).collect());
        self
    }

    /// An additional metric to report for each epoch. A classifier always reports `accuracy`.
    pub fn metric<Output>(mut self, name: &str, metric: impl ScoreFn<Output>) -> Self {
        let is_taken = self.form.calls.metrics.iter().any(|(taken, _)| taken == name);
        if is_taken
            || COUNTS.contains(&name)
            || ["loss", ""].contains(&name)
            || name.starts_with("validation_")
        {
            self.problems
                .push(format!("no metric can be named `{name}`, since that name is taken"));
        }
        let metric = self.score(&metric);
        self.form.calls.metrics.push((name.into(), metric));
        self
    }

    /// Data on which the model is evaluated after each epoch. This adds `validation_loss`, and a
    /// `validation_` version of each metric.
    pub fn validation(mut self, load: impl DataFn<()>) -> Self {
        self.form.calls.validation = Some(call(&load, &mut self.problems));
        self
    }

    /// As `validation`, for a function that takes an argument.
    pub fn validation_with<A: Store<Travels>>(
        mut self,
        load: impl DataFn<(A,)>,
        argument: A,
    ) -> Self {
        let argument = self.store(&argument);
        self.form.calls.validation = Some(Call { argument, ..call(&load, &mut self.problems) });
        self
    }

    /// Stops after `patience` consecutive epochs without improvement, and returns the weights of
    /// the best epoch. The best epoch has the lowest `validation_loss`, or the lowest `loss` if
    /// there is no validation.
    pub fn stop_early(mut self, patience: impl TryInto<usize> + Display) -> Self {
        self.form.config.patience = Some(self.count("stop_early", patience));
        self
    }

    /// Selects the best epoch by the highest value of the metric `metric_name`, such as
    /// `validation_accuracy`.
    pub fn maximize(mut self, metric_name: &str) -> Self {
        self.form.config.watched = Some((metric_name.into(), true));
        self
    }

    /// Selects the best epoch by the lowest value of the metric `metric_name`.
    pub fn minimize(mut self, metric_name: &str) -> Self {
        self.form.config.watched = Some((metric_name.into(), false));
        self
    }

    /// Takes a checkpoint every `steps` steps, as well as after each epoch.
    pub fn checkpoint_every(mut self, steps: impl TryInto<usize> + Display) -> Self {
        self.form.config.checkpoint_every = Some(self.count("checkpoint_every", steps));
        self
    }

    /// Starts the workers, and returns at once.
    pub fn start(mut self) -> Result<Job<Trained>> {
        let Fit { calls, config, .. } = &self.form;
        self.problems.extend(lacks_argument::<ModelArgs>(&calls.model, "model_arg"));
        self.problems.extend(lacks_argument::<DataArgs>(&calls.data, "data_arg"));
        if config.class_weights.is_some() && calls.class_loss().is_none() {
            self.problems.push(
                "`.class_weights(…)` applies to `cross_entropy` and `nll`. In a loss of your own, use `kale::nn::loss::Classes`".into(),
            );
        }
        if config.watched.is_some() && config.patience.is_none() {
            self.problems.push("choosing the best epoch needs `.stop_early(…)`".into());
        }
        if let Some((metric_name, _)) = &config.watched
            && !calls.may_give(metric_name)
        {
            self.problems.push(format!(
                "no epoch will have a `{metric_name}`: check its name, `.metric(…)` and `.validation(…)`"
            ));
        }
        if config.checkpoint_every.is_some()
            && self.spec.restarts == 0
            && self.settings.checkpoints.is_none()
            && kale_core::program::current_task().is_none()
        {
            eprintln!("note: no checkpoint is kept without `.restarts(…)` or `.checkpoint_dir(…)`");
        }
        self.launch(|form| Task::Fit(Box::new((form.calls, form.config))))
    }

    fn positive(&mut self, setting: &str, value: f64) -> f64 {
        if !(value.is_finite() && value > 0.0) {
            self.problems.push(format!("`.{setting}({value})` must be a finite number above 0"));
        }
        value
    }

    fn score<F: 'static>(&mut self, function: &F) -> Call {
        match LOSSES.name_of::<F>() {
            Some(name) => Call { function: name.into(), argument: None },
            None => call(function, &mut self.problems),
        }
    }
}

impl<A: Store<Travels>, DataArgs> JobBuilder<Fit<(A,), DataArgs>> {
    /// The second argument of the function that makes the model. Several values go in a tuple or a
    /// struct.
    pub fn model_arg(mut self, argument: A) -> Self {
        self.form.calls.model.argument = self.store(&argument);
        self
    }
}

impl<ModelArgs, A: Store<Travels>> JobBuilder<Fit<ModelArgs, (A,)>> {
    /// The argument of the function that loads the data. Several values go in a tuple or a struct.
    pub fn data_arg(mut self, argument: A) -> Self {
        self.form.calls.data.argument = self.store(&argument);
        self
    }
}
