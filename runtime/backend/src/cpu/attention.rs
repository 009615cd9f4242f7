//! Attention, on inputs as they lie in memory.

use candle_core::{Result, Tensor};
use kale_kernels::{Attention, AttentionInputs};

use super::cpu;
use super::node::record;
use super::values::with_views;

pub(super) fn apply(
    inputs: [&Tensor; 3],
    bias: Option<&Tensor>,
    shape: Attention,
) -> Result<Tensor> {
    let Attention { batch, heads, queries, keys, value_size, .. } = shape;
    // Projections give time before heads, so with this order the caller's transposes copy nothing.
    let [q, k, v] = inputs.map(|input| match input.stride()[3] {
        1 => input.transpose(1, 2),
        _ => input.transpose(1, 2)?.contiguous(),
    });
    let (q, k, v) = (q?, k?, v?);
    let bias =
        bias.map(|bias| own_copy(&bias.detach().broadcast_as((batch, heads, queries, keys))?));
    let bias = bias.transpose()?;
    let output = lend([&q, &k, &v], bias.as_ref(), |inputs| shape.forward(cpu(), inputs));
    let dims = (batch, queries, heads, value_size);
    let output = record("attention", (output, dims), [&q, &k, &v], move |pass| {
        Ok(with_views([pass.gradient], |[gradient]| {
            lend(pass.inputs, bias.as_ref(), |inputs| {
                shape.backward(cpu(), inputs, gradient).into()
            })
        }))
    });
    output?.transpose(1, 2)
}

/// A copy that later writes do not reach, and that repeats no broadcast row.
fn own_copy(bias: &Tensor) -> Result<Tensor> {
    let mut broadcast = (0..3).filter(|&dim| bias.stride()[dim] == 0);
    let distinct = broadcast.try_fold(bias.clone(), |bias, dim| bias.narrow(dim, 0, 1))?;
    distinct.force_contiguous()?.broadcast_as(bias.shape())
}

fn lend<R>(
    inputs: [&Tensor; 3],
    bias: Option<&Tensor>,
    kernel: impl FnOnce(AttentionInputs) -> R,
) -> R {
    with_views(inputs, |queries_keys_values| match bias {
        Some(bias) => with_views([bias], |[bias]| {
            kernel(AttentionInputs { queries_keys_values, bias: Some(bias) })
        }),
        None => kernel(AttentionInputs { queries_keys_values, bias: None }),
    })
}
