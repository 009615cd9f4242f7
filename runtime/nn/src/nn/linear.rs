//! The fully connected layer.

use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
use kale_backend::Weighted;

use crate::device::{backend_of_product, beside, check_alike};
use crate::failure;

/// A fully connected layer. It has the same weights and results as [`candle_nn::Linear`].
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
        if input.dims().last() != Some(&inputs) {
            return Err(failure(format!(
                "linear takes the shape (…, {inputs}), not {:?}",
                input.dims()
            )));
        }
        let input = &beside(input, self.weight())?;
        check_alike("linear", input, &[Some(self.weight()), self.bias()])?;
        let (layer, backend) =
            (Weighted { input, weight: self.weight(), bias: None }, backend_of_product(input));
        match self.bias() {
            Some(bias) if bias.dims() != [outputs] => {
                let output = backend.linear(layer, false)?.broadcast_add(bias)?;
                if self.relu { super::relu(&output) } else { Ok(output) }
            }
            bias => backend.linear(Weighted { bias, ..layer }, self.relu),
        }
    }
}
