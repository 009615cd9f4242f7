//! Element-wise operations, reductions and products.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::{Activation, ops};

use crate::array::{largest, mean, sigmoid, softmax, sum};
use crate::check::tensor;
use crate::{Array, Case, Operation, Random, case};

type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;
type Reduction = fn(&Tensor, usize) -> Result<Tensor>;

fn erf(x: f64) -> f64 {
    let next = |&(n, term): &(f64, f64)| Some((n + 1.0, -term * x * x / (n + 1.0)));
    let series = std::iter::successors(Some((0.0, x)), next).take(60);
    FRAC_2_SQRT_PI * series.map(|(n, term)| term / (2.0 * n + 1.0)).sum::<f64>()
}

fn gelu(x: f64) -> f64 {
    x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

fn elu(x: f64, alpha: f64) -> f64 {
    if x > 0.0 { x } else { alpha * x.exp_m1() }
}

fn positive(array: Array) -> Array {
    array.map(|value| f64::from(value.abs() as f32 + 0.25))
}

fn unary(
    input: Array,
    torch: &str,
    candle: fn(&Tensor) -> Result<Tensor>,
    plain: fn(f64) -> f64,
) -> Case {
    case([input], torch, move |x| candle(&x[0]), move |x| x[0].map(plain))
}

/// `candle` has the form for equal shapes, and the one that broadcasts.
fn binary(r: &mut Random, torch: &str, candle: [Binary; 2], plain: fn(f64, f64) -> f64) -> Case {
    let (left, broadcasts) = (positive(r.any().0), r.flip());
    let dims = if broadcasts { r.broadcastable(&left.dims) } else { left.dims.clone() };
    let right = r.array(&dims).map(|value| f64::from((value + value.signum() / 4.0) as f32));
    let candle = candle[usize::from(broadcasts)];
    let torch = format!("torch.{torch}(x[0], x[1])");
    case([left, right], torch, move |x| candle(&x[0], &x[1]), move |x| x[0].zip(&x[1], plain))
}

/// `candle` has the form that drops the dimension, and the one that keeps it.
fn reduction(
    r: &mut Random,
    torch: &str,
    candle: [Reduction; 2],
    plain: fn(&[f64]) -> f64,
) -> Case {
    let ((input, dim), keeps) = (r.any(), r.flip());
    // A variance needs two values.
    let input = input.joined(&r.array(&input.dims), dim);
    let torch = format!("x[0].{torch}({dim}, keepdim=bool({}))", u8::from(keeps));
    let plain = move |x: &[Array]| {
        let kept = x[0].along(dim, |lane| vec![plain(lane)]);
        if keeps { kept } else { kept.squeezed(dim) }
    };
    case([input], torch, move |x| candle[usize::from(keeps)](&x[0], dim), plain)
}

fn of_all(
    r: &mut Random,
    torch: &str,
    candle: fn(&Tensor) -> Result<Tensor>,
    plain: fn(&[f64]) -> f64,
) -> Case {
    case(
        [r.any().0],
        format!("x[0].{torch}()"),
        move |x| candle(&x[0]),
        move |x| Array::scalar(plain(&x[0].values)),
    )
}

fn lanes(r: &mut Random, torch: &str, candle: Reduction, plain: fn(&[f64]) -> Vec<f64>) -> Case {
    let (input, dim) = r.any();
    case(
        [input],
        format!("x[0].{torch}({dim})"),
        move |x| candle(&x[0], dim),
        move |x| x[0].along(dim, plain),
    )
}

fn smallest(lane: &[f64]) -> f64 {
    lane.iter().copied().fold(f64::INFINITY, f64::min)
}

fn product(r: &mut Random, broadcasts: bool) -> Case {
    let (batch, [rows, inner, columns]) = (r.sizes::<3>(3)[..r.below(4)].to_vec(), r.sizes(4));
    let right_batch = if broadcasts { r.broadcastable(&batch) } else { batch.clone() };
    let left = r.array(&[&batch[..], &[rows, inner]].concat());
    let right = r.array(&[&right_batch[..], &[inner, columns]].concat());
    let candle: Binary = if broadcasts { Tensor::broadcast_matmul } else { Tensor::matmul };
    case([left, right], "x[0] @ x[1]", move |x| candle(&x[0], &x[1]), |x| x[0].matmul(&x[1]))
}

pub const ALL: &[Operation] = &[
    ("abs", |r| unary(r.any().0, "x[0].abs()", Tensor::abs, f64::abs)),
    ("neg", |r| unary(r.any().0, "-x[0]", Tensor::neg, |x| -x)),
    ("exp", |r| unary(r.any().0, "x[0].exp()", Tensor::exp, f64::exp)),
    ("log", |r| unary(positive(r.any().0), "x[0].log()", Tensor::log, f64::ln)),
    ("sin", |r| unary(r.any().0, "x[0].sin()", Tensor::sin, f64::sin)),
    ("cos", |r| unary(r.any().0, "x[0].cos()", Tensor::cos, f64::cos)),
    ("tanh", |r| unary(r.any().0, "x[0].tanh()", Tensor::tanh, f64::tanh)),
    ("sqr", |r| unary(r.any().0, "x[0].square()", Tensor::sqr, |x| x * x)),
    ("sqrt", |r| unary(positive(r.any().0), "x[0].sqrt()", Tensor::sqrt, f64::sqrt)),
    ("recip", |r| unary(positive(r.any().0), "1 / x[0]", Tensor::recip, f64::recip)),
    ("erf", |r| unary(r.any().0, "x[0].erf()", Tensor::erf, erf)),
    ("gelu", |r| unary(r.any().0, "F.gelu(x[0], approximate='tanh')", Tensor::gelu, gelu)),
    ("gelu_erf", |r| {
        unary(r.any().0, "F.gelu(x[0])", Tensor::gelu_erf, |x| x / 2.0 * (1.0 + erf(x / SQRT_2)))
    }),
    ("relu", |r| unary(r.any().0, "x[0].relu()", Tensor::relu, |x| x.max(0.0))),
    ("silu", |r| unary(r.any().0, "F.silu(x[0])", ops::silu, |x| x * sigmoid(x))),
    ("elu", |r| unary(r.any().0, "F.elu(x[0], 1.5)", |x| x.elu(1.5), |x| elu(x, 1.5))),
    ("floor", |r| unary(r.any().0, "x[0].floor()", Tensor::floor, f64::floor)),
    ("ceil", |r| unary(r.any().0, "x[0].ceil()", Tensor::ceil, f64::ceil)),
    ("round", |r| unary(r.any().0, "x[0].round()", Tensor::round, f64::round)),
    ("round_to", |r| {
        unary(r.any().0, "x[0].round(decimals=1)", |x| x.round_to(1), |x| (x * 10.0).round() / 10.0)
    }),
    ("sign", |r| unary(r.any().0, "x[0].sign()", Tensor::sign, f64::signum)),
    ("affine", |r| unary(r.any().0, "x[0] * 3 - 2", |x| x.affine(3.0, -2.0), |x| x * 3.0 - 2.0)),
    ("powf", |r| unary(r.any().0, "x[0] ** 3", |x| x.powf(3.0), |x| x.powi(3))),
    ("powf", |r| unary(positive(r.any().0), "x[0] ** -0.5", |x| x.powf(-0.5), |x| x.powf(-0.5))),
    ("pow", |r| unary(r.any().0, "x[0] ** 3", |x| x.pow(&(x.ones_like()? * 3.0)?), |x| x.powi(3))),
    ("clamp", |r| {
        unary(r.any().0, "x[0].clamp(-1, 0.5)", |x| x.clamp(-1.0, 0.5), |x| x.clamp(-1.0, 0.5))
    }),
    ("copy contiguous force_contiguous", |r| {
        unary(r.any().0, "x[0] + 0", |x| x.copy()?.contiguous()?.force_contiguous(), |x| x)
    }),
    ("to_dtype to_device", |r| {
        unary(
            r.any().0,
            "x[0] + 0",
            |x| x.to_dtype(DType::F64)?.to_device(&candle_core::Device::Cpu)?.to_device(x.device()),
            |x| x,
        )
    }),
    ("sigmoid", |r| unary(r.any().0, "x[0].sigmoid()", ops::sigmoid, sigmoid)),
    ("hard_sigmoid", |r| {
        unary(
            r.any().0,
            "F.hardsigmoid(x[0] * 2)",
            |x| ops::hard_sigmoid(&(x * 2.0)?),
            |x| (x / 3.0 + 0.5).clamp(0.0, 1.0),
        )
    }),
    ("mish", |r| unary(r.any().0, "F.mish(x[0])", ops::mish, |x| x * x.exp().ln_1p().tanh())),
    ("leaky_relu", |r| {
        unary(r.any().0, "F.leaky_relu(x[0], 0.1)", |x| ops::leaky_relu(x, 0.1), |x| x.max(0.1 * x))
    }),
    ("selu", |r| {
        unary(r.any().0, "F.elu(x[0], 1.5) * 2", |x| ops::selu(x, 1.5, 2.0), |x| 2.0 * elu(x, 1.5))
    }),
    ("Identity", |r| unary(r.any().0, "x[0] + 0", |x| ops::Identity.forward(x), |x| x)),
    ("Activation", |r| {
        unary(
            r.any().0,
            "x[0].relu().square()",
            |x| x.apply(&Activation::Relu2),
            |x| x.max(0.0).powi(2),
        )
    }),
    ("Activation", |r| {
        unary(
            r.any().0,
            "F.relu6(x[0] * 4)",
            |x| (x * 4.0)?.apply(&Activation::Relu6),
            |x| (x * 4.0).clamp(0.0, 6.0),
        )
    }),
    ("Activation", |r| {
        unary(r.any().0, "F.silu(x[0])", |x| x.apply(&Activation::Swish), |x| x * sigmoid(x))
    }),
    ("Activation", |r| {
        unary(
            r.any().0,
            "F.hardswish(x[0])",
            |x| x.apply(&Activation::HardSwish),
            |x| x * (x / 6.0 + 0.5),
        )
    }),
    ("add broadcast_add", |r| binary(r, "add", [Tensor::add, Tensor::broadcast_add], |a, b| a + b)),
    ("sub broadcast_sub", |r| binary(r, "sub", [Tensor::sub, Tensor::broadcast_sub], |a, b| a - b)),
    ("mul broadcast_mul", |r| binary(r, "mul", [Tensor::mul, Tensor::broadcast_mul], |a, b| a * b)),
    ("div broadcast_div", |r| binary(r, "div", [Tensor::div, Tensor::broadcast_div], |a, b| a / b)),
    ("pow broadcast_pow", |r| binary(r, "pow", [Tensor::pow, Tensor::broadcast_pow], f64::powf)),
    ("maximum broadcast_maximum", |r| {
        binary(r, "maximum", [|a, b| a.maximum(b), Tensor::broadcast_maximum], f64::max)
    }),
    ("minimum broadcast_minimum", |r| {
        binary(r, "minimum", [|a, b| a.minimum(b), Tensor::broadcast_minimum], f64::min)
    }),
    ("where_cond", |r| {
        let first = r.any().0;
        let (second, chosen) = (r.array(&first.dims), r.indexes(&first.dims, 2));
        let torch =
            format!("torch.where(index({:?}, {:?}) > 0, x[0], x[1])", chosen.dims, chosen.values);
        let same = chosen.clone();
        case(
            [first, second],
            torch,
            move |x| tensor(&same, DType::U8, x[0].device())?.where_cond(&x[0], &x[1]),
            move |x| Array::of(&x[0].dims, |at| x[1 - chosen.at(at) as usize].at(at)),
        )
    }),
    ("sum sum_keepdim", |r| {
        reduction(r, "sum", [Tensor::sum, Tensor::sum_keepdim], |it| it.iter().sum())
    }),
    ("mean mean_keepdim", |r| reduction(r, "mean", [Tensor::mean, Tensor::mean_keepdim], mean)),
    ("max max_keepdim", |r| reduction(r, "amax", [Tensor::max, Tensor::max_keepdim], largest)),
    ("min min_keepdim", |r| reduction(r, "amin", [Tensor::min, Tensor::min_keepdim], smallest)),
    ("var var_keepdim", |r| {
        reduction(r, "var", [Tensor::var, Tensor::var_keepdim], |it| {
            sum(it.len(), |at| (it[at] - mean(it)).powi(2)) / (it.len() - 1) as f64
        })
    }),
    ("log_sum_exp", |r| {
        reduction(
            r,
            "logsumexp",
            [Tensor::log_sum_exp, |x, dim| x.log_sum_exp(dim)?.unsqueeze(dim)],
            |it| sum(it.len(), |at| it[at].exp()).ln(),
        )
    }),
    ("sum_all", |r| of_all(r, "sum", Tensor::sum_all, |it| it.iter().sum())),
    ("mean_all", |r| of_all(r, "mean", Tensor::mean_all, mean)),
    ("max_all", |r| of_all(r, "max", Tensor::max_all, largest)),
    ("min_all", |r| of_all(r, "min", Tensor::min_all, smallest)),
    ("norm", |r| of_all(r, "norm", Tensor::norm, |it| sum(it.len(), |at| it[at].powi(2)).sqrt())),
    ("cumsum", |r| {
        lanes(r, "cumsum", Tensor::cumsum, |it| {
            (1..=it.len()).map(|end| it[..end].iter().sum()).collect()
        })
    }),
    ("softmax", |r| lanes(r, "softmax", ops::softmax, softmax)),
    ("log_softmax", |r| {
        lanes(r, "log_softmax", ops::log_softmax, |it| {
            softmax(it).into_iter().map(f64::ln).collect()
        })
    }),
    ("softmax_last_dim", |r| {
        case(
            [r.any().0],
            "x[0].softmax(-1)",
            |x| ops::softmax_last_dim(&x[0]),
            |x| x[0].along(x[0].last(), softmax),
        )
    }),
    ("swiglu", |r| {
        let half = r.any().0;
        let gate = |it: &[f64]| {
            let (gates, values) = it.split_at(it.len() / 2);
            gates.iter().zip(values).map(|(gate, value)| gate * sigmoid(*gate) * value).collect()
        };
        case(
            [half.joined(&r.array(&half.dims), half.last())],
            "F.silu(x[0].chunk(2, -1)[0]) * x[0].chunk(2, -1)[1]",
            |x| ops::swiglu(&x[0]),
            move |x| x[0].along(x[0].last(), gate),
        )
    }),
    ("matmul", |r| product(r, false)),
    ("broadcast_matmul", |r| product(r, true)),
    ("dot", |r| {
        let size = r.sizes::<1>(6);
        case(
            [r.array(&size), r.array(&size)],
            "x[0] @ x[1]",
            |x| x[0].dot(&x[1]),
            |x| Array::scalar(x[0].dot(&x[1])),
        )
    }),
    ("mv", |r| {
        let [rows, columns] = r.sizes(4);
        case(
            [r.array(&[rows, columns]), r.array(&[columns])],
            "x[0] @ x[1]",
            |x| x[0].mv(&x[1]),
            move |x| x[0].matmul(&x[1].reshaped(&[columns, 1])).squeezed(1),
        )
    }),
];
