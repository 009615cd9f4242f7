//! Each operation against candle's values and finite differences.

use candle_core::{DType, Device, Module, ModuleT, Result, Tensor};
use candle_nn::{BatchNormConfig, VarBuilder, VarMap};
use kale_nn::nn::{self, Conv2d, Conv2dConfig, Linear};
use kale_nn::random::generator;
use kale_nn::to_vec;
use rand::Rng;

use crate::{DEVICE, assert_close, check, distinct, variable};

#[test]
fn convolutions_of_random_shapes() -> Result<()> {
    let mut random = generator(0, "shapes");
    for round in 0..40 {
        let [batch, channels, filters, stride, groups, dilation, padding] =
            [3, 5, 6, 3, 2, 2, 3].map(|most| random.random_range(1..=most));
        let [down, across, height, width] = [3, 3, 5, 5].map(|most| random.random_range(1..=most));
        let config =
            Conv2dConfig { padding: padding - 1, stride, dilation, groups, ..Default::default() };
        let size = (height + down * dilation + stride, width + across * dilation + stride);
        let parts = [
            distinct((batch, channels * groups, size.0, size.1))?,
            distinct((filters * groups, channels, down, across))?,
            distinct(filters * groups)?,
        ];
        println!("{config:?} {parts:?}");
        let plain = |parts: &[Tensor]| Conv2d::new(parts[1].clone(), parts.get(2).cloned(), config);
        let stock = candle_nn::Conv2d::new(parts[1].clone(), Some(parts[2].clone()), config)
            .forward(&parts[0])?;
        assert_close(&plain(&parts).forward(&parts[0])?, &stock, 1e-12);
        assert_close(
            &plain(&parts).relu().max_pool(2).forward(&parts[0])?,
            &stock.relu()?.max_pool2d(2)?,
            1e-12,
        );
        match round % 3 {
            0 => check(&parts, |parts| plain(parts).forward(&parts[0]))?,
            1 => check(&parts[..2], |parts| plain(parts).max_pool((2, 1)).forward(&parts[0]))?,
            _ => check(&parts, |parts| plain(parts).relu().max_pool(2).forward(&parts[0]))?,
        }
    }
    Ok(())
}

/// With equal sizes, a transposed tensor could be mistaken for a tensor in another layout.
#[test]
fn convolutions_of_equal_sizes() -> Result<()> {
    for (side, kernel) in [(2, 1), (2, 2), (3, 1), (3, 3), (4, 2)] {
        let parts =
            [distinct((side, side, side, side))?.sin()?, distinct((side, side, kernel, kernel))?];
        check(&parts, |parts| {
            Conv2d::new(parts[1].clone(), None, Default::default()).forward(&parts[0])
        })?;
    }
    Ok(())
}

#[test]
fn views_and_empty_batches_are_taken() -> Result<()> {
    let conv = |parts: &[Tensor], count| {
        Conv2d::new(parts[1].t()?, None, Default::default())
            .relu()
            .forward(&parts[0].narrow(0, 1, count)?)
    };
    let parts = [distinct((4, 5, 6, 7))?, distinct((4, 5, 3, 2))?];
    check(&parts, |parts| conv(parts, 2))?;
    let parts = [variable(&parts[0], DType::F32)?, variable(&parts[1], DType::F32)?];
    assert_eq!(nn::flatten(&nn::max_pool2d(&conv(&parts, 0)?, 2)?)?.dims(), [0, 16]);
    Ok(())
}

#[test]
fn layer_normalisation_is_candles_with_a_gradient() -> Result<()> {
    let parts = [distinct((2, 3, 5))?, distinct(5)?, distinct(5)?.cos()?];
    let builder = |parts: &[Tensor]| {
        let named = [("weight".into(), parts[1].clone()), ("bias".into(), parts[2].clone())];
        candle_nn::VarBuilder::from_tensors(named.into(), parts[0].dtype(), parts[0].device())
    };
    let narrow = parts.iter().map(|it| it.to_dtype(DType::F32)).collect::<Result<Vec<_>>>()?;
    for remove_mean in [true, false] {
        let config = nn::LayerNormConfig { remove_mean, ..Default::default() };
        let ours = |parts: &[Tensor]| nn::layer_norm(5, config, builder(parts))?.forward(&parts[0]);
        let stock = candle_nn::layer_norm(5, config, builder(&narrow))?.forward(&narrow[0])?;
        assert_close(&ours(&narrow)?, &stock, 1e-5);
        check(&parts, ours)?;
    }
    Ok(())
}

#[test]
fn mixed_precision_rounds_products_and_their_gradients_only_a_little() -> Result<()> {
    let parts = [distinct((2, 3, 6, 6))?, distinct((4, 3, 3, 3))?, distinct((5, 64))?];
    let parts = parts.map(|it| variable(&it.to_device(&DEVICE).unwrap(), DType::F32).unwrap());
    let results = |is_mixed| -> Result<Vec<Tensor>> {
        nn::set_bf16(is_mixed);
        let convolved =
            Conv2d::new(parts[1].clone(), None, Default::default()).forward(&parts[0])?;
        let output = Linear::new(parts[2].clone(), None).forward(&nn::flatten(&convolved)?)?;
        let gradients = nn::backward(&output.sqr()?.sum_all()?)?;
        Ok(parts.iter().map(|it| gradients.get(it).unwrap().clone()).chain([output]).collect())
    };
    for (mixed, exact) in results(true)?.iter().zip(results(false)?) {
        assert_close(mixed, &exact, 0.03);
        assert_ne!(to_vec::<f32>(mixed)?, to_vec::<f32>(&exact)?);
    }
    Ok(())
}

#[test]
fn pooling() -> Result<()> {
    for (size, kernel, stride) in [
        ((4, 4), (2, 2), (2, 2)),
        ((11, 11), (2, 2), (2, 2)),
        ((7, 5), (3, 2), (3, 2)),
        ((6, 7), (3, 3), (2, 1)),
        ((5, 8), (1, 2), (2, 3)),
    ] {
        // Transposed, so that the input is not contiguous.
        let input = [distinct((2, 3, size.1, size.0))?];
        let maxima =
            |inputs: &[Tensor]| nn::max_pool2d_with_stride(&inputs[0].t()?, kernel, stride);
        let averages =
            |inputs: &[Tensor]| nn::avg_pool2d_with_stride(&inputs[0].t()?, kernel, stride);
        assert_close(&maxima(&input)?, &input[0].t()?.max_pool2d_with_stride(kernel, stride)?, 0.0);
        assert_close(
            &averages(&input)?,
            &input[0].t()?.avg_pool2d_with_stride(kernel, stride)?,
            1e-12,
        );
        assert_close(&nn::global_avg_pool2d(&input[0])?, &input[0].mean((2, 3))?, 1e-12);
        check(&input, maxima)?;
        check(&input, averages)?;
        check(&input, |inputs| nn::global_avg_pool2d(&inputs[0]))?;
        check(&input, |inputs| nn::max_pool2d_with_padding(&inputs[0], 3, stride, 1))?;
    }
    Ok(())
}

#[test]
fn the_first_maximum_gets_the_whole_gradient_in_any_type() -> Result<()> {
    let windows = [[1., 2., 3., 4.], [0.; 4], [1., 5., 5., 2.], [1., f32::NAN, 3., 4.]];
    for dtype in [DType::F32, DType::F64, DType::BF16] {
        let input = variable(&Tensor::new(&windows, &DEVICE)?.reshape((1, 4, 2, 2))?, dtype)?;
        let output = nn::max_pool2d(&input, 2)?;
        assert!(to_vec::<f32>(&output.to_dtype(DType::F32)?)?[3].is_nan());
        let gradient = output.sum_all()?.backward()?.get(&input).unwrap().to_dtype(DType::U8)?;
        assert_eq!(to_vec::<u8>(&gradient)?, [0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0]);
    }
    let bytes = Tensor::new(&[[[[1u8, 9], [3, 4]]]], &Device::Cpu)?;
    assert_eq!(to_vec::<u8>(&nn::max_pool2d(&bytes, 2)?)?, [9]);
    Ok(())
}

#[test]
fn dense_layers_of_any_rank() -> Result<()> {
    for shape in [&[7][..], &[3, 7], &[2, 3, 7], &[2, 1, 2, 2, 7]] {
        let parts = [distinct(shape)?, distinct((5, 7))?, distinct(5)?];
        let layer = |parts: &[Tensor]| Linear::new(parts[1].clone(), parts.get(2).cloned());
        let expected =
            parts[0].unsqueeze(shape.len() - 1)?.broadcast_mul(&parts[1])?.sum(shape.len())?;
        assert_close(
            &layer(&parts).forward(&parts[0])?,
            &expected.broadcast_add(&parts[2])?,
            1e-12,
        );
        check(&parts, |parts| layer(parts).relu().forward(&parts[0]))?;
        check(&parts[..2], |parts| layer(parts).forward(&parts[0]))?;
    }
    Ok(())
}

#[test]
fn activations_dropout_and_losses() -> Result<()> {
    let input = [(distinct((6, 5))? * 4.0)?];
    let labels = Tensor::new(&[0u8, 4, 2, 2, 1, 3], &Device::Cpu)?;
    let targets = distinct((5, 6))?.abs()?.t()?;
    type Operation<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;
    let operations: [Operation; 9] = [
        &nn::relu,
        &nn::sigmoid,
        &nn::tanh,
        &nn::silu,
        &nn::gelu,
        &|x| nn::leaky_relu(x, 0.1),
        &|x| nn::loss::cross_entropy(x, &labels),
        &|x| nn::loss::binary_cross_entropy_with_logit(x, &targets),
        &|x| {
            nn::seed_dropout(1, 2, 3);
            nn::dropout(x, 0.25)
        },
    ];
    operations.iter().try_for_each(|operation| check(&input, |inputs| operation(&inputs[0])))?;
    assert_close(
        &operations[7](&input[0])?,
        &candle_nn::loss::binary_cross_entropy_with_logit(&input[0], &targets)?,
        1e-12,
    );

    let scores = variable(&Tensor::new(&[[-200f32, 0., 200.]], &Device::Cpu)?, DType::F32)?;
    let loss = nn::loss::binary_cross_entropy_with_logit(&scores, &scores.ones_like()?)?;
    assert_close(&loss, &Tensor::new((200.0 + 2f64.ln()) / 3.0, &Device::Cpu)?, 1e-6);
    let slopes = (loss.backward()?.get(&scores).unwrap() * 3.0)?;
    assert_close(&slopes, &Tensor::new(&[[-1.0, -0.5, 0.0]], &Device::Cpu)?, 1e-6);
    assert_eq!(
        nn::loss::cross_entropy(&scores, &labels.narrow(0, 0, 1)?)?.to_scalar::<f32>()?,
        400.0
    );
    Ok(())
}

#[test]
fn dropout_repeats_and_resumes() -> Result<()> {
    let (ones, layer) = (Tensor::ones(200, DType::F32, &DEVICE)?, nn::Dropout::new(0.5));
    let draw = || to_vec::<f32>(&layer.forward_t(&ones, true)?);
    nn::seed_dropout(1, 0, 0);
    let (first, state, second) = (draw()?, nn::dropout_state(), draw()?);
    assert_ne!(first, second);
    for (seed, rank, step, is_same) in
        [(1, 0, 0, true), (2, 0, 0, false), (1, 1, 0, false), (1, 0, 1, false)]
    {
        nn::seed_dropout(seed, rank, step);
        assert_eq!(draw()? == first, is_same);
    }
    nn::set_dropout_state(state);
    assert_eq!(to_vec::<f32>(&layer.forward_t(&ones, false)?)?, [1.0; 200]);
    assert_eq!(draw()?, second);
    Ok(())
}

#[test]
fn batch_normalisation_has_the_right_gradients() -> Result<()> {
    for (shape, train, count) in
        [(&[6, 3][..], true, 4), (&[2, 3, 5, 4], true, 3), (&[2, 3, 5], false, 4)]
    {
        let parts =
            [distinct(shape)?, distinct(3)?, distinct(3)?.cos()?, (distinct(shape)? * 9.0)?.sin()?];
        check(&parts[..count], |parts| {
            let (mean, variance) = (parts[1].ones_like()?, parts[1].ones_like()?);
            let all = [
                ("weight", parts[1].clone()),
                ("bias", parts[2].clone()),
                ("running_mean", mean),
                ("running_var", variance),
            ];
            let all = all.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect();
            let builder = VarBuilder::from_tensors(all, parts[0].dtype(), parts[0].device());
            let layer = nn::batch_norm(3, 1e-3, builder)?.relu();
            match parts.get(3) {
                Some(shortcut) => layer.forward_add(&parts[0], shortcut, train),
                None => layer.forward_t(&parts[0], train),
            }
        })?;
    }
    Ok(())
}

#[test]
fn batch_normalisation_is_candles_and_its_statistics_are_saved() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let usual = BatchNormConfig::default();
    for (config, dtype, tolerance) in [
        (usual, DType::F32, 1e-5),
        (usual, DType::BF16, 0.03),
        (BatchNormConfig { affine: false, momentum: 0.5, ..usual }, DType::F32, 1e-5),
        (BatchNormConfig { remove_mean: false, ..usual }, DType::F64, 1e-12),
    ] {
        let builder =
            |variables: &VarMap, dtype| VarBuilder::from_varmap(variables, dtype, &Device::Cpu);
        let (trained, mut loaded) = (VarMap::new(), VarMap::new());
        let stock = candle_nn::batch_norm(3, config, builder(&VarMap::new(), DType::F64))?;
        let (ours, restored) = (
            nn::batch_norm(3, config, builder(&trained, dtype))?,
            nn::batch_norm(3, config, builder(&loaded, dtype))?,
        );
        let input = distinct((4, 3, 5, 2))?.affine(3.0, 1.0)?;
        for _ in 0..2 {
            assert_close(
                &ours.forward_t(&input.to_dtype(dtype)?, true)?,
                &stock.forward_t(&input, true)?,
                tolerance,
            );
        }
        trained.save(folder.path().join("weights"))?;
        loaded.load(folder.path().join("weights"))?;
        assert_close(
            &restored.forward_t(&input.to_dtype(dtype)?, false)?,
            &stock.forward_t(&input, false)?,
            tolerance,
        );
    }
    Ok(())
}

#[test]
fn accuracy_counts_every_example_once() -> Result<()> {
    // The model always predicts class 1, which is right for the last 101 of 601 examples.
    let scores = Tensor::new(&[[0f32, 1.]], &Device::Cpu)?.repeat((601, 1))?;
    let labels = Tensor::from_iter((0..601).map(|index| u8::from(index >= 500)), &Device::Cpu)?;
    assert_eq!(
        nn::accuracy(&|scores: &Tensor| Ok(scores.clone()), &scores, &labels)?,
        101.0 / 601.0
    );
    Ok(())
}

#[test]
fn the_highest_label_of_a_type_is_a_class_like_any_other() -> Result<()> {
    let logarithms = Tensor::arange(0f32, 256.0, &Device::Cpu)?.neg()?.unsqueeze(0)?;
    let label = Tensor::new(&[u8::MAX], &Device::Cpu)?;
    assert_eq!(nn::loss::nll(&logarithms, &label)?.to_scalar::<f32>()?, 255.0);
    Ok(())
}
