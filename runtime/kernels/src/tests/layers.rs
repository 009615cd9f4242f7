//! The kernels other than convolution and pooling.

use super::{Case, Random, on_threads, rectify, rounds, wide};
use crate::{
    Activation, Backward, CrossEntropy, Dense, Embedding, Isa, LayerNorm, Mask, Normalisation,
    Rope, Softmax, Statistic, Update,
};

#[test]
fn dense_layers_of_random_shapes() {
    let mut random = Random(4);
    for round in 0..rounds(30) {
        let most =
            [[700, 20, 20], [20, 300, 150], [3, 3, 3], [8, 70, 700], [150, 70, 70], [9, 900, 9]]
                [round % 6];
        let [batch, inputs, outputs] = most.map(|most| random.within(1..=most));
        let shape = Dense { batch, inputs, outputs, relu: random.flag() };
        let case =
            Case::new(shape, &mut random, &[batch * inputs, outputs * inputs, outputs], |parts| {
                let unit = |example: &[f64], (weights, bias): (&[f64], &f64)| {
                    rectify(
                        example.iter().zip(weights).map(|(x, w)| x * w).sum::<f64>() + bias,
                        shape.relu,
                    )
                };
                let units = || parts[1].chunks(inputs).zip(&parts[2]);
                parts[0]
                    .chunks(inputs)
                    .flat_map(|example| units().map(move |it| unit(example, it)))
                    .collect()
            });
        let (input, weight, gradient) = (&case.inputs[0], &case.inputs[1], &case.gradient);
        case.check(|cpu| {
            let output = shape.forward(cpu, input, weight, Some(&case.inputs[2]));
            let found = shape.backward(
                cpu,
                Backward {
                    input,
                    weight,
                    output: &output,
                    gradient,
                    wants_input: true,
                    wants_weight: true,
                },
            );
            vec![output, found.input.unwrap(), found.weight, found.bias]
        });
    }
}

#[test]
fn batch_normalisation_of_random_shapes() {
    let (mut random, fixed) = (Random(5), Statistic { mean: 0.25, variance: 2.0 });
    for round in 0..rounds(30) {
        let (batch, channels) = (random.within(4..=20), random.within(1..=30));
        let area = random.within(1..=[1, 40, 300][round % 3]);
        let shape = Normalisation {
            batch,
            channels,
            area,
            epsilon: 0.01,
            measures: round % 4 > 0,
            relu: random.flag(),
        };
        let (length, has_shortcut) = (batch * channels * area, random.flag());
        let lengths = &[length, channels, channels, length][..3 + usize::from(has_shortcut)];
        let case = Case::new(shape, &mut random, lengths, |parts| {
            let mean_of = |channel: usize, term: &dyn Fn(f64) -> f64| {
                let planes = parts[0].chunks(area).skip(channel).step_by(channels);
                planes.flatten().map(|&x| term(x)).sum::<f64>() / (batch * area) as f64
            };
            let statistic = |channel| {
                let mean = mean_of(channel, &|x| x);
                if shape.measures {
                    (mean, mean_of(channel, &|x| (x - mean).powi(2)))
                } else {
                    (0.25, 2.0)
                }
            };
            let statistics: Vec<_> = (0..channels).map(statistic).collect();
            let element = |index: usize| {
                let channel = index / area % channels;
                let normal = (parts[0][index] - statistics[channel].0)
                    / (statistics[channel].1 + 0.01).sqrt();
                rectify(
                    normal * parts[1][channel]
                        + parts[2][channel]
                        + parts.get(3).map_or(0.0, |shortcut| shortcut[index]),
                    shape.relu,
                )
            };
            (0..length).map(element).collect()
        });
        let (input, weight, gradient) = (&case.inputs[0], &case.inputs[1], &case.gradient);
        case.check(|cpu| {
            let mut statistics = vec![fixed; channels];
            let output = shape.forward(
                cpu,
                input,
                (weight, &case.inputs[2]),
                case.inputs.get(3).map(Vec::as_slice),
                &mut statistics,
            );
            let kept = if has_shortcut { &output[..] } else { &[] };
            let given = Backward {
                input,
                weight,
                output: kept,
                gradient,
                wants_input: true,
                wants_weight: true,
            };
            let (found, shortcut) =
                shape.backward(cpu, given, (&case.inputs[2], &statistics), has_shortcut);
            [output, found.input.unwrap(), found.weight, found.bias]
                .into_iter()
                .chain(shortcut)
                .collect()
        });
    }
}

type Definition = fn(f64) -> f64;
const ACTIVATIONS: [(Activation, Definition); 6] = [
    (Activation::Relu, |x| x.max(0.0)),
    (Activation::LeakyRelu(0.25), |x| x.max(x / 4.0)),
    (Activation::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    (Activation::Tanh, f64::tanh),
    (Activation::Silu, |x| x / (1.0 + (-x).exp())),
    (Activation::Gelu, |x| {
        x / 2.0 * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x)).tanh())
    }),
];

#[test]
fn activations_of_random_lengths() {
    let mut random = Random(6);
    for (activation, definition) in ACTIVATIONS {
        for length in [random.within(1..=50), random.within(70_000..=90_000)] {
            let case = Case::new(activation, &mut random, &[length], |parts| {
                parts[0].iter().map(|x| definition(8.0 * x)).collect()
            });
            let input: Vec<f32> = case.inputs[0].iter().map(|x| 8.0 * x).collect();
            case.check(|cpu| {
                let output = activation.forward(cpu, &input);
                let gradient = activation.backward(
                    cpu,
                    if activation.keeps_output() { &output } else { &input },
                    &case.gradient,
                );
                vec![output, gradient.iter().map(|g| 8.0 * g).collect()]
            });
        }
    }
}

#[test]
fn activations_are_precise_at_extremes_and_pass_nan_on() {
    let input = [
        -1e30,
        -200.,
        -88.5,
        -20.,
        -0.31,
        -1e-6,
        0.,
        1e-20,
        0.29,
        0.31,
        20.,
        88.5,
        200.,
        1e30,
        f32::NAN,
    ];
    for cpu in Isa::available().into_iter().map(|isa| on_threads(isa, 1)) {
        for (activation, definition) in ACTIVATIONS {
            let mut output = activation.forward(cpu, &input);
            assert!(output.pop().unwrap().is_nan(), "{activation:?}");
            for (found, x) in wide(&output).into_iter().zip(wide(&input)) {
                let expected = definition(x);
                assert!(
                    (found - expected).abs() <= 1e-6 * expected.abs() + 1e-30,
                    "{activation:?}({x}) is not {found}"
                );
            }
        }
    }
}

#[test]
fn cross_entropy_of_random_shapes() {
    let mut random = Random(7);
    for round in 0..rounds(10) {
        let classes = random.within(1..=[12, 600][round % 2]);
        let labels: Vec<usize> =
            (0..random.within(1..=20)).map(|_| random.within(0..=classes - 1)).collect();
        let case = Case::new((classes, &labels), &mut random, &[labels.len() * classes], |parts| {
            let loss = |(row, &label): (&[f64], &usize)| {
                row.iter().map(|x| x.exp()).sum::<f64>().ln() - row[label]
            };
            vec![parts[0].chunks(classes).zip(&labels).map(loss).sum::<f64>() / labels.len() as f64]
        });
        case.check(|cpu| {
            let found = CrossEntropy::new(cpu, &case.inputs[0], labels.clone());
            vec![vec![found.loss], found.backward(cpu, &case.inputs[0], case.gradient[0])]
        });
    }
}

#[test]
fn softmax_of_random_shapes() {
    let mut random = Random(9);
    for round in 0..rounds(12) {
        let shape =
            Softmax { width: random.within(1..=[20, 600][round % 2]), is_log: random.flag() };
        let count = random.within(1..=90) * shape.width;
        let case = Case::new(shape, &mut random, &[count], |parts| {
            let row = |row: &[f64]| {
                let total = row.iter().map(|x| x.exp()).sum::<f64>().ln();
                Vec::from_iter(
                    row.iter().map(|x| if shape.is_log { x - total } else { (x - total).exp() }),
                )
            };
            parts[0].chunks(shape.width).flat_map(row).collect()
        });
        case.check(|cpu| {
            let output = shape.forward(cpu, &case.inputs[0]);
            let gradient = shape.backward(cpu, &output, &case.gradient);
            vec![output, gradient]
        });
    }
}

#[test]
fn softmax_of_extreme_scores() {
    let (shape, lowest) = (Softmax { width: 2, is_log: false }, f32::NEG_INFINITY);
    for isa in Isa::available() {
        let scores = [lowest, 1e30, f32::MIN, f32::MIN, -200.0, 0.0, f32::NAN, 0.0, lowest, lowest];
        let found = shape.forward(on_threads(isa, 1), &scores);
        assert_eq!(found[..6], [0.0, 1.0, 0.5, 0.5, 0.0, 1.0]);
        assert!(found[6..].iter().all(|it| it.is_nan()));
    }
}

#[test]
fn layer_normalisation_of_random_shapes() {
    let mut random = Random(10);
    for round in 0..rounds(12) {
        let shape = LayerNorm { epsilon: 0.01, removes_mean: random.flag() };
        let (width, rows) = (random.within(1..=[20, 400][round % 2]), random.within(1..=200));
        let case =
            Case::new((shape, rows, width), &mut random, &[rows * width, width, width], |parts| {
                let row = |row: &[f64]| {
                    let mean = if shape.removes_mean {
                        row.iter().sum::<f64>() / width as f64
                    } else {
                        0.0
                    };
                    let variance =
                        row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
                    let normal = |at: usize| (row[at] - mean) / (variance + 0.01).sqrt();
                    Vec::from_iter((0..width).map(|at| normal(at) * parts[1][at] + parts[2][at]))
                };
                parts[0].chunks(width).flat_map(row).collect()
            });
        let (input, weight, gradient) = (&case.inputs[0], &case.inputs[1], &case.gradient);
        case.check(|cpu| {
            let given = Backward {
                input,
                weight,
                output: &[],
                gradient,
                wants_input: true,
                wants_weight: true,
            };
            let found = shape.backward(cpu, given);
            let output = shape.forward(cpu, input, weight, Some(&case.inputs[2]));
            vec![output, found.input.unwrap(), found.weight, found.bias]
        });
    }
}

#[test]
fn embeddings_of_random_shapes() {
    let mut random = Random(11);
    for _ in 0..rounds(6) {
        let shape = Embedding { rows: random.within(1..=300), width: random.within(1..=300) };
        let ids =
            Vec::from_iter((0..random.within(1..=600)).map(|_| random.within(0..=shape.rows - 1)));
        let case = Case::new(shape, &mut random, &[shape.rows * shape.width], |parts| {
            ids.iter()
                .flat_map(|id| &parts[0][id * shape.width..][..shape.width])
                .copied()
                .collect()
        });
        case.check(|cpu| {
            vec![
                shape.forward(cpu, &case.inputs[0], &ids),
                shape.backward(cpu, &ids, &case.gradient),
            ]
        });
    }
}

#[test]
fn rotations_of_random_shapes() {
    let mut random = Random(12);
    for _ in 0..rounds(16) {
        let [batch, heads, time, half] = [4, 5, 70, 40].map(|most| random.within(1..=most));
        let (is_interleaved, is_time_first) = (random.flag(), random.flag());
        let shape = Rope { heads, time, size: 2 * half, is_interleaved, is_time_first };
        let tables = if random.flag() { batch } else { 1 };
        let [cos, sin] = [(); 2].map(|()| random.values(tables * time * half));
        let case = Case::new(shape, &mut random, &[batch * heads * time * 2 * half], |parts| {
            let mut output = parts[0].clone();
            for (index, row) in output.chunks_mut(2 * half).enumerate() {
                let (example, within) = (index / (heads * time), index % (heads * time));
                let position = if is_time_first { within / heads } else { within % time };
                for pair in 0..half {
                    let at = (example % tables * time + position) * half + pair;
                    let (cos, sin) = (f64::from(cos[at]), f64::from(sin[at]));
                    let (a, b) =
                        if is_interleaved { (2 * pair, 2 * pair + 1) } else { (pair, half + pair) };
                    (row[a], row[b]) = (row[a] * cos - row[b] * sin, row[a] * sin + row[b] * cos);
                }
            }
            output
        });
        case.check(|cpu| {
            let rotate = |values, sign| shape.apply(cpu, values, [&cos, &sin], sign);
            vec![rotate(&case.inputs[0], 1.0), rotate(&case.gradient, -1.0)]
        });
    }
}

#[test]
fn dropout_is_fair_and_the_same_everywhere() {
    let (mask, ones) = (Mask { key: 7, probability: 0.25 }, vec![1.0; 100_000]);
    let first = mask.apply(on_threads(Isa::Portable, 1), &ones);
    let other = Mask { key: 7 << 32, ..mask }.apply(on_threads(Isa::Portable, 1), &ones);
    let both_dropped = |a: &[f32], b: &[f32]| {
        a.iter().zip(b).filter(|(a, b)| **a + **b == 0.0).count() as f64 / 1e5
    };
    assert!((both_dropped(&first, &first) - 0.25).abs() < 0.005);
    assert!(first.iter().all(|&value| value == 0.0 || value == 1.0 / 0.75));
    for unrelated in [&other[..], &first[1..], &first[128..]] {
        assert!((both_dropped(&first, unrelated) - 0.0625).abs() < 0.003);
    }
    let scaled = |parts: &[Vec<f64>]| {
        parts[0].iter().zip(wide(&first)).map(|(x, factor)| x * factor).collect()
    };
    let case = Case::new(mask, &mut Random(8), &[ones.len()], scaled);
    case.check(|cpu| vec![mask.apply(cpu, &case.inputs[0]), mask.apply(cpu, &case.gradient)]);
}

/// `kale-nn` checks the formulas against candle's operations and against PyTorch.
#[test]
fn updates_are_the_same_everywhere() {
    let (rate, decay, epsilon) = (0.1, 0.01, 1e-6);
    for update in [
        Update::Plain { rate, decay },
        Update::Momentum { rate, decay, momentum: 0.9, nesterov: true },
        Update::Adam { rate, decay, shrink: 0.99, blend: (0.1, 0.01), spread_scale: 2.0, epsilon },
        Update::Adadelta { rate, decay, blend: 0.05, epsilon },
    ] {
        let (start, gradient) = (Random(9).values(40_003), Random(10).values(40_003));
        let after_two_steps = |cpu| {
            let (mut weight, mut first, mut second) =
                (start.clone(), vec![0.0; 40_003], vec![0.0; 40_003]);
            (0..2)
                .for_each(|_| update.apply(cpu, &mut weight, &gradient, [&mut first, &mut second]));
            (weight, first, second)
        };
        let expected = after_two_steps(on_threads(Isa::Portable, 1));
        assert!(
            expected.0.iter().zip(&start).filter(|(after, before)| after == before).count() < 10
        );
        assert!(
            Isa::available().into_iter().all(|isa| after_two_steps(on_threads(isa, 3)) == expected),
            "{update:?}"
        );
    }
}
