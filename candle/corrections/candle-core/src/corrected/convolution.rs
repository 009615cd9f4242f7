//! The gradients of convolutions in one and two dimensions.

use super::rule::Step;
use crate::{Result, Tensor};

#[derive(Clone, Copy)]
pub struct Convolution {
    pub padding: usize,
    pub stride: usize,
    pub dilation: usize,
}

impl Convolution {
    pub fn gradient(self, step: &Step, index: usize) -> Result<Tensor> {
        let whole = match index {
            0 => self.transposed(&step.gradient, &step.input(1)?, step.inputs[0].dims())?,
            _ => self.kernel_gradient(&step.input(0)?, &step.gradient)?,
        };
        crop(whole, step.inputs[index].dims())
    }

    /// A transposed convolution swaps the roles of input and output.
    pub fn gradient_of_transposed(self, step: &Step, index: usize) -> Result<Tensor> {
        let whole = match index {
            0 => self.apply(&step.gradient, &step.input(1)?)?,
            _ => self.kernel_gradient(&step.gradient, &step.input(0)?)?,
        };
        crop(whole, step.inputs[index].dims())
    }

    fn apply(self, input: &Tensor, kernel: &Tensor) -> Result<Tensor> {
        let Convolution { padding, stride, dilation } = self;
        match input.rank() {
            3 => input.conv1d(kernel, padding, stride, dilation, 1),
            _ => input.conv2d(kernel, padding, stride, dilation, 1),
        }
    }

    /// At least as large as `dims`. candle has one output padding for both dimensions.
    fn transposed(self, input: &Tensor, kernel: &Tensor, dims: &[usize]) -> Result<Tensor> {
        let Convolution { padding, stride, dilation } = self;
        let unread = |dim: usize| {
            (dims[dim] + 2 * padding - dilation * (kernel.dims()[dim] - 1) - 1) % stride
        };
        let more = (2..dims.len()).map(unread).max().unwrap_or(0);
        match input.rank() {
            3 => input.conv_transpose1d(kernel, padding, more, stride, dilation, 1),
            _ => input.conv_transpose2d(kernel, padding, more, stride, dilation),
        }
    }

    /// A convolution in which the examples are the channels. It may be larger than the kernel.
    fn kernel_gradient(self, input: &Tensor, output: &Tensor) -> Result<Tensor> {
        let swapped = Convolution { stride: self.dilation, dilation: self.stride, ..self };
        swapped.apply(&input.transpose(0, 1)?, &output.transpose(0, 1)?)?.transpose(0, 1)
    }
}

fn crop(tensor: Tensor, dims: &[usize]) -> Result<Tensor> {
    (2..dims.len()).try_fold(tensor, |tensor, dim| tensor.narrow(dim, 0, dims[dim]))
}
