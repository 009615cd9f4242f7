//! The layers with a weight and a bias.

use candle_core::{Device, Result, Shape, Tensor};
use kale_kernels::{Backward, Gradients, Normalisation, Statistic};

use super::node::{Pass, record};
use super::{cpu, values};
use crate::{Statistics, Weighted};

/// `forward` gets the input, the weight and the bias. Its second result is passed to `backward`.
pub(super) fn apply<Note: Send + Sync + 'static>(
    name: &'static str,
    layer: Weighted,
    shape: impl Into<Shape>,
    forward: impl FnOnce(&[f32], &[f32], Option<&[f32]>) -> (Vec<f32>, Note),
    backward: impl Fn(Backward, &Note) -> Gradients + Send + Sync + 'static,
) -> Result<Tensor> {
    let (input, weight) = (layer.input.contiguous()?, layer.weight.contiguous()?);
    let bias = layer.bias.map(Tensor::contiguous).transpose()?;
    let (output, note) = forward(
        &values(&input)?,
        &values(&weight)?,
        bias.as_ref().map(values).transpose()?.as_deref(),
    );
    record(name, (output, shape), [&input, &weight].into_iter().chain(&bias), move |pass| {
        let found = lend(&pass, |given| backward(given, &note))?;
        Ok(vec![found.input.unwrap_or_default(), found.weight, found.bias])
    })
}

fn lend<R>(pass: &Pass, kernel: impl FnOnce(Backward) -> R) -> Result<R> {
    let [input, weight, _] = pass.inputs;
    Ok(kernel(Backward {
        input: &values(input)?,
        weight: &values(weight)?,
        output: &values(pass.output)?,
        gradient: &values(pass.gradient)?,
        wants_input: input.track_op(),
        wants_weight: weight.track_op(),
    }))
}

pub(super) fn batch_norm(
    layer: Weighted,
    shortcut: Option<&Tensor>,
    [mean, variance]: Statistics,
    shape: Normalisation,
) -> Result<(Tensor, Statistics)> {
    let running = mean.to_vec1()?.into_iter().zip(variance.to_vec1()?);
    let mut statistics =
        Vec::from_iter(running.map(|(mean, variance)| Statistic { mean, variance }));
    // A node has only three inputs.
    let bias = layer.bias.map_or_else(|| layer.weight.zeros_like(), |it| Ok(it.clone()))?;
    let both = Tensor::cat(&[layer.weight, &bias], 0)?;
    let (input, shortcut) =
        (layer.input.contiguous()?, shortcut.map(Tensor::contiguous).transpose()?);
    let output = shape.forward(
        cpu(),
        &values(&input)?,
        values(&both)?.split_at(shape.channels),
        shortcut.as_ref().map(values).transpose()?.as_deref(),
        &mut statistics,
    );
    let all =
        |part: fn(&Statistic) -> f32| Tensor::from_iter(statistics.iter().map(part), &Device::Cpu);
    let (used, has_shortcut) = ([all(|it| it.mean)?, all(|it| it.variance)?], shortcut.is_some());
    let inputs = [&input, &both].into_iter().chain(&shortcut);
    let output = record("batch_norm", (output, input.shape()), inputs, move |pass| {
        let (found, shortcut) = lend(&pass, |given| {
            let (weight, bias) = given.weight.split_at(shape.channels);
            // The kernel takes an output to mean that the ReLU cannot be computed again.
            let output = if shape.relu && has_shortcut { given.output } else { &[] };
            let given = Backward { weight, output, ..given };
            shape.backward(cpu(), given, (bias, &statistics), pass.inputs[2].track_op())
        })?;
        Ok(vec![
            found.input.unwrap_or_default(),
            [found.weight, found.bias].concat(),
            shortcut.unwrap_or_default(),
        ])
    })?;
    Ok((output, used))
}
