//! The optimisers' update rules.

use candle_core::{Result, Tensor, Var};
use kale_kernels::Update;

use crate::failure;

/// An optimiser's method and settings. The formulas and names are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq, kale_macros::RuntimeStore)]
#[allow(missing_docs, reason = "the fields are PyTorch's")]
pub enum Method {
    /// Gradient descent, with a velocity unless `momentum` is 0.
    Sgd { momentum: f64, weight_decay: f64, nesterov: bool },
    /// Adam, with weight decay added to the gradient.
    Adam { beta1: f64, beta2: f64, eps: f64, weight_decay: f64 },
    /// Adam with decoupled weight decay, which shrinks the weights directly.
    AdamW { beta1: f64, beta2: f64, eps: f64, weight_decay: f64 },
    /// Adadelta.
    Adadelta { rho: f64, eps: f64, weight_decay: f64 },
}

const BETAS: (f64, f64) = (0.9, 0.999);
const EPSILON: f64 = 1e-8;

impl Method {
    /// SGD without weight decay.
    pub fn sgd(momentum: f64) -> Method {
        Method::Sgd { momentum, weight_decay: 0.0, nesterov: false }
    }

    /// Adam with β₁ = 0.9, β₂ = 0.999, ε = 10⁻⁸ and no weight decay.
    pub fn adam() -> Method {
        Method::Adam { beta1: BETAS.0, beta2: BETAS.1, eps: EPSILON, weight_decay: 0.0 }
    }

    /// AdamW with the other settings of [`Self::adam`].
    pub fn adamw(weight_decay: f64) -> Method {
        Method::AdamW { beta1: BETAS.0, beta2: BETAS.1, eps: EPSILON, weight_decay }
    }

    /// Adadelta without weight decay.
    pub fn adadelta(rho: f64, eps: f64) -> Method {
        Method::Adadelta { rho, eps, weight_decay: 0.0 }
    }

    /// Fails, naming the setting, if a setting is out of range.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let (fractions, eps) = match *self {
            Method::Sgd { momentum, .. } => (vec![("momentum", momentum)], None),
            Method::Adam { beta1, beta2, eps, .. } | Method::AdamW { beta1, beta2, eps, .. } => {
                (vec![("beta1", beta1), ("beta2", beta2)], Some(eps))
            }
            Method::Adadelta { rho, eps, .. } => (vec![("rho", rho)], Some(eps)),
        };
        if let Some((name, value)) = fractions.iter().find(|(_, value)| !(0.0..1.0).contains(value))
        {
            return Err(failure(format!(
                "the optimiser's {name} must be from 0 to below 1, not {value}"
            )));
        }
        if let Some(eps) = eps.filter(|&eps| !(eps > 0.0 && eps.is_finite())) {
            return Err(failure(format!("the optimiser's eps must be above 0, not {eps}")));
        }
        check_not_negative("weight_decay", self.weight_decay())
    }

    fn weight_decay(self) -> f64 {
        let (Method::Sgd { weight_decay, .. }
        | Method::Adam { weight_decay, .. }
        | Method::AdamW { weight_decay, .. }
        | Method::Adadelta { weight_decay, .. }) = self;
        weight_decay
    }

    pub(super) fn with_decay(mut self, decay: f64) -> Method {
        let (Method::Sgd { weight_decay, .. }
        | Method::Adam { weight_decay, .. }
        | Method::AdamW { weight_decay, .. }
        | Method::Adadelta { weight_decay, .. }) = &mut self;
        *weight_decay = decay;
        self
    }

    /// The names of the state tensors that are kept for each parameter.
    pub(super) fn state_names(self) -> &'static [&'static str] {
        match self {
            Method::Sgd { momentum: 0.0, .. } => &[],
            Method::Sgd { .. } => &["momentum_buffer"],
            Method::Adam { .. } | Method::AdamW { .. } => &["exp_avg", "exp_avg_sq"],
            Method::Adadelta { .. } => &["square_avg", "acc_delta"],
        }
    }
}

pub(super) fn check_not_negative(name: &str, value: f64) -> Result<()> {
    match value >= 0.0 && value.is_finite() {
        true => Ok(()),
        false => Err(failure(format!("the optimiser's {name} must be 0 or more, not {value}"))),
    }
}

/// One step of a method.
#[derive(Clone, Copy)]
pub(super) struct Step {
    method: Method,
    rate: f64,
    /// The multiple of the weight that is added to its gradient, and the factor that the weight is
    /// shrunk by.
    decay: f64,
    shrink: f64,
    /// The bias correction for the root of Adam's second moment. `rate` includes the correction for
    /// the first moment.
    spread_scale: f64,
}

impl Step {
    /// `number` counts from 1.
    pub(super) fn new(method: Method, rate: f64, number: f64) -> Step {
        let mut step =
            Step { method, rate, decay: method.weight_decay(), shrink: 1.0, spread_scale: 1.0 };
        if let Method::AdamW { weight_decay, .. } = method {
            (step.decay, step.shrink) = (0.0, 1.0 - rate * weight_decay);
        }
        if let Method::Adam { beta1, beta2, .. } | Method::AdamW { beta1, beta2, .. } = method {
            step.rate /= 1.0 - beta1.powf(number);
            step.spread_scale /= (1.0 - beta2.powf(number)).sqrt();
        }
        step
    }

    pub(super) fn kernel(self) -> Update {
        let [rate, decay, shrink, spread_scale] =
            [self.rate, self.decay, self.shrink, self.spread_scale].map(|it| it as f32);
        let rest = |fraction: f64| (1.0 - fraction) as f32;
        match self.method {
            Method::Sgd { momentum: 0.0, .. } => Update::Plain { rate, decay },
            Method::Sgd { momentum, nesterov, .. } => {
                Update::Momentum { rate, decay, momentum: momentum as f32, nesterov }
            }
            Method::Adam { beta1, beta2, eps, .. } | Method::AdamW { beta1, beta2, eps, .. } => {
                Update::Adam {
                    rate,
                    decay,
                    shrink,
                    blend: (rest(beta1), rest(beta2)),
                    spread_scale,
                    epsilon: eps as f32,
                }
            }
            Method::Adadelta { rho, eps, .. } => {
                Update::Adadelta { rate, decay, blend: rest(rho), epsilon: eps as f32 }
            }
        }
    }

    /// The same update as [`Self::kernel`], for any tensors. It is computed in the state's dtype.
    /// Returns the parameter's new values.
    pub(super) fn by_candle(
        self,
        parameter: &Tensor,
        gradient: &Tensor,
        state: &[Var],
    ) -> Result<Tensor> {
        let dtype = state.first().map_or(parameter.dtype(), |part| part.dtype());
        let weight = parameter.to_dtype(dtype)?;
        let gradient = (gradient.to_dtype(dtype)? + (&weight * self.decay)?)?;
        let blend = |mean: &Var, kept: f64, new: &Tensor, share: f64| {
            let blended = ((mean.detach() * kept)? + (new * share)?)?;
            mean.set(&blended).map(|()| blended)
        };
        let direction = match self.method {
            Method::Sgd { momentum: 0.0, .. } => gradient,
            Method::Sgd { momentum, nesterov, .. } => {
                let velocity = blend(&state[0], momentum, &gradient, 1.0)?;
                if nesterov { (gradient + (velocity * momentum)?)? } else { velocity }
            }
            Method::Adam { beta1, beta2, eps, .. } | Method::AdamW { beta1, beta2, eps, .. } => {
                let square = blend(&state[1], beta2, &gradient.sqr()?, 1.0 - beta2)?;
                (blend(&state[0], beta1, &gradient, 1.0 - beta1)?
                    / square.sqrt()?.affine(self.spread_scale, eps)?)?
            }
            Method::Adadelta { rho, eps, .. } => {
                let square = blend(&state[0], rho, &gradient.sqr()?, 1.0 - rho)?;
                let step = (((state[1].detach() + eps)? / (square + eps)?)?.sqrt()? * gradient)?;
                blend(&state[1], rho, &step.sqr()?, 1.0 - rho)?;
                step
            }
        };
        ((weight * self.shrink)? - (direction * self.rate)?)?.to_dtype(parameter.dtype())
    }
}
