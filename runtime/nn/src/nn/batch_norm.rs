//! Batch normalisation.

use candle_core::{ModuleT, Result, Tensor, Var};
use candle_nn::{BatchNormConfig, VarBuilder};
use kale_backend::{Normalisation, Weighted};

use crate::device::{backend, beside, check_alike, handed_over};
use crate::{failure, reference};

/// Batch normalisation of `(batch, channels, …)` tensors. It has the same variables and results as
/// [`candle_nn::BatchNorm`], but trains faster.
///
/// `running_mean` and `running_var` are among the builder's variables, so they are saved and loaded
/// with the weights.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    layer: candle_nn::BatchNorm,
    removes_mean: bool,
    relu: bool,
}

/// Makes a [`BatchNorm`]. The arguments are those of [`candle_nn::batch_norm()`]: `config` may be
/// just ε.
pub fn batch_norm(
    channels: usize,
    config: impl Into<BatchNormConfig>,
    builder: VarBuilder,
) -> Result<BatchNorm> {
    let config = config.into();
    if !(0.0..=1.0).contains(&config.momentum) {
        return Err(failure(format!(
            "batch_norm takes a momentum from 0 to 1, not {}",
            config.momentum
        )));
    }
    let layer = candle_nn::batch_norm(channels, config, builder)?;
    Ok(BatchNorm { layer, removes_mean: config.remove_mean, relu: false })
}

impl ModuleT for BatchNorm {
    fn forward_t(&self, input: &Tensor, train: bool) -> Result<Tensor> {
        self.normalise(input, None, train)
    }
}

impl BatchNorm {
    /// Fuses a [`relu`](super::relu) into the end of the layer, at almost no cost.
    pub fn relu(self) -> Self {
        BatchNorm { relu: true, ..self }
    }

    /// The end of a residual block: like `forward_t`, but adds `shortcut` before any ReLU.
    pub fn forward_add(&self, input: &Tensor, shortcut: &Tensor, train: bool) -> Result<Tensor> {
        if input.dims() != shortcut.dims() {
            let (input, shortcut) = (input.dims(), shortcut.dims());
            return Err(failure(format!(
                "batch_norm cannot add a shortcut of the shape {shortcut:?} to {input:?}"
            )));
        }
        self.normalise(input, Some(shortcut), train)
    }

    /// The mean that is used outside training.
    pub fn running_mean(&self) -> &Tensor {
        self.layer.running_mean()
    }

    /// The variance that is used outside training.
    pub fn running_var(&self) -> &Tensor {
        self.layer.running_var()
    }

    /// The weight and the bias, or `None` unless the configuration is `affine`.
    pub fn weight_and_bias(&self) -> Option<(&Tensor, &Tensor)> {
        self.layer.weight_and_bias()
    }

    fn measure(&self, input: &Tensor, train: bool) -> Result<Normalisation> {
        let (channels, dims) = (self.running_mean().elem_count(), input.dims());
        if dims.get(1) != Some(&channels) {
            return Err(failure(format!(
                "batch_norm takes the shape (batch, {channels}, …), not {dims:?}"
            )));
        }
        let (batch, area) = (dims[0], dims[2..].iter().product::<usize>());
        if train && batch * area < 2 {
            return Err(failure(format!(
                "batch_norm needs two values in each channel to train on, but got the shape {dims:?}. \
                 Choose a batch size that leaves no example alone"
            )));
        }
        Ok(Normalisation {
            batch,
            channels,
            area,
            epsilon: self.layer.eps(),
            measures: train,
            relu: self.relu,
        })
    }

    fn normalise(&self, input: &Tensor, shortcut: Option<&Tensor>, train: bool) -> Result<Tensor> {
        let shape = self.measure(input, train)?;
        let input = &beside(input, self.running_mean())?;
        let shortcut = shortcut.map(|it| beside(it, input)).transpose()?;
        let shortcut = shortcut.as_ref();
        check_alike("batch_norm", input, &[Some(self.running_mean()), shortcut])?;
        let (weight, bias) = match self.weight_and_bias() {
            Some((weight, bias)) => (handed_over(weight)?, Some(handed_over(bias)?)),
            None => (self.running_mean().ones_like()?, None),
        };
        let layer = Weighted { input, weight: &weight, bias: bias.as_ref() };
        let running = [self.running_mean().detach(), self.running_var().detach()];
        let (output, [mean, variance]) = match self.removes_mean && input.elem_count() > 0 {
            true => backend(input).batch_norm(layer, shortcut, running, shape)?,
            false => reference::batch_norm(layer, shortcut, running, shape, self.removes_mean)?,
        };
        if train {
            self.remember(shape, &mean, &variance)?;
        }
        Ok(output)
    }

    /// Updates the running statistics from a batch, whose variance is first made unbiased.
    fn remember(&self, shape: Normalisation, mean: &Tensor, variance: &Tensor) -> Result<()> {
        let (count, momentum) = ((shape.batch * shape.area) as f64, self.layer.momentum());
        for (running, new, factor) in [
            (self.running_mean(), mean, 1.0),
            (self.running_var(), variance, count / (count - 1.0)),
        ] {
            let kept = (running.detach().to_dtype(new.dtype())? * (1.0 - momentum))?;
            let moved = (kept + (new.detach().flatten_all()? * (momentum * factor))?)?;
            Var::from_tensor(running)?.set(&moved.to_dtype(running.dtype())?)?;
        }
        Ok(())
    }
}
