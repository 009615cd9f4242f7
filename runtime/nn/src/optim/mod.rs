//! Optimisers whose state can be saved, loaded and broadcast, unlike the state of candle-nn's.

mod method;

use std::ops::{Deref, DerefMut};

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::VarMap;

pub use crate::clipping::clip_gradient_norm;
use crate::machine::cpu;
use crate::values::{is_cpu_f32, values, with_values_mut};
use crate::variables;
pub use method::Method;
use method::{Step, check_not_negative};

/// An optimiser of any [`Method`].
pub struct Optimizer {
    /// The learning rate, which may be changed between steps.
    pub learning_rate: f64,
    method: Method,
    weights: VarMap,
    parameters: Vec<(String, Var)>,
    /// The method's state tensors for each parameter.
    kept: Vec<Vec<Var>>,
    steps: Var,
    state: VarMap,
}

impl Optimizer {
    /// An optimiser for the variables that `weights` holds now, so make the model first.
    pub fn new(weights: &VarMap, method: Method, learning_rate: f64) -> Result<Optimizer> {
        method.check()?;
        check_not_negative("learning rate", learning_rate)?;
        let (parameters, state) = (variables::parameters(weights)?, VarMap::new());
        let keep = |name: &str, variable: Var| {
            variables::insert(&state, name, variable.clone());
            variable
        };
        let kept = parameters.iter().map(|(name, parameter)| {
            // In half precision, ε and most squares would be zero.
            let dtype = if parameter.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
            let part = |part| {
                Ok(keep(
                    &format!("{name}.{part}"),
                    Var::zeros(parameter.shape(), dtype, parameter.device())?,
                ))
            };
            method.state_names().iter().map(part).collect()
        });
        let kept = kept.collect::<Result<_>>()?;
        let steps = keep("step", Var::zeros((), DType::F64, &Device::Cpu)?);
        Ok(Optimizer {
            learning_rate,
            method,
            weights: weights.clone(),
            parameters,
            kept,
            steps,
            state,
        })
    }

    /// The live state: `step`, and PyTorch's state tensors for each parameter, such as
    /// `NAME.exp_avg`. Loading a file into this map, or broadcasting it, changes the optimiser.
    pub fn state(&self) -> VarMap {
        self.state.clone()
    }

    /// The variables that the optimiser was created for.
    pub fn weights(&self) -> VarMap {
        self.weights.clone()
    }

    /// The optimiser's method.
    pub fn method(&self) -> Method {
        self.method
    }

    /// Sets [`Self::learning_rate`], as in candle-nn.
    pub fn set_learning_rate(&mut self, learning_rate: f64) {
        self.learning_rate = learning_rate;
    }

    /// Takes a step along the gradient of `loss`.
    pub fn backward_step(&mut self, loss: &Tensor) -> Result<()> {
        self.step(&crate::nn::backward(loss)?)
    }

    /// Updates every parameter. If a parameter has no gradient, fails with its name and changes
    /// nothing.
    pub fn step(&mut self, gradients: &GradStore) -> Result<()> {
        check_not_negative("learning rate", self.learning_rate)?;
        let gradients = variables::gradients_of(&self.parameters, gradients)?;
        self.steps.set(&(self.steps.detach() + 1.0)?)?;
        let step = Step::new(self.method, self.learning_rate, self.steps.to_scalar()?);
        for (((_, parameter), state), gradient) in
            self.parameters.iter().zip(&self.kept).zip(gradients)
        {
            if !is_cpu_f32(parameter) || !is_cpu_f32(&gradient) {
                step.by_candle(parameter, &gradient, state)?;
                continue;
            }
            let gradient = gradient.contiguous()?;
            let gradient = values(&gradient)?;
            with_values_mut(parameter, |weight| {
                lend(state.first(), |first| {
                    lend(state.get(1), |second| {
                        step.kernel().apply(cpu(), weight, &gradient, [first, second])
                    })
                })?
            })??;
        }
        Ok(())
    }
}

fn lend<R>(part: Option<&Var>, change: impl FnOnce(&mut [f32]) -> R) -> Result<R> {
    match part {
        Some(part) => with_values_mut(part, change),
        None => Ok(change(&mut [])),
    }
}

/// Defines an [`Optimizer`] of one method.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident($($setting:ident),*) = $method:ident) => {
        $(#[$doc])*
        pub struct $name(Optimizer);

        impl $name {
            /// An optimiser for the variables that `weights` holds now, so make the model first.
            pub fn new(weights: &VarMap, learning_rate: f64, $($setting: f64),*) -> Result<$name> {
                Optimizer::new(weights, Method::$method($($setting),*), learning_rate).map($name)
            }
        }

        impl Deref for $name {
            type Target = Optimizer;

            fn deref(&self) -> &Optimizer {
                &self.0
            }
        }

        impl DerefMut for $name {
            fn deref_mut(&mut self) -> &mut Optimizer {
                &mut self.0
            }
        }

        impl From<$name> for Optimizer {
            fn from(named: $name) -> Optimizer {
                named.0
            }
        }
    };
}

named! {
    /// An [`Optimizer`] of [`Method::sgd`].
    Sgd(momentum) = sgd
}
named! {
    /// An [`Optimizer`] of [`Method::adam`].
    Adam() = adam
}
named! {
    /// An [`Optimizer`] of [`Method::adamw`].
    AdamW(weight_decay) = adamw
}
named! {
    /// An [`Optimizer`] of [`Method::adadelta`].
    Adadelta(rho, eps) = adadelta
}
