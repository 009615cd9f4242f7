// The networks that are measured, and held against PyTorch's losses. `networks.py` has the same ones.

use candle_core::{Module, ModuleT, Result, Tensor};
use candle_nn::{VarBuilder, func, func_t};
use kale::nn::{self, Conv2dConfig, Dropout, batch_norm, conv2d, conv2d_no_bias, flatten, linear};
use kale::optim::Method;

fn network_a(weights: VarBuilder) -> Result<impl Module + use<>> {
    let conv1 = conv2d(1, 32, 3, Default::default(), weights.pp("conv1"))?.relu().max_pool(2);
    let conv2 = conv2d(32, 64, 3, Default::default(), weights.pp("conv2"))?.relu().max_pool(2);
    let conv3 = conv2d(64, 64, 3, Default::default(), weights.pp("conv3"))?.relu();
    let hidden = linear(576, 64, weights.pp("hidden"))?.relu();
    let scores = linear(64, 10, weights.pp("scores"))?;
    Ok(func(move |images| {
        flatten(&images.apply(&conv1)?.apply(&conv2)?.apply(&conv3)?)?
            .apply(&hidden)?
            .apply(&scores)
    }))
}

fn network_b(weights: VarBuilder) -> Result<impl ModuleT + use<>> {
    let conv1 = conv2d(1, 32, 3, Default::default(), weights.pp("conv1"))?.relu();
    let conv2 = conv2d(32, 64, 3, Default::default(), weights.pp("conv2"))?.relu().max_pool(2);
    let hidden = linear(9216, 128, weights.pp("hidden"))?.relu();
    let scores = linear(128, 10, weights.pp("scores"))?;
    Ok(func_t(move |images, train| {
        let x = images.apply(&conv1)?.apply(&conv2)?.apply_t(&Dropout::new(0.25), train)?;
        flatten(&x)?.apply(&hidden)?.apply_t(&Dropout::new(0.5), train)?.apply(&scores)
    }))
}

fn network_c(weights: VarBuilder) -> Result<impl Module + use<>> {
    let conv1 = conv2d(1, 20, 5, Default::default(), weights.pp("conv1"))?.relu().max_pool(2);
    let conv2 = conv2d(20, 50, 5, Default::default(), weights.pp("conv2"))?.relu().max_pool(2);
    let hidden = linear(800, 500, weights.pp("hidden"))?.relu();
    let scores = linear(500, 10, weights.pp("scores"))?;
    Ok(func(move |images| {
        flatten(&images.apply(&conv1)?.apply(&conv2)?)?.apply(&hidden)?.apply(&scores)
    }))
}

fn perceptron(weights: VarBuilder) -> Result<impl Module + use<>> {
    let first = linear(784, 512, weights.pp("first"))?.relu();
    let hidden = linear(512, 256, weights.pp("hidden"))?.relu();
    let scores = linear(256, 10, weights.pp("scores"))?;
    Ok(func(move |images| flatten(images)?.apply(&first)?.apply(&hidden)?.apply(&scores)))
}

/// A convolution that keeps the size but for its stride, and its batch normalisation.
fn normalised(
    channels: (usize, usize),
    kernel: usize,
    stride: usize,
    weights: VarBuilder,
) -> Result<(nn::Conv2d, nn::BatchNorm)> {
    let config = Conv2dConfig { padding: kernel / 2, stride, ..Default::default() };
    let conv = conv2d_no_bias(channels.0, channels.1, kernel, config, weights.pp("conv"))?;
    Ok((conv, batch_norm(channels.1, 1e-5, weights.pp("norm"))?))
}

fn residual_block(from: usize, to: usize, weights: VarBuilder) -> Result<impl ModuleT + use<>> {
    let (conv1, norm1) = normalised((from, to), 3, to / from, weights.pp("first"))?;
    let (conv2, norm2) = normalised((to, to), 3, 1, weights.pp("second"))?;
    let (norm1, norm2) = (norm1.relu(), norm2.relu());
    let shortcut =
        (from != to).then(|| normalised((from, to), 1, 2, weights.pp("shortcut"))).transpose()?;
    Ok(func_t(move |x, train| {
        let shortcut = match &shortcut {
            Some((conv, norm)) => x.apply(conv)?.apply_t(norm, train)?,
            None => x.clone(),
        };
        norm2.forward_add(
            &x.apply(&conv1)?.apply_t(&norm1, train)?.apply(&conv2)?,
            &shortcut,
            train,
        )
    }))
}

fn resnet(weights: VarBuilder) -> Result<impl ModuleT + use<>> {
    let (conv, norm) = normalised((3, 16), 3, 1, weights.pp("stem"))?;
    let norm = norm.relu();
    let block1 = residual_block(16, 16, weights.pp("block1"))?;
    let block2 = residual_block(16, 32, weights.pp("block2"))?;
    let block3 = residual_block(32, 64, weights.pp("block3"))?;
    let scores = linear(64, 10, weights.pp("scores"))?;
    Ok(func_t(move |images, train| {
        let x = images.apply(&conv)?.apply_t(&norm, train)?.apply_t(&block1, train)?;
        nn::global_avg_pool2d(&x.apply_t(&block2, train)?.apply_t(&block3, train)?)?.apply(&scores)
    }))
}

fn network(name: &str, weights: VarBuilder) -> Result<Box<dyn ModuleT>> {
    Ok(match name {
        "A" => Box::new(network_a(weights)?),
        "B" => Box::new(network_b(weights)?),
        "C" => Box::new(network_c(weights)?),
        "MLP" => Box::new(perceptron(weights)?),
        "ResNet" => Box::new(resnet(weights)?),
        _ => candle_core::bail!("there is no network {name}"),
    })
}

/// A method and its learning rate.
fn optimiser(name: &str) -> Result<(Method, f64)> {
    Ok(match name {
        "SGD" => (Method::sgd(0.5), 0.01),
        "Adam" => (Method::adam(), 0.001),
        "AdamW" => (Method::adamw(0.1), 0.001),
        "Adadelta" => (Method::adadelta(0.95, 1e-7), 0.1),
        _ => candle_core::bail!("there is no optimiser {name}"),
    })
}

/// The ResNet takes 3×32×32, so its 1×28×28 images are padded and repeated.
fn shaped_for(network: &str, images: Tensor) -> Result<Tensor> {
    match network {
        "ResNet" => images
            .pad_with_zeros(2, 2, 2)?
            .pad_with_zeros(3, 2, 2)?
            .repeat((1, 3, 1, 1))?
            .contiguous(),
        _ => Ok(images),
    }
}
