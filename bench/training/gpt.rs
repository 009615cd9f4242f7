// The GPT that is measured, and held against PyTorch's losses. `gpt.py` has the same one.

use candle_core::{D, Device, Module, Result, Tensor};
use candle_nn::{Func, VarBuilder, func};
use kale::nn::{self, AttentionConfig};

#[derive(Clone, Copy)]
struct Sizes {
    layers: usize,
    width: usize,
    heads: usize,
    context: usize,
    vocabulary: usize,
}

fn fused_block(Sizes { width, heads, .. }: Sizes, weights: VarBuilder) -> Result<Func<'static>> {
    let norm1 = nn::layer_norm(width, 1e-5, weights.pp("norm1"))?;
    let qkv = nn::linear(width, 3 * width, weights.pp("qkv"))?;
    let output = nn::linear(width, width, weights.pp("output"))?;
    let norm2 = nn::layer_norm(width, 1e-5, weights.pp("norm2"))?;
    let up = nn::linear(width, 4 * width, weights.pp("up"))?;
    let down = nn::linear(4 * width, width, weights.pp("down"))?;
    Ok(func(move |x| {
        let (batch, time, _) = x.dims3()?;
        let all = x.apply(&norm1)?.apply(&qkv)?.reshape((batch, time, 3 * heads, ()))?;
        let [q, k, v] = [0, 1, 2].map(|at| all.narrow(2, at * heads, heads)?.transpose(1, 2));
        let mixed = nn::attention(&q?, &k?, &v?, AttentionConfig::causal())?;
        let x = (x + mixed.transpose(1, 2)?.flatten_from(2)?.apply(&output)?)?;
        nn::gelu_erf(&x.apply(&norm2)?.apply(&up)?)?.apply(&down)? + x
    }))
}

/// The same block without `kale::nn`, and with attention spelt out as in candle-transformers.
fn plain_block(sizes: Sizes, weights: VarBuilder) -> Result<Func<'static>> {
    let Sizes { width, heads, context, .. } = sizes;
    let norm1 = candle_nn::layer_norm(width, 1e-5, weights.pp("norm1"))?;
    let qkv = candle_nn::linear(width, 3 * width, weights.pp("qkv"))?;
    let output = candle_nn::linear(width, width, weights.pp("output"))?;
    let norm2 = candle_nn::layer_norm(width, 1e-5, weights.pp("norm2"))?;
    let up = candle_nn::linear(width, 4 * width, weights.pp("up"))?;
    let down = candle_nn::linear(4 * width, width, weights.pp("down"))?;
    let is_seen = Tensor::tril2(context, candle_core::DType::U8, &Device::Cpu)?;
    let hidden = Tensor::new(f32::NEG_INFINITY, &Device::Cpu)?;
    Ok(func(move |x| {
        let (batch, time, _) = x.dims3()?;
        let all = x.apply(&norm1)?.apply(&qkv)?;
        let [q, k, v] = [0, 1, 2].map(|at| {
            let part = all.narrow(2, at * width, width)?.reshape((batch, time, heads, ()))?;
            part.transpose(1, 2)?.contiguous()
        });
        let scores = (q?.matmul(&k?.t()?)? / ((width / heads) as f64).sqrt())?;
        let shape = scores.shape();
        let scores = is_seen.broadcast_as(shape)?.where_cond(&scores, &hidden.broadcast_as(shape)?)?;
        let mixed = candle_nn::ops::softmax(&scores, D::Minus1)?.matmul(&v?)?;
        let x = (x + mixed.transpose(1, 2)?.flatten_from(2)?.apply(&output)?)?;
        x.apply(&norm2)?.apply(&up)?.gelu_erf()?.apply(&down)? + x
    }))
}

/// Takes tokens `(batch, context)`, and gives scores `(batch, context, vocabulary)`.
fn gpt(sizes: Sizes, is_plain: bool, weights: VarBuilder) -> Result<Func<'static>> {
    let Sizes { layers, width, context, vocabulary, .. } = sizes;
    let tokens = candle_nn::embedding(vocabulary, width, weights.pp("tokens"))?;
    let positions = candle_nn::embedding(context, width, weights.pp("positions"))?;
    let block = if is_plain { plain_block } else { fused_block };
    let blocks = (0..layers).map(|layer| block(sizes, weights.pp("blocks").pp(layer)));
    let blocks = blocks.collect::<Result<Vec<_>>>()?;
    let norm = candle_nn::layer_norm(width, 1e-5, weights.pp("norm"))?;
    let scores = candle_nn::linear(width, vocabulary, weights.pp("scores"))?;
    Ok(func(move |ids| {
        let x = ids.apply(&tokens)?.broadcast_add(positions.embeddings())?;
        blocks.iter().try_fold(x, |x, block| x.apply(block))?.apply(&norm)?.apply(&scores)
    }))
}
