//! Optimisers whose state can be saved, loaded and broadcast, which that of candle-nn's cannot.

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Result, Var};
use candle_nn::VarMap;

use crate::variables;

const MEAN_DECAY: f64 = 0.9;
const SQUARE_DECAY: f64 = 0.999;
const EPSILON: f64 = 1e-8;

/// Adam, with PyTorch's defaults: β₁ = 0.9, β₂ = 0.999, ε = 10⁻⁸ and no weight decay.
pub struct Adam {
    /// The size of a step. It may be changed between steps.
    pub learning_rate: f64,
    parameters: Vec<(String, Var)>,
    /// The running means of each parameter's gradient and of its square.
    moments: Vec<[Var; 2]>,
    steps: Var,
    state: VarMap,
}

impl Adam {
    /// An optimiser for the variables that `weights` holds now, so make the model first.
    pub fn new(weights: &VarMap, learning_rate: f64) -> Result<Adam> {
        let parameters = variables::parameters(weights)?;
        let state = VarMap::new();
        let keep = |name: &str, variable: Var| {
            variables::insert(&state, name, variable.clone());
            variable
        };
        let mut moments = Vec::new();
        for (name, parameter) in &parameters {
            let zeros = || Var::from_tensor(&parameter.zeros_like()?);
            moments.push([
                keep(&format!("{name}.exp_avg"), zeros()?),
                keep(&format!("{name}.exp_avg_sq"), zeros()?),
            ]);
        }
        let steps = keep("step", Var::zeros((), DType::F64, &Device::Cpu)?);
        Ok(Adam { learning_rate, parameters, moments, steps, state })
    }

    /// The live state: `step`, and `NAME.exp_avg` and `NAME.exp_avg_sq` for each parameter. Loading a file into it,
    /// or broadcasting it, changes the optimiser.
    pub fn state(&self) -> VarMap {
        self.state.clone()
    }

    /// Updates every parameter. One that has no gradient is an error that names it, and then nothing is changed.
    pub fn step(&mut self, gradients: &GradStore) -> Result<()> {
        let gradients = variables::gradients_of(&self.parameters, gradients)?;
        self.steps.set(&(self.steps.detach() + 1.0)?)?;
        let steps: f64 = self.steps.to_scalar()?;
        let step_size = self.learning_rate / (1.0 - MEAN_DECAY.powf(steps));
        let square_scale = 1.0 / (1.0 - SQUARE_DECAY.powf(steps));
        for (((_, parameter), [mean, square]), gradient) in
            self.parameters.iter().zip(&self.moments).zip(gradients)
        {
            mean.set(&((mean.detach() * MEAN_DECAY)? + (&gradient * (1.0 - MEAN_DECAY))?)?)?;
            square.set(
                &((square.detach() * SQUARE_DECAY)? + (gradient.sqr()? * (1.0 - SQUARE_DECAY))?)?,
            )?;
            let spread = ((square.detach() * square_scale)?.sqrt()? + EPSILON)?;
            parameter.set(&(parameter.detach() - ((mean.detach() * step_size)? / spread)?)?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Tensor;
    use candle_nn::init::DEFAULT_KAIMING_NORMAL;
    use candle_nn::{AdamW, Optimizer, ParamsAdamW};

    use super::*;
    use crate::nn::seeded_builder;

    fn model() -> Result<(VarMap, Tensor)> {
        let weights = VarMap::new();
        let weight = seeded_builder(&weights, 0, &Device::Cpu).get_with_hints(
            5,
            "w",
            DEFAULT_KAIMING_NORMAL,
        )?;
        Ok((weights, weight))
    }

    fn gradients(weight: &Tensor) -> Result<GradStore> {
        (weight.sqr()? + weight.sin()?)?.sum_all()?.backward()
    }

    #[test]
    fn steps_are_those_of_candles_adamw_without_decay() -> Result<()> {
        let ((our_weights, ours), (their_weights, theirs)) = (model()?, model()?);
        let mut adam = Adam::new(&our_weights, 0.05)?;
        let settings = ParamsAdamW { lr: 0.05, weight_decay: 0.0, ..Default::default() };
        let mut reference = AdamW::new(their_weights.all_vars(), settings)?;
        for _ in 0..20 {
            adam.step(&gradients(&ours)?)?;
            reference.step(&gradients(&theirs)?)?;
        }
        assert!((&ours - theirs)?.abs()?.max_all()?.to_scalar::<f32>()? < 1e-5);
        assert_ne!(ours.to_vec1::<f32>()?, model()?.1.to_vec1::<f32>()?);
        Ok(())
    }

    #[test]
    fn saved_state_continues_bit_for_bit() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let ((first_weights, first), (mut second_weights, second)) = (model()?, model()?);
        let (mut adam, mut resumed) =
            (Adam::new(&first_weights, 0.05)?, Adam::new(&second_weights, 0.05)?);
        (0..3).try_for_each(|_| adam.step(&gradients(&first)?))?;
        first_weights.save(folder.path().join("weights"))?;
        adam.state().save(folder.path().join("adam"))?;
        second_weights.load(folder.path().join("weights"))?;
        resumed.state().load(folder.path().join("adam"))?;
        adam.step(&gradients(&first)?)?;
        resumed.step(&gradients(&second)?)?;
        assert_eq!(first.to_vec1::<f32>()?, second.to_vec1::<f32>()?);
        Ok(())
    }
}
