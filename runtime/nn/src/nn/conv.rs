//! Two-dimensional convolution.

use candle_core::{Module, Result, Tensor, ToUsize2};
use candle_nn::{Conv2dConfig, VarBuilder};
use kale_backend::{Convolution, Weighted, Window};

use super::pool;
use crate::device::{backend_of_product, beside, check_alike};
use crate::failure;

/// A two-dimensional convolution. It has the same weights and results as [`candle_nn::Conv2d`].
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
    check_groups(in_channels, out_channels, config.groups)?;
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
    check_groups(in_channels, out_channels, config.groups)?;
    candle_nn::conv2d_no_bias(in_channels, out_channels, kernel_size, config, builder)
        .map(Conv2d::from)
}

pub(super) fn check_groups(channels: usize, filters: usize, groups: usize) -> Result<()> {
    if groups > 0 && channels.is_multiple_of(groups) && filters.is_multiple_of(groups) {
        return Ok(());
    }
    Err(failure(format!(
        "a convolution cannot split {channels} channels and {filters} filters into {groups} equal groups"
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

    /// Fuses a [`max_pool2d`](super::max_pool2d) into the end of the layer, so that the unpooled image is never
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
        check_groups(channels * groups, filters, groups)?;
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
}

impl Module for Conv2d {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let (shape, convolved) = self.measure(images)?;
        shape.pool.map(|window| pool::fit("max_pool2d", window, convolved)).transpose()?;
        let input = &beside(images, self.weight())?;
        check_alike("conv2d", input, &[Some(self.weight()), self.bias()])?;
        let layer = Weighted { input, weight: self.weight(), bias: self.bias() };
        backend_of_product(input).grouped_conv2d(layer, shape, self.config().groups)
    }
}
