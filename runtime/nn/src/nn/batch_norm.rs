//! Batch normalisation.

use candle_core::{DType, ModuleT, Result, Tensor, Var};
use candle_nn::{BatchNormConfig, VarBuilder};
use kale_kernels::{Normalisation, Statistic};

use super::activation::relu_if;
use crate::device::{beside, check_alike, handed_over};
use crate::failure;
use crate::graph::{Output, Saved};
use crate::machine::cpu;
use crate::values::{is_cpu_f32, values};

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
            epsilon: self.layer.eps() as f32,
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
            Some((weight, bias)) => (weight.contiguous()?, bias.contiguous()?),
            None => (self.running_mean().ones_like()?, self.running_mean().zeros_like()?),
        };
        if !is_cpu_f32(input) || !self.removes_mean || input.elem_count() == 0 {
            let output =
                self.by_candle(input, shape, (&handed_over(&weight)?, &handed_over(&bias)?))?;
            return relu_if(self.relu, shortcut.into_iter().try_fold(output, |sum, it| sum + it)?);
        }
        let (input, shortcut) =
            (input.contiguous()?, shortcut.map(Tensor::contiguous).transpose()?);
        let running = self.running_mean().to_vec1()?.into_iter().zip(self.running_var().to_vec1()?);
        let mut statistics: Vec<_> =
            running.map(|(mean, variance)| Statistic { mean, variance }).collect();
        let result = shape.forward(
            cpu(),
            &values(&input)?,
            (&values(&weight)?, &values(&bias)?),
            shortcut.as_ref().map(values).transpose()?.as_deref(),
            &mut statistics,
        );
        if train {
            let all = |part: fn(&Statistic) -> f32| {
                Tensor::from_iter(statistics.iter().map(part), input.device())
            };
            self.remember(shape, &all(|it| it.mean)?, &all(|it| it.variance)?)?;
        }

        let (saved, offsets) = (Saved::new(&input, &weight), bias.to_vec1::<f32>()?);
        let is_kept = self.relu && shortcut.is_some();
        let output = Output { values: result, shape: input.shape().clone(), is_kept };
        output.record(
            [Some(&input), Some(&weight), Some(&bias), shortcut.as_ref()],
            &saved.tensors(),
            move |pass| {
                let (found, shortcut) = saved.lend(&pass, |given| {
                    shape.backward(cpu(), given, (&offsets, &statistics), pass.wanted[3])
                })?;
                Ok([found.input, Some(found.weight), Some(found.bias), shortcut])
            },
        )
    }

    /// The fallback to candle's operations. candle's own layer cannot train in half precision.
    fn by_candle(
        &self,
        input: &Tensor,
        shape: Normalisation,
        (weight, bias): (&Tensor, &Tensor),
    ) -> Result<Tensor> {
        let dtype = if input.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let column = |values: &Tensor| values.to_dtype(dtype)?.reshape((shape.channels, 1));
        let average = |values: &Tensor| column(&values.mean(2)?.mean(0)?);
        let planes = input.to_dtype(dtype)?.reshape((shape.batch, shape.channels, shape.area))?;
        let running_mean = || column(&self.running_mean().detach());
        let (centred, variance) = if shape.measures {
            let mean = if self.removes_mean { average(&planes)? } else { running_mean()? };
            let centred = if self.removes_mean { planes.broadcast_sub(&mean)? } else { planes };
            let variance = average(&centred.sqr()?)?;
            self.remember(shape, &mean, &variance)?;
            (centred, variance)
        } else {
            (planes.broadcast_sub(&running_mean()?)?, column(&self.running_var().detach())?)
        };
        let scale = (column(weight)? / (variance + self.layer.eps())?.sqrt()?)?;
        centred
            .broadcast_mul(&scale)?
            .broadcast_add(&column(bias)?)?
            .to_dtype(input.dtype())?
            .reshape(input.shape())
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
