//! Max pooling with the right gradient.
//!
//! candle's own gives each maximum of a k×k window 1/k² of its gradient, and loses others altogether when k does not
//! divide the size.

use candle_core::{
    CpuStorage, CustomOp1, DType, Layout, Result, Shape, Tensor, ToUsize2, WithDType,
};

use super::{elements, to_vec};
use crate::failure;

/// The maximum of each `kernel`-sized window of `(batch, channels, height, width)` images. Windows do not overlap.
///
/// Rows and columns that fill no whole window are left out. Among equal maxima the first gets the gradient, and a NaN
/// counts as the maximum, both as in PyTorch.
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
    let (kernel, stride) = (kernel.to_usize2(), stride.to_usize2());
    let &[batch, channels, height, width] = images.dims() else {
        let shape = images.dims();
        return Err(failure(format!(
            "max_pool2d takes the shape (batch, channels, height, width), not {shape:?}"
        )));
    };
    if !(1..=height).contains(&kernel.0)
        || !(1..=width).contains(&kernel.1)
        || stride.0 == 0
        || stride.1 == 0
    {
        return Err(failure(format!(
            "max_pool2d cannot move a window of {kernel:?} by {stride:?} over images of {height}×{width}"
        )));
    }
    let output =
        [batch, channels, (height - kernel.0) / stride.0 + 1, (width - kernel.1) / stride.1 + 1];
    let pool = MaxPool { kernel, stride, height, width, output };
    match images.dtype() {
        DType::F32 | DType::F64 => images.contiguous()?.apply_op1(pool),
        DType::F16 | DType::BF16 => {
            images.to_dtype(DType::F32)?.contiguous()?.apply_op1(pool)?.to_dtype(images.dtype())
        }
        // Integers have no gradient to get wrong.
        _ => images.max_pool2d_with_stride(kernel, stride),
    }
}

struct MaxPool {
    kernel: (usize, usize),
    stride: (usize, usize),
    height: usize,
    width: usize,
    output: [usize; 4],
}

impl MaxPool {
    /// Calls `visit` with the index of each window's maximum, in the order of the output.
    fn for_each_maximum<T: WithDType>(&self, input: &[T], mut visit: impl FnMut(usize)) {
        let [batch, channels, rows, columns] = self.output;
        for plane in 0..batch * channels {
            for row in 0..rows {
                let row_start = (plane * self.height + row * self.stride.0) * self.width;
                for corner in (0..columns).map(|column| row_start + column * self.stride.1) {
                    let (mut best, mut highest) = (corner, input[corner]);
                    for start in (0..self.kernel.0).map(|down| corner + down * self.width) {
                        for (index, &value) in (start..).zip(&input[start..start + self.kernel.1]) {
                            // Which value wins cannot be predicted, so a branch would be slow.
                            let wins = (value > highest) | value.partial_cmp(&value).is_none();
                            (best, highest) = std::hint::select_unpredictable(
                                wins,
                                (index, value),
                                (best, highest),
                            );
                        }
                    }
                    visit(best);
                }
            }
        }
    }

    fn forward<T: WithDType>(&self, input: &[T]) -> CpuStorage {
        let mut output = Vec::with_capacity(self.output.iter().product());
        self.for_each_maximum(input, |index| output.push(input[index]));
        T::to_cpu_storage_owned(output)
    }

    fn backward<T: WithDType>(&self, input: &Tensor, output_gradient: &Tensor) -> Result<Tensor> {
        let mut gradient = vec![T::zero(); input.elem_count()];
        let mut incoming = to_vec::<T>(output_gradient)?.into_iter();
        self.for_each_maximum(&to_vec::<T>(input)?, |index| {
            gradient[index] += incoming.next().unwrap_or(T::zero())
        });
        Tensor::from_vec(gradient, input.shape(), input.device())
    }
}

impl CustomOp1 for MaxPool {
    fn name(&self) -> &'static str {
        "kale::nn::max_pool2d"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let output = match storage {
            CpuStorage::F64(_) => self.forward(elements::<f64>(storage, layout)?),
            _ => self.forward(elements::<f32>(storage, layout)?),
        };
        Ok((output, Shape::from_dims(&self.output)))
    }

    fn bwd(&self, input: &Tensor, _output: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        match input.dtype() {
            DType::F64 => self.backward::<f64>(input, gradient).map(Some),
            _ => self.backward::<f32>(input, gradient).map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};

    use super::*;
    use crate::nn::gradient_check::{check, distinct, largest_difference};

    fn gradient_of_window(window: [f32; 4], dtype: DType) -> Result<Vec<f32>> {
        let input = Var::from_slice(&window, (1, 1, 2, 2), &Device::Cpu)?;
        to_vec(max_pool2d(&input.to_dtype(dtype)?, 2)?.sum_all()?.backward()?.get(&input).unwrap())
    }

    #[test]
    fn the_maximum_gets_the_whole_gradient() -> Result<()> {
        for dtype in [DType::F32, DType::BF16] {
            assert_eq!(gradient_of_window([1., 2., 3., 4.], dtype)?, [0., 0., 0., 1.]);
        }
        Ok(())
    }

    #[test]
    fn of_equal_maxima_only_the_first_gets_it() -> Result<()> {
        assert_eq!(gradient_of_window([0.; 4], DType::F32)?, [1., 0., 0., 0.]);
        assert_eq!(gradient_of_window([1., 5., 5., 2.], DType::F32)?, [0., 1., 0., 0.]);
        Ok(())
    }

    #[test]
    fn nan_is_passed_on() -> Result<()> {
        let input = Tensor::from_slice(&[1., f32::NAN, 3., 4.], (1, 1, 2, 2), &Device::Cpu)?;
        assert!(to_vec::<f32>(&max_pool2d(&input, 2)?)?[0].is_nan());
        Ok(())
    }

    #[test]
    fn values_are_candles_and_gradients_match_finite_differences() -> Result<()> {
        for (size, kernel, stride) in [
            ((4, 4), (2, 2), (2, 2)),
            ((11, 11), (2, 2), (2, 2)),
            ((7, 5), (3, 2), (3, 2)),
            ((6, 7), (3, 3), (2, 1)),
            ((5, 8), (1, 2), (2, 3)),
        ] {
            // Transposed, so that the input is not contiguous.
            let pool = |inputs: &[Tensor]| max_pool2d_with_stride(&inputs[0].t()?, kernel, stride);
            let input = [distinct((2, 2, size.1, size.0))?];
            assert_eq!(
                largest_difference(
                    &pool(&input)?,
                    &input[0].t()?.max_pool2d_with_stride(kernel, stride)?
                )?,
                0.0
            );
            check(&input, pool)?;
        }
        Ok(())
    }

    #[test]
    fn a_window_that_does_not_fit_is_refused() -> Result<()> {
        let error = max_pool2d(&distinct((1, 1, 1, 4))?, 2).unwrap_err().to_string();
        assert_eq!(error, "max_pool2d cannot move a window of (2, 2) by (2, 2) over images of 1×4");
        Ok(())
    }
}
