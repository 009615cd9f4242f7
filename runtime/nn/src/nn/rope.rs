//! Rotary position embeddings.

use candle_core::{Result, Tensor};
use candle_nn::VarBuilder;

use crate::failure;

/// Rotates queries or keys by their positions. As in Llama, the two halves of a row make the pairs.
#[derive(Clone, Debug)]
pub struct Rope {
    cos: Tensor,
    sin: Tensor,
}

/// Makes a [`Rope`] for heads of an even `size`, and for `positions` positions. `base` is usually
/// 10,000. The builder gives only the type and the device.
pub fn rope(size: usize, positions: usize, base: f64, builder: &VarBuilder) -> Result<Rope> {
    if size == 0 || !size.is_multiple_of(2) {
        return Err(failure(format!("rope takes heads of an even size, not {size}")));
    }
    let (half, device) = (size / 2, builder.device());
    let angle = |at: usize| (at / half) as f64 * base.powf(-((at % half) as f64) / half as f64);
    let table = |function: fn(f64) -> f64| {
        let values = Vec::from_iter((0..positions * half).map(|at| function(angle(at))));
        Tensor::from_vec(values, (positions, half), &candle_core::Device::Cpu)?
            .to_dtype(builder.dtype())?
            .to_device(device)
    };
    Ok(Rope { cos: table(f64::cos)?, sin: table(f64::sin)? })
}

impl Rope {
    /// `input` is `(batch, heads, time, size)`, and starts at the position `first`.
    pub fn forward(&self, input: &Tensor, first: usize) -> Result<Tensor> {
        let (positions, half) = self.cos.dims2()?;
        match *input.dims() {
            [_, _, time, size] if size == 2 * half && first + time <= positions => {
                let [cos, sin] = [&self.cos, &self.sin].map(|table| table.narrow(0, first, time));
                candle_nn::rotary_emb::rope(input, &cos?, &sin?)
            }
            _ => Err(failure(format!(
                "rope takes the shape (batch, heads, time, {}) within {positions} positions, \
                 not {:?} from position {first}",
                2 * half,
                input.dims()
            ))),
        }
    }
}
