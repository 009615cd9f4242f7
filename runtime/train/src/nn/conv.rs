//! A convolution whose backward pass is made of matrix products too. candle's own spends most of a training step
//! in scalar loops there.
//!
//! A few images at a time are unfolded into a matrix of patches, with a row for each element of the kernel and a
//! column for each output pixel. The output and both gradients are each one product away from that.

use std::ops::Range;

use candle_core::{CpuStorage, CustomOp3, DType, Layout, Module, Result, Shape, Tensor, WithDType};
use candle_nn::{Conv2dConfig, VarBuilder};

use super::matrix::Matrix;
use super::{elements, to_vec};
use crate::failure;

/// Images are unfolded together until they have this many output pixels, which keeps the patches in the cache.
const PIXELS_AT_ONCE: usize = 256;

/// A two-dimensional convolution with the same weights and results as [`candle_nn::Conv2d`], which trains faster.
#[derive(Clone, Debug)]
pub struct Conv2d(candle_nn::Conv2d);

/// Makes a [`Conv2d`]. The arguments are those of [`candle_nn::conv2d`].
pub fn conv2d(
    in_channels: usize,
    out_channels: usize,
    kernel_size: usize,
    config: Conv2dConfig,
    builder: VarBuilder,
) -> Result<Conv2d> {
    candle_nn::conv2d(in_channels, out_channels, kernel_size, config, builder).map(Conv2d)
}

impl From<candle_nn::Conv2d> for Conv2d {
    fn from(layer: candle_nn::Conv2d) -> Self {
        Conv2d(layer)
    }
}

impl Module for Conv2d {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let (weight, config) = (self.0.weight(), *self.0.config());
        let is_served =
            images.device().is_cpu() && matches!(images.dtype(), DType::F32 | DType::F64);
        if !is_served || config.groups != 1 {
            return self.0.forward(images);
        }
        let convolution = Convolution::new(images, weight, config)?;
        let bias = match self.0.bias() {
            Some(bias) => bias.reshape(convolution.filters)?,
            None => Tensor::zeros(convolution.filters, weight.dtype(), weight.device())?,
        };
        images.contiguous()?.apply_op3(&weight.contiguous()?, &bias.contiguous()?, convolution)
    }
}

/// The sizes of one call. Pairs are (height, width).
struct Convolution {
    batch: usize,
    channels: usize,
    filters: usize,
    input: (usize, usize),
    kernel: (usize, usize),
    output: (usize, usize),
    config: Conv2dConfig,
}

impl Convolution {
    fn new(images: &Tensor, weight: &Tensor, config: Conv2dConfig) -> Result<Self> {
        let (filters, channels, kernel_height, kernel_width) = weight.dims4()?;
        let extent = |size: usize, kernel: usize| {
            let reach = config.dilation * kernel.checked_sub(1)? + 1;
            Some((size + 2 * config.padding).checked_sub(reach)?.checked_div(config.stride)? + 1)
        };
        if let &[batch, given_channels, height, width] = images.dims()
            && given_channels == channels
            && weight.elem_count() > 0
            && let Some(output) = extent(height, kernel_height).zip(extent(width, kernel_width))
        {
            let (input, kernel) = ((height, width), (kernel_height, kernel_width));
            return Ok(Convolution { batch, channels, filters, input, kernel, output, config });
        }
        Err(failure(format!(
            "conv2d with a {kernel_height}×{kernel_width} kernel and stride {} takes the shape \
             (batch, {channels}, height, width), large enough for the kernel, not {:?}",
            config.stride,
            images.dims()
        )))
    }

    fn pixels(&self) -> usize {
        self.output.0 * self.output.1
    }

    fn patch_size(&self) -> usize {
        self.channels * self.kernel.0 * self.kernel.1
    }

    fn chunks(&self) -> impl Iterator<Item = Range<usize>> {
        let step = PIXELS_AT_ONCE.div_ceil(self.pixels());
        (0..self.batch).step_by(step).map(move |first| first..self.batch.min(first + step))
    }

    /// The outputs along one axis for which the kernel's element `tap` lies in the image, not in its padding.
    fn inside(&self, tap: usize, input: usize, output: usize) -> Range<usize> {
        let Conv2dConfig { padding, stride, dilation, .. } = self.config;
        let first_at =
            |position: usize| position.saturating_sub(tap * dilation).div_ceil(stride).min(output);
        first_at(padding)..first_at(padding + input)
    }

    /// Pairs each run of the patch matrix of `images` with the input index at which its strided elements begin.
    fn for_each_run(&self, images: Range<usize>, mut visit: impl FnMut(Range<usize>, usize)) {
        let Conv2dConfig { padding, stride, dilation, .. } = self.config;
        let ((height, width), taps) = (self.input, self.kernel.0 * self.kernel.1);
        for tap in 0..taps {
            let (down, across) = (tap / self.kernel.1, tap % self.kernel.1);
            let (rows, columns) = (
                self.inside(down, height, self.output.0),
                self.inside(across, width, self.output.1),
            );
            if columns.is_empty() {
                continue;
            }
            let x = columns.start * stride + across * dilation - padding;
            for channel in 0..self.channels {
                for (place, image) in images.clone().enumerate() {
                    let block = ((channel * taps + tap) * images.len() + place) * self.pixels();
                    let plane = (image * self.channels + channel) * height;
                    for row in rows.clone() {
                        let (start, y) =
                            (block + row * self.output.1, row * stride + down * dilation - padding);
                        visit(start + columns.start..start + columns.end, (plane + y) * width + x);
                    }
                }
            }
        }
    }

    /// Pairs each filter's plane of each image, in a product over `images`, with its place in the whole output.
    fn planes(
        &self,
        images: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
        let plane = |index: usize| index * self.pixels()..(index + 1) * self.pixels();
        (0..self.filters).flat_map(move |filter| {
            let count = images.len();
            let places = images.clone().enumerate();
            places.map(move |(place, image)| {
                (filter, plane(filter * count + place), plane(image * self.filters + filter))
            })
        })
    }

    /// Makes `buffer` a matrix of zeros with a column for each output pixel of `images`.
    fn reset<T: WithDType>(&self, buffer: &mut Vec<T>, rows: usize, images: &Range<usize>) {
        buffer.clear();
        buffer.resize(rows * images.len() * self.pixels(), T::zero());
    }

    fn unfold<T: WithDType>(&self, input: &[T], images: &Range<usize>, patches: &mut Vec<T>) {
        self.reset(patches, self.patch_size(), images);
        self.for_each_run(images.clone(), |run, start| match self.config.stride {
            1 => patches[run.clone()].copy_from_slice(&input[start..start + run.len()]),
            stride => patches[run]
                .iter_mut()
                .zip(input[start..].iter().step_by(stride))
                .for_each(|(to, x)| *to = *x),
        });
    }

    /// The transpose of [`Self::unfold`]: adds each element of `patches` to the pixel that it came from.
    fn fold<T: WithDType>(&self, patches: &[T], images: &Range<usize>, input: &mut [T]) {
        self.for_each_run(images.clone(), |run, start| match self.config.stride {
            1 => input[start..].iter_mut().zip(&patches[run]).for_each(|(to, x)| *to += *x),
            stride => input[start..]
                .iter_mut()
                .step_by(stride)
                .zip(&patches[run])
                .for_each(|(to, x)| *to += *x),
        });
    }

    fn forward<T: WithDType>(&self, arguments: [(&CpuStorage, &Layout); 3]) -> Result<CpuStorage> {
        let [input, weight, bias] =
            arguments.map(|(storage, layout)| elements::<T>(storage, layout));
        let (input, weight, bias) = (input?, Matrix::new(weight?, self.filters), bias?);
        let mut output = vec![T::zero(); self.batch * self.filters * self.pixels()];
        let (mut patches, mut product) = (Vec::new(), Vec::new());
        for images in self.chunks() {
            self.unfold(input, &images, &mut patches);
            self.reset(&mut product, self.filters, &images);
            weight.multiply_add(Matrix::new(&patches, self.patch_size()), &mut product);
            for (filter, local, whole) in self.planes(images) {
                output[whole]
                    .iter_mut()
                    .zip(&product[local])
                    .for_each(|(to, x)| *to = *x + bias[filter]);
            }
        }
        Ok(T::to_cpu_storage_owned(output))
    }

    fn backward<T: WithDType>(
        &self,
        input: &Tensor,
        weight: &Tensor,
        output_gradient: &Tensor,
    ) -> Result<Gradients> {
        let (input_values, weight_values) = (to_vec::<T>(input)?, to_vec::<T>(weight)?);
        let output_gradient = to_vec::<T>(output_gradient)?;
        // The first layer's input is data, which needs no gradient.
        let mut input_gradient = input.track_op().then(|| vec![T::zero(); input_values.len()]);
        let mut weight_gradient = vec![T::zero(); weight_values.len()];
        let mut bias_gradient = vec![T::zero(); self.filters];
        let (mut patches, mut gathered) = (Vec::new(), Vec::new());
        for images in self.chunks() {
            self.reset(&mut gathered, self.filters, &images);
            for (filter, local, whole) in self.planes(images.clone()) {
                bias_gradient[filter] +=
                    output_gradient[whole.clone()].iter().fold(T::zero(), |sum, x| sum + *x);
                gathered[local].copy_from_slice(&output_gradient[whole]);
            }
            let gradient = Matrix::new(&gathered, self.filters);
            self.unfold(&input_values, &images, &mut patches);
            gradient.multiply_add(
                Matrix::new(&patches, self.patch_size()).transposed(),
                &mut weight_gradient,
            );
            if let Some(input_gradient) = &mut input_gradient {
                patches.fill(T::zero());
                Matrix::new(&weight_values, self.filters)
                    .transposed()
                    .multiply_add(gradient, &mut patches);
                self.fold(&patches, &images, input_gradient);
            }
        }
        let device = input.device();
        Ok((
            input_gradient
                .map(|gradient| Tensor::from_vec(gradient, input.shape(), device))
                .transpose()?,
            Some(Tensor::from_vec(weight_gradient, weight.shape(), device)?),
            Some(Tensor::from_vec(bias_gradient, self.filters, device)?),
        ))
    }
}

/// Those of the input, the weight and the bias.
type Gradients = (Option<Tensor>, Option<Tensor>, Option<Tensor>);

impl CustomOp3 for Convolution {
    fn name(&self) -> &'static str {
        "kale::nn::conv2d"
    }

    fn cpu_fwd(
        &self,
        input: &CpuStorage,
        input_layout: &Layout,
        weight: &CpuStorage,
        weight_layout: &Layout,
        bias: &CpuStorage,
        bias_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let arguments = [(input, input_layout), (weight, weight_layout), (bias, bias_layout)];
        let output = match input {
            CpuStorage::F64(_) => self.forward::<f64>(arguments)?,
            _ => self.forward::<f32>(arguments)?,
        };
        Ok((output, (self.batch, self.filters, self.output.0, self.output.1).into()))
    }

    fn bwd(
        &self,
        input: &Tensor,
        weight: &Tensor,
        _bias: &Tensor,
        _output: &Tensor,
        gradient: &Tensor,
    ) -> Result<Gradients> {
        match input.dtype() {
            DType::F64 => self.backward::<f64>(input, weight, gradient),
            _ => self.backward::<f32>(input, weight, gradient),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::gradient_check::{check, distinct, largest_difference};

    #[test]
    fn values_are_candles_and_gradients_match_finite_differences() -> Result<()> {
        for (input, kernel, padding, stride, dilation) in [
            ((2, 2, 5, 4), (3, 3), 0, 1, 1),
            ((1, 3, 6, 7), (2, 3), 1, 2, 1),
            ((2, 1, 7, 6), (3, 2), 2, 3, 2),
            ((1, 1, 1, 2), (5, 5), 3, 1, 1),
            // Several chunks, of which the last is short.
            ((3, 1, 10, 10), (1, 1), 1, 1, 1),
        ] {
            let config = Conv2dConfig { padding, stride, dilation, ..Default::default() };
            let stock = |parts: &[Tensor]| {
                candle_nn::Conv2d::new(parts[1].clone(), Some(parts[2].clone()), config)
            };
            let ours = |parts: &[Tensor]| Conv2d::from(stock(parts)).forward(&parts[0]);
            let parts =
                [distinct(input)?, distinct((2, input.1, kernel.0, kernel.1))?, distinct(2)?];
            assert!(
                largest_difference(&ours(&parts)?, &stock(&parts).forward(&parts[0])?)? < 1e-12
            );
            check(&parts, ours)?;
        }
        Ok(())
    }

    #[test]
    fn single_precision_without_a_bias_gives_candles_values() -> Result<()> {
        let (input, weight) = (distinct((5, 3, 9, 9))?.narrow(0, 1, 4)?, distinct((4, 3, 3, 3))?);
        let stock = candle_nn::Conv2d::new(weight.to_dtype(DType::F32)?, None, Default::default());
        let input = input.to_dtype(DType::F32)?;
        assert!(
            largest_difference(&stock.forward(&input)?, &Conv2d::from(stock).forward(&input)?)?
                < 1e-5
        );
        Ok(())
    }

    #[test]
    fn images_of_the_wrong_shape_are_refused() -> Result<()> {
        let layer =
            Conv2d::from(candle_nn::Conv2d::new(distinct((2, 1, 3, 3))?, None, Default::default()));
        for shape in [&[1, 2, 5, 5][..], &[1, 1, 2, 5], &[1, 25]] {
            let error = layer.forward(&distinct(shape)?).unwrap_err().to_string();
            assert!(
                error.contains("(batch, 1, height, width)")
                    && error.ends_with(&format!("{shape:?}")),
                "{error}"
            );
        }
        Ok(())
    }
}
