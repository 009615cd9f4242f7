//! Element-wise kernels whose operands may be broadcast, transposed or part of a larger tensor.

use std::array::from_fn;

use crate::Cpu;
use crate::cpu::PIECE;
use crate::math::{sigmoid, silu_slope};
use crate::simd::with_simd;
use crate::unwritten::{Room, Unwritten};

/// The elements of a tensor whose dimensions are given separately. `values` starts at the first.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub values: &'a [f32],
    pub strides: &'a [usize],
}

#[derive(Clone, Copy, Debug)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

/// The dimensions that all operands of a call share. Results are contiguous.
#[derive(Clone, Copy)]
pub struct Elementwise<'a> {
    pub cpu: Cpu,
    pub dims: &'a [usize],
}

/// Computes a run of results from as many elements of each operand.
type Kernel<'a, const N: usize> = &'a (dyn Fn([&[f32]; N], &mut Room) + Sync);

impl Elementwise<'_> {
    pub fn arithmetic(self, operation: Arithmetic, operands: [View; 2]) -> Vec<f32> {
        match operation {
            Arithmetic::Add => self.map(operands, |[a, b]| a + b),
            Arithmetic::Sub => self.map(operands, |[a, b]| a - b),
            Arithmetic::Mul => self.map(operands, |[a, b]| a * b),
            Arithmetic::Div => self.map(operands, |[a, b]| a / b),
        }
    }

    pub fn affine(self, x: View, factor: f32, offset: f32) -> Vec<f32> {
        self.map([x], move |[x]| x * factor + offset)
    }

    /// The second operand where the first is not zero, and the third elsewhere.
    pub fn select(self, operands: [View; 3]) -> Vec<f32> {
        self.map(operands, |[condition, yes, no]| if condition != 0.0 { yes } else { no })
    }

    /// `silu(gate) × up`
    pub fn swiglu(self, gate: View, up: View) -> Vec<f32> {
        self.map(
            [gate, up],
            #[inline(always)]
            |[gate, up]| gate * sigmoid(gate) * up,
        )
    }

    /// The gradients of `gate` and `up`.
    pub fn swiglu_backward(self, gate: View, up: View, gradient: View) -> [Vec<f32>; 2] {
        let of_gate = self.map(
            [gate, up, gradient],
            #[inline(always)]
            |[x, up, g]| silu_slope(x) * up * g,
        );
        [of_gate, self.swiglu(gate, gradient)]
    }

    #[expect(unsafe_code)]
    pub fn copy(self, from: View, to: &mut [f32]) {
        // SAFETY: both slice types have the same layout, and only initialised values are written.
        let to = unsafe { &mut *(to as *mut [f32] as *mut Room) };
        self.run([from], to, &|[from], to| _ = to.write_copy_of_slice(from));
    }

    #[expect(unsafe_code)]
    fn map<const N: usize>(
        self,
        operands: [View; N],
        function: impl Fn([f32; N]) -> f32 + Copy + Sync,
    ) -> Vec<f32> {
        let mut result = Unwritten::new(self.dims.iter().product());
        self.run(operands, &mut result, &|runs, to| {
            with_simd!(self.cpu.isa, |_simd| {
                let (function, runs) = (function, runs.map(|run| &run[..to.len()]));
                #[allow(clippy::needless_range_loop)]
                for index in 0..to.len() {
                    to[index].write(function(from_fn(|operand| runs[operand][index])));
                }
            });
        });
        // SAFETY: `run` passes each element to the kernel, which writes all that it is given.
        unsafe { result.into_values() }
    }

    fn run<const N: usize>(self, operands: [View; N], result: &mut Room, kernel: Kernel<N>) {
        assert_eq!(result.len(), self.dims.iter().product::<usize>());
        let mut outer = merged(self.dims, operands.map(|it| it.strides));
        let (length, steps) = outer.pop().unwrap_or((1, [1; N]));
        self.cpu.for_cycles(result.len() / 2).each_with(
            result.chunks_mut(PIECE).enumerate(),
            || (steps.map(|_| Vec::new()), vec![0; outer.len()]),
            |(buffers, index), (number, mut piece)| {
                let (mut row, mut column) = (number * PIECE / length, number * PIECE % length);
                for (index, (size, _)) in index.iter_mut().zip(&outer).rev() {
                    (row, *index) = (row / size, row % size);
                }
                while !piece.is_empty() {
                    let to;
                    (to, piece) = piece.split_at_mut(piece.len().min(length - column));
                    let mut starts = steps.map(|step| step * column);
                    for (index, (_, strides)) in index.iter().zip(&outer) {
                        starts = from_fn(|operand| starts[operand] + index * strides[operand]);
                    }
                    let mut buffers = buffers.iter_mut();
                    let runs = from_fn(|operand| {
                        let values = &operands[operand].values[starts[operand]..];
                        gather(values, steps[operand], to.len(), buffers.next().unwrap())
                    });
                    kernel(runs, to);
                    column = 0;
                    for (index, (size, _)) in index.iter_mut().zip(&outer).rev() {
                        *index = if *index + 1 == *size { 0 } else { *index + 1 };
                        if *index > 0 {
                            break;
                        }
                    }
                }
            },
        );
    }
}

/// The sizes and strides of the fewest dimensions that describe the same elements.
fn merged<const N: usize>(dims: &[usize], strides: [&[usize]; N]) -> Vec<(usize, [usize; N])> {
    let mut merged = Vec::<(usize, [usize; N])>::new();
    for (axis, &size) in dims.iter().enumerate().filter(|(_, size)| **size != 1) {
        let strides = strides.map(|it| it[axis]);
        match merged.last_mut() {
            Some(last) if last.1 == strides.map(|it| it * size) => *last = (last.0 * size, strides),
            _ => merged.push((size, strides)),
        }
    }
    merged
}

#[inline(always)]
fn gather<'a>(values: &'a [f32], step: usize, count: usize, buffer: &'a mut Vec<f32>) -> &'a [f32] {
    match step {
        1 => return &values[..count],
        0 if buffer.len() >= count && buffer[0].to_bits() == values[0].to_bits() => {}
        0 => {
            buffer.clear();
            buffer.resize(count, values[0]);
        }
        _ => {
            buffer.clear();
            buffer.extend((0..count).map(|index| values[index * step]));
        }
    }
    &buffer[..count]
}
