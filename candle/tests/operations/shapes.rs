//! Views, indexing, and writes in place.

use candle_core::{Result, Tensor};
use candle_nn::{kv_cache, ops};

use crate::array::{sum, with};
use crate::check::indexes;
use crate::{Array, Case, Operation, Random, case};

fn python(indexes: &Array) -> String {
    format!("index({:?}, {:?})", indexes.dims, indexes.values)
}

/// An operation that keeps the order of the elements.
fn reshaping(
    input: Array,
    dims: Vec<usize>,
    candle: impl Fn(&Tensor) -> Result<Tensor> + 'static,
) -> Case {
    case(
        [input],
        format!("x[0].reshape({dims:?})"),
        move |x| candle(&x[0]),
        move |x| x[0].reshaped(&dims),
    )
}

/// An operation that takes `places` along `dim`.
fn selecting(
    input: Array,
    dim: usize,
    places: impl IntoIterator<Item = usize>,
    candle: impl Fn(&Tensor) -> Result<Tensor> + 'static,
) -> Case {
    let places = Vec::from_iter(places);
    let torch = format!("x[0].index_select({dim}, torch.tensor({places:?}))");
    case([input], torch, move |x| candle(&x[0]), move |x| x[0].select(dim, places.clone()))
}

/// An operation that gives its first input, with the second at `start` along `dim`.
fn overwriting(r: &mut Random, candle: fn(&[Tensor], usize, usize) -> Result<Tensor>) -> Case {
    let (target, dim) = r.any();
    let start = r.below(target.dims[dim]);
    let end = r.among(start + 1..=target.dims[dim]);
    let source = r.array(&with(&target.dims, dim, end - start));
    let plain = move |x: &[Array]| {
        Array::of(&x[0].dims, |at| match (start..end).contains(&at[dim]) {
            true => x[1].at(&with(at, dim, at[dim] - start)),
            false => x[0].at(at),
        })
    };
    case(
        [target, source],
        format!("x[0].slice_scatter(x[1], {dim}, {start}, {end})"),
        move |x| candle(x, dim, start),
        plain,
    )
}

fn scattering(
    r: &mut Random,
    adds: bool,
    candle: fn(&[Tensor], &Tensor, usize) -> Result<Tensor>,
) -> Case {
    let (target, dim) = r.any();
    let size = target.dims[dim];
    // Which of several writes to one place counts is not defined on a GPU, nor is its gradient in PyTorch.
    let dims = with(&target.dims, dim, r.among(1..=if adds { 5 } else { size }));
    let (source, order) = (r.array(&dims), r.order(size));
    let distinct = Array::of(&dims, |at| order[at.iter().sum::<usize>() % size] as f64);
    let places = if adds { r.indexes(&dims, size) } else { distinct };
    let torch =
        format!("x[0].scatter{}({dim}, {}, x[1])", if adds { "_add" } else { "" }, python(&places));
    let same = places.clone();
    let plain = move |x: &[Array]| {
        Array::of(&x[0].dims, |at| {
            let sources = (0..dims[dim]).map(|it| with(at, dim, it));
            let hits = sources.filter(|it| places.at(it) as usize == at[dim]);
            hits.fold(x[0].at(at), |old, it| x[1].at(&it) + if adds { old } else { 0.0 })
        })
    };
    case([target, source], torch, move |x| candle(x, &indexes(&same, &x[0])?, dim), plain)
}

/// A cache of keys and values, `(1, heads, time, size)`, that is appended to twice. `candle` gives
/// the keys after each append, and the values after the second.
fn caching(r: &mut Random, candle: fn([&Tensor; 2]) -> Result<[Tensor; 3]>) -> Case {
    let [heads, first, second, size] = r.sizes(3);
    let inputs = [first, second].map(|time| r.array(&[1, heads, time, size]));
    let plain = |x: &[Array]| {
        let all = x[0].joined(&x[1], 2);
        x[0].joined(&all, 2).joined(&all.map(|it| -it), 2).map(f64::sin)
    };
    case(
        inputs,
        "torch.cat([x[0], x[0], x[1], -x[0], -x[1]], 2).sin()",
        move |x| Tensor::cat(&candle([&x[0], &x[1]])?, 2)?.sin(),
        plain,
    )
}

macro_rules! appended {
    ($cache:expr) => {
        |[first, second]| {
            let mut cache = $cache;
            let early = cache.append(first, &first.neg()?)?.0;
            let (keys, values) = cache.append(second, &second.neg()?)?;
            Ok([early, keys, values])
        }
    };
}

pub const ALL: &[Operation] = &[
    ("reshape", |r| {
        let input = r.any().0;
        let dims = Vec::from_iter(input.dims.iter().rev().copied());
        reshaping(input, dims.clone(), move |x| x.reshape(&dims[..]))
    }),
    ("flatten flatten_from flatten_to flatten_all", |r| {
        let dims = r.sizes::<5>(3);
        reshaping(r.array(&dims), vec![dims.iter().product()], |x| {
            x.flatten(1, 2)?.flatten_from(2)?.flatten_to(1)?.flatten_all()
        })
    }),
    ("squeeze unsqueeze", |r| {
        let (input, dim) = r.any();
        reshaping(input.clone(), [&input.dims[..], &[1]].concat(), move |x| {
            x.unsqueeze(x.rank())?.unsqueeze(dim)?.squeeze(dim)
        })
    }),
    ("permute", |r| {
        let input = r.any().0;
        let order = r.order(input.dims.len());
        let same = order.clone();
        case(
            [input],
            format!("x[0].permute({order:?})"),
            move |x| x[0].permute(&same[..]),
            move |x| x[0].permuted(&order),
        )
    }),
    ("t transpose", |r| {
        let dims = r.sizes::<3>(4);
        case(
            [r.array(&dims)],
            "x[0].permute(2, 0, 1)",
            |x| x[0].t()?.transpose(0, 1),
            |x| x[0].permuted(&[2, 0, 1]),
        )
    }),
    ("broadcast_as broadcast_left expand", |r| {
        let dims = r.sizes::<3>(4);
        let own = r.broadcastable(&dims);
        case(
            [r.array(&own)],
            format!("x[0].expand(2, *{dims:?})"),
            move |x| x[0].broadcast_as(&dims)?.expand(&dims)?.broadcast_left(2),
            move |x| Array::of(&[2, dims[0], dims[1], dims[2]], |at| x[0].at(at)),
        )
    }),
    ("meshgrid", |r| {
        let [rows, columns] = r.sizes(4);
        case(
            [r.array(&[rows]), r.array(&[columns])],
            "torch.outer(x[0], x[1])",
            |x| Tensor::meshgrid(x, false).and_then(|it| &it[0] * &it[1]),
            move |x| Array::of(&[rows, columns], |at| x[0].values[at[0]] * x[1].values[at[1]]),
        )
    }),
    ("narrow", |r| {
        let (input, dim) = r.any();
        let start = r.below(input.dims[dim]);
        let end = r.among(start + 1..=input.dims[dim]);
        selecting(input, dim, start..end, move |x| x.narrow(dim, start, end - start))
    }),
    ("get get_on_dim", |r| {
        let (input, dim) = r.any();
        let place = r.below(input.dims[dim]);
        selecting(input, dim, [place], move |x| {
            x.unsqueeze(0)?.get(0)?.get_on_dim(dim, place)?.unsqueeze(dim)
        })
    }),
    ("chunk", |r| {
        let (input, dim) = r.any();
        let size = input.dims[dim];
        selecting(input, dim, 0..size.div_ceil(2), move |x| Ok(x.chunk(2, dim)?.swap_remove(0)))
    }),
    ("flip", |r| {
        let (input, dim) = r.any();
        selecting(input.clone(), dim, (0..input.dims[dim]).rev(), move |x| x.flip(&[dim]))
    }),
    ("roll", |r| {
        let ((input, dim), shift) = (r.any(), r.below(9) as i32 - 4);
        let size = input.dims[dim] as i32;
        selecting(
            input,
            dim,
            (0..size).map(|at| (at - shift).rem_euclid(size) as usize),
            move |x| x.roll(shift, dim),
        )
    }),
    ("repeat", |r| {
        let (input, dim) = r.any();
        let size = input.dims[dim];
        selecting(input, dim, (0..3 * size).map(|at| at % size), move |x| {
            x.repeat(with(&vec![1; x.rank()], dim, 3))
        })
    }),
    ("pad_with_same", |r| {
        let ((input, dim), left, right) = (r.any(), r.below(3), r.below(3));
        let size = input.dims[dim];
        let places = (0..left + size + right).map(|at| at.saturating_sub(left).min(size - 1));
        selecting(input, dim, places, move |x| x.pad_with_same(dim, left, right))
    }),
    ("index_select", |r| {
        let (input, dim) = r.any();
        let places = r.indexes(&[5], input.dims[dim]);
        let all = Vec::from_iter(places.values.iter().map(|&it| it as usize));
        selecting(input, dim, all, move |x| x.index_select(&indexes(&places, x)?, dim))
    }),
    ("embedding Embedding", |r| {
        let [rows, size] = r.sizes(4);
        let places = r.indexes(&[6], rows);
        let (all, is_layer) =
            (Vec::from_iter(places.values.iter().map(|&it| it as usize)), r.flip());
        selecting(r.array(&[rows, size]), 0, all, move |x| match is_layer {
            true => indexes(&places, x)?.apply(&candle_nn::Embedding::new(x.clone(), size)),
            false => x.embedding(&indexes(&places, x)?),
        })
    }),
    ("pad_with_zeros", |r| {
        let ((input, dim), left, right) = (r.any(), r.below(3), r.below(3));
        case(
            [input],
            format!("F.pad(x[0].movedim({dim}, -1), ({left}, {right})).movedim(-1, {dim})"),
            move |x| x[0].pad_with_zeros(dim, left, right),
            move |x| x[0].along(dim, |it| [&vec![0.0; left], it, &vec![0.0; right]].concat()),
        )
    }),
    ("replication_pad2d", |r| {
        let dims = r.sizes::<4>(3);
        let pad = |it: &[f64]| [&it[..1], it, &it[it.len() - 1..]].concat();
        case(
            [r.array(&dims)],
            "F.pad(x[0], [1] * 4, 'replicate')",
            |x| ops::replication_pad2d(&x[0], 1),
            move |x| x[0].along(2, pad).along(3, pad),
        )
    }),
    ("pixel_shuffle", |r| {
        let [b, c, h, w] = r.sizes(3);
        case(
            [r.array(&[b, 4 * c, h, w])],
            "F.pixel_shuffle(x[0], 2)",
            |x| ops::pixel_shuffle(&x[0], 2),
            move |x| {
                Array::of(&[b, c, 2 * h, 2 * w], |at| {
                    x[0].at(&[at[0], 4 * at[1] + at[2] % 2 * 2 + at[3] % 2, at[2] / 2, at[3] / 2])
                })
            },
        )
    }),
    ("pixel_unshuffle", |r| {
        let [b, c, h, w] = r.sizes(3);
        case(
            [r.array(&[b, c, 2 * h, 2 * w])],
            "F.pixel_unshuffle(x[0], 2)",
            |x| ops::pixel_unshuffle(&x[0], 2),
            move |x| {
                Array::of(&[b, 4 * c, h, w], |at| {
                    x[0].at(&[at[0], at[1] / 4, 2 * at[2] + at[1] / 2 % 2, 2 * at[3] + at[1] % 2])
                })
            },
        )
    }),
    ("cat", |r| {
        let (first, dim) = r.any();
        let second = r.array(&with(&first.dims, dim, 2));
        case(
            [first, second],
            format!("torch.cat([x[0], x[1], x[0]], {dim})"),
            move |x| Tensor::cat(&[&x[0], &x[1], &x[0]], dim),
            move |x| x[0].joined(&x[1], dim).joined(&x[0], dim),
        )
    }),
    ("stack", |r| {
        let (first, dim) = r.any();
        let dims = [&first.dims[..dim], &[1], &first.dims[dim..]].concat();
        case(
            [r.array(&first.dims), first],
            format!("torch.stack(x, {dim})"),
            move |x| Tensor::stack(x, dim),
            move |x| x[0].reshaped(&dims).joined(&x[1].reshaped(&dims), dim),
        )
    }),
    ("sort_last_dim", |r| {
        let sorted = |it: &[f64]| {
            let mut lane = it.to_vec();
            lane.sort_by(f64::total_cmp);
            lane
        };
        case(
            [r.any().0],
            "x[0].sort()[0]",
            |x| Ok(x[0].contiguous()?.sort_last_dim(true)?.0),
            move |x| x[0].along(x[0].last(), sorted),
        )
    }),
    ("gather", |r| {
        let (input, dim) = r.any();
        let smaller = Vec::from_iter(input.dims.iter().map(|&size| r.among(1..=size)));
        let places = r.indexes(&with(&smaller, dim, 5), input.dims[dim]);
        let same = places.clone();
        case(
            [input],
            format!("x[0].gather({dim}, {})", python(&places)),
            move |x| x[0].gather(&indexes(&same, &x[0])?, dim),
            move |x| Array::of(&places.dims, |at| x[0].at(&with(at, dim, places.at(at) as usize))),
        )
    }),
    ("index_add", |r| {
        let (target, dim) = r.any();
        let (places, source) =
            (r.indexes(&[5], target.dims[dim]), r.array(&with(&target.dims, dim, 5)));
        let same = places.clone();
        case(
            [target, source],
            format!("x[0].index_add({dim}, {}, x[1])", python(&places)),
            move |x| x[0].index_add(&indexes(&same, &x[0])?, &x[1], dim),
            move |x| {
                Array::of(&x[0].dims, |at| {
                    x[0].at(at)
                        + sum(5, |it| {
                            f64::from(places.values[it] as usize == at[dim])
                                * x[1].at(&with(at, dim, it))
                        })
                })
            },
        )
    }),
    ("scatter", |r| scattering(r, false, |x, places, dim| x[0].scatter(places, &x[1], dim))),
    ("scatter_add", |r| scattering(r, true, |x, places, dim| x[0].scatter_add(places, &x[1], dim))),
    ("scatter_set", |r| {
        scattering(r, false, |x, places, dim| {
            let target = x[0].force_contiguous()?;
            target.scatter_set(places, &x[1], dim).map(|()| target)
        })
    }),
    ("scatter_add_set", |r| {
        scattering(r, true, |x, places, dim| {
            let target = x[0].force_contiguous()?;
            target.scatter_add_set(places, &x[1], dim).map(|()| target)
        })
    }),
    ("slice_scatter slice_scatter0", |r| {
        overwriting(r, |x, dim, start| x[0].slice_scatter(&x[1], dim, start))
    }),
    ("slice_assign", |r| {
        overwriting(r, |x, dim, start| {
            let mut ranges = Vec::from_iter(x[0].dims().iter().map(|&size| 0..size));
            ranges[dim] = start..start + x[1].dim(dim)?;
            x[0].slice_assign(&ranges, &x[1])
        })
    }),
    ("slice_set", |r| {
        overwriting(r, |x, dim, start| {
            let target = x[0].force_contiguous()?;
            // A view from before the write sees that write.
            let view = target.unsqueeze(0)?;
            target.slice_set(&x[1], dim, start).and_then(|()| view.squeeze(0))
        })
    }),
    ("const_set zero_set one_set", |r| {
        overwriting(r, |x, dim, start| {
            let target = x[0].force_contiguous()?;
            let (part, rest) = (
                target.narrow(dim, start, x[1].dim(dim)?)?,
                x[0].dim(dim)? - start - x[1].dim(dim)?,
            );
            part.one_set()?;
            part.zero_set()?;
            target + x[1].pad_with_zeros(dim, start, rest)?
        })
    }),
    ("Cache KvCache", |r| caching(r, appended!(kv_cache::KvCache::new(2, 4)))),
    ("RotatingCache RotatingKvCache", |r| {
        caching(r, appended!(kv_cache::RotatingKvCache::new(2, 7)))
    }),
    ("ConcatKvCache", |r| caching(r, appended!(kv_cache::ConcatKvCache::new(2)))),
    ("InterleavedKvCache", |r| {
        caching(r, |[first, second]| {
            let mut cache = kv_cache::InterleavedKvCache::new(first.dim(3)?);
            let mut append = |it: &Tensor| {
                cache.append(it, &it.neg()?)?.transpose(0, 1)?.unsqueeze(0)?.chunk(2, 3)
            };
            let (early, late) = (append(first)?, append(second)?);
            Ok([early[0].clone(), late[0].clone(), late[1].clone()])
        })
    }),
    ("ScatteredKvCache", |r| {
        caching(r, |[first, second]| {
            let mut builder =
                kv_cache::ScatteredCacheBuilder::new(1, 7, first.dtype(), first.device())?;
            let mut cache = builder.make_cache(first.dim(1)?, first.dim(3)?)?;
            let mut append = |it: &Tensor| {
                cache.append(it, &it.neg()?, &builder.indices_and_mask(it.dim(2)?, &[true])?)
            };
            let early = append(first)?.0.narrow(2, 0, first.dim(2)?)?;
            let ((keys, values), time) = (append(second)?, first.dim(2)? + second.dim(2)?);
            Ok([early, keys.narrow(2, 0, time)?, values.narrow(2, 0, time)?])
        })
    }),
];
