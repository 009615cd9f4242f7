//! Attention with the whole matrix of scores.

use candle_core::{D, Result, Tensor};
use kale_backend::{Attention, Layers};

use super::{Reference, wide_type};

pub(super) fn attention(
    inputs: [&Tensor; 3],
    bias: Option<&Tensor>,
    shape: Attention,
) -> Result<Tensor> {
    let (dtype, device) = (wide_type(inputs[0]), inputs[0].device());
    let [queries, keys, values] = inputs.map(|input| {
        let (input, group) = (input.to_dtype(dtype)?.contiguous()?, shape.heads / input.dim(1)?);
        let shared = (0..shape.heads).map(|head| (head / group) as u32);
        if group == 1 {
            Ok(input)
        } else {
            input.index_select(&Tensor::from_iter(shared, device)?, 1)
        }
    });
    let mut scores = (queries?.matmul(&keys?.t()?)? * f64::from(shape.scale))?;
    if let Some(bias) = bias {
        scores = scores.broadcast_add(&bias.to_dtype(dtype)?)?;
    }
    if shape.causal {
        let (queries, keys) = (shape.queries as i64, shape.keys as i64);
        let positions = Tensor::arange(keys - queries, keys, device)?.unsqueeze(1)?;
        let is_seen = positions.broadcast_ge(&Tensor::arange(0, keys, device)?)?;
        scores = scores.broadcast_add(&is_seen.to_dtype(dtype)?.log()?)?;
    }
    // The limits give 0, and not NaN, to a query that sees no key.
    let highest = scores.detach().max_keepdim(D::Minus1)?.maximum(f32::MIN)?;
    let powers = scores.broadcast_sub(&highest)?.exp()?;
    let mut weights = powers.broadcast_div(&powers.sum_keepdim(D::Minus1)?.maximum(0.5)?)?;
    if let Some(mask) = shape.dropout {
        weights = Reference.dropout(&weights, mask)?;
    }
    weights.matmul(&values?)?.to_dtype(inputs[0].dtype())
}
