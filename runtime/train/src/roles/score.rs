//! Losses and metrics, and how the values of several batches combine.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use candle_core::{Device, Result, Tensor};
use kale_core::functions::Functions;

use super::{Call, find};
use crate::{failure, nn, number, scalar};

/// How a function's value for a batch follows from its values for the parts of that batch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Averaging {
    /// The batch's value is the mean of the parts' values, weighted by the weights that the
    /// function reports or else by example count.
    Mean,
    /// The parts' values may not determine the batch's value, as with recall or a contrastive loss.
    Unknown,
}

type Function = dyn Fn(&Tensor, &Tensor) -> Result<(Tensor, Option<f64>)> + Send + Sync;

/// A loss or a metric, with its types erased.
#[derive(Clone)]
pub struct Score {
    function: Arc<Function>,
    pub(crate) averaging: Averaging,
}

impl Score {
    /// The function that `call` names. Its errors include the function's name.
    pub(crate) fn of(call: &Call) -> Result<Score> {
        let (averaging, call) = (find::<Score>(&call.function)?.averaging, call.clone());
        let function = move |outputs: &Tensor, targets: &Tensor| {
            call.with(Box::new(std::io::empty()), |score: &Score, _| {
                (score.function)(outputs, targets)
            })
        };
        Ok(Score { function: Arc::new(function), averaging })
    }

    /// Like [`ScoreFn::erase`], but knows that the libraries' losses are means.
    pub(crate) fn of_function<Output, F: ScoreFn<Output>>(function: F) -> Score {
        let known = LOSSES.name_of::<F>().and_then(|name| LOSSES.role::<Score>(name));
        known.cloned().unwrap_or_else(|| function.erase())
    }

    /// Returns the scalar value and its weight. `what` names the function in an error.
    pub(crate) fn apply(
        &self,
        what: &str,
        outputs: &Tensor,
        targets: &Tensor,
    ) -> Result<(Tensor, f64)> {
        let (value, weight) = (self.function)(outputs, &kale_nn::onto(targets, outputs.device())?)?;
        scalar(what, &value)?;
        let weight = weight.map_or_else(|| targets.dim(0).map(|it| it as f64), Ok)?;
        Ok((value, crate::checked_weight(what, weight)?))
    }
}

/// A loss or a metric: one number from the model's outputs and the targets, alone or with its
/// weight.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a loss nor a metric",
    note = "it must be `fn(outputs: &Tensor, targets: &Tensor) -> Result<Tensor>`, or give a mean and its weight as `(Tensor, f64)`; a metric may give an `f64` or `f32` in place of the tensor"
)]
pub trait ScoreFn<Output>: 'static {
    #[doc(hidden)]
    fn erase(self) -> Score;
}

/// What a loss may return: a tensor, alone or with its weight.
#[diagnostic::on_unimplemented(message = "a loss must give a `Tensor`, not `{Self}`")]
pub trait LossOutput {}

impl LossOutput for Tensor {}
impl<Weight> LossOutput for (Tensor, Weight) {}

fn tensor(number: impl Into<f64>) -> Result<Tensor> {
    Tensor::new(number.into(), &Device::Cpu)
}

macro_rules! scores {
    ($($Output:ty, $averaging:ident: $convert:expr;)*) => {$(
        impl<F, E: Display> ScoreFn<$Output> for F
        where
            F: Fn(&Tensor, &Tensor) -> std::result::Result<$Output, E> + Send + Sync + 'static,
        {
            fn erase(self) -> Score {
                let function = move |outputs: &Tensor, targets: &Tensor| self(outputs, targets).map_err(failure).and_then($convert);
                Score { function: Arc::new(function), averaging: Averaging::$averaging }
            }
        }
    )*};
}

scores! {
    Tensor, Unknown: |value| Ok((value, None));
    f64, Unknown: |value| Ok((tensor(value)?, None));
    f32, Unknown: |value| Ok((tensor(value)?, None));
    (Tensor, f64), Mean: |(mean, weight)| Ok((mean, Some(weight)));
    (Tensor, Tensor), Mean: |(mean, weight)| Ok((mean, Some(number("its weight", &weight)?)));
    (f64, f64), Mean: |(mean, weight)| Ok((tensor(mean)?, Some(weight)));
}

/// The libraries' losses, which a notebook can name without defining them.
pub(crate) static LOSSES: LazyLock<Functions> = LazyLock::new(|| {
    let mut table = Functions::default();
    macro_rules! add {
        ($($loss:ident),*) => {$(
            add!(nn::loss::$loss);
            add!(candle_nn::loss::$loss);
        )*};
        ($loss:path) => {
            table.add(stringify!($loss), &$loss);
            let score = Score { averaging: Averaging::Mean, ..ScoreFn::<Tensor>::erase($loss) };
            table.add_role(stringify!($loss), score);
        };
    }
    add!(cross_entropy, nll, mse, binary_cross_entropy_with_logit);
    table
});
