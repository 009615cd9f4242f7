//! Convolutions, pooling, upsampling and `unfold`.

use candle_core::{Result, Tensor};
use candle_nn as nn;

use crate::array::{largest, mean, sum, with};
use crate::{Array, Case, Operation, Random, case};

#[derive(Clone, Copy)]
struct Convolution {
    padding: usize,
    /// Only a transposed one has this.
    output_padding: Option<usize>,
    stride: usize,
    dilation: usize,
    groups: usize,
}

impl Convolution {
    /// The inputs are the images, the kernel and the bias.
    fn plain(self, x: &[Array]) -> Array {
        let Convolution { padding, output_padding, stride, dilation, groups } = self;
        let (images, kernel, channels) = (&x[0], &x[1], x[2].dims[0]);
        let sizes = images.dims.iter().zip(&kernel.dims).skip(2).map(|(&size, &taps)| {
            let reach = dilation * (taps - 1) + 1;
            match output_padding {
                None => (size + 2 * padding - reach) / stride + 1,
                Some(more) => (size - 1) * stride + reach + more - 2 * padding,
            }
        });
        // The place in the image that a place of the output reads through a tap.
        let source = |place: usize, tap: usize| match output_padding {
            None => (place * stride + tap * dilation).checked_sub(padding),
            Some(_) => (place + padding)
                .checked_sub(tap * dilation)
                .filter(|it| it % stride == 0)
                .map(|it| it / stride),
        };
        let (inputs, outputs) = (images.dims[1] / groups, channels / groups);
        Array::of(&Vec::from_iter([images.dims[0], channels].into_iter().chain(sizes)), |at| {
            let terms = Array::of(&[&[inputs], &kernel.dims[2..]].concat(), |tap| {
                let channel = at[1] / outputs * inputs + tap[0];
                let places = (2..at.len())
                    .map(|dim| source(at[dim], tap[dim - 1]).filter(|&it| it < images.dims[dim]));
                let Some(places) = places.collect::<Option<Vec<_>>>() else { return 0.0 };
                let pair = if output_padding.is_none() {
                    [at[1], tap[0]]
                } else {
                    [channel, at[1] % outputs]
                };
                images.at(&[&[at[0], channel], &places[..]].concat())
                    * kernel.at(&[&pair, &tap[1..]].concat())
            });
            x[2].values[at[1]] + sum(terms.values.len(), |it| terms.values[it])
        })
    }

    fn candle(self, x: &[Tensor]) -> Result<Tensor> {
        let Convolution { padding, output_padding, stride, dilation, groups } = self;
        let (kernel, bias, cudnn_fwd_algo) = (x[1].clone(), Some(x[2].clone()), None);
        match (x[0].rank(), output_padding) {
            (3, None) => x[0].apply(&nn::Conv1d::new(
                kernel,
                bias,
                nn::Conv1dConfig { padding, stride, dilation, groups, cudnn_fwd_algo },
            )),
            (_, None) => x[0].apply(&nn::Conv2d::new(
                kernel,
                bias,
                nn::Conv2dConfig { padding, stride, dilation, groups, cudnn_fwd_algo },
            )),
            (3, Some(output_padding)) => x[0].apply(&nn::ConvTranspose1d::new(
                kernel,
                bias,
                nn::ConvTranspose1dConfig { padding, output_padding, stride, dilation, groups },
            )),
            (_, Some(output_padding)) => x[0].apply(&nn::ConvTranspose2d::new(
                kernel,
                bias,
                nn::ConvTranspose2dConfig { padding, output_padding, stride, dilation },
            )),
        }
    }
}

fn convolution(r: &mut Random, rank: usize, is_transposed: bool) -> Case {
    let ([batch, inputs, outputs, dilation], stride, padding) =
        (r.sizes(2), r.among(1..=3), r.below(3));
    let groups = if is_transposed && rank == 2 { 1 } else { r.among(1..=2) };
    let output_padding = is_transposed.then(|| r.below(stride.max(dilation)));
    let taps = &r.sizes::<2>(3)[..rank];
    let least = |taps: usize| match is_transposed {
        false => (dilation * (taps - 1) + 1).saturating_sub(2 * padding).max(1),
        true => (2 * padding).saturating_sub(dilation * (taps - 1)).div_ceil(stride) + 1,
    };
    let sizes = Vec::from_iter(taps.iter().map(|&taps| least(taps) + r.below(4)));
    let pair = if is_transposed { [inputs * groups, outputs] } else { [outputs * groups, inputs] };
    let shapes = [
        [&[batch, inputs * groups], &sizes[..]].concat(),
        [&pair, taps].concat(),
        vec![outputs * groups],
    ];
    let options =
        format!("*x, stride={stride}, padding={padding}, dilation={dilation}, groups={groups}");
    let torch = match output_padding {
        None => format!("F.conv{rank}d({options})"),
        Some(more) => format!("F.conv_transpose{rank}d({options}, output_padding={more})"),
    };
    let it = Convolution { padding, output_padding, stride, dilation, groups };
    case(shapes.map(|dims| r.array(&dims)), torch, move |x| it.candle(x), move |x| it.plain(x))
}

fn pooling(r: &mut Random, is_max: bool) -> Case {
    let ([batch, channels], size, has_stride) = (r.sizes(2), r.sizes::<2>(3), r.flip());
    let stride = if has_stride { r.sizes(3) } else { size };
    let dims = [batch, channels, size[0] + r.below(5), size[1] + r.below(5)];
    let (name, reduce): (_, fn(&[f64]) -> f64) =
        if is_max { ("max", largest) } else { ("avg", mean) };
    let pool = move |axis: usize| {
        move |it: &[f64]| it.windows(size[axis]).step_by(stride[axis]).map(reduce).collect()
    };
    let (window, steps) = ((size[0], size[1]), (stride[0], stride[1]));
    let candle = move |x: &[Tensor]| match (is_max, has_stride) {
        (true, true) => x[0].max_pool2d_with_stride(window, steps),
        (true, false) => x[0].max_pool2d(window),
        (false, true) => x[0].avg_pool2d_with_stride(window, steps),
        (false, false) => x[0].avg_pool2d(window),
    };
    case(
        [r.array(&dims)],
        format!("F.{name}_pool2d(x[0], {size:?}, {stride:?})"),
        candle,
        move |x| x[0].along(2, pool(0)).along(3, pool(1)),
    )
}

fn nearest(input: &Array, dim: usize, count: usize) -> Array {
    input.select(dim, (0..count).map(|at| at * input.dims[dim] / count))
}

/// `ratio` is the input's length for each place of the output.
fn linear(lane: &[f64], count: usize, ratio: f64, aligns: bool) -> Vec<f64> {
    let last = lane.len() - 1;
    let value = |at: usize| {
        let place = match aligns {
            true => (at * last) as f64 / (count - 1).max(1) as f64,
            false => ((at as f64 + 0.5) * ratio - 0.5).max(0.0),
        };
        let [below, above] = [0, 1].map(|offset| lane[(place as usize + offset).min(last)]);
        below + (above - below) * place.fract()
    };
    if count == lane.len() { lane.into() } else { (0..count).map(value).collect() }
}

fn bilinear(r: &mut Random, by_scale: bool) -> Case {
    let ([batch, channels], aligns) = (r.sizes(2), r.flip());
    let sizes = [r.among(2..=5), r.among(2..=5)];
    let scales = [0, 1].map(|_| r.pick(&[0.5, 1.0, 1.1, 1.5, 2.0, 2.7]));
    let counts = [0, 1].map(|axis| (sizes[axis] as f64 * scales[axis]) as usize);
    let resize = move |axis: usize| {
        let ratio =
            if by_scale { 1.0 / scales[axis] } else { sizes[axis] as f64 / counts[axis] as f64 };
        move |lane: &[f64]| linear(lane, counts[axis], ratio, aligns)
    };
    let target =
        if by_scale { format!("scale_factor={scales:?}") } else { format!("size={counts:?}") };
    let candle = move |x: &[Tensor]| match by_scale {
        true => x[0].upsample_bilinear2d_with_scale(scales[0], scales[1], aligns),
        false => x[0].upsample_bilinear2d(counts[0], counts[1], aligns),
    };
    let torch = format!(
        "F.interpolate(x[0], {target}, mode='bilinear', align_corners=bool({}))",
        u8::from(aligns)
    );
    case([r.array(&[batch, channels, sizes[0], sizes[1]])], torch, candle, move |x| {
        x[0].along(2, resize(0)).along(3, resize(1))
    })
}

pub const ALL: &[Operation] = &[
    ("Conv1d conv1d conv1d_with_algo", |r| convolution(r, 1, false)),
    ("Conv2d conv2d conv2d_with_algo", |r| convolution(r, 2, false)),
    ("ConvTranspose1d conv_transpose1d", |r| convolution(r, 1, true)),
    ("ConvTranspose2d conv_transpose2d", |r| convolution(r, 2, true)),
    ("max_pool2d max_pool2d_with_stride", |r| pooling(r, true)),
    ("avg_pool2d avg_pool2d_with_stride", |r| pooling(r, false)),
    ("upsample_nearest1d interpolate1d", |r| {
        let (dims, count) = (r.sizes::<3>(4), r.among(1..=9));
        case(
            [r.array(&dims)],
            format!("F.interpolate(x[0], {count})"),
            move |x| x[0].upsample_nearest1d(count),
            move |x| nearest(&x[0], 2, count),
        )
    }),
    ("upsample_nearest2d interpolate2d", |r| {
        let (dims, [height, width]) = (r.sizes::<4>(3), r.sizes(8));
        case(
            [r.array(&dims)],
            format!("F.interpolate(x[0], ({height}, {width}))"),
            move |x| x[0].upsample_nearest2d(height, width),
            move |x| nearest(&nearest(&x[0], 2, height), 3, width),
        )
    }),
    ("upsample_bilinear2d", |r| bilinear(r, false)),
    ("upsample_bilinear2d_with_scale", |r| bilinear(r, true)),
    ("unfold", |r| {
        let ((input, dim), step) = (r.any(), r.among(1..=3));
        let size = r.among(1..=input.dims[dim]);
        let dims =
            [&with(&input.dims, dim, (input.dims[dim] - size) / step + 1)[..], &[size]].concat();
        case(
            [input],
            format!("x[0].unfold({dim}, {size}, {step})"),
            move |x| x[0].unfold(dim, size, step),
            move |x| {
                Array::of(&dims, |at| {
                    x[0].at(&with(&at[..at.len() - 1], dim, at[dim] * step + at[at.len() - 1]))
                })
            },
        )
    }),
];
