//! Seeded weight initialisation. candle's generator for the CPU cannot be seeded.

use candle_core::{DType, Device, Result, Shape, Tensor, Var};
use candle_nn::init::{FanInOut, NormalOrUniform};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder, VarMap};
use rand::Rng;
use rand_distr::StandardNormal;

use crate::random::generator;

/// Like `VarBuilder::from_varmap` for `f32`, but a new variable's values depend only on `seed` and
/// its name.
pub fn seeded_builder(variables: &VarMap, seed: u64, device: &Device) -> VarBuilder<'static> {
    let (builder, variables) =
        (VarBuilder::from_varmap(variables, DType::F32, device), variables.clone());
    intercept(builder, move |Request { shape, name, init, dtype, device }| {
        if !variables.contains_tensor(name) {
            let values =
                Tensor::from_vec(draw(init, shape, generator(seed, name)), shape, &Device::Cpu)?;
            let variable = Var::from_tensor(&values.to_dtype(dtype)?.to_device(device)?)?;
            crate::variables::insert(&variables, name, variable);
        }
        Ok(init)
    })
}

/// Initialises layers as Keras does: weights from Glorot's uniform distribution, and biases at
/// zero.
///
/// This replaces the Kaiming weights and uniform biases that the layers of candle-nn and `kale::nn`
/// request.
pub fn glorot(builder: VarBuilder<'_>) -> VarBuilder<'_> {
    intercept(builder, |Request { shape, name, init, .. }| {
        Ok(match init {
            Init::Kaiming { .. } => {
                let fans = FanInOut::FanIn.for_shape(shape) + FanInOut::FanOut.for_shape(shape);
                let up = (6.0 / fans as f64).sqrt();
                Init::Uniform { lo: -up, up }
            }
            Init::Uniform { .. } if name.rsplit('.').next() == Some("bias") => Init::Const(0.0),
            other => other,
        })
    })
}

/// A layer's request for a variable.
struct Request<'a> {
    shape: &'a Shape,
    name: &'a str,
    init: Init,
    dtype: DType,
    device: &'a Device,
}

/// A builder that calls `hook` on each request, and forwards the request with the `Init` that
/// `hook` returns.
fn intercept<'a>(
    builder: VarBuilder<'a>,
    hook: impl Fn(Request) -> Result<Init> + Send + Sync + 'a,
) -> VarBuilder<'a> {
    let (dtype, device) = (builder.dtype(), builder.device().clone());
    VarBuilder::from_backend(Box::new(Intercepted { builder, hook }), dtype, device)
}

struct Intercepted<'a, F> {
    builder: VarBuilder<'a>,
    hook: F,
}

impl<F: Fn(Request) -> Result<Init> + Send + Sync> SimpleBackend for Intercepted<'_, F> {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let init = (self.hook)(Request { shape: &shape, name, init, dtype, device })?;
        self.builder.get_with_hints_dtype(shape, name, init, dtype)?.to_device(device)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        self.builder.get_unchecked_dtype(name, dtype)?.to_device(device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.builder.contains_tensor(name)
    }
}

fn draw(init: Init, shape: &Shape, mut random: impl Rng) -> Vec<f64> {
    let each = 0..shape.elem_count();
    match init {
        Init::Const(value) => vec![value; each.len()],
        Init::Uniform { lo, up } => each.map(|_| lo + (up - lo) * random.random::<f64>()).collect(),
        Init::Randn { mean, stdev } => {
            each.map(|_| mean + stdev * random.sample::<f64, _>(StandardNormal)).collect()
        }
        Init::Kaiming { dist, fan, non_linearity } => {
            let stdev = non_linearity.gain() / (fan.for_shape(shape) as f64).sqrt();
            let plain = match dist {
                NormalOrUniform::Normal => Init::Randn { mean: 0.0, stdev },
                NormalOrUniform::Uniform => {
                    Init::Uniform { lo: -stdev * 3f64.sqrt(), up: stdev * 3f64.sqrt() }
                }
            };
            draw(plain, shape, random)
        }
    }
}

#[cfg(test)]
mod tests {
    use candle_nn::init::{DEFAULT_KAIMING_NORMAL, DEFAULT_KAIMING_UNIFORM};

    use super::*;
    use crate::to_vec;

    fn weights(seed: u64, name: &str, init: Init) -> Result<Vec<f32>> {
        to_vec(&seeded_builder(&VarMap::new(), seed, &Device::Cpu).get_with_hints(
            (200, 50),
            name,
            init,
        )?)
    }

    #[test]
    fn weights_follow_from_the_seed_and_the_name() -> Result<()> {
        let first = weights(1, "a", DEFAULT_KAIMING_NORMAL)?;
        assert_eq!(first, weights(1, "a", DEFAULT_KAIMING_NORMAL)?);
        assert_ne!(first, weights(2, "a", DEFAULT_KAIMING_NORMAL)?);
        assert_ne!(first, weights(1, "b", DEFAULT_KAIMING_NORMAL)?);
        Ok(())
    }

    #[test]
    fn kaiming_weights_have_the_variance_two_over_fan_in() -> Result<()> {
        for init in [DEFAULT_KAIMING_NORMAL, DEFAULT_KAIMING_UNIFORM] {
            let variance =
                weights(0, "a", init)?.iter().map(|weight| weight * weight).sum::<f32>() / 10_000.0;
            assert!((variance - 2.0 / 50.0).abs() < 0.002, "{variance}");
        }
        Ok(())
    }

    #[test]
    fn glorot_weights_fill_their_bounds_and_biases_are_zero() -> Result<()> {
        let variables = VarMap::new();
        let builder = glorot(seeded_builder(&variables, 0, &Device::Cpu).pp("model"));
        let layer = crate::nn::conv2d(32, 64, 3, Default::default(), builder.pp("conv"))?;
        let highest = layer.weight().abs()?.max_all()?.to_scalar::<f32>()?;
        assert!((0.999..=1.0).contains(&(highest / (6.0f32 / (9.0 * 96.0)).sqrt())), "{highest}");
        assert_eq!(to_vec::<f32>(layer.bias().unwrap())?, [0.0; 64]);
        assert!(variables.contains_tensor("model.conv.weight"));
        Ok(())
    }
}
