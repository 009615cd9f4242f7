//! Zero-copy access to a tensor's elements.

use std::cell::Cell;
use std::ops::{Deref, Range};

use candle_core::{
    CpuStorage, DType, Error, InplaceOp1, Layout, Result, Storage, StorageRef, Tensor, WithDType,
};

use kale_kernels::View;

/// Whether the kernels can work on `tensor`.
pub fn is_cpu_f32(tensor: &Tensor) -> bool {
    tensor.device().is_cpu() && tensor.dtype() == DType::F32
}

/// A tensor that is locked for reading.
pub struct Values<'a>(StorageRef<'a>, Range<usize>);

impl Deref for Values<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &*self.0 {
            Storage::Cpu(CpuStorage::F32(values)) => &values[self.1.clone()],
            _ => unreachable!("the tensor has been checked"),
        }
    }
}

fn extent(tensor: &Tensor) -> Result<Range<usize>> {
    match tensor.layout().contiguous_offsets() {
        Some((start, end)) if is_cpu_f32(tensor) => Ok(start..end),
        _ => {
            Err(Error::Msg(format!("a contiguous f32 tensor on the CPU is needed, not {tensor:?}")))
        }
    }
}

pub fn values(tensor: &Tensor) -> Result<Values<'_>> {
    Ok(Values(tensor.storage_and_layout().0, extent(tensor)?))
}

/// Calls `read` with the elements of tensors in any layout.
pub(super) fn with_views<const N: usize, R>(
    tensors: [&Tensor; N],
    read: impl FnOnce([View; N]) -> R,
) -> R {
    let all = tensors.map(|tensor| {
        let (storage, layout) = tensor.storage_and_layout();
        let reach = layout.dims().iter().zip(layout.stride());
        let last: usize = reach.map(|(size, stride)| size.saturating_sub(1) * stride).sum();
        let start = layout.start_offset();
        Values(storage, if tensor.elem_count() == 0 { 0..0 } else { start..start + last + 1 })
    });
    read(std::array::from_fn(|at| View { values: &all[at], strides: tensors[at].stride() }))
}

/// Calls `change` with the elements of a contiguous `f32` tensor on the CPU. The change affects all
/// tensors that share the memory, and `change` must not use any of those tensors.
pub fn with_values_mut<R>(tensor: &Tensor, change: impl FnOnce(&mut [f32]) -> R) -> Result<R> {
    struct Lend<F>(Cell<Option<F>>);

    impl<F: FnOnce(&mut [f32])> InplaceOp1 for Lend<F> {
        fn name(&self) -> &'static str {
            "kale::nn::with_values_mut"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
            if let (CpuStorage::F32(values), Some(change)) = (storage, self.0.take()) {
                change(values);
            }
            Ok(())
        }
    }

    let (extent, mut result) = (extent(tensor)?, None);
    tensor.inplace_op1(&Lend(Cell::new(Some(|all: &mut [f32]| {
        result = Some(change(&mut all[extent]))
    }))))?;
    Ok(result.expect("`extent` has checked the tensor"))
}

/// A copy of all elements.
pub fn to_vec<T: WithDType>(tensor: &Tensor) -> Result<Vec<T>> {
    tensor.detach().flatten_all()?.to_vec1()
}
