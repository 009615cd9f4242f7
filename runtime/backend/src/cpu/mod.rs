//! `f32` on the CPU, with `kale-kernels`.

mod attention;
mod node;
mod values;
mod weighted;

use candle_core::{DType, Result, Tensor};
use kale_kernels::{CrossEntropy, Dense, Depthwise, Elementwise, Embedding};

use crate::{
    Activation, Attention, Backend, Convolution, LayerNorm, Layers, Mask, Normalisation, Pooling,
    Rope, Softmax, Statistics, Weighted, conv2d_by_group,
};
use node::record;
use values::with_views;
pub use values::{is_cpu_f32, to_vec, values, with_values_mut};

/// The instructions and threads that the kernels use.
pub fn cpu() -> kale_kernels::Cpu {
    kale_kernels::Cpu::shared(candle_core::utils::get_num_threads)
}

pub(crate) struct Cpu;

impl Layers for Cpu {
    fn linear(&self, layer: Weighted, relu: bool) -> Result<Tensor> {
        let (outputs, inputs) = layer.weight.dims2()?;
        let leading = &layer.input.dims()[..layer.input.rank() - 1];
        let shape = Dense { batch: leading.iter().product(), inputs, outputs, relu };
        weighted::apply(
            "linear",
            layer,
            [leading, &[outputs]].concat(),
            |input, weight, bias| (shape.forward(cpu(), input, weight, bias), ()),
            move |given, ()| shape.backward(cpu(), given),
        )
    }

    fn conv2d(&self, layer: Weighted, shape: Convolution) -> Result<Tensor> {
        let size =
            shape.convolved().and_then(|it| shape.pool.map_or(Some(it), |pool| pool.output(it)));
        let (height, width) = size.expect("the caller has checked the sizes");
        weighted::apply(
            "conv2d",
            layer,
            (shape.batch, shape.filters, height, width),
            |images, weight, bias| shape.forward(cpu(), images, weight, bias),
            move |given, winners| shape.backward(cpu(), given, winners.as_deref()),
        )
    }

    fn grouped_conv2d(&self, layer: Weighted, shape: Convolution, groups: usize) -> Result<Tensor> {
        let Some(size) = shape.convolved().filter(|_| groups > 1 && shape.channels == 1) else {
            return conv2d_by_group(self, layer, shape, groups);
        };
        let plan = Depthwise::new(Convolution { relu: false, pool: None, ..shape }, groups);
        let mut output = weighted::apply(
            "conv2d",
            layer,
            (shape.batch, groups * shape.filters, size.0, size.1),
            |images, weight, bias| (plan.forward(cpu(), images, weight, bias), plan),
            |given, plan| plan.backward(cpu(), given),
        )?;
        if let Some(window) = shape.pool {
            let planes = shape.batch * groups * shape.filters;
            let pooled = window.output(size).expect("the caller has checked the sizes");
            output =
                self.pool(&output, Pooling { planes, size, window, averages: false }, pooled)?;
        }
        if shape.relu { self.activation(&output, Activation::Relu) } else { Ok(output) }
    }

    fn batch_norm(
        &self,
        layer: Weighted,
        shortcut: Option<&Tensor>,
        running: Statistics,
        shape: Normalisation,
    ) -> Result<(Tensor, Statistics)> {
        weighted::batch_norm(layer, shortcut, running, shape)
    }

    fn pool(&self, images: &Tensor, shape: Pooling, size: (usize, usize)) -> Result<Tensor> {
        let (images, dims) =
            (images.contiguous()?, (images.dim(0)?, images.dim(1)?, size.0, size.1));
        let (output, winners) = shape.forward(cpu(), &values(&images)?);
        record("pooling", (output, dims), [&images], move |pass| {
            Ok(vec![shape.backward(cpu(), &values(pass.gradient)?, winners.as_deref())])
        })
    }

    fn activation(&self, input: &Tensor, activation: Activation) -> Result<Tensor> {
        let input = input.contiguous()?;
        let output = activation.forward(cpu(), &values(&input)?);
        record("an activation", (output, input.shape()), [&input], move |pass| {
            let kept = if activation.keeps_output() { pass.output } else { pass.inputs[0] };
            Ok(vec![activation.backward(cpu(), &values(kept)?, &values(pass.gradient)?)])
        })
    }

    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        let shape = Elementwise { cpu: cpu(), dims: gate.dims() };
        let output = with_views([gate, up], |[gate, up]| shape.swiglu(gate, up));
        record("swiglu", (output, gate.shape()), [gate, up], |pass| {
            let shape = Elementwise { cpu: cpu(), dims: pass.gradient.dims() };
            Ok(with_views(
                [pass.inputs[0], pass.inputs[1], pass.gradient],
                |[gate, up, gradient]| shape.swiglu_backward(gate, up, gradient).into(),
            ))
        })
    }

    fn dropout(&self, input: &Tensor, mask: Mask) -> Result<Tensor> {
        let input = input.contiguous()?;
        let output = mask.apply(cpu(), &values(&input)?);
        record("dropout", (output, input.shape()), [&input], move |pass| {
            Ok(vec![mask.apply(cpu(), &values(pass.gradient)?)])
        })
    }

    fn cross_entropy(&self, scores: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let labels =
            to_vec::<i64>(&labels.to_dtype(DType::I64)?)?.into_iter().map(|it| it as usize);
        let scores = scores.contiguous()?;
        let found = CrossEntropy::new(cpu(), &values(&scores)?, labels.collect());
        record("cross_entropy", (vec![found.loss], ()), [&scores], move |pass| {
            Ok(vec![found.backward(cpu(), &values(pass.inputs[0])?, values(pass.gradient)?[0])])
        })
    }

    fn attention(
        &self,
        inputs: [&Tensor; 3],
        bias: Option<&Tensor>,
        shape: Attention,
    ) -> Result<Tensor> {
        attention::apply(inputs, bias, shape)
    }
}

impl Backend for Cpu {
    fn embedding(&self, table: &Tensor, ids: Vec<usize>) -> Result<Tensor> {
        let ((rows, width), table) = (table.dims2()?, table.contiguous()?);
        let shape = Embedding { rows, width };
        let output = shape.forward(cpu(), &values(&table)?, &ids);
        record("embedding", (output, (ids.len(), width)), [&table], move |pass| {
            Ok(vec![shape.backward(cpu(), &ids, &values(pass.gradient)?)])
        })
    }

    fn layer_norm(&self, layer: Weighted, shape: LayerNorm) -> Result<Tensor> {
        weighted::apply(
            "layer_norm",
            layer,
            layer.input.shape(),
            |input, weight, bias| (shape.forward(cpu(), input, weight, bias), ()),
            move |given, ()| shape.backward(cpu(), given),
        )
    }

    fn softmax(&self, scores: &Tensor, shape: Softmax) -> Result<Tensor> {
        let scores = scores.contiguous()?;
        let output = shape.forward(cpu(), &values(&scores)?);
        record("softmax", (output, scores.shape()), [&scores], move |pass| {
            Ok(vec![shape.backward(cpu(), &values(pass.output)?, &values(pass.gradient)?)])
        })
    }

    fn rope(&self, input: &Tensor, [cos, sin]: [&Tensor; 2], shape: Rope) -> Result<Tensor> {
        let rotate = move |input: &Tensor, cos: &Tensor, sin: &Tensor, sign| -> Result<_> {
            Ok(shape.apply(cpu(), &values(input)?, [&values(cos)?, &values(sin)?], sign))
        };
        let (input, cos, sin) =
            (input.contiguous()?, cos.detach().contiguous()?, sin.detach().contiguous()?);
        record(
            "rope",
            (rotate(&input, &cos, &sin, 1.0)?, input.shape()),
            [&input, &cos, &sin],
            move |pass| Ok(vec![rotate(pass.gradient, pass.inputs[1], pass.inputs[2], -1.0)?]),
        )
    }
}
