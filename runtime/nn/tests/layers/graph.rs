//! The layers within candle's backward pass.

use candle_core::{DType, Module, Result, Tensor};
use kale_nn::nn::{self, Linear};
use kale_nn::{failure, to_vec};

use crate::{assert_close, check, distinct, variable};

/// One layer is applied twice, its weight is used by candle too, and outputs go both to layers and
/// to candle.
fn tangle(parts: &[Tensor]) -> Result<Tensor> {
    let layer = Linear::new(parts[1].clone(), None);
    let first = nn::tanh(&parts[0].apply(&layer)?)?;
    let _unused = first.apply(&layer)?;
    let second = nn::flatten(&first)?.apply(&layer)?;
    let third = nn::sigmoid(&(second.sin()? + &first)?.matmul(&parts[1])?)?;
    ((third * nn::relu(&first)?)? + second.detach().apply(&layer)?.zeros_like()?)?
        + first.t()?.sqr()?.t()?
}

fn parts(dtype: DType) -> Result<[Tensor; 2]> {
    Ok([variable(&distinct((3, 4))?, dtype)?, variable(&distinct((4, 4))?, dtype)?])
}

#[test]
fn layers_mix_with_candles_operations() -> Result<()> {
    check(&[distinct((3, 4))?, distinct((4, 4))?], tangle)
}

#[test]
fn every_kind_of_backward_pass_agrees_and_can_be_repeated() -> Result<()> {
    let parts = parts(DType::F32)?;
    let loss = tangle(&parts)?.sum_all()?;
    let expected = loss.backward()?;
    assert_eq!(
        nn::backward_with(&loss, |_, _| Err(failure("cut"))).unwrap_err().to_string(),
        "cut"
    );
    let agrees = || {
        for found in [loss.backward().unwrap(), nn::backward(&loss).unwrap()] {
            parts.iter().for_each(|part| {
                assert_close(found.get(part).unwrap(), expected.get(part).unwrap(), 1e-6)
            });
        }
    };
    agrees();
    std::thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| (0..20).for_each(|_| agrees()))))
    });
    Ok(())
}

#[test]
fn weights_get_their_gradients_from_the_last_layer_down() -> Result<()> {
    let weights = [(), (), ()].map(|()| parts(DType::F32).unwrap()[1].clone());
    let input = distinct((3, 4))?.to_dtype(DType::F32)?;
    let loss = weights
        .iter()
        .try_fold(input, |x, weight| Linear::new(weight.clone(), None).forward(&x))?
        .sum_all()?;
    let (expected, mut order) = (loss.backward()?, Vec::new());
    let rest = nn::backward_with(&loss, |weight, part| {
        assert_eq!(to_vec::<f32>(&part)?, to_vec::<f32>(expected.get(weight).unwrap())?);
        order.push(weights.iter().position(|it| it.id() == weight.id()).unwrap());
        Ok(())
    })?;
    assert_eq!((order, rest.get_ids().count()), (vec![2, 1, 0], 0));
    Ok(())
}

#[test]
fn a_graph_is_freed_with_its_last_tensor() -> Result<()> {
    struct Witness(#[allow(dead_code)] std::sync::Arc<()>);

    impl candle_core::CustomOp1 for Witness {
        fn name(&self) -> &'static str {
            "witness"
        }

        fn cpu_fwd(
            &self,
            values: &candle_core::CpuStorage,
            layout: &candle_core::Layout,
        ) -> Result<(candle_core::CpuStorage, candle_core::Shape)> {
            Ok((values.clone(), layout.shape().clone()))
        }
    }

    let (alive, [input, weight]) = (std::sync::Arc::new(()), parts(DType::F32)?);
    let output =
        nn::flatten(&nn::relu(&tangle(&[input.apply_op1(Witness(alive.clone()))?, weight])?)?)?;
    assert_eq!(std::sync::Arc::strong_count(&alive), 2);
    drop(output);
    assert_eq!(std::sync::Arc::strong_count(&alive), 1);
    Ok(())
}

#[test]
fn a_pass_within_a_custom_backward_pass_keeps_its_gradients() -> Result<()> {
    /// The identity, whose backward pass differentiates a product with the identity matrix.
    struct Recomputed(Tensor);

    impl candle_core::CustomOp1 for Recomputed {
        fn name(&self) -> &'static str {
            "recomputed"
        }

        fn cpu_fwd(
            &self,
            values: &candle_core::CpuStorage,
            layout: &candle_core::Layout,
        ) -> Result<(candle_core::CpuStorage, candle_core::Shape)> {
            Ok((values.clone(), layout.shape().clone()))
        }

        fn bwd(&self, input: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
            let input = variable(input, DType::F32)?;
            let output = Linear::new(self.0.clone(), None).forward(&input)?;
            Ok((output * gradient)?.sum_all()?.backward()?.remove(&input))
        }
    }

    let ([input, _], identity) =
        (parts(DType::F32)?, Tensor::eye(4, DType::F32, &candle_core::Device::Cpu)?);
    let gradients = nn::backward(&input.apply_op1(Recomputed(identity))?.sum_all()?)?;
    assert_close(gradients.get(&input).unwrap(), &input.ones_like()?, 0.0);
    Ok(())
}
