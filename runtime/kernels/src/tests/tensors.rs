//! The kernels behind candle's own operations.

use super::{Case, Random, on_threads, rounds};
use crate::{
    Activation, Arithmetic, Elementwise, Isa, Matrix, View, column_sums, matmul, row_sums,
};

/// Strides with gaps, broadcasts and any order of dimensions, and the length that they need.
fn layout(random: &mut Random, dims: &[usize]) -> (Vec<usize>, usize) {
    let (mut strides, mut length) = (vec![0; dims.len()], 1);
    let mut order = Vec::from_iter((0..dims.len()).rev());
    order.rotate_left(random.within(0..=1) * random.within(0..=dims.len()));
    for axis in order {
        if random.within(0..=4) > 0 {
            strides[axis] = length;
            length *= dims[axis] + random.within(0..=2) / 2;
        }
    }
    (strides, length)
}

fn elements(view: View, dims: &[usize]) -> Vec<f32> {
    let mut places = vec![0];
    for (&size, stride) in dims.iter().zip(view.strides) {
        places =
            places.iter().flat_map(|place| (0..size).map(move |at| place + at * stride)).collect();
    }
    places.into_iter().map(|place| view.values[place]).collect()
}

#[test]
fn element_wise_operations_on_any_layout() {
    let mut random = Random(14);
    for round in 0..rounds(60) {
        let dims = Vec::from_iter(
            (0..round % 5).map(|_| random.within(1..=[0, 90_000, 500, 70, 24][round % 5])),
        );
        let layouts = [(); 3].map(|()| layout(&mut random, &dims));
        let mut values = layouts.each_ref().map(|it| random.values(it.1));
        values[2].iter_mut().for_each(|it| *it = it.max(0.0));
        let views = [0, 1, 2].map(|at| View { values: &values[at], strides: &layouts[at].0 });
        let [a, b, c] = views.map(|view| elements(view, &dims));
        let each = |function: &dyn Fn(usize) -> f32| Vec::from_iter((0..a.len()).map(function));
        for isa in Isa::available() {
            let shape = Elementwise { cpu: on_threads(isa, 3), dims: &dims };
            let arithmetic = |operation| shape.arithmetic(operation, [views[0], views[1]]);
            assert!(arithmetic(Arithmetic::Add) == each(&|at| a[at] + b[at]), "{dims:?}");
            assert!(arithmetic(Arithmetic::Sub) == each(&|at| a[at] - b[at]));
            assert!(arithmetic(Arithmetic::Mul) == each(&|at| a[at] * b[at]));
            assert!(arithmetic(Arithmetic::Div) == each(&|at| a[at] / b[at]));
            assert!(shape.affine(views[0], 3.0, 0.1) == each(&|at| a[at] * 3.0 + 0.1));
            let selected = shape.select([views[2], views[0], views[1]]);
            assert!(selected == each(&|at| if c[at] > 0.0 { a[at] } else { b[at] }));
            let mut copy = vec![0.0; a.len()];
            shape.copy(views[0], &mut copy);
            assert!(copy == a);
        }
    }
}

#[test]
fn swiglu() {
    let case = Case::new("swiglu", &mut Random(15), &[700, 700], |parts| {
        parts[0].iter().zip(&parts[1]).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect()
    });
    let [gate, up, gradient] = [&case.inputs[0], &case.inputs[1], &case.gradient]
        .map(|values| View { values, strides: &[1] });
    case.check(|cpu| {
        let shape = Elementwise { cpu, dims: &[700] };
        [shape.swiglu(gate, up)]
            .into_iter()
            .chain(shape.swiglu_backward(gate, up, gradient))
            .collect()
    });
}

#[test]
fn products_of_any_layout() {
    let mut random = Random(16);
    for round in 0..rounds(30) {
        let most =
            [[3, 110, 30, 110], [1, 20, 900, 20], [1, 9, 9, 900], [1, 1300, 5, 5], [9, 3, 3, 3]];
        let [batch, rows, depth, columns] = most[round % 5].map(|most| random.within(1..=most));
        let dims = [[batch, rows, depth], [batch, depth, columns]];
        let layouts = dims.map(|dims| layout(&mut random, &dims));
        let values = layouts.each_ref().map(|it| random.values(it.1));
        let matrix = |side: usize, index: usize| {
            let (strides, [_, rows, columns]) = (&layouts[side].0, dims[side]);
            Matrix {
                values: &values[side][index * strides[0]..],
                rows,
                columns,
                strides: (strides[1], strides[2]),
            }
        };
        let pairs = Vec::from_iter((0..batch).map(|index| (matrix(0, index), matrix(1, index))));
        let [a, b] = [0, 1]
            .map(|at| elements(View { values: &values[at], strides: &layouts[at].0 }, &dims[at]));
        for isa in Isa::available() {
            let found = matmul(on_threads(isa, 1), &pairs);
            assert!(
                found.len() == batch * rows * columns
                    && found == matmul(on_threads(isa, 3), &pairs)
            );
            for (index, found) in found.into_iter().enumerate() {
                let (row, start) =
                    (index / columns, index / columns / rows * depth * columns + index % columns);
                let terms =
                    (0..depth).map(|at| f64::from(a[row * depth + at] * b[start + at * columns]));
                assert!(
                    (terms.sum::<f64>() - f64::from(found)).abs() < 1e-5 * depth as f64,
                    "{dims:?}"
                );
            }
        }
    }
}

#[test]
fn sums_of_rows_and_columns() {
    for (rows, width) in [(1, 1), (5000, 3), (70, 2100), (0, 4)] {
        let matrix = Vec::from_iter((0..rows * width).map(|at| (at % 13) as f32));
        let of_rows = Vec::from_iter(matrix.chunks(width).map(|row| row.iter().sum::<f32>()));
        let column = |at| matrix.iter().skip(at).step_by(width).sum::<f32>();
        for cpu in Isa::available().into_iter().map(|isa| on_threads(isa, 3)) {
            assert_eq!(row_sums(cpu, &matrix, width), of_rows);
            assert_eq!(column_sums(cpu, &matrix, width), Vec::from_iter((0..width).map(column)));
        }
    }
}

#[test]
fn the_exponential_is_accurate_over_its_whole_range() {
    let special = [f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 88.72, 88.73];
    let inputs = Vec::from_iter((-11_000..9_000).map(|it| it as f32 / 100.0).chain(special));
    for cpu in Isa::available().into_iter().map(|isa| on_threads(isa, 1)) {
        for (x, found) in inputs.iter().zip(Activation::Exp.forward(cpu, &inputs)) {
            assert!(
                found == x.exp() || (found - x.exp()).abs() <= 3e-7 * x.exp().min(found) + 2e-45,
                "{x}: {found}"
            );
        }
        assert!(Activation::Exp.forward(cpu, &[f32::NAN])[0].is_nan());
    }
}

#[test]
fn gelu_follows_the_normal_distribution() {
    let density = |x: f64| (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt();
    // The midpoint rule, from 0.
    let below = |x: f64| {
        0.5 + (0..4000)
            .map(|at| density(x * (f64::from(at) + 0.5) / 4000.0) * x / 4000.0)
            .sum::<f64>()
    };
    let inputs = Vec::from_iter((-90..=90).map(|it| it as f32 / 10.0));
    for cpu in Isa::available().into_iter().map(|isa| on_threads(isa, 1)) {
        let slopes = Activation::GeluErf.backward(cpu, &inputs, &vec![1.0; inputs.len()]);
        for ((&x, y), slope) in
            inputs.iter().zip(Activation::GeluErf.forward(cpu, &inputs)).zip(slopes)
        {
            let [x, y, slope] = [x, y, slope].map(f64::from);
            assert!(
                (y - x * below(x)).abs() < 1e-6 && (slope - below(x) - x * density(x)).abs() < 1e-6,
                "{x}"
            );
        }
    }
}
