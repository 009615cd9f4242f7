//! The layers whose kernels come through candle-nn. Like the others, they move their input to their
//! device.

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::{Conv1dConfig, LayerNormConfig, VarBuilder};

use crate::device::beside;
use crate::{failure, to_vec};

macro_rules! wrappers {
    ($($name:ident by $weight:ident),*) => {$(
        #[doc = concat!("A [`candle_nn::", stringify!($name), "`] that moves its input to its device.")]
        #[derive(Clone, Debug)]
        pub struct $name(candle_nn::$name);

        impl From<candle_nn::$name> for $name {
            fn from(layer: candle_nn::$name) -> Self {
                $name(layer)
            }
        }

        impl $name {
            /// The layer's weight.
            pub fn weight(&self) -> &Tensor {
                self.0.$weight()
            }
        }
    )*};
}
wrappers!(Conv1d by weight, Embedding by embeddings, LayerNorm by weight, RmsNorm by weight);

/// Makes a [`LayerNorm`]. The arguments are those of [`candle_nn::layer_norm()`]: `config` may be
/// just ε.
pub fn layer_norm(
    size: usize,
    config: impl Into<LayerNormConfig>,
    builder: VarBuilder,
) -> Result<LayerNorm> {
    candle_nn::layer_norm(size, config, builder).map(LayerNorm)
}

/// Makes an [`RmsNorm`]. The arguments are those of [`candle_nn::rms_norm()`].
pub fn rms_norm(size: usize, eps: f64, builder: VarBuilder) -> Result<RmsNorm> {
    candle_nn::rms_norm(size, eps, builder).map(RmsNorm)
}

/// Makes an [`Embedding`] of `count` rows. Its weight can also serve as that of a
/// [`Linear`](super::Linear) for the output.
pub fn embedding(count: usize, width: usize, builder: VarBuilder) -> Result<Embedding> {
    candle_nn::embedding(count, width, builder).map(Embedding)
}

/// Makes a [`Conv1d`]. The arguments are those of [`candle_nn::conv1d`].
pub fn conv1d(
    in_channels: usize,
    out_channels: usize,
    kernel_size: usize,
    config: Conv1dConfig,
    builder: VarBuilder,
) -> Result<Conv1d> {
    super::conv::check_groups(in_channels, out_channels, config.groups)?;
    candle_nn::conv1d(in_channels, out_channels, kernel_size, config, builder).map(Conv1d)
}

impl Module for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.forward(&beside(input, self.weight())?)
    }
}

impl Module for RmsNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.forward(&beside(input, self.weight())?)
    }
}

impl Module for Conv1d {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (_, channels, kernel) = self.weight().dims3()?;
        let Conv1dConfig { padding, stride, dilation, groups, .. } = *self.0.config();
        let (channels, reach) = (channels * groups, dilation * kernel.saturating_sub(1));
        match *input.dims() {
            [_, given, length]
                if given == channels && length + 2 * padding > reach && stride > 0 =>
            {
                self.0.forward(&beside(input, self.weight())?)
            }
            _ => Err(failure(format!(
                "conv1d with a kernel of {kernel} and stride {stride} takes the shape \
                 (batch, {channels}, length), long enough for the kernel, not {:?}",
                input.dims()
            ))),
        }
    }
}

impl Module for Embedding {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let count = self.weight().dim(0)?;
        if !ids.dtype().is_int() {
            let dtype = ids.dtype();
            return Err(failure(format!("embedding takes ids of an integer type, not {dtype:?}")));
        }
        // In a narrower type, candle would take the highest value for padding.
        let ids = ids.to_dtype(DType::I64)?;
        if ids.device().is_cpu()
            && let Some(id) =
                to_vec::<i64>(&ids)?.into_iter().find(|id| !(0..count as i64).contains(id))
        {
            return Err(failure(format!(
                "embedding has {count} rows, numbered from 0, but one id is {id}"
            )));
        }
        self.0.forward(&beside(&ids, self.weight())?)
    }
}
