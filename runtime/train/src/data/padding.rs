//! Stacking examples of different lengths into a batch.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Result, Tensor};

use super::Batch;
use crate::failure;

/// The value that fills each tensor, by the tensor's name.
#[derive(Clone)]
pub(super) struct Padding(BTreeMap<String, f64>);

impl Batch {
    /// Stacks `examples`, whose tensors have no batch dimension. Each tensor is filled up at its
    /// end, to the size of the largest, with the value that `padding` gives for its name.
    pub fn padded<'a, V: Into<f64>>(
        examples: &[Batch],
        padding: impl IntoIterator<Item = (&'a str, V)>,
    ) -> Result<Batch> {
        Padding::new(examples, padding)?.stack(&Vec::from_iter(examples))
    }
}

impl Padding {
    /// Fails unless any selection of `examples` can be stacked.
    pub fn new<'a, V: Into<f64>>(
        examples: &[Batch],
        values: impl IntoIterator<Item = (&'a str, V)>,
    ) -> Result<Padding> {
        let first = examples.first().ok_or_else(|| failure("there are no examples to pad"))?;
        let values = BTreeMap::from_iter(values.into_iter().map(|(name, it)| (name, it.into())));
        for (name, &value) in &values {
            let dtype = first.get(name).map_err(|it| failure(format!("cannot pad: {it}")))?.dtype();
            let stored = Tensor::new(value, &Device::Cpu)?.to_dtype(dtype)?.to_dtype(DType::F64)?;
            if dtype.is_int() && stored.to_scalar::<f64>()? != value {
                return Err(failure(format!(
                    "`{name}` has the type {dtype:?}, which cannot hold the padding {value}. Use another value, or a \
                     type such as I64"
                )));
            }
        }
        let kinds = |example: &Batch| {
            Vec::from_iter(
                example.iter().map(|(name, it)| (name.to_owned(), it.dtype(), it.rank())),
            )
        };
        let expected = kinds(first);
        for (index, example) in examples.iter().enumerate() {
            if kinds(example) != expected {
                return Err(failure(format!(
                    "all examples need tensors of the same names, types and ranks, but example 0 has {expected:?}, \
                     and example {index} has {:?}",
                    kinds(example)
                )));
            }
            let mut unpadded = example.iter().filter(|(name, _)| !values.contains_key(name));
            if let Some((name, own)) = unpadded.find(|(name, it)| it.dims() != first[name].dims()) {
                return Err(failure(format!(
                    "`{name}` has the shape {:?} in example 0, and {:?} in example {index}. Give it a value to be \
                     padded with, as in `(\"{name}\", 0)`; labels need a value that the loss ignores",
                    first[name].dims(),
                    own.dims()
                )));
            }
        }
        Ok(Padding(values.into_iter().map(|(name, value)| (name.into(), value)).collect()))
    }

    pub fn stack(&self, examples: &[&Batch]) -> Result<Batch> {
        let first = examples.first().ok_or_else(|| failure("there are no examples to pad"))?;
        let stack = |(name, model): (_, &Tensor)| {
            let mut all = Vec::from_iter(examples.iter().map(|example| example[name].detach()));
            if let Some(&value) = self.0.get(name) {
                let value = Tensor::new(value, model.device())?.to_dtype(model.dtype())?;
                (0..model.rank()).try_for_each(|dim| fill_up(&mut all, dim, &value))?;
            }
            Ok((name, Tensor::stack(&all, 0)?))
        };
        first.iter().map(stack).collect()
    }
}

fn fill_up(tensors: &mut [Tensor], dim: usize, value: &Tensor) -> Result<()> {
    let longest = tensors.iter().map(|tensor| tensor.dims()[dim]).max().unwrap_or(0);
    for tensor in tensors.iter_mut().filter(|tensor| tensor.dims()[dim] < longest) {
        let mut gap = tensor.dims().to_vec();
        gap[dim] = longest - gap[dim];
        *tensor = Tensor::cat(&[&*tensor, &value.broadcast_as(gap)?.contiguous()?], dim)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example(length: i64) -> Result<Batch> {
        let ids = Tensor::arange(1, length + 1, &Device::Cpu)?;
        let pairs = Tensor::ones((length as usize, length as usize), DType::U8, &Device::Cpu)?;
        Ok([("ids", ids), ("pairs", pairs), ("labels", Tensor::new(7u32, &Device::Cpu)?)].into())
    }

    #[test]
    fn each_dimension_is_filled_up_with_the_tensors_own_value() -> Result<()> {
        let batch = Batch::padded(&[example(1)?, example(2)?], [("ids", -100), ("pairs", 0)])?;
        assert_eq!(batch["ids"].to_vec2::<i64>()?, [[1, -100], [1, 2]]);
        assert_eq!(batch["pairs"].to_vec3::<u8>()?, [[[1, 0], [0, 0]], [[1, 1], [1, 1]]]);
        assert_eq!(batch["labels"].to_vec1::<u32>()?, [7, 7]);
        Ok(())
    }

    #[test]
    fn padding_is_never_guessed() -> Result<()> {
        let mut odd = example(2)?;
        odd.insert("ids", odd["ids"].to_dtype(DType::U32)?);
        for (other, padding, cause) in [
            (example(2)?, ("ids", 0), "`pairs` has the shape [1, 1] in example 0, and [2, 2] in"),
            (example(2)?, ("pairs", -1), "U8, which cannot hold the padding -1"),
            (example(2)?, ("id", 0), "no tensor `id`; it has `ids` [1], `labels` []"),
            (odd, ("ids", 0), "the same names, types and ranks"),
        ] {
            let error = Batch::padded(&[example(1)?, other], [padding]).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        Ok(())
    }
}
