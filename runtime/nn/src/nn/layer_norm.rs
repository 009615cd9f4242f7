//! Layer normalisation.

use candle_core::{Module, Result, Tensor};
use candle_nn::{LayerNormConfig, VarBuilder};

/// A [`candle_nn::LayerNorm`] that, like the other layers here, moves its input to its device.
#[derive(Clone, Debug)]
pub struct LayerNorm(candle_nn::LayerNorm);

/// Makes a [`LayerNorm`]. The arguments are those of [`candle_nn::layer_norm()`]: `config` may be
/// just ε.
pub fn layer_norm(
    size: usize,
    config: impl Into<LayerNormConfig>,
    builder: VarBuilder,
) -> Result<LayerNorm> {
    candle_nn::layer_norm(size, config, builder).map(LayerNorm)
}

impl Module for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.forward(&crate::device::beside(input, self.0.weight())?)
    }
}
