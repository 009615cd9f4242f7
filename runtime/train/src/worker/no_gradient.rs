//! Keeps a collective call from silently cutting the autograd graph.

use candle_core::{CpuStorage, CustomOp1, Device, Layout, Result, Shape, Tensor};

use crate::failure;

/// Wraps `result` so that a backward pass through it fails if `input` needs a gradient.
pub(super) fn without_gradient(
    result: Tensor,
    call: &'static str,
    input: &Tensor,
) -> Result<Tensor> {
    if !input.track_op() || !input.dtype().is_float() || input.elem_count() == 0 {
        return Ok(result.detach());
    }
    let link = input.flatten_all()?.narrow(0, 0, 1)?.force_contiguous()?.to_device(&Device::Cpu)?;
    let zero =
        link.apply_op1(Refusal(call))?.to_dtype(result.dtype())?.to_device(result.device())?;
    result.detach().broadcast_sub(&zero)
}

struct Refusal(&'static str);

impl CustomOp1 for Refusal {
    fn name(&self) -> &'static str {
        self.0
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(vec![0.0]), Shape::from(())))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, _: &Tensor) -> Result<Option<Tensor>> {
        Err(failure(format!(
            "`{}` has no backward pass, but its input needs a gradient. Call `detach` on the input if no gradient is \
             meant to pass",
            self.0
        )))
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Var;

    use super::*;
    use crate::worker::tests::on_workers;

    #[test]
    fn a_gradient_cannot_pass_through_a_collective_call() {
        for result in on_workers(2, |worker| {
            let own = Var::new(&[worker.rank() as f32 + 1.0], &Device::Cpu)?;
            let loss = |all: Tensor| all.broadcast_mul(&own)?.sum_all()?.backward();
            let error = loss(worker.all_gather(&own)?).unwrap_err().to_string();
            assert!(error.contains("`all_gather` has no backward pass"), "{error}");
            loss(worker.all_gather(&own.detach())?)?.get(&own).unwrap().to_vec1::<f32>()
        }) {
            assert_eq!(result.unwrap(), [3.0]);
        }
    }
}
