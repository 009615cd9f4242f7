//! Parameter groups.

use candle_core::Result;

use super::Names;
use super::method::check_not_negative;
use crate::failure;

/// Parameters that have their own learning rate or weight decay.
///
/// Groups may overlap. Each of a parameter's settings comes from the last group that has it.
#[derive(Clone, Debug, PartialEq, kale_macros::RuntimeStore)]
#[must_use]
pub struct Group {
    pub(super) names: Names,
    pub(super) learning_rate: Option<f64>,
    pub(super) weight_decay: Option<f64>,
}

impl Group {
    /// The parameters that `names` select.
    pub fn new(names: impl Into<Names>) -> Group {
        Group { names: names.into(), learning_rate: None, weight_decay: None }
    }

    /// The group's learning rate. It changes in proportion to the optimiser's, so a schedule
    /// applies to it too.
    pub fn learning_rate(self, rate: impl Into<f64>) -> Group {
        Group { learning_rate: Some(rate.into()), ..self }
    }

    /// The group's weight decay, in place of the method's.
    pub fn weight_decay(self, decay: impl Into<f64>) -> Group {
        Group { weight_decay: Some(decay.into()), ..self }
    }

    /// The patterns that select the group's parameters.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Fails, naming the setting, if a setting is out of range.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        if self.learning_rate.or(self.weight_decay).is_none() {
            return Err(failure("a group needs `.learning_rate(…)` or `.weight_decay(…)`"));
        }
        check_not_negative("learning rate for a group", self.learning_rate.unwrap_or(0.0))?;
        check_not_negative("weight decay for a group", self.weight_decay.unwrap_or(0.0))
    }
}
