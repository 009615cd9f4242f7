//! The layers of transformers, and the other convolutions.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::VarBuilder;
use kale_nn::nn::{self, AttentionConfig, Conv1dConfig, Conv2dConfig};
use kale_nn::to_vec;

use crate::{assert_close, check, distinct, variable};

fn builder(weight: &Tensor, bias: Option<&Tensor>) -> VarBuilder<'static> {
    let named = [("weight", weight)].into_iter().chain(bias.map(|it| ("bias", it)));
    let named = named.map(|(name, tensor)| (name.to_owned(), tensor.clone()));
    VarBuilder::from_tensors(named.collect(), weight.dtype(), weight.device())
}

#[test]
fn attention_with_every_option() -> Result<()> {
    let padding = Tensor::new(&[[1u8, 1, 1, 1, 0], [0, 0, 0, 1, 1]], &Device::Cpu)?;
    let (numbers, flags) = (distinct((4, 3, 5))?, distinct((3, 5))?.gt(-0.3)?);
    let causal = AttentionConfig::causal();
    for config in [
        AttentionConfig { scale: Some(2.0), ..Default::default() },
        AttentionConfig { padding_mask: Some(&padding), ..causal },
        AttentionConfig {
            padding_mask: Some(&padding),
            mask: Some(&numbers),
            ..Default::default()
        },
        AttentionConfig { mask: Some(&flags), dropout: 0.3, ..causal },
    ] {
        let parts = [distinct((2, 3, 4, 6))?, distinct((2, 2, 6, 5))?, distinct((2, 2, 5, 7))?];
        check(&parts, |parts| {
            nn::seed_dropout(1, 2, 3);
            nn::attention(&parts[0].transpose(1, 2)?, &parts[1].t()?, &parts[2], config)
        })?;
    }
    check(&[distinct((1, 2, 3, 4))?, distinct((2, 3, 3))?], |parts| {
        nn::attention(
            &parts[0],
            &parts[0],
            &parts[0],
            AttentionConfig { mask: Some(&parts[1]), ..causal },
        )
    })
}

#[test]
fn padding_and_later_tokens_change_nothing() -> Result<()> {
    let x = distinct((1, 2, 9, 4))?.to_dtype(DType::F32)?;
    let (short, mask) =
        (x.narrow(2, 0, 6)?, Tensor::arange(0u8, 9, &Device::Cpu)?.lt(6u8)?.unsqueeze(0)?);
    let attend = |x: &Tensor, config| nn::attention(x, x, x, config)?.narrow(2, 0, 6);
    let padded = AttentionConfig { padding_mask: Some(&mask), ..Default::default() };
    assert_close(&attend(&x, padded)?, &attend(&short, Default::default())?, 1e-6);
    assert_close(
        &attend(&x, AttentionConfig::causal())?,
        &attend(&short, AttentionConfig::causal())?,
        1e-6,
    );
    Ok(())
}

#[test]
fn embeddings_norms_rotations_and_gates() -> Result<()> {
    let ids = Tensor::new(&[[255u8, 0, 7], [7, 7, 1]], &Device::Cpu)?;
    let table = distinct((256, 3))?;
    let embed = |parts: &[Tensor]| nn::embedding(256, 3, builder(&parts[0], None))?.forward(&ids);
    assert_close(&embed(std::slice::from_ref(&table))?.get(0)?.get(0)?, &table.get(255)?, 0.0);
    check(&[table], embed)?;
    check(&[distinct((2, 3, 5))?, distinct(5)?], |parts| {
        nn::rms_norm(5, 1e-5, builder(&parts[1], None))?.forward(&parts[0])
    })?;
    let x = [distinct((2, 3, 4, 6))?];
    check(&x, |parts| nn::rope(6, 9, 100.0, &builder(&parts[0], None))?.forward(&parts[0], 2))?;
    check(&x, |parts| nn::swiglu(&parts[0].narrow(3, 0, 3)?, &parts[0].narrow(3, 3, 3)?))?;
    check(&x, |parts| nn::gelu_erf(&(&parts[0] * 4.0)?))?;

    let unit = Tensor::new(&[[[[1.0, 1.0, 0.0, 0.0]]]], &Device::Cpu)?;
    let turned = to_vec::<f64>(&nn::rope(4, 9, 100.0, &builder(&unit, None))?.forward(&unit, 3)?)?;
    let expected = [3f64.cos(), 0.3f64.cos(), 3f64.sin(), 0.3f64.sin()];
    assert!(turned.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12), "{turned:?}");
    Ok(())
}

#[test]
fn cross_entropy_over_time_is_that_of_all_tokens() -> Result<()> {
    let (scores, labels) =
        (distinct((2, 3, 5))?, Tensor::new(&[[4u32, 0, 1], [2, 2, 3]], &Device::Cpu)?);
    let flat = candle_nn::loss::cross_entropy(&scores.flatten_to(1)?, &labels.flatten_all()?)?;
    assert_close(&nn::loss::cross_entropy(&scores, &labels)?, &flat, 1e-12);
    check(&[scores], |parts| nn::loss::cross_entropy(&parts[0], &labels))
}

#[test]
fn one_dimensional_and_depthwise_convolutions() -> Result<()> {
    for (padding, stride, dilation, groups) in
        [(0, 1, 1, 1), (2, 2, 1, 2), (1, 3, 2, 4), (1, 1, 1, 4)]
    {
        let config = Conv1dConfig { padding, stride, dilation, groups, ..Default::default() };
        check(&[distinct((4, 4, 11))?, distinct((8, 4 / groups, 3))?, distinct(8)?], |parts| {
            nn::conv1d(4, 8, 3, config, builder(&parts[1], parts.get(2)))?.forward(&parts[0])
        })?;
        let config = Conv2dConfig { padding, stride, dilation, groups: 4, ..Default::default() };
        check(&[distinct((2, 4, 9, 8))?, distinct((4, 1, 3, 3))?, distinct(4)?.cos()?], |parts| {
            nn::conv2d(4, 4, 3, config, builder(&parts[1], parts.get(2)))?
                .relu()
                .max_pool(2)
                .forward(&parts[0])
        })?;
    }
    Ok(())
}

#[test]
fn a_frozen_weight_passes_the_gradient_on() -> Result<()> {
    let (input, weight) =
        (variable(&distinct((5, 4))?, DType::F32)?, distinct((3, 4))?.to_dtype(DType::F32)?);
    let gradients =
        candle_nn::Linear::new(weight.clone(), None).forward(&input)?.sum_all()?.backward()?;
    assert_close(&gradients.get(&input).unwrap().get(2)?, &weight.sum(0)?, 1e-6);
    assert_eq!(gradients.get_ids().count(), 1);
    Ok(())
}

#[test]
fn wrong_shapes_and_ids_are_named() -> Result<()> {
    let (x, flat) = (distinct((2, 4, 3, 6))?, distinct((2, 3))?);
    let with = |config| nn::attention(&x, &x, &x, config);
    let embedding = nn::embedding(2, 3, builder(&flat, None))?;
    for (outcome, expected) in [
        (
            nn::attention(&x, &x.narrow(1, 0, 3)?, &x.narrow(1, 0, 3)?, Default::default()),
            "[2, 3, 3, 6]",
        ),
        (with(AttentionConfig { mask: Some(&flat), ..Default::default() }), "as `padding_mask`"),
        (
            with(AttentionConfig { padding_mask: Some(&flat.t()?), ..Default::default() }),
            "[2, 3], not [3, 2]",
        ),
        (with(AttentionConfig { dropout: 1.0, ..Default::default() }), "below 1"),
        (embedding.forward(&Tensor::new(&[1i64, -1], &Device::Cpu)?), "one id is -1"),
        (embedding.forward(&flat), "integer type"),
        (nn::rope(6, 4, 1e4, &builder(&x, None))?.forward(&x, 2), "within 4 positions"),
        (
            nn::loss::cross_entropy(&x.get(0)?, &Tensor::zeros((3, 4), DType::U8, &Device::Cpu)?),
            "with [3, 4]",
        ),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    Ok(())
}

mod gpt {
    use kale_nn as kale;

    include!("../../../../bench/training/gpt.rs");

    #[test]
    fn fused_and_plain_models_have_the_gradients_of_double_precision() -> Result<()> {
        let sizes = Sizes { layers: 2, width: 32, heads: 2, context: 40, vocabulary: 11 };
        let ids = Tensor::from_iter((0..120u32).map(|at| at * at % 11), &Device::Cpu)?
            .reshape((3, 40))?;
        let gradients = |is_plain, dtype| -> Result<Vec<Tensor>> {
            let weights = candle_nn::VarMap::new();
            gpt(sizes, false, nn::seeded_builder(&weights, 1, &Device::Cpu))?;
            let typed = kale::variables::sorted(&weights).into_iter();
            let typed = Vec::from_iter(
                typed.map(|(name, it)| (name, crate::variable(&it, dtype).unwrap())),
            );
            let builder =
                VarBuilder::from_tensors(typed.iter().cloned().collect(), dtype, &Device::Cpu);
            let scores = gpt(sizes, is_plain, builder)?.forward(&ids)?;
            let found = nn::loss::cross_entropy(&scores, &ids.roll(1, 1)?)?.backward()?;
            Ok(typed.iter().map(|(_, weight)| found.get(weight).unwrap().clone()).collect())
        };
        let exact = gradients(false, candle_core::DType::F64)?;
        for is_plain in [false, true] {
            for (found, exact) in gradients(is_plain, candle_core::DType::F32)?.iter().zip(&exact) {
                crate::assert_close(found, exact, 1e-5);
            }
        }
        Ok(())
    }
}
