//! Softmax, and functions whose plain formulas overflow.

use candle::{CustomOp1, DType, Result, Tensor, D};

pub fn softmax_last_dim(scores: &Tensor, kernel: &impl CustomOp1) -> Result<Tensor> {
    let shares = match scores.widened()?.filter(|_| scores.device().is_cpu()) {
        // The CPU's kernel adds in the type of its input.
        Some(wide) => wide.apply_op1_no_bwd(kernel)?.to_dtype(scores.dtype())?,
        None => scores.contiguous()?.apply_op1_no_bwd(kernel)?,
    };
    Ok(shares.with_gradient("softmax_last_dim", scores, |shares, gradient| {
        let mean = shares.mul(gradient)?.sum_keepdim(D::Minus1)?;
        shares.mul(&gradient.broadcast_sub(&mean)?)
    }))
}

pub fn mish(x: &Tensor) -> Result<Tensor> {
    // Beyond this, the factor is 1 within the type's precision, and `exp` would overflow.
    let limit = if x.dtype() == DType::F16 { 10.0 } else { 20.0 };
    x.mul(&(x.minimum(limit)?.exp()? + 1.0)?.log()?.tanh()?)
}

pub fn binary_cross_entropy_with_logit(scores: &Tensor, targets: &Tensor) -> Result<Tensor> {
    // One choice for both terms keeps the slope right at 0, where `relu` and `abs` have none.
    let is_negative = scores.lt(0.0)?;
    let positive_part = is_negative.where_cond(&scores.zeros_like()?, scores)?;
    let rest = (is_negative.where_cond(scores, &scores.neg()?)?.exp()? + 1.0)?.log()?;
    (positive_part.sub(&scores.mul(targets)?)? + rest)?.mean_all()
}
