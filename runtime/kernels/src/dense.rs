//! A fully connected layer, with its bias and ReLU.

use crate::layout::Finish;
use crate::matmul::{Matrix, multiply};
use crate::{Activation, Backward, Cpu, Gradients, column_sums};

/// The sizes of one call. The weight is `(outputs, inputs)`.
#[derive(Clone, Copy, Debug)]
pub struct Dense {
    /// The number of examples.
    pub batch: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// Whether a ReLU follows.
    pub relu: bool,
}

impl Dense {
    pub fn forward(
        self,
        cpu: Cpu,
        input: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
    ) -> Vec<f32> {
        let input = Matrix::new(input, self.batch, self.inputs);
        let weight = Matrix::new(weight, self.outputs, self.inputs);
        multiply(cpu, &[(input, weight.transposed())], Finish { bias, relu: self.relu })
    }

    pub fn backward(self, cpu: Cpu, given: Backward) -> Gradients {
        let gated = self.relu.then(|| Activation::Relu.backward(cpu, given.output, given.gradient));
        let gradient =
            Matrix::new(gated.as_deref().unwrap_or(given.gradient), self.batch, self.outputs);
        let input = Matrix::new(given.input, self.batch, self.inputs);
        let weight = Matrix::new(given.weight, self.outputs, self.inputs);
        let product = |left, right| multiply(cpu, &[(left, right)], Finish::default());
        Gradients {
            bias: column_sums(cpu, gradient.values, self.outputs),
            weight: if given.wants_weight {
                product(gradient.transposed(), input)
            } else {
                Vec::new()
            },
            input: given.wants_input.then(|| product(gradient, weight)),
        }
    }
}
