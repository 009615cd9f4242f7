//! The header of a safetensors blob that holds one tensor.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::value::{Decoder, Encoder, damaged};

#[derive(Serialize, Deserialize)]
struct Header {
    tensor: Entry,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub data_offsets: [usize; 2],
}

/// Writes the header. The elements must follow, in row-major order.
pub fn write_header(
    dtype: &str,
    element_size: usize,
    shape: &[usize],
    out: &mut Encoder<'_>,
) -> io::Result<()> {
    let data_offsets = [0, shape.iter().product::<usize>() * element_size];
    let tensor = Entry { dtype: dtype.into(), shape: shape.into(), data_offsets };
    let header = serde_json::to_vec(&Header { tensor })?;
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)
}

/// Reads the header, and returns the element type, the shape and the size of the data in bytes.
pub fn read_header(input: &mut Decoder<'_>) -> io::Result<(String, Vec<usize>, usize)> {
    let length = u64::from_le_bytes(input.array()?);
    let Header { tensor } = serde_json::from_reader(input.take(length)).map_err(|_| damaged())?;
    // The elements are counted unchecked later on. Each takes at least half a byte.
    let size = tensor.data_offsets[1];
    let count = tensor.shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length));
    count.filter(|count| count / 2 <= size).ok_or_else(damaged)?;
    Ok((tensor.dtype, tensor.shape, size))
}
