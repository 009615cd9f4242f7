//! The builder methods that select parameters by name.

use super::{Fit, JobBuilder};
use crate::Lora;
use crate::optim::{Group, Names};

impl<ModelArgs, DataArgs> JobBuilder<Fit<ModelArgs, DataArgs>> {
    /// Keeps these parameters constant. They get no gradient and no optimiser state, and are not
    /// sent between workers.
    pub fn freeze(mut self, names: impl Into<Names>) -> Self {
        self.form.config.tuning.frozen.extend(names.into());
        self
    }

    /// Gives some parameters their own learning rate or weight decay.
    pub fn group(mut self, group: Group) -> Self {
        self.problems.extend(group.check().err().map(|error| error.to_string()));
        self.form.config.groups.push(group);
        self
    }

    /// Trains low-rank adapters in place of some weight matrices. The other weights that
    /// `start_from` gives are frozen, unless `freeze` exempts them. The result has the adapters
    /// merged into its weights.
    pub fn lora(mut self, lora: Lora) -> Self {
        if !lora.is_sound() {
            self.problems.push("`.lora(…)` needs a rank from 1, and a finite alpha above 0".into());
        }
        self.form.config.tuning.lora.push(lora);
        self
    }

    /// Lets these parameters go without a gradient for any number of steps. Any other parameter
    /// must get a gradient within the first 100 steps.
    pub fn allow_unused(mut self, names: impl Into<Names>) -> Self {
        self.form.config.may_be_unused.extend(names.into());
        self
    }
}
