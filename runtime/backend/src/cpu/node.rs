//! Makes a kernel's result a node of candle's graph.

use std::sync::{Mutex, PoisonError};

use candle_core::{CpuStorage, CustomOp3, DType, Device, Layout, Result, Shape, Tensor};

use crate::offer;

/// The arguments of a backward pass. The output and its gradient are contiguous.
pub(super) struct Pass<'a> {
    pub inputs: [&'a Tensor; 3],
    pub output: &'a Tensor,
    pub gradient: &'a Tensor,
}

/// The contiguous gradient of each input. Those of inputs that need none are ignored.
pub(super) type Gradients = Vec<Vec<f32>>;

/// A tensor of `values` that depends on up to three `inputs`. `backward` must read them from its
/// argument, since candle checks only those for changes.
pub(super) fn record<'a>(
    name: &'static str,
    (values, shape): (Vec<f32>, impl Into<Shape>),
    inputs: impl IntoIterator<Item = &'a Tensor>,
    backward: impl Fn(Pass) -> Result<Gradients> + Send + Sync + 'static,
) -> Result<Tensor> {
    let mut inputs = Vec::from_iter(inputs.into_iter().cloned());
    if !inputs.iter().any(Tensor::track_op) {
        return Tensor::from_vec(values, shape.into(), &Device::Cpu);
    }
    inputs.resize(3, Tensor::zeros((), DType::F32, &Device::Cpu)?);
    let node = Node {
        name,
        values: Mutex::new(values),
        shape: shape.into(),
        backward: Box::new(backward),
    };
    inputs[0].apply_op3(&inputs[1], &inputs[2], node)
}

struct Node {
    name: &'static str,
    values: Mutex<Vec<f32>>,
    shape: Shape,
    backward: Box<dyn Fn(Pass) -> Result<Gradients> + Send + Sync>,
}

impl CustomOp3 for Node {
    fn name(&self) -> &'static str {
        self.name
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let values = &mut *self.values.lock().unwrap_or_else(PoisonError::into_inner);
        Ok((CpuStorage::F32(std::mem::take(values)), self.shape.clone()))
    }

    fn bwd(
        &self,
        first: &Tensor,
        second: &Tensor,
        third: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let inputs = [first, second, third];
        let found = (self.backward)(Pass { inputs, output, gradient: &gradient.contiguous()? })?;
        let mut gradients = [None, None, None];
        for ((input, values), gradient) in inputs.into_iter().zip(found).zip(&mut gradients) {
            if input.track_op() {
                *gradient =
                    offer(output, input, Tensor::from_vec(values, input.shape(), &Device::Cpu)?)?;
            }
        }
        Ok(gradients.into())
    }
}
