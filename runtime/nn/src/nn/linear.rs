//! The fully connected layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
use kale_kernels::Dense;

use super::activation::relu_if;
use super::weighted::Weighted;
use crate::device::{beside, check_alike, handed_over, is_mixed, product};
use crate::failure;
use crate::machine::cpu;
use crate::values::is_cpu_f32;

/// A fully connected layer. It has the same weights and results as [`candle_nn::Linear`], but
/// trains faster.
#[derive(Clone, Debug)]
pub struct Linear {
    layer: candle_nn::Linear,
    relu: bool,
}

/// Makes a [`Linear`]. The arguments are those of [`candle_nn::linear()`].
pub fn linear(in_dim: usize, out_dim: usize, builder: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, true, builder)
}

/// Like [`linear`], without a bias.
pub fn linear_no_bias(in_dim: usize, out_dim: usize, builder: VarBuilder) -> Result<Linear> {
    linear_b(in_dim, out_dim, false, builder)
}

/// Like [`linear`], with a bias or without.
pub fn linear_b(in_dim: usize, out_dim: usize, bias: bool, builder: VarBuilder) -> Result<Linear> {
    candle_nn::linear_b(in_dim, out_dim, bias, builder).map(Linear::from)
}

impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Linear { layer, relu: false }
    }
}

impl Linear {
    /// A layer with a `weight` of the shape `(outputs, inputs)`.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        candle_nn::Linear::new(weight, bias).into()
    }

    /// Fuses a [`relu`](super::relu) into the end of the layer, at almost no cost.
    pub fn relu(self) -> Self {
        Linear { relu: true, ..self }
    }

    /// The weight, with a row for each output.
    pub fn weight(&self) -> &Tensor {
        self.layer.weight()
    }

    /// The bias, with one value for each output.
    pub fn bias(&self) -> Option<&Tensor> {
        self.layer.bias()
    }
}

impl Module for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (outputs, inputs) = self.weight().dims2()?;
        let Some(leading) = input.dims().strip_suffix(&[inputs]) else {
            return Err(failure(format!(
                "linear takes the shape (…, {inputs}), not {:?}",
                input.dims()
            )));
        };
        let input = &beside(input, self.weight())?;
        check_alike("linear", input, &[Some(self.weight()), self.bias()])?;
        let shape = Dense { batch: leading.iter().product(), inputs, outputs, relu: self.relu };
        let dims = [leading, &[outputs]].concat();
        let is_plain = self.bias().is_none_or(|bias| bias.dims() == [outputs]);
        if !is_cpu_f32(input) || is_mixed(input) || !is_plain || shape.batch * inputs * outputs == 0
        {
            let rows = input.reshape((shape.batch, inputs))?;
            let mut rows = product(&rows, self.weight(), |rows, weight| {
                rows.matmul(&weight.contiguous()?.t()?)
            })?;
            if let Some(bias) = self.bias() {
                rows = rows.broadcast_add(&handed_over(bias)?)?;
            }
            return relu_if(self.relu, rows.reshape(dims)?);
        }
        let (weight, bias) = (self.weight(), self.bias());
        Weighted { input, weight, bias, shape: dims.into(), relu: self.relu }.apply(
            |input, weight, bias| (shape.forward(cpu(), input, weight, bias), ()),
            move |given, ()| shape.backward(cpu(), given),
        )
    }
}
