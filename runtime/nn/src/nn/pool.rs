//! Pooling.

use candle_core::{Result, Tensor, ToUsize2};
use kale_backend::{Pooling, Window};

use crate::device::backend;
use crate::failure;

/// The maximum of each `kernel`-sized window of `(batch, channels, height, width)` images. Windows
/// do not overlap.
///
/// Rows and columns that fill no whole window are left out. Among equal maxima the first gets the
/// gradient, and a NaN counts as the maximum, both as in PyTorch.
pub fn max_pool2d(images: &Tensor, kernel: impl ToUsize2) -> Result<Tensor> {
    let kernel = kernel.to_usize2();
    max_pool2d_with_stride(images, kernel, kernel)
}

/// Like [`max_pool2d`], with windows that are `stride` apart.
pub fn max_pool2d_with_stride(
    images: &Tensor,
    kernel: impl ToUsize2,
    stride: impl ToUsize2,
) -> Result<Tensor> {
    max_pool2d_with_padding(images, kernel, stride, 0)
}

/// Like [`max_pool2d_with_stride`], with windows that extend `padding` beyond each edge. `padding`
/// must be less than the window's size.
pub fn max_pool2d_with_padding(
    images: &Tensor,
    kernel: impl ToUsize2,
    stride: impl ToUsize2,
    padding: impl ToUsize2,
) -> Result<Tensor> {
    pool(
        images,
        Window {
            kernel: kernel.to_usize2(),
            stride: stride.to_usize2(),
            padding: padding.to_usize2(),
        },
        false,
    )
}

/// Like [`max_pool2d`], with each window's average.
pub fn avg_pool2d(images: &Tensor, kernel: impl ToUsize2) -> Result<Tensor> {
    let kernel = kernel.to_usize2();
    avg_pool2d_with_stride(images, kernel, kernel)
}

/// Like [`avg_pool2d`], with windows that are `stride` apart.
pub fn avg_pool2d_with_stride(
    images: &Tensor,
    kernel: impl ToUsize2,
    stride: impl ToUsize2,
) -> Result<Tensor> {
    pool(
        images,
        Window { kernel: kernel.to_usize2(), stride: stride.to_usize2(), padding: (0, 0) },
        true,
    )
}

/// The average of each whole channel, in the shape `(batch, channels)`.
pub fn global_avg_pool2d(images: &Tensor) -> Result<Tensor> {
    let [batch, channels, height, width] = dims("global_avg_pool2d", images)?;
    avg_pool2d(images, (height, width))?.reshape((batch, channels))
}

fn dims(name: &str, images: &Tensor) -> Result<[usize; 4]> {
    let shape = images.dims();
    let refusal = |_| {
        failure(format!("{name} takes the shape (batch, channels, height, width), not {shape:?}"))
    };
    shape.try_into().map_err(refusal)
}

/// The size of the output.
pub(super) fn fit(
    name: &str,
    window: Window,
    (height, width): (usize, usize),
) -> Result<(usize, usize)> {
    window.output((height, width)).ok_or_else(|| {
        let Window { kernel, stride, padding } = window;
        let padded = if padding == (0, 0) { String::new() } else { format!(" padded by {padding:?}") };
        failure(format!("{name} cannot move a window of {kernel:?} by {stride:?} over images of {height}×{width}{padded}"))
    })
}

fn pool(images: &Tensor, window: Window, averages: bool) -> Result<Tensor> {
    let name = if averages { "avg_pool2d" } else { "max_pool2d" };
    let [batch, channels, height, width] = dims(name, images)?;
    let (rows, columns) = fit(name, window, (height, width))?;
    let shape = Pooling { planes: batch * channels, size: (height, width), window, averages };
    backend(images).pool(images, shape, (rows, columns))
}
