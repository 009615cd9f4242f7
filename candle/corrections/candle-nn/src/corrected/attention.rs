//! Attention from operations that have a backward pass, and `sdpa` on every device.

use candle::{CustomOp3, DType, Device, Result, Tensor, D};

/// How the products of queries and keys become scores.
#[derive(Clone, Copy)]
pub struct Scoring {
    pub scale: f32,
    /// Scores are kept within this by `tanh`.
    pub cap: Option<f32>,
}

impl Scoring {
    /// The inputs are `(…, heads, time, size)`, and keys and values may have fewer heads. `bias` is
    /// added to the scores. A query for which all of that is -∞ gives zeros.
    pub fn attend(self, inputs: [&Tensor; 3], bias: Option<&Tensor>) -> Result<Tensor> {
        let heads = inputs[0].dim(D::Minus(3))?;
        let prepared = |input: &Tensor| {
            let input = input.widened()?.unwrap_or_else(|| input.clone());
            let own = input.dim(D::Minus(3))?;
            if own == 0 || heads % own != 0 {
                candle::bail!("attention has {heads} query heads, which is no multiple of {own}");
            }
            let shared = (0..heads).map(|head| (head / (heads / own)) as u32);
            input.index_select(&Tensor::from_iter(shared, input.device())?, D::Minus(3))
        };
        let [queries, keys, values] = inputs.map(prepared);
        let mut scores = (queries?.matmul(&keys?.t()?)? * f64::from(self.scale))?;
        if let Some(cap) = self.cap.map(f64::from) {
            scores = ((scores / cap)?.tanh()? * cap)?;
        }
        if let Some(bias) = bias {
            scores = scores.broadcast_add(&bias.to_dtype(scores.dtype())?)?;
        }
        let shift = scores.detach().max_keepdim(D::Minus1)?.as_shift()?;
        let weights = scores.broadcast_sub(&shift)?.exp()?;
        let total = weights.sum_keepdim(D::Minus1)?;
        let total = total.eq(0.0)?.where_cond(&total.ones_like()?, &total)?;
        weights.matmul(&values?)?.broadcast_div(&total)
    }
}

/// The keys that each query sees. The first query is at the position `offset` among the keys.
pub struct Band {
    pub queries: usize,
    pub keys: usize,
    pub offset: i64,
    pub behind: Option<usize>,
    pub ahead: Option<usize>,
}

impl Band {
    /// The last query is at the position of the last key.
    pub fn causal(queries: usize, keys: usize) -> Band {
        Band { queries, keys, offset: keys as i64 - queries as i64, behind: None, ahead: Some(0) }
    }

    /// -∞ outside of the band. Within it, ALiBi's penalty if there are `slopes` for the heads.
    pub fn bias(&self, slopes: Option<&Tensor>, device: &Device) -> Result<Tensor> {
        let table = |entry: &dyn Fn(i64) -> f32| {
            let row = |query: usize| (0..self.keys as i64).map(move |key| key - query as i64);
            let distances = (0..self.queries).flat_map(row).map(|it| entry(it - self.offset));
            Tensor::from_iter(distances, device)?.reshape((self.queries, self.keys))
        };
        let is_within = |distance: i64, limit: Option<usize>| {
            limit.is_none_or(|limit| distance < 0 || distance as usize <= limit)
        };
        let mask =
            table(&|ahead| match is_within(ahead, self.ahead) && is_within(-ahead, self.behind) {
                true => 0.0,
                false => f32::NEG_INFINITY,
            })?;
        let Some(slopes) = slopes else { return Ok(mask) };
        let slopes = slopes.to_dtype(DType::F32)?.reshape(((), 1, 1))?;
        slopes.broadcast_mul(&table(&|ahead| -(ahead.abs() as f32))?)?.broadcast_add(&mask)
    }
}

/// A mask of integers keeps the places that are not zero. Any other is added to the scores.
pub fn sdpa(
    [queries, keys, values]: [&Tensor; 3],
    mask: Option<&Tensor>,
    is_causal: bool,
    scoring: Scoring,
    kernel: &impl CustomOp3,
) -> Result<Tensor> {
    let hiding_zeros = |mask: &Tensor| mask.ne(0u8)?.to_dtype(DType::F32)?.log();
    let bias = mask.map(|it| if it.dtype().is_int() { hiding_zeros(it) } else { Ok(it.clone()) });
    let (bias, inputs) = (bias.transpose()?, [queries, keys, values]);
    if scoring.cap.is_none() {
        if let Some(output) =
            super::fused::attention(inputs, bias.as_ref(), is_causal, scoring.scale)
        {
            return output;
        }
    }
    let definition = move |inputs: &[Tensor]| {
        let (queries, keys, device) = (inputs[0].dim(2)?, inputs[1].dim(2)?, inputs[0].device());
        let mut bias = inputs.get(3).cloned();
        if is_causal {
            let causal = Band::causal(queries, keys).bias(None, device)?;
            bias = Some(match bias {
                Some(bias) => bias.broadcast_add(&causal.to_dtype(bias.dtype())?)?,
                None => causal,
            });
        }
        let output = scoring.attend([&inputs[0], &inputs[1], &inputs[2]], bias.as_ref())?;
        output.to_dtype(inputs[0].dtype())
    };
    let inputs = Vec::from_iter(inputs.into_iter().chain(&bias));
    // Only Metal has a kernel.
    if !queries.device().is_metal() {
        return definition(&Vec::from_iter(inputs.into_iter().cloned()));
    }
    Ok(queries.apply_op3_no_bwd(keys, values, kernel)?.with_definition("sdpa", &inputs, definition))
}

/// Extends a cache of keys or values.
pub fn append(cache: &mut Option<Tensor>, new: &Tensor, dim: usize) -> Result<()> {
    let new = new.contiguous()?;
    *cache = Some(match cache {
        Some(old) => Tensor::cat(&[&*old, &new], dim)?,
        None => new,
    });
    Ok(())
}
