//! Two-dimensional convolution.

use candle_core::{Module, Result, Tensor, ToUsize2};
use candle_nn::{Conv2dConfig, VarBuilder};
use kale_kernels::{Convolution, Window};

use super::activation::relu_if;
use super::weighted::Weighted;
use super::{conv_fallback, max_pool2d, pool};
use crate::device::{beside, check_alike, handed_over, is_mixed, product};
use crate::failure;
use crate::machine::cpu;
use crate::values::is_cpu_f32;

/// A two-dimensional convolution. It has the same weights and results as [`candle_nn::Conv2d`], but
/// trains faster.
#[derive(Clone, Debug)]
pub struct Conv2d {
    layer: candle_nn::Conv2d,
    relu: bool,
    pool: Option<(usize, usize)>,
}

/// Makes a [`Conv2d`]. The arguments are those of [`candle_nn::conv2d`].
pub fn conv2d(
    in_channels: usize,
    out_channels: usize,
    kernel_size: usize,
    config: Conv2dConfig,
    builder: VarBuilder,
) -> Result<Conv2d> {
    check_groups(in_channels, out_channels, config)?;
    candle_nn::conv2d(in_channels, out_channels, kernel_size, config, builder).map(Conv2d::from)
}

/// Like [`conv2d`], without a bias.
pub fn conv2d_no_bias(
    in_channels: usize,
    out_channels: usize,
    kernel_size: usize,
    config: Conv2dConfig,
    builder: VarBuilder,
) -> Result<Conv2d> {
    check_groups(in_channels, out_channels, config)?;
    candle_nn::conv2d_no_bias(in_channels, out_channels, kernel_size, config, builder)
        .map(Conv2d::from)
}

fn check_groups(
    channels: usize,
    filters: usize,
    Conv2dConfig { groups, .. }: Conv2dConfig,
) -> Result<()> {
    if groups > 0 && channels.is_multiple_of(groups) && filters.is_multiple_of(groups) {
        return Ok(());
    }
    Err(failure(format!(
        "conv2d cannot split {channels} channels and {filters} filters into {groups} equal groups"
    )))
}

impl From<candle_nn::Conv2d> for Conv2d {
    fn from(layer: candle_nn::Conv2d) -> Self {
        Conv2d { layer, relu: false, pool: None }
    }
}

impl Conv2d {
    /// A layer with a `weight` of the shape `(filters, channels / groups, height, width)`.
    pub fn new(weight: Tensor, bias: Option<Tensor>, config: Conv2dConfig) -> Self {
        candle_nn::Conv2d::new(weight, bias, config).into()
    }

    /// Fuses a [`relu`](super::relu) into the end of the layer, at almost no cost.
    pub fn relu(self) -> Self {
        Conv2d { relu: true, ..self }
    }

    /// Fuses a [`max_pool2d`] into the end of the layer, so that the unpooled image is never
    /// stored. This method and [`Self::relu`] may be called in either order.
    pub fn max_pool(self, kernel: impl ToUsize2) -> Self {
        let (kernel, before) = (kernel.to_usize2(), self.pool.unwrap_or((1, 1)));
        Conv2d { pool: Some((kernel.0 * before.0, kernel.1 * before.1)), ..self }
    }

    /// The filters.
    pub fn weight(&self) -> &Tensor {
        self.layer.weight()
    }

    /// The bias, with one value for each filter.
    pub fn bias(&self) -> Option<&Tensor> {
        self.layer.bias()
    }

    /// The padding, stride, dilation and groups.
    pub fn config(&self) -> &Conv2dConfig {
        self.layer.config()
    }

    /// The sizes of one group, and of the convolved images.
    fn measure(&self, images: &Tensor) -> Result<(Convolution, (usize, usize))> {
        let Conv2dConfig { padding, stride, dilation, groups, .. } = *self.config();
        let (filters, channels, kernel_height, kernel_width) = self.weight().dims4()?;
        check_groups(channels * groups, filters, *self.config())?;
        if let Some(bias) = self.bias().filter(|bias| bias.elem_count() != filters) {
            return Err(failure(format!(
                "conv2d has {filters} filters, but a bias of the shape {:?}",
                bias.dims()
            )));
        }
        if let &[batch, given_channels, height, width] = images.dims()
            && given_channels == channels * groups
        {
            let (input, kernel) = ((height, width), (kernel_height, kernel_width));
            let (filters, relu) = (filters / groups, self.relu);
            let pool = self.pool.map(|kernel| Window { kernel, stride: kernel, padding: (0, 0) });
            let shape = Convolution {
                batch,
                channels,
                filters,
                input,
                kernel,
                stride,
                padding,
                dilation,
                relu,
                pool,
            };
            if let Some(size) = shape.convolved() {
                return Ok((shape, size));
            }
        }
        Err(failure(format!(
            "conv2d with a {kernel_height}×{kernel_width} kernel and stride {stride} takes the shape \
             (batch, {}, height, width), large enough for the kernel, not {:?}",
            channels * groups,
            images.dims()
        )))
    }

    fn in_groups(&self, images: &Tensor, shape: Convolution) -> Result<Tensor> {
        let config = Conv2dConfig { groups: 1, ..*self.config() };
        let group = |index: usize| {
            let own = |all: &Tensor| all.narrow(0, index * shape.filters, shape.filters);
            let bias = self.bias().map(|bias| own(&bias.flatten_all()?)).transpose()?;
            let layer = candle_nn::Conv2d::new(own(self.weight())?, bias, config);
            Conv2d { layer, ..*self }.forward(&images.narrow(
                1,
                index * shape.channels,
                shape.channels,
            )?)
        };
        Tensor::cat(&(0..self.config().groups).map(group).collect::<Result<Vec<_>>>()?, 1)?
            .contiguous()
    }

    /// The fallback to candle's operations. Pads the images, and crops what the stride leaves
    /// unused.
    fn by_candle(
        &self,
        images: &Tensor,
        shape: Convolution,
        size: (usize, usize),
    ) -> Result<Tensor> {
        let Convolution { kernel, stride, padding, dilation, .. } = shape;
        let mut images = images.clone();
        for (axis, size, kernel) in [(2, size.0, kernel.0), (3, size.1, kernel.1)] {
            let used = (size - 1) * stride + (kernel - 1) * dilation + 1;
            images = images.pad_with_zeros(axis, padding, padding)?.narrow(axis, 0, used)?;
        }
        let mut output = product(&images, self.weight(), |images, weight| {
            conv_fallback::convolve(images, weight, stride, dilation)
        })?;
        if let Some(bias) = self.bias() {
            output =
                output.broadcast_add(&handed_over(bias)?.reshape((1, shape.filters, 1, 1))?)?;
        }
        // After the pooling, the ReLU has fewer elements.
        if let Some(kernel) = self.pool {
            output = max_pool2d(&output, kernel)?;
        }
        relu_if(self.relu, output)
    }
}

impl Module for Conv2d {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let (shape, convolved) = self.measure(images)?;
        let size = shape
            .pool
            .map_or(Ok(convolved), |window| pool::fit("max_pool2d", window, convolved))?;
        let images = &beside(images, self.weight())?;
        check_alike("conv2d", images, &[Some(self.weight()), self.bias()])?;
        if self.config().groups > 1 {
            return self.in_groups(images, shape);
        } else if !is_cpu_f32(images) || is_mixed(images) {
            return self.by_candle(images, shape, convolved);
        }
        let (weight, bias, dims) =
            (self.weight(), self.bias(), (shape.batch, shape.filters, size.0, size.1));
        Weighted { input: images, weight, bias, shape: dims.into(), relu: self.relu }.apply(
            |images, weight, bias| shape.forward(cpu(), images, weight, bias),
            move |given, winners| shape.backward(cpu(), given, winners.as_deref()),
        )
    }
}
