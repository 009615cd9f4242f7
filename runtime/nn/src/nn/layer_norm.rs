//! Layer normalisation that gradients pass through.

use candle_core::{Module, Result, Tensor};
use candle_nn::{LayerNormConfig, VarBuilder};

/// Normalises the last dimension, with the same weights and results as [`candle_nn::LayerNorm`]. That one has no
/// backward pass, so nothing before it learns.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    layer: candle_nn::LayerNorm,
    config: LayerNormConfig,
}

/// Makes a [`LayerNorm`]. The arguments are those of [`candle_nn::layer_norm()`]: `config` may be just ε.
pub fn layer_norm(
    size: usize,
    config: impl Into<LayerNormConfig>,
    builder: VarBuilder,
) -> Result<LayerNorm> {
    let config = config.into();
    Ok(LayerNorm { layer: candle_nn::layer_norm(size, config, builder)?, config })
}

impl Module for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let input = &crate::device::beside(input, self.layer.weight())?;
        match self.layer.bias().filter(|_| self.config.remove_mean) {
            Some(bias) => {
                let eps = self.config.eps as f32;
                candle_nn::ops::layer_norm_slow(input, self.layer.weight(), bias, eps)
            }
            // candle fuses only the form above.
            None => self.layer.forward(input),
        }
    }
}
