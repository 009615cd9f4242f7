//! candle-nn's dense, normalising and recurrent layers, and its losses.

use std::collections::HashMap;

use candle_core::{Result, Tensor};
use candle_nn::{self as nn, RNN, VarBuilder, loss, ops};

use crate::array::{mean, sigmoid, softmax};
use crate::check::indexes;
use crate::{Array, Case, Operation, Random, case};

const EPS: f64 = 0.125;

fn normalised(lane: &[f64], removes_mean: bool) -> Vec<f64> {
    let centred = Vec::from_iter(lane.iter().map(|it| it - f64::from(removes_mean) * mean(lane)));
    let deviation = (mean(&Vec::from_iter(centred.iter().map(|it| it * it))) + EPS).sqrt();
    centred.iter().map(|it| it / deviation).collect()
}

fn scaled(input: &Array, weight: &Array, bias: &Array) -> Array {
    input.zip(weight, |a, b| a * b).zip(bias, |a, b| a + b)
}

/// Of the last dimension. One that removes the mean has a bias too.
fn norm(r: &mut Random, removes_mean: bool, candle: fn(&[Tensor]) -> Result<Tensor>) -> Case {
    let dims = [r.any().0.dims, vec![r.among(1..=11)]].concat();
    let size = &dims[dims.len() - 1..];
    let mut inputs = vec![r.array(&dims), r.array(size)];
    inputs.extend(removes_mean.then(|| r.array(size)));
    let torch = format!(
        "F.{}_norm(x[0], {size:?}, *x[1:], eps={EPS})",
        if removes_mean { "layer" } else { "rms" }
    );
    case(inputs, torch, candle, move |x| {
        let normal = x[0].along(x[0].last(), |lane| normalised(lane, removes_mean));
        scaled(&normal, &x[1], x.get(2).unwrap_or(&Array::scalar(0.0)))
    })
}

fn dense(input: &Array, weight: &Array, bias: &Array) -> Array {
    input.matmul(&weight.permuted(&[1, 0])).zip(bias, |a, b| a + b)
}

/// An LSTM has 4 gates, and a GRU 3.
fn recurrent(r: &mut Random, gates: usize) -> Case {
    let [batch, time, inputs, size] = r.sizes(3);
    let all = gates * size;
    let shapes = [&[batch, time, inputs][..], &[all, inputs], &[all, size], &[all], &[all]];
    let candle = move |x: &[Tensor]| {
        let names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"].map(String::from);
        let tensors = HashMap::from_iter(names.into_iter().zip(x[1..].iter().cloned()));
        let weights = VarBuilder::from_tensors(tensors, x[0].dtype(), x[0].device());
        let states: Vec<Tensor> = match gates {
            4 => nn::lstm(inputs, size, Default::default(), weights)?
                .seq(&x[0])?
                .into_iter()
                .map(|it| it.h)
                .collect(),
            _ => nn::gru(inputs, size, Default::default(), weights)?
                .seq(&x[0])?
                .into_iter()
                .map(|it| it.h)
                .collect(),
        };
        Tensor::stack(&states, 1)
    };
    let plain = move |x: &[Array]| {
        let mut states = vec![Array::of(&[batch, size], |_| 0.0)];
        let mut cell = states[0].clone();
        for step in 0..time {
            let own = dense(&x[0].select(1, [step]).squeezed(1), &x[1], &x[3]);
            let recalled = dense(&states[step], &x[2], &x[4]);
            let part = |of: &Array, gate: usize, at: &[usize]| of.at(&[at[0], gate * size + at[1]]);
            let both = |gate, at: &[usize]| part(&own, gate, at) + part(&recalled, gate, at);
            let open = |gate, at: &[usize]| sigmoid(both(gate, at));
            cell = Array::of(&cell.dims, |at| {
                open(1, at) * cell.at(at) + open(0, at) * both(2, at).tanh()
            });
            let state = Array::of(&cell.dims, |at| match gates {
                4 => open(3, at) * cell.at(at).tanh(),
                _ => {
                    let new = (part(&own, 2, at) + open(0, at) * part(&recalled, 2, at)).tanh();
                    new + open(1, at) * (states[step].at(at) - new)
                }
            });
            states.push(state);
        }
        Array::of(&[batch, time, size], |at| states[at[1] + 1].at(&[at[0], at[2]]))
    };
    let zeros = format!("torch.zeros({batch}, {size})");
    let torch = match gates {
        4 => format!("recur(torch.lstm_cell, x, ({zeros}, {zeros}))"),
        _ => format!("recur(torch.gru_cell, x, {zeros})"),
    };
    case(shapes.map(|dims| r.array(dims)), torch, candle, plain)
}

fn of_labels(
    r: &mut Random,
    torch: &str,
    candle: fn(&Tensor, &Tensor) -> Result<Tensor>,
    logarithms: fn(&[f64]) -> Vec<f64>,
) -> Case {
    let [rows, classes] = r.sizes(5);
    let labels = r.indexes(&[rows], classes);
    let (torch, same) =
        (format!("F.{torch}(x[0], index([{rows}], {:?}))", labels.values), labels.clone());
    case(
        [r.array(&[rows, classes])],
        torch,
        move |x| candle(&x[0], &indexes(&same, &x[0])?),
        move |x| {
            let all = x[0].along(1, logarithms);
            Array::scalar(-mean(
                &Array::of(&[rows], |at| all.at(&[at[0], labels.at(at) as usize])).values,
            ))
        },
    )
}

fn of_targets(
    r: &mut Random,
    torch: &str,
    candle: fn(&Tensor, &Tensor) -> Result<Tensor>,
    plain: fn(f64, f64) -> f64,
) -> Case {
    let outputs = r.any().0;
    case(
        [r.array(&outputs.dims), outputs],
        torch,
        move |x| candle(&x[0], &x[1]),
        move |x| Array::scalar(mean(&x[0].zip(&x[1], plain).values)),
    )
}

pub const ALL: &[Operation] = &[
    ("Linear apply", |r| {
        let (batch, [inputs, outputs]) = (r.any().0.dims, r.sizes(4));
        let shapes = [&[&batch[..], &[inputs]].concat()[..], &[outputs, inputs], &[outputs]];
        case(
            shapes.map(|dims| r.array(dims)),
            "F.linear(*x)",
            |x| x[0].apply(&nn::Linear::new(x[1].clone(), Some(x[2].clone()))),
            |x| dense(&x[0], &x[1], &x[2]),
        )
    }),
    ("layer_norm", |r| norm(r, true, |x| ops::layer_norm(&x[0], &x[1], &x[2], EPS as f32))),
    ("layer_norm_slow", |r| {
        norm(r, true, |x| ops::layer_norm_slow(&x[0], &x[1], &x[2], EPS as f32))
    }),
    ("LayerNorm", |r| {
        norm(r, true, |x| x[0].apply(&nn::LayerNorm::new(x[1].clone(), x[2].clone(), EPS)))
    }),
    ("rms_norm", |r| norm(r, false, |x| ops::rms_norm(&x[0], &x[1], EPS as f32))),
    ("rms_norm_slow", |r| norm(r, false, |x| ops::rms_norm_slow(&x[0], &x[1], EPS as f32))),
    ("RmsNorm", |r| norm(r, false, |x| x[0].apply(&nn::RmsNorm::new(x[1].clone(), EPS)))),
    ("GroupNorm", |r| {
        let ([batch, groups, each], length) = (r.sizes(3), r.among(2..=4));
        let channels = groups * each;
        let inputs =
            [&[batch, channels, length][..], &[channels], &[channels]].map(|dims| r.array(dims));
        case(
            inputs,
            format!("F.group_norm(x[0], {groups}, *x[1:], {EPS})"),
            move |x| {
                x[0].apply(&nn::GroupNorm::new(x[1].clone(), x[2].clone(), channels, groups, EPS)?)
            },
            move |x| {
                let normal = x[0]
                    .reshaped(&[batch, groups, each * length])
                    .along(2, |it| normalised(it, true));
                scaled(
                    &normal.reshaped(&x[0].dims),
                    &x[1].reshaped(&[channels, 1]),
                    &x[2].reshaped(&[channels, 1]),
                )
            },
        )
    }),
    ("BatchNorm apply_t", |r| {
        let ([batch, channels], length) = (r.sizes(3), r.among(2..=4));
        let inputs =
            [&[batch, channels, length][..], &[channels], &[channels]].map(|dims| r.array(dims));
        case(
            inputs,
            format!("F.batch_norm(x[0], None, None, *x[1:], True, eps={EPS})"),
            move |x| {
                let layer = nn::BatchNorm::new(
                    channels,
                    x[1].zeros_like()?,
                    x[1].ones_like()?,
                    x[1].clone(),
                    x[2].clone(),
                    EPS,
                )?;
                x[0].apply_t(&layer, true)
            },
            move |x| {
                let rows = x[0].permuted(&[1, 0, 2]).reshaped(&[channels, batch * length]);
                let normal =
                    rows.along(1, |it| normalised(it, true)).reshaped(&[channels, batch, length]);
                scaled(
                    &normal.permuted(&[1, 0, 2]),
                    &x[1].reshaped(&[channels, 1]),
                    &x[2].reshaped(&[channels, 1]),
                )
            },
        )
    }),
    ("PReLU", |r| {
        let [batch, channels, length] = r.sizes(3);
        case(
            [r.array(&[batch, channels, length]), r.array(&[channels])],
            "F.prelu(*x)",
            |x| x[0].apply(&nn::PReLU::new(x[1].clone(), false)),
            move |x| {
                x[0].zip(
                    &x[1].reshaped(&[channels, 1]),
                    |it, slope| if it > 0.0 { it } else { it * slope },
                )
            },
        )
    }),
    ("LSTM", |r| recurrent(r, 4)),
    ("GRU", |r| recurrent(r, 3)),
    ("nll", |r| of_labels(r, "nll_loss", loss::nll, <[f64]>::to_vec)),
    ("cross_entropy", |r| {
        of_labels(r, "cross_entropy", loss::cross_entropy, |it| {
            softmax(it).into_iter().map(f64::ln).collect()
        })
    }),
    ("mse", |r| of_targets(r, "F.mse_loss(*x)", loss::mse, |a, b| (a - b).powi(2))),
    ("huber", |r| {
        of_targets(
            r,
            "F.huber_loss(*x, delta=0.5)",
            |a, b| loss::huber(a, b, 0.5),
            |a, b| {
                let distance = (a - b).abs();
                distance.min(0.5) * (distance - distance.min(0.5) / 2.0)
            },
        )
    }),
    ("binary_cross_entropy_with_logit", |r| {
        of_targets(
            r,
            "F.binary_cross_entropy_with_logits(*x)",
            loss::binary_cross_entropy_with_logit,
            |score, target| -target * sigmoid(score).ln() - (1.0 - target) * sigmoid(-score).ln(),
        )
    }),
];
