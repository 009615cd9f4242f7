//! Pooling with correct gradients.
//!
//! candle's max pooling gives each maximum of a k×k window only 1/k² of its gradient. Both its max
//! and its average pooling misplace gradients when k does not divide the size, and have no backward
//! pass if windows overlap.

use candle_core::{DType, Result, Tensor, ToUsize2};
use kale_kernels::{Pooling, Window};

use crate::failure;
use crate::graph::{Output, reshape};
use crate::machine::cpu;
use crate::values::{is_cpu_f32, values};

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
    reshape(&avg_pool2d(images, (height, width))?, &[batch, channels])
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
    let (images, dims) = (images.contiguous()?, (batch, channels, rows, columns));
    if !is_cpu_f32(&images) {
        return by_candle(&images, shape)?.reshape(dims);
    }
    let (result, winners) = shape.forward(cpu(), &values(&images)?);
    Output { values: result, shape: dims.into(), is_kept: false }.record(
        [Some(&images)],
        &[],
        move |pass| Ok([Some(shape.backward(cpu(), pass.gradient, winners.as_deref()))]),
    )
}

/// Copies each window into a row, and reduces the rows.
fn by_candle(
    images: &Tensor,
    Pooling { planes, size, window, averages }: Pooling,
) -> Result<Tensor> {
    let pixels = Tensor::from_iter(
        window.pixels(size).into_iter().map(|pixel| pixel as u32),
        images.device(),
    )?;
    let windows = images.reshape((planes, size.0 * size.1))?.index_select(&pixels, 1)?;
    let windows = windows.reshape(((), window.kernel.0 * window.kernel.1))?;
    if averages {
        return windows.mean(1);
    }
    let mut keys = windows.detach();
    if keys.dtype().is_float() {
        keys = keys.eq(&keys)?.where_cond(&keys, &(keys.zeros_like()? + f64::INFINITY)?)?;
    }
    windows.gather(&first_maxima(&keys)?, 1)
}

/// Like `argmax_keepdim(1)`, but always picks the first of equal maxima. On a GPU, candle's version
/// may pick any of them, and is slow for short rows.
fn first_maxima(rows: &Tensor) -> Result<Tensor> {
    let mut highest = rows.narrow(1, 0, 1)?;
    let mut places = Tensor::zeros(highest.shape(), DType::U32, rows.device())?;
    for place in 1..rows.dim(1)? {
        let column = rows.narrow(1, place, 1)?;
        places = places.maximum(&(column.gt(&highest)?.to_dtype(DType::U32)? * place as f64)?)?;
        highest = highest.maximum(&column)?;
    }
    Ok(places)
}
