//! The layers and optimisers as users call them. `kale-kernels` tests the arithmetic on each
//! instruction set.

mod graph;
mod operations;
mod optimisers;
mod pytorch;
mod refusals;
mod transformers;

use std::sync::LazyLock;

use candle_core::{DType, Device, Result, Shape, Tensor, Var};
use kale_nn::random::generator;
use kale_nn::to_vec;
use rand::seq::SliceRandom;

/// Where the layers are tested in `f32`: the CPU, or with `KALE_TEST_GPU` set the first GPU.
static DEVICE: LazyLock<Device> = LazyLock::new(|| match std::env::var_os("KALE_TEST_GPU") {
    Some(_) => kale_cuda::open(0).unwrap().0,
    None => Device::Cpu,
});

/// Evenly spaced `f64` values in -1..1, shuffled: no two are close enough for a small step to
/// change a maximum.
fn distinct(shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    let count = shape.elem_count();
    // Shifted a little, so that no value is zero and sums of them seldom are.
    let mut values: Vec<f64> =
        (0..count).map(|index| (2.0 * index as f64 + 0.7183) / count as f64 - 1.0).collect();
    values.shuffle(&mut generator(0, &format!("{shape:?}")));
    Tensor::from_vec(values, shape, &Device::Cpu)
}

fn variable(values: &Tensor, dtype: DType) -> Result<Tensor> {
    Ok(Var::from_tensor(&values.to_dtype(dtype)?.detach())?.into_inner())
}

/// `tolerance` is relative to the largest value, or to 1.
#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.dims(), expected.dims());
    let [found, expected] =
        [found, expected].map(|it| to_vec::<f64>(&it.to_dtype(DType::F64).unwrap()).unwrap());
    let scale = expected.iter().fold(1.0, |scale, value| value.abs().max(scale));
    for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * scale,
            "[{index}] is {found}, not {expected}"
        );
    }
}

/// In `f64`, where candle's operations do the work, the gradient of a weighted sum of the outputs
/// must match finite differences. In `f32`, the kernels must then give the same outputs and
/// gradients.
fn check(inputs: &[Tensor], operation: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    const STEP: f64 = 1e-8;
    let output = operation(inputs)?;
    let weights = (distinct(output.shape())? + 0.5)?;
    let loss = |output: Tensor| {
        (&output * weights.to_dtype(output.dtype())?.to_device(output.device())?)?.sum_all()
    };
    let in_type = |dtype, device| -> Result<Vec<_>> {
        inputs.iter().map(|input| variable(&input.to_device(device)?, dtype)).collect()
    };
    let (wide, narrow) = (in_type(DType::F64, &Device::Cpu)?, in_type(DType::F32, &DEVICE)?);
    assert_close(&operation(&narrow)?, &output, 1e-5);
    let (exact, fast) =
        (loss(operation(&wide)?)?.backward()?, loss(operation(&narrow)?)?.backward()?);
    for (number, (wide, narrow)) in wide.iter().zip(&narrow).enumerate() {
        let (gradient, direction) =
            (exact.get(wide).unwrap(), (distinct(wide.shape())? * 100.0)?.sin()?);
        let moved = |step: f64| {
            let mut inputs = inputs.to_vec();
            inputs[number] = (&inputs[number] + (&direction * step)?)?;
            loss(operation(&inputs)?)
        };
        let measured = ((moved(STEP)? - moved(-STEP)?)? / (2.0 * STEP))?;
        assert_close(&(gradient * &direction)?.sum_all()?, &measured, 2e-5);
        assert_close(fast.get(narrow).unwrap(), gradient, 5e-5);
    }
    Ok(())
}
