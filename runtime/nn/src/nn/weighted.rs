//! The glue between a layer with a weight and a bias and its kernel.

use candle_core::{Result, Shape, Tensor};
use kale_kernels::{Backward, Gradients};

use crate::graph::{Output, Saved};
use crate::values::values;

/// One call of such a layer, on tensors that the kernels support.
pub(super) struct Weighted<'a> {
    pub input: &'a Tensor,
    pub weight: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    /// The shape of the output.
    pub shape: Shape,
    pub relu: bool,
}

impl Weighted<'_> {
    /// `forward` gets the input, the weight and the bias. Its second result is passed to
    /// `backward`.
    pub fn apply<Note: Send + Sync + 'static>(
        self,
        forward: impl FnOnce(&[f32], &[f32], Option<&[f32]>) -> (Vec<f32>, Note),
        backward: impl Fn(Backward, &Note) -> Gradients + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let (input, weight) = (self.input.contiguous()?, self.weight.contiguous()?);
        let bias = self.bias.map(Tensor::contiguous).transpose()?;
        let (result, note) = forward(
            &values(&input)?,
            &values(&weight)?,
            bias.as_ref().map(values).transpose()?.as_deref(),
        );
        let saved = Saved::new(&input, &weight);
        let output = Output { values: result, shape: self.shape, is_kept: self.relu };
        output.record([Some(&input), Some(&weight), bias.as_ref()], &saved.tensors(), move |pass| {
            let found = saved.lend(&pass, |given| backward(given, &note))?;
            Ok([found.input, Some(found.weight), Some(found.bias)])
        })
    }
}
