//! A tensor's bytes, a piece at a time, so that no copy of a whole tensor is needed.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};
use safetensors::View;

/// The most elements in a piece.
const PIECE: usize = 1 << 20;

pub(crate) fn split(Range { start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (start..end).step_by(PIECE).map(move |start| start..end.min(start + PIECE))
}

/// The bytes of a range of the elements of a contiguous tensor.
pub(crate) fn read(tensor: &Tensor, range: Range<usize>) -> Result<Vec<u8>> {
    let piece = tensor.detach().flatten_all()?.narrow(0, range.start, range.len())?;
    Ok(kale_nn::onto(&piece, &Device::Cpu)?.data().into_owned())
}

/// Overwrites the elements of a contiguous tensor from `start` on.
pub(crate) fn write(tensor: &Tensor, start: usize, bytes: &[u8]) -> Result<()> {
    let count = bytes.len() / tensor.dtype().size_in_bytes();
    let piece = Tensor::from_raw_buffer(bytes, tensor.dtype(), &[count], tensor.device())?;
    tensor.detach().flatten_all()?.slice_set(&piece, 0, start)
}
