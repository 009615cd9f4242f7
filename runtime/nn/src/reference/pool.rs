//! Pooling with PyTorch's choice among equal maxima.

use candle_core::{DType, Result, Tensor};
use kale_backend::Pooling;

/// Copies each window into a row, and reduces the rows.
pub(super) fn pool(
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
