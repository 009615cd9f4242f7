use super::{Case, Random, on_threads, rounds};
use crate::{Attention, AttentionInputs, Isa, Mask, View};

fn strides(dims: [usize; 4]) -> [usize; 4] {
    std::array::from_fn(|axis| dims[axis + 1..].iter().product())
}

#[test]
fn attention_of_random_shapes() {
    let mut random = Random(13);
    for round in 0..rounds(30) {
        let [batch, key_heads, group] = [2, 2, 2].map(|most| random.within(1..=most));
        let (queries, keys) = random.pair(1..=[5, 40, 150][round % 3]);
        let (size, value_size) = random.pair(1..=[70, 20, 6][round % 3]);
        let (heads, causal, scale) = (key_heads * group, random.flag(), 0.4);
        let dropout = random.flag().then_some(Mask { key: random.next() << 20, probability: 0.25 });
        let shape = Attention {
            batch,
            heads,
            key_heads,
            queries,
            keys,
            size,
            value_size,
            scale,
            causal,
            dropout,
        };
        let dims = [
            [batch, queries, heads, size],
            [batch, keys, key_heads, size],
            [batch, keys, key_heads, value_size],
            [batch, queries, heads, value_size],
        ];
        let [layout @ .., output_layout] = dims.map(strides);
        let mut bias_strides = strides([batch, heads, queries, keys]);
        bias_strides[..3].iter_mut().for_each(|stride| *stride *= random.within(0..=1));
        let count = batch * heads * queries * keys;
        let hide = |bias: f32| if bias < -0.5 { f32::NEG_INFINITY } else { bias };
        let bias =
            random.flag().then(|| Vec::from_iter(random.values(count).into_iter().map(hide)));
        let ones = vec![1.0; count];
        let factors =
            dropout.map_or(ones.clone(), |it| it.apply(on_threads(Isa::Portable, 1), &ones));

        let lengths = [0, 1, 2].map(|index| dims[index].iter().product());
        let case = Case::new((shape, bias.is_some()), &mut random, &lengths, |parts| {
            let mut output = Vec::new();
            for index in 0..batch * queries * heads {
                let (example, query, head) =
                    (index / heads / queries, index / heads % queries, index % heads);
                let of_key = |key: usize| (example * keys + key) * key_heads + head / group;
                let power = |key: usize| {
                    let pairs = parts[0][index * size..][..size]
                        .iter()
                        .zip(&parts[1][of_key(key) * size..]);
                    let at = [example, head, query, key]
                        .into_iter()
                        .zip(bias_strides)
                        .map(|(a, b)| a * b);
                    let bias = bias.as_ref().map_or(0.0, |bias| f64::from(bias[at.sum::<usize>()]));
                    let score = pairs.map(|(a, b)| a * b).sum::<f64>() * f64::from(scale) + bias;
                    if causal && key + queries > query + keys { 0.0 } else { score.exp() }
                };
                let powers = Vec::from_iter((0..keys).map(power));
                let total = powers.iter().sum::<f64>().max(1e-300);
                let factors = &factors[((example * heads + head) * queries + query) * keys..];
                output.extend((0..value_size).map(|at| {
                    let term = |key: usize| {
                        powers[key]
                            * f64::from(factors[key])
                            * parts[2][of_key(key) * value_size + at]
                    };
                    (0..keys).map(term).sum::<f64>() / total
                }));
            }
            output
        });
        let inputs = AttentionInputs {
            queries_keys_values: [0, 1, 2]
                .map(|at| View { values: &case.inputs[at], strides: &layout[at] }),
            bias: bias.as_ref().map(|values| View { values, strides: &bias_strides }),
        };
        case.check(|cpu| {
            let gradient = View { values: &case.gradient, strides: &output_layout };
            [shape.forward(cpu, inputs)]
                .into_iter()
                .chain(shape.backward(cpu, inputs, gradient))
                .collect()
        });
    }
}
