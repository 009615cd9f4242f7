//! Rotary position embeddings.

use candle::{CustomOp3, Result, Tensor};

#[derive(Clone, Copy)]
pub enum Rope {
    /// `(batch, heads, time, size)`, in which neighbours are a pair.
    Interleaved,
    /// `(batch, heads, time, size)`, in which the two halves of a row make the pairs.
    Halves,
    /// The same pairs in `(batch, time, heads, size)`.
    HalvesTimeFirst,
}

impl Rope {
    pub fn apply(self, inputs: [&Tensor; 3], kernel: &impl CustomOp3) -> Result<Tensor> {
        let [x, cos, sin] = inputs;
        let (batch, time) = (x.dim(0)?, x.dim(3 - self.heads_dim())?);
        let shape = kale_backend::Rope {
            heads: x.dim(self.heads_dim())?,
            time,
            size: x.dim(3)?,
            is_interleaved: matches!(self, Rope::Interleaved),
            is_time_first: matches!(self, Rope::HalvesTimeFirst),
        };
        if let Some(output) =
            super::fused::rope(x, [&first_rows(cos, time)?, &first_rows(sin, time)?], shape)
        {
            return output;
        }
        // The kernels take each example's table to be as long as the input, and both to be alike.
        let is_batched = cos.rank() == 3 || sin.rank() == 3;
        let table = |all: &Tensor| match is_batched {
            true => first_rows(all, time)?.broadcast_as((batch, time, x.dim(3)? / 2))?.contiguous(),
            false => all.contiguous(),
        };
        let output = x.contiguous()?.apply_op3_no_bwd(&table(cos)?, &table(sin)?, kernel)?;
        Ok(output.with_definition("rope", &inputs, move |inputs| self.definition(inputs)))
    }

    fn heads_dim(self) -> usize {
        if matches!(self, Rope::HalvesTimeFirst) {
            2
        } else {
            1
        }
    }

    fn definition(self, inputs: &[Tensor]) -> Result<Tensor> {
        let x = &inputs[0];
        let (batch, second, third, size) = x.dims4()?;
        let (pairs, member_dim) = match self {
            Rope::Interleaved => (x.reshape((batch, second, third, size / 2, 2))?, 4),
            _ => (x.reshape((batch, second, third, 2, size / 2))?, 3),
        };
        let time = x.dim(3 - self.heads_dim())?;
        let table = |all: &Tensor| first_rows(all, time)?.unsqueeze(self.heads_dim());
        let (cos, sin) = (table(&inputs[1])?, table(&inputs[2])?);
        let (a, b) = (pairs.get_on_dim(member_dim, 0)?, pairs.get_on_dim(member_dim, 1)?);
        let turned = [
            a.broadcast_mul(&cos)?.sub(&b.broadcast_mul(&sin)?)?,
            a.broadcast_mul(&sin)?.add(&b.broadcast_mul(&cos)?)?,
        ];
        Tensor::stack(&turned, member_dim)?.reshape(x.shape())
    }
}

/// A table as `(batch or 1, time, pairs)`.
fn first_rows(table: &Tensor, time: usize) -> Result<Tensor> {
    let table = if table.rank() == 2 { table.unsqueeze(0)? } else { table.clone() };
    table.narrow(1, 0, time)
}
