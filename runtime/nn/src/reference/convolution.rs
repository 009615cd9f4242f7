//! A convolution built from candle's operations, with a custom backward pass.
//!
//! candle computes the images' gradient by a transposed convolution, which is a naive loop on every
//! device, and does so even for the first layer. Here both gradients are ordinary convolutions, and
//! therefore matrix products.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp3, Layout, Result, Shape, Tensor};

/// Convolves `images` that are already padded, and cropped to fit `stride` exactly.
pub(super) fn convolve(
    images: &Tensor,
    weight: &Tensor,
    stride: usize,
    dilation: usize,
) -> Result<Tensor> {
    let output = plain(&images.detach(), &weight.detach(), stride, dilation)?;
    match images.track_op() || weight.track_op() {
        true => images.apply_op3(weight, &output, Convolved { stride, dilation }),
        false => Ok(output),
    }
}

fn plain(images: &Tensor, weight: &Tensor, stride: usize, dilation: usize) -> Result<Tensor> {
    let ((batch, _, height, width), (_, channels, down, across)) =
        (images.dims4()?, weight.dims4()?);
    let places = |size: usize, kernel: usize| (size - (kernel - 1) * dilation - 1) / stride + 1;
    // On a GPU, candle counts the windows' elements in a `u32`, and would leave the rest unwritten.
    let count = batch * places(height, down) * places(width, across) * channels * down * across;
    if images.device().is_cuda() && count > u32::MAX as usize {
        return Err(crate::failure(
            "this convolution is too large for a GPU: lower the batch size",
        ));
    }
    images.contiguous()?.conv2d(&weight.contiguous()?, 0, stride, dilation, 1)
}

/// Takes the images, the weight and their precomputed output. Returns the output, and attaches the
/// custom backward pass to it.
struct Convolved {
    stride: usize,
    dilation: usize,
}

impl CustomOp3 for Convolved {
    fn name(&self) -> &'static str {
        "kale::nn::convolved"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        output: &CpuStorage,
        layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        Ok((output.clone(), layout.shape().clone()))
    }

    fn cuda_fwd(
        &self,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        output: &CudaStorage,
        layout: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        Ok((output.try_clone(layout)?, layout.shape().clone()))
    }

    fn bwd(
        &self,
        images: &Tensor,
        weight: &Tensor,
        _: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let swapped = |tensor: &Tensor| tensor.detach().transpose(0, 1);
        let of_images = images.track_op().then(|| self.spread(gradient, &weight.detach()));
        // Each example is a channel here, and the gradient is the kernel.
        let of_weight = weight.track_op().then(|| {
            swapped(&plain(&swapped(images)?, &swapped(gradient)?, self.dilation, self.stride)?)
        });
        Ok((of_images.transpose()?, of_weight.transpose()?, None))
    }
}

impl Convolved {
    /// The images' gradient: the output's gradient, dilated by the stride, padded, and convolved
    /// with the flipped kernel.
    fn spread(&self, gradient: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let mut gradient = gradient.clone();
        for axis in [2, 3] {
            if self.stride > 1 {
                let mut dims = gradient.dims().to_vec();
                dims[axis] *= self.stride;
                let spaced =
                    gradient.unsqueeze(axis + 1)?.pad_with_zeros(axis + 1, 0, self.stride - 1)?;
                gradient = spaced.reshape(&*dims)?.narrow(axis, 0, dims[axis] + 1 - self.stride)?;
            }
            let reach = (weight.dim(axis)? - 1) * self.dilation;
            gradient = gradient.pad_with_zeros(axis, reach, reach)?;
        }
        let turned = weight.contiguous()?.flip(&[2, 3])?.transpose(0, 1)?;
        plain(&gradient, &turned, 1, self.dilation)
    }
}
