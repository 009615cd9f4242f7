//! The CPU's flash attention, whose kernels read memory directly and so record no operation.
//!
//! Each function here gives `None` if its inputs need no correction. Otherwise it calls the kernel
//! again with inputs that need none, and gives that result the backward pass of its definition.

use candle::{DType, Device, Result, Tensor};

use super::attention::{Band, Scoring};

fn needs_gradient(inputs: &[&Tensor]) -> bool {
    inputs.iter().any(|input| input.track_op())
}

/// `kernel` gets constant and contiguous copies of `inputs`.
fn run(
    inputs: &[&Tensor],
    kernel: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    definition: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Option<Tensor>> {
    let plain = inputs.iter().map(|input| input.detach().contiguous());
    let output = kernel(&plain.collect::<Result<Vec<_>>>()?)?;
    Ok(Some(output.with_definition("flash_attn", inputs, definition)))
}

/// The options of the kernels for one example, whose inputs are `(1, time, heads, size)`.
#[derive(Clone, Copy)]
pub struct Single {
    pub scale: f32,
    pub max_bias: Option<f32>,
    pub softcap: Option<f32>,
}

impl Single {
    pub fn masked(
        self,
        [queries, keys, values]: [&Tensor; 3],
        mask: Option<&Tensor>,
        kernel: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    ) -> Result<Option<Tensor>> {
        let definition = move |inputs: &[Tensor]| {
            let bias = match (inputs.get(3), self.slopes(inputs[0].dim(2)?)?) {
                (Some(mask), Some(slopes)) => {
                    let slopes = slopes.to_dtype(mask.dtype())?.reshape(((), 1, 1))?;
                    Some(mask.broadcast_mul(&slopes)?)
                }
                (mask, _) => mask.cloned(),
            };
            self.attend(inputs, bias.as_ref())
        };
        let table = (queries.dim(1)?, keys.dim(1)?);
        // The kernel reads one table for all heads, whatever the mask's shape.
        if let Some(mask) = mask.filter(|mask| mask.elem_count() != table.0 * table.1) {
            let inputs = [queries, keys, values, mask].map(Tensor::clone);
            return definition(&inputs)?.to_dtype(DType::F32).map(Some);
        }
        let has_strided_rows =
            [queries, keys].iter().any(|it| it.stride()[3] != 1 && !it.is_contiguous());
        if !has_strided_rows && !needs_gradient(&[queries, keys, values, mask.unwrap_or(keys)]) {
            return Ok(None);
        }
        let mask = mask.map(|mask| mask.reshape(table)).transpose()?;
        run(&Vec::from_iter([queries, keys, values].into_iter().chain(&mask)), kernel, definition)
    }

    pub fn causal(
        self,
        inputs: [&Tensor; 3],
        offset: usize,
        kernel: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    ) -> Result<Option<Tensor>> {
        if !needs_gradient(&inputs) {
            return Ok(None);
        }
        run(&inputs, kernel, move |inputs| {
            let mut band = Band::causal(inputs[0].dim(1)?, inputs[1].dim(1)?);
            // A single query is the newest, and sees all keys.
            if band.queries > 1 {
                band.offset = offset as i64;
            }
            let slopes = self.slopes(inputs[0].dim(2)?)?;
            self.attend(inputs, Some(&band.bias(slopes.as_ref(), &Device::Cpu)?))
        })
    }

    fn attend(self, inputs: &[Tensor], bias: Option<&Tensor>) -> Result<Tensor> {
        let [queries, keys, values] = [0, 1, 2].map(|index| inputs[index].transpose(1, 2));
        let scoring = Scoring { scale: self.scale, cap: self.softcap.filter(|&cap| cap != 0.0) };
        scoring.attend([&queries?, &keys?, &values?], bias)
    }

    /// ALiBi's slope for each head.
    fn slopes(self, heads: usize) -> Result<Option<Tensor>> {
        let Some(most) = self.max_bias.filter(|&most| most > 0.0) else { return Ok(None) };
        let slope = |head: usize| (-most * head as f32 / heads.next_power_of_two() as f32).exp2();
        Tensor::from_iter((1..=heads).map(slope), &Device::Cpu).map(Some)
    }
}

/// The options of the kernels for sequences that are packed into `(time, heads, size)`.
pub struct Packed<'a> {
    /// Of each sequence's queries, and of its keys.
    pub lengths: [&'a Tensor; 2],
    pub scale: f32,
    pub is_causal: bool,
    pub window: (Option<usize>, Option<usize>),
}

impl Packed<'_> {
    pub fn attend(
        self,
        inputs: [&Tensor; 3],
        slopes: Option<&Tensor>,
        kernel: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    ) -> Result<Option<Tensor>> {
        let Packed { lengths, scale, is_causal, window: (behind, ahead) } = self;
        if behind.is_none() && ahead.is_some() {
            candle::bail!("attention with a right window needs a left window too");
        }
        let inputs = Vec::from_iter(inputs.into_iter().chain(slopes));
        if !needs_gradient(&inputs) {
            return Ok(None);
        }
        // A left window alone ends at the query.
        let ahead = if is_causal { Some(0) } else { ahead.or(behind.map(|_| 0)) };
        let lengths = [lengths[0].to_vec1::<u32>()?, lengths[1].to_vec1::<u32>()?];
        run(&inputs, kernel, move |inputs| {
            let (mut outputs, mut first_query, mut first_key) = (Vec::new(), 0, 0);
            for (&queries, &keys) in lengths[0].iter().zip(&lengths[1]) {
                let (queries, keys) = (queries as usize, keys as usize);
                let part = |index: usize, first, count| {
                    inputs[index].narrow(0, first, count)?.transpose(0, 1)
                };
                let own = [
                    part(0, first_query, queries)?,
                    part(1, first_key, keys)?,
                    part(2, first_key, keys)?,
                ];
                (first_query, first_key) = (first_query + queries, first_key + keys);
                let output = if queries == 0 || keys == 0 {
                    own[0].zeros_like()?
                } else {
                    let band = Band { behind, ahead, ..Band::causal(queries, keys) };
                    let bias = band.bias(inputs.get(3), inputs[0].device())?;
                    Scoring { scale, cap: None }.attend(own.each_ref(), Some(&bias))?
                };
                outputs.push(output.to_dtype(inputs[0].dtype())?.transpose(0, 1)?);
            }
            Tensor::cat(&outputs, 0)
        })
    }
}
