//! Scaled dot-product attention.

use candle_core::{Result, Tensor};
use kale_backend::{Attention, Layers};

use super::dropout::next_mask;
use crate::device::{backend, check_alike, onto};
use crate::failure;
use crate::reference::Reference;

/// The options of [`attention`]. By default, each query sees every key.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionConfig<'a> {
    /// Whether a query sees no later key. The last query is at the position of the last key.
    pub causal: bool,
    /// `(batch, keys)`, in any type. A key with 0 is padding, which no query sees.
    pub padding_mask: Option<&'a Tensor>,
    /// Broadcast to `(batch, heads, queries, keys)`. Integers hide the places with 0, and other
    /// numbers are added to the scores.
    pub mask: Option<&'a Tensor>,
    /// The probability that a weight is zeroed. Pass 0 outside training.
    pub dropout: f32,
    /// The factor of the scores. The default is one over the square root of a head's size.
    pub scale: Option<f64>,
}

impl AttentionConfig<'_> {
    /// The default, with `causal` set.
    pub fn causal() -> Self {
        AttentionConfig { causal: true, ..Default::default() }
    }
}

/// `softmax(queries × keysᵀ × scale + mask) × values`, on `(batch, heads, time, size)`.
///
/// The keys and values may have fewer heads, each shared by consecutive query heads. A query that
/// sees no key gives zeros. The inputs may be views, and so may the result.
pub fn attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    config: AttentionConfig,
) -> Result<Tensor> {
    check_alike("attention", queries, &[Some(keys), Some(values)])?;
    let inputs = [queries, keys, values];
    let Some(mut shape) = Attention::of(inputs.map(Tensor::dims)) else {
        return Err(failure(format!(
            "attention takes queries (batch, heads, time, size), and keys and values with the same batch, \
             one time, and a number of heads that divides the queries'. None may be empty, and the keys \
             have the queries' size. The shapes are {:?}",
            inputs.map(Tensor::dims)
        )));
    };
    shape.causal = config.causal;
    shape.scale = config.scale.map_or(shape.scale, |scale| scale as f32);
    shape.dropout = (config.dropout != 0.0).then(|| next_mask(config.dropout)).transpose()?;
    let bias = bias(config, shape, queries)?;
    let needs_gradient = bias.as_ref().is_some_and(Tensor::track_op);
    let backend: &dyn Layers = if needs_gradient { &Reference } else { backend(queries) };
    backend.attention(inputs, bias.as_ref(), shape)
}

/// The sum of both masks, as numbers to add to the scores.
fn bias(config: AttentionConfig, shape: Attention, like: &Tensor) -> Result<Option<Tensor>> {
    let scores = [shape.batch, shape.heads, shape.queries, shape.keys];
    let hiding_zeros =
        |mask: &Tensor| onto(&mask.ne(0u8)?, like.device())?.to_dtype(like.dtype())?.log();
    let padding = config.padding_mask.map(|mask| match mask.dims() == [shape.batch, shape.keys] {
        true => hiding_zeros(mask)?.reshape((shape.batch, 1, 1, shape.keys)),
        false => Err(failure(format!(
            "the padding mask must have the shape (batch, keys), which is {:?}, not {:?}",
            [shape.batch, shape.keys],
            mask.dims()
        ))),
    });
    let mask = config.mask.map(|mask| match mask.broadcast_as(&scores) {
        Ok(_) if mask.dtype().is_int() => hiding_zeros(mask),
        Ok(_) => onto(mask, like.device())?.to_dtype(like.dtype()),
        Err(_) => Err(failure(format!(
            "the mask must broadcast to (batch, heads, queries, keys), which is {scores:?}, but is {:?}. \
             Pass a mask of the shape (batch, keys) as `padding_mask`",
            mask.dims()
        ))),
    });
    match (padding.transpose()?, mask.transpose()?) {
        (Some(padding), Some(mask)) => padding.broadcast_add(&mask).map(Some),
        (padding, mask) => Ok(padding.or(mask)),
    }
}
