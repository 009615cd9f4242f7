//! Convolution and pooling.

use super::{Case, Random, on_threads, rectify, rounds};
use crate::{Backward, Convolution, Depthwise, Isa, Pooling, Window};

fn convolve(shape: Convolution, input: &[f64], weight: &[f64], bias: &[f64]) -> Vec<f64> {
    let Convolution { channels, input: (height, width), kernel, stride, padding, dilation, .. } =
        shape;
    let (rows, columns) = shape.convolved().unwrap();
    let mut output = Vec::new();
    for image in input.chunks(channels * height * width) {
        for (filter, bias) in weight.chunks(channels * kernel.0 * kernel.1).zip(bias) {
            for pixel in 0..rows * columns {
                let mut sum = *bias;
                for tap in 0..kernel.0 * kernel.1 {
                    let y = (pixel / columns * stride + tap / kernel.1 * dilation)
                        .wrapping_sub(padding);
                    let x = (pixel % columns * stride + tap % kernel.1 * dilation)
                        .wrapping_sub(padding);
                    for channel in (0..channels).filter(|_| y < height && x < width) {
                        sum += image[(channel * height + y) * width + x]
                            * filter[channel * kernel.0 * kernel.1 + tap];
                    }
                }
                output.push(rectify(sum, shape.relu));
            }
        }
    }
    output
}

fn pool(input: &[f64], size: (usize, usize), window: Window, averages: bool) -> Vec<f64> {
    let (Window { kernel, stride, padding }, (rows, columns)) =
        (window, window.output(size).unwrap());
    let mut output = Vec::new();
    for plane in input.chunks(size.0 * size.1) {
        for pixel in 0..rows * columns {
            let values = (0..kernel.0 * kernel.1).filter_map(|tap| {
                let y = (pixel / columns * stride.0 + tap / kernel.1).wrapping_sub(padding.0);
                let x = (pixel % columns * stride.1 + tap % kernel.1).wrapping_sub(padding.1);
                (y < size.0 && x < size.1).then(|| plane[y * size.1 + x])
            });
            output.push(match averages {
                true => values.sum::<f64>() / (kernel.0 * kernel.1) as f64,
                false => values.fold(f64::NEG_INFINITY, f64::max),
            });
        }
    }
    output
}

fn random_window(random: &mut Random) -> Window {
    Window { kernel: random.pair(1..=3), stride: random.pair(1..=3), padding: (0, 0) }
}

fn check_convolution(shape: Convolution, random: &mut Random) {
    let Convolution { batch, channels, filters, input, kernel, .. } = shape;
    let lengths =
        [batch * channels * input.0 * input.1, filters * channels * kernel.0 * kernel.1, filters];
    let case = Case::new(shape, random, &lengths, |parts| {
        let convolved = convolve(shape, &parts[0], &parts[1], &parts[2]);
        match shape.pool {
            Some(window) => pool(&convolved, shape.convolved().unwrap(), window, false),
            None => convolved,
        }
    });
    let (input, weight, gradient) = (&case.inputs[0], &case.inputs[1], &case.gradient);
    let choices: [fn(usize, usize) -> bool; 3] =
        [|_, _| false, |_, _| true, |_, sparse| sparse % 16 < 8];
    for skips_zeros in choices {
        case.check(|cpu| {
            let (output, winners) = shape.forward(cpu, input, weight, Some(&case.inputs[2]));
            let given = Backward {
                input,
                weight,
                output: &output,
                gradient,
                wants_input: true,
                wants_weight: true,
            };
            let found = shape.backward_by(cpu, given, winners.as_deref(), skips_zeros);
            vec![output, found.input.unwrap(), found.weight, found.bias]
        });
    }
}

#[test]
fn depthwise_convolutions_of_random_shapes() {
    let mut random = Random(17);
    for round in 0..rounds(60) {
        let [batch, groups, filters, stride, dilation] =
            [4, 20, 2, 3, 2].map(|most| random.within(1..=most));
        let (input, kernel) = (random.pair(1..=[8, 30][round % 2]), random.pair(1..=5));
        let padding = random.within(0..=3);
        let shape = Convolution {
            batch,
            channels: 1,
            filters,
            input,
            kernel,
            stride,
            padding,
            dilation,
            relu: false,
            pool: None,
        };
        if shape.convolved().is_none() {
            continue;
        }
        let (area, weights) = (input.0 * input.1, filters * kernel.0 * kernel.1);
        let lengths = [batch * groups * area, groups * weights, groups * filters];
        let case = Case::new((shape, groups), &mut random, &lengths, |parts| {
            let own = parts[1].chunks(weights).zip(parts[2].chunks(filters)).cycle();
            parts[0]
                .chunks(area)
                .zip(own)
                .flat_map(|(plane, own)| convolve(shape, plane, own.0, own.1))
                .collect()
        });
        let (input, weight, gradient) = (&case.inputs[0], &case.inputs[1], &case.gradient);
        case.check(|cpu| {
            let plan = Depthwise::new(shape, groups);
            let given = Backward {
                input,
                weight,
                output: &[],
                gradient,
                wants_input: true,
                wants_weight: true,
            };
            let found = plan.backward(cpu, given);
            vec![
                plan.forward(cpu, input, weight, Some(&case.inputs[2])),
                found.input.unwrap(),
                found.weight,
                found.bias,
            ]
        });
    }
}

#[test]
fn convolutions_of_random_shapes() {
    let mut random = Random(1);
    let mut checked = 0;
    while checked < rounds(60) {
        let (most_channels, most_filters) = [(3, 70), (40, 20), (20, 140), (6, 6)][checked % 4];
        let mut shape = Convolution {
            batch: random.within(1..=5),
            channels: random.within(1..=most_channels),
            filters: random.within(1..=most_filters),
            input: random.pair(1..=if checked % 4 == 3 { 30 } else { 10 }),
            kernel: if checked % 3 == 0 { (3, 3) } else { random.pair(1..=5) },
            stride: random.within(0..=3).max(1),
            padding: random.within(0..=2),
            dilation: random.within(0..=2).max(1),
            relu: random.flag(),
            pool: random.flag().then(|| random_window(&mut random)),
        };
        // Shapes that use Winograd's method.
        if checked % 5 < 2 {
            (shape.stride, shape.dilation, shape.kernel.1) = (1, 1, 3 + checked % 5 * 2);
            shape.channels += 7;
        }
        if shape
            .convolved()
            .is_some_and(|size| shape.pool.is_none_or(|window| window.output(size).is_some()))
        {
            check_convolution(shape, &mut random);
            checked += 1;
        }
    }
}

#[test]
fn convolutions_of_large_batches_and_whole_vectors() {
    let halve = Some(Window { kernel: (2, 2), stride: (2, 2), padding: (0, 0) });
    for (batch, channels, filters, side, padding, pool) in [
        (37, 2, 5, 17, 1, None),
        (3, 32, 64, 13, 0, halve),
        (70, 16, 16, 3, 0, None),
        (3, 16, 32, 16, 1, None),
    ] {
        let (input, kernel, stride, dilation) = ((side, side), (3, 3), 1, 1);
        let shape = Convolution {
            batch,
            channels,
            filters,
            input,
            kernel,
            stride,
            padding,
            dilation,
            relu: true,
            pool,
        };
        check_convolution(shape, &mut Random(2));
    }
}

#[test]
fn pooling_of_random_shapes() {
    let mut random = Random(3);
    for _ in 0..rounds(60) {
        let (mut window, averages) = (random_window(&mut random), random.flag());
        if !averages {
            window.padding =
                (random.within(0..=window.kernel.0 - 1), random.within(0..=window.kernel.1 - 1));
        }
        let shape =
            Pooling { planes: random.within(1..=100), size: random.pair(3..=24), window, averages };
        let length = shape.planes * shape.size.0 * shape.size.1;
        let case = Case::new(shape, &mut random, &[length], |parts| {
            pool(&parts[0], shape.size, window, averages)
        });
        case.check(|cpu| {
            let (output, winners) = shape.forward(cpu, &case.inputs[0]);
            vec![output, shape.backward(cpu, &case.gradient, winners.as_deref())]
        });
    }
}

#[test]
fn the_first_of_equal_maxima_wins_and_so_does_nan() {
    let window = Window { kernel: (2, 2), stride: (2, 2), padding: (0, 0) };
    let shape = Pooling { planes: 3, size: (2, 2), window, averages: false };
    for cpu in Isa::available().into_iter().map(|isa| on_threads(isa, 1)) {
        let (output, winners) =
            shape.forward(cpu, &[0., 0., 0., 0., 1., 5., 5., 2., 1., f32::NAN, 3., 4.]);
        assert!(output[..2] == [0., 5.] && output[2].is_nan());
        let gradient = shape.backward(cpu, &[1., 2., 3.], winners.as_deref());
        assert_eq!(gradient, [1., 0., 0., 0., 0., 2., 0., 0., 0., 3., 0., 0.]);
    }
}
