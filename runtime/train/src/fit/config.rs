//! The training configuration, as plain data that is sent to the workers.

use std::f64::consts::PI;

use kale_macros::RuntimeStore;

use super::scoring::Loss;
use crate::optim::{Group, Method, Names};
use crate::roles::Call;
use crate::stored::Argument;
use crate::weights::Tuning;
use crate::worker::COUNTS;

#[derive(RuntimeStore)]
pub(crate) struct TrainingConfig {
    pub epochs: usize,
    /// One pass over the data, if absent.
    pub steps_per_epoch: Option<usize>,
    /// The batch size of each worker.
    pub batch_size: usize,
    /// How many batches each worker takes in a step.
    pub accumulation: usize,
    pub optimizer: Method,
    pub groups: Vec<Group>,
    pub tuning: Tuning,
    /// The parameters that may go without any gradient.
    pub may_be_unused: Names,
    pub learning_rate: f64,
    pub schedule: Schedule,
    pub warm_up: usize,
    pub max_grad_norm: Option<f64>,
    pub patience: Option<usize>,
    /// The metric that early stopping monitors, and whether higher values are better.
    pub watched: Option<(String, bool)>,
    /// The checkpoint interval in steps. A checkpoint is also taken after each epoch.
    pub checkpoint_every: Option<usize>,
    pub pretrained: Option<Argument>,
    pub ignore_index: Option<i64>,
    pub class_weights: Option<Vec<f64>>,
}

/// The notebook's functions that training calls.
#[derive(RuntimeStore)]
pub(crate) struct Calls {
    pub model: Call,
    pub data: Call,
    pub validation: Option<Call>,
    pub loss: Option<Call>,
    pub metrics: Vec<(String, Call)>,
    pub schedule: Option<Call>,
}

impl Calls {
    /// The loss, if it is a built-in loss over class indices.
    pub fn class_loss(&self) -> Option<Loss> {
        self.loss.as_ref().map_or(Some(Loss::CrossEntropy), |call| Loss::of_classes(&call.function))
    }

    /// Whether an epoch can report the metric `metric_name`. Only the data determines whether there is
    /// an accuracy.
    pub fn may_give(&self, metric_name: &str) -> bool {
        let is_mean = |name: &str| {
            ["loss", "accuracy"].contains(&name) || self.metrics.iter().any(|(own, _)| own == name)
        };
        match metric_name.strip_prefix("validation_") {
            Some(name) => self.validation.is_some() && is_mean(name),
            None => COUNTS.contains(&metric_name) || is_mean(metric_name),
        }
    }
}

impl Default for TrainingConfig {
    fn default() -> Self {
        TrainingConfig {
            epochs: 1,
            steps_per_epoch: None,
            batch_size: 128,
            accumulation: 1,
            optimizer: Method::adam(),
            groups: Vec::new(),
            tuning: Tuning::default(),
            may_be_unused: Names::default(),
            learning_rate: 1e-3,
            schedule: Schedule::Constant,
            warm_up: 0,
            max_grad_norm: None,
            patience: None,
            watched: None,
            checkpoint_every: None,
            pretrained: None,
            ignore_index: None,
            class_weights: None,
        }
    }
}

/// The factor on the learning rate of the step that follows `steps` steps.
pub(crate) fn warm_up_factor(steps: usize, warm_up: usize) -> f64 {
    ((steps + 1) as f64 / warm_up.max(1) as f64).min(1.0)
}

/// How the learning rate changes, as a factor on the rate that was set.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Schedule {
    /// The rate does not change.
    Constant,
    /// The rate is multiplied by `factor` once every `every` epochs.
    Steps {
        /// The epochs between two changes.
        every: usize,
        /// The multiplier at each change.
        factor: f64,
    },
    /// The rate changes continuously, by `factor` over each epoch.
    Exponential {
        /// The multiplier over one epoch.
        factor: f64,
    },
    /// The factor changes linearly from 1 to `to`.
    Linear {
        /// The factor at the end of the last epoch.
        to: f64,
    },
    /// The factor follows half a cosine from 1 to `to`.
    Cosine {
        /// The factor at the end of the last epoch.
        to: f64,
    },
}

// Released values have this encoding, which the derive would change.
kale_core::__store_as!([M] M; Schedule as (u8, usize, f64),
|schedule| match *schedule {
    Schedule::Constant => (0, 0, 0.0),
    Schedule::Steps { every, factor } => (1, every, factor),
    Schedule::Exponential { factor } => (2, 0, factor),
    Schedule::Linear { to } => (3, 0, to),
    Schedule::Cosine { to } => (4, 0, to),
},
|stored| Some(match stored {
    (0, ..) => Schedule::Constant,
    (1, every, factor) => Schedule::Steps { every, factor },
    (2, _, factor) => Schedule::Exponential { factor },
    (3, _, to) => Schedule::Linear { to },
    (4, _, to) => Schedule::Cosine { to },
    _ => return None,
}));

impl Schedule {
    /// The factor when `done` of `epochs` epochs have passed. `done` may be fractional.
    pub fn factor(&self, done: f64, epochs: usize) -> f64 {
        let part = done / epochs as f64;
        match *self {
            Schedule::Constant => 1.0,
            Schedule::Steps { every, factor } => factor.powf((done / every as f64).floor()),
            Schedule::Exponential { factor } => factor.powf(done),
            Schedule::Linear { to } => 1.0 + (to - 1.0) * part,
            Schedule::Cosine { to } => to + (1.0 - to) * (1.0 + (PI * part).cos()) / 2.0,
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        match *self {
            Schedule::Constant => true,
            Schedule::Steps { every: 0, .. } => false,
            Schedule::Steps { factor: number, .. }
            | Schedule::Exponential { factor: number }
            | Schedule::Linear { to: number }
            | Schedule::Cosine { to: number } => number.is_finite() && number >= 0.0,
        }
    }
}
