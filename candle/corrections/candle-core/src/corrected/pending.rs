//! The gradient of a tensor while its parts arrive.

use crate::{Result, Tensor};

#[derive(Default)]
pub struct Pending {
    sum: Option<Tensor>,
    /// The gradients of `narrow`s, each with its dimension and start. Padding each with zeros would
    /// make the gradient of a split in n parts take n times as long.
    slices: Vec<(usize, usize, Tensor)>,
}

impl Pending {
    pub fn add(&mut self, part: Tensor) -> Result<()> {
        self.sum = Some(match self.sum.take() {
            Some(earlier) => earlier.add(&part)?,
            None => part,
        });
        Ok(())
    }

    /// `dims` are those of the whole tensor.
    pub fn add_slice(
        &mut self,
        dims: &[usize],
        dim: usize,
        start: usize,
        part: Tensor,
    ) -> Result<()> {
        let is_apart = |(other_dim, other_start, other): &(usize, usize, Tensor)| {
            *other_dim == dim
                && (other_start + other.dims()[dim] <= start
                    || start + part.dims()[dim] <= *other_start)
        };
        if !self.slices.iter().all(is_apart) {
            self.join_slices(dims)?;
        }
        self.slices.push((dim, start, part));
        Ok(())
    }

    pub fn total(mut self, dims: &[usize]) -> Result<Option<Tensor>> {
        self.join_slices(dims)?;
        Ok(self.sum)
    }

    fn join_slices(&mut self, dims: &[usize]) -> Result<()> {
        let mut slices = std::mem::take(&mut self.slices);
        slices.sort_by_key(|(dim, start, part)| (*start, part.dims()[*dim]));
        let Some((dim, _, like)) = slices.first().cloned() else { return Ok(()) };
        let gap = |length: usize| {
            let dims = [&dims[..dim], &[length], &dims[dim + 1..]].concat();
            (length > 0).then(|| Tensor::zeros(dims, like.dtype(), like.device())).transpose()
        };
        let (mut parts, mut end) = (Vec::new(), 0);
        for (_, start, part) in slices {
            parts.extend(gap(start - end)?);
            end = start + part.dims()[dim];
            parts.push(part.contiguous()?);
        }
        parts.extend(gap(dims[dim] - end)?);
        self.add(Tensor::cat(&parts, dim)?)
    }
}
