//! Ties, large values, half precision, and the backward passes that must fail.

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{
    CpuStorage, CustomOp1, DType, Device, InplaceOp1, Layout, Result, Shape, Tensor, Var,
};
use candle_nn::{Optimizer, SGD, loss, ops};

use crate::check::{array, close};

fn variable(values: &[f32]) -> Result<Var> {
    Var::new(values, &Device::Cpu)
}

/// Checks the sum of the outputs, and its gradient. The expected values are PyTorch's.
#[track_caller]
fn assert_gives(
    input: &[f32],
    function: impl Fn(&Tensor) -> Result<Tensor>,
    sum: f32,
    gradient: &[f32],
) {
    let check = || {
        let x = variable(input)?;
        let output = function(&x)?.sum_all()?;
        close("the sum", &array(&output)?, &array(&Tensor::new(sum, &Device::Cpu)?)?, 1e-5)?;
        close(
            "the gradient",
            &array(output.backward()?.get(&x).unwrap())?,
            &array(&*variable(gradient)?)?,
            1e-5,
        )
    };
    check().unwrap();
}

#[track_caller]
fn assert_refuses(loss: Result<Tensor>, cause: &str) {
    let error = loss.unwrap().sum_all().unwrap().backward().unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn ties_share_a_gradient_as_in_pytorch() {
    assert_gives(&[3., 1., 3.], |x| x.max(0), 3., &[0.5, 0., 0.5]);
    assert_gives(&[1., 1., 1., 1.], Tensor::min_all, 1., &[0.25; 4]);
    assert_gives(
        &[2., 5., 5., 5.],
        |x| x.reshape((1, 1, 2, 2))?.max_pool2d(2),
        5.,
        &[0., 1., 0., 0.],
    );
    assert_gives(&[0., 1.], |x| x.maximum(&x.zeros_like()?), 1., &[0.5, 1.]);
    assert_gives(&[0.], |x| x.relu()? + x.abs()?, 0., &[0.]);
    let twice = |x: &Tensor| x.zeros_like()?.scatter(&Tensor::new(&[1u32, 1], x.device())?, x, 0);
    assert_gives(&[3., 4.], twice, 4., &[0., 1.]);
}

#[test]
fn large_values_and_zeros_give_finite_gradients() {
    assert_gives(&[100., -100.], ops::mish, 100., &[1., 0.]);
    assert_gives(&[100., -100.], |x| ops::selu(x, 1.5, 2.), 197., &[2., 0.]);
    assert_gives(&[100., -100.], Tensor::silu, 100., &[1., 0.]);
    assert_gives(&[100., -100.], Tensor::gelu, 100., &[1., 0.]);
    assert_gives(&[100., -100.], ops::sigmoid, 1., &[0., 0.]);
    assert_gives(
        &[100., -100.],
        |x| loss::binary_cross_entropy_with_logit(x, &x.zeros_like()?),
        50.,
        &[0.5, 0.],
    );
    assert_gives(
        &[0.],
        |x| loss::binary_cross_entropy_with_logit(x, &x.ones_like()?),
        2f32.ln(),
        &[-0.5],
    );
    assert_gives(&[0., 0.], Tensor::norm, 0., &[0., 0.]);
    assert_gives(&[0.], |x| x.powf(0.), 1., &[0.]);
    assert_gives(&[-2., 0.], |x| x.pow(&(x.ones_like()? * 2.)?), 4., &[-4., 0.]);
    assert_gives(&[1000., f32::NEG_INFINITY], |x| x.log_sum_exp(0), 1000., &[1., 0.]);
    let first_normalised =
        |x: &Tensor| ops::layer_norm(x, &x.ones_like()?, &x.zeros_like()?, 0.)?.get(0);
    assert_gives(&[10_001., 9_999.], first_normalised, 1., &[0., 0.]);
}

#[test]
fn half_precision_adds_in_f32() -> Result<()> {
    for dtype in [DType::F16, DType::BF16] {
        let x = Var::ones((4096, 2), dtype, &Device::Cpu)?;
        assert_eq!(array(&x.sum(0)?)?.values, [4096.; 2]);
        assert_eq!(array(&ops::softmax_last_dim(&x.t()?)?.sum(1)?)?.values, [1.; 2]);
        let bias = Var::ones(2, dtype, &Device::Cpu)?;
        let gradients = x.broadcast_add(&bias)?.mean_all()?.backward()?;
        assert_eq!(array(gradients.get(&bias).unwrap())?.values, [0.5; 2]);
    }
    Ok(())
}

#[test]
fn dropout_passes_the_gradient_of_what_it_keeps() -> Result<()> {
    let x = variable(&[1.; 100])?;
    let output = x.apply_t(&ops::Dropout::new(0.5), true)?;
    close(
        "the gradient",
        &array(output.sum_all()?.backward()?.get(&x).unwrap())?,
        &array(&output)?,
        0.,
    )
}

#[test]
fn a_quantised_layer_passes_the_gradient_to_its_input() -> Result<()> {
    let weight = Tensor::arange(0f32, 64., &Device::Cpu)?.reshape((2, 32))?;
    let quantised = QTensor::quantize(&weight, GgmlDType::Q8_0)?;
    let expected = quantised.dequantize(&Device::Cpu)?.sum_keepdim(0)?;
    let x = Var::ones((1, 32), DType::F32, &Device::Cpu)?;
    let gradients = x.apply(&QMatMul::from_qtensor(quantised)?)?.sum_all()?.backward()?;
    close("the gradient", &array(gradients.get(&x).unwrap())?, &array(&expected)?, 1e-6)
}

struct Unknown;

impl CustomOp1 for Unknown {
    fn name(&self) -> &'static str {
        "unknown"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((storage.clone(), layout.shape().clone()))
    }
}

impl InplaceOp1 for Unknown {
    fn name(&self) -> &'static str {
        "unknown"
    }

    fn cpu_fwd(&self, _: &mut CpuStorage, _: &Layout) -> Result<()> {
        Ok(())
    }
}

#[test]
fn only_detach_cuts_the_graph() -> Result<()> {
    let x = variable(&[1., 2.])?;
    assert_refuses(x.apply_op1_no_bwd(&Unknown)? + x.as_tensor(), "`unknown` has no backward pass");
    assert_refuses(x.apply_op1(Unknown)? + x.as_tensor(), "unknown");
    let changed = x.sqr()?;
    changed.inplace_op1(&Unknown)?;
    assert_refuses(changed + x.as_tensor(), "`unknown` has no backward pass");
    assert_gives(&[1., 2.], |x| x.detach().apply_op1_no_bwd(&Unknown)? * x, 5., &[1., 2.]);
    let gradient = x.sqr()?.sum_all()?.backward()?.remove(&x).unwrap();
    assert_refuses(gradient.sqr(), "cannot pass through a gradient");
    Ok(())
}

#[test]
fn a_value_that_has_changed_since_the_forward_pass_is_an_error() -> Result<()> {
    let (first, second) = (variable(&[1.])?, variable(&[2.])?);
    let loss = first.mul(&second)?;
    SGD::new(vec![second.clone()], 0.1)?.backward_step(&loss)?;
    assert_refuses(Ok(loss), "has been changed since the forward pass");

    let buffer = Tensor::ones(1, DType::F32, &Device::Cpu)?;
    let loss = first.mul(&buffer);
    buffer.zero_set()?;
    assert_refuses(loss, "changed in place");
    Ok(())
}

#[test]
fn a_read_keeps_the_values_from_before_a_later_write() {
    let fill_twice = |x: &Tensor| {
        let buffer = x.zeros_like()?;
        buffer.slice_set(x, 0, 0)?;
        let early = buffer.sqr()?;
        buffer.slice_set(&(&buffer.narrow(0, 1, 1)? * 3.)?, 0, 0)?;
        early + buffer.sqr()?
    };
    assert_gives(&[1., 2.], fill_twice, 45., &[2., 44.]);
}

#[test]
fn a_write_into_a_variable_does_not_cut_the_graph_silently() -> Result<()> {
    let (source, target) = (variable(&[1.])?, variable(&[2.])?);
    let error = target.slice_set(&source.sqr()?, 0, 0).unwrap_err().to_string();
    assert!(error.contains("call `detach`"), "{error}");
    target.slice_set(&source.sqr()?.detach(), 0, 0)?;
    assert_eq!(target.to_dtype(DType::F64)?.to_vec1::<f64>()?, [1.]);
    Ok(())
}
