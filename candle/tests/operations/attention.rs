//! Rotary embeddings, and each form of attention.

use candle_core::{DType, Result, Tensor};
use candle_nn::attention::{self, AttnMask};
use candle_nn::{ops, rotary_emb};

use crate::array::{softmax, with};
use crate::{Array, Case, Operation, Random, case};

const SCALE: f32 = 0.75;

type Rope = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;

/// Only the fused forms take a table for each example.
fn rope(r: &mut Random, is_interleaved: bool, is_fused: bool, candle: Rope) -> Case {
    let [batch, heads, time, pairs] = r.sizes(3);
    let table = &[batch, time + r.below(3), pairs][usize::from(!is_fused || r.flip())..];
    let inputs = [&[batch, heads, time, 2 * pairs], table, table].map(|dims| r.array(dims));
    let plain = move |x: &[Array]| {
        Array::of(&x[0].dims, |at| {
            let (pair, member) = if is_interleaved {
                (at[3] / 2, at[3] % 2)
            } else {
                (at[3] % pairs, at[3] / pairs)
            };
            let place =
                |member| if is_interleaved { 2 * pair + member } else { member * pairs + pair };
            let [first, second] = [0, 1].map(|member| x[0].at(&with(at, 3, place(member))));
            let [cos, sin] = [1, 2].map(|table| x[table].at(&[at[0], at[2], pair]));
            [first * cos - second * sin, first * sin + second * cos][member]
        })
    };
    case(
        inputs,
        format!("rope(*x, {})", u8::from(is_interleaved)),
        move |x| candle(&x[0], &x[1], &x[2]),
        plain,
    )
}

/// The inputs are `(batch, heads, time, size)`, and a fourth is a mask of numbers.
#[derive(Clone, Copy)]
struct Attention {
    batch: usize,
    heads: usize,
    queries: usize,
    keys: usize,
    is_causal: bool,
    has_mask: bool,
    has_alibi: bool,
    /// How many earlier keys a causal query sees.
    window: Option<usize>,
    cap: Option<f32>,
}

impl Attention {
    fn random(r: &mut Random) -> Attention {
        let ([batch, queries], heads, is_causal) = (r.sizes(3), r.pick(&[2, 4]), r.flip());
        let (keys, cap) = (queries + r.below(3), r.pick(&[None, Some(1.5)]));
        let (has_mask, has_alibi) = (!is_causal && r.flip(), is_causal && r.flip());
        Attention { batch, heads, queries, keys, is_causal, has_mask, has_alibi, window: None, cap }
    }

    fn slopes(self) -> Vec<f32> {
        (1..=self.heads).map(|head| (-8.0 * head as f32 / self.heads as f32).exp2()).collect()
    }

    fn case(self, r: &mut Random, candle: fn(Attention, &[Tensor]) -> Result<Tensor>) -> Case {
        let Attention { batch, heads, queries, keys, cap, .. } = self;
        let (shared, size) = (r.pick(&[1, 2, heads]), r.among(1..=4));
        let shapes = [
            [batch, heads, queries, size],
            [batch, shared, keys, size],
            [batch, shared, keys, size],
        ];
        let mut inputs = shapes.map(|dims| r.array(&dims)).to_vec();
        inputs.extend(self.has_mask.then(|| r.array(&[queries, keys])));
        let bias = Array::of(&[heads, queries, keys], |at| {
            match (at[1] + keys - queries).checked_sub(at[2]) {
                _ if !self.is_causal => 0.0,
                Some(behind) if self.window.is_none_or(|most| behind <= most) => {
                    -f64::from(self.has_alibi) * f64::from(self.slopes()[at[0]]) * behind as f64
                }
                _ => -1e9,
            }
        });
        let torch = format!(
            "attend(x, {SCALE}, {}, load({:?}, {:?}) + sum(x[3:]))",
            cap.unwrap_or(0.0),
            bias.dims,
            bias.values
        );
        case(
            inputs,
            torch,
            move |x| candle(self, x),
            move |x| {
                let [keys, values] =
                    [1, 2].map(|it| x[it].select(1, (0..heads).map(|head| head * shared / heads)));
                let scores =
                    x[0].matmul(&keys.permuted(&[0, 1, 3, 2])).map(|it| it * f64::from(SCALE));
                let scores =
                    scores.map(|it| cap.map(f64::from).map_or(it, |cap| (it / cap).tanh() * cap));
                let scores = [&bias]
                    .into_iter()
                    .chain(x.get(3))
                    .fold(scores, |all, it| all.zip(it, |a, b| a + b));
                scores.along(3, softmax).matmul(&values)
            },
        )
    }

    fn flash(self, x: &[Tensor]) -> Result<Tensor> {
        let [queries, keys, values] = [0, 1, 2].map(|it| x[it].transpose(1, 2));
        let mask = match x.get(3) {
            Some(mask) => AttnMask::Mask(mask.clone()),
            None if self.is_causal => AttnMask::causal_with_offset(self.keys - self.queries),
            None => AttnMask::None,
        };
        attention::flash_attn::<f32>(
            &queries?,
            &keys?,
            &values?,
            SCALE,
            mask,
            self.has_alibi.then_some(8.0),
            self.cap,
        )
    }

    fn packed(self, x: &[Tensor], is_fused: bool) -> Result<Tensor> {
        let device = x[0].device();
        let [queries, keys, values] =
            [0, 1, 2].map(|it| x[it].transpose(1, 2)?.flatten_to(1)?.contiguous());
        let [own, theirs] = [self.queries, self.keys]
            .map(|it| Tensor::full(it as u32, self.batch, device)?.contiguous());
        let slopes = self.has_alibi.then(|| Tensor::new(self.slopes(), device)).transpose()?;
        let function = if is_fused {
            attention::flash_attn_varlen_cpu
        } else {
            attention::flash_attn_varlen_unfused
        };
        let output = function(
            &queries?,
            &keys?,
            &values?,
            slopes.as_ref(),
            &own?,
            &theirs?,
            self.queries,
            self.keys,
            SCALE,
            self.is_causal,
            self.window,
            None,
        )?;
        output.reshape((self.batch, self.queries, self.heads, ()))?.transpose(1, 2)
    }
}

fn on_the_cpu_in_f32(case: Case) -> Case {
    Case { has_f64: false, runs_on_gpu: false, ..case }
}

fn packed(r: &mut Random, candle: fn(Attention, &[Tensor]) -> Result<Tensor>) -> Case {
    let any = Attention::random(r);
    let window = r.pick(&[None, Some(0), Some(1)]).filter(|_| any.is_causal);
    on_the_cpu_in_f32(Attention { window, has_mask: false, cap: None, ..any }.case(r, candle))
}

pub const ALL: &[Operation] = &[
    ("rope", |r| rope(r, false, true, rotary_emb::rope)),
    ("rope_i", |r| rope(r, true, true, rotary_emb::rope_i)),
    ("rope_slow", |r| rope(r, false, false, rotary_emb::rope_slow)),
    ("rope_i_slow", |r| rope(r, true, false, rotary_emb::rope_i_slow)),
    ("rope_thd", |r| {
        rope(r, false, true, |x, cos, sin| {
            rotary_emb::rope_thd(&x.transpose(1, 2)?, cos, sin)?.transpose(1, 2)
        })
    }),
    ("sdpa", |r| {
        Attention { has_alibi: false, ..Attention::random(r) }.case(r, |it, x| {
            ops::sdpa(&x[0], &x[1], &x[2], x.get(3), it.is_causal, SCALE, it.cap.unwrap_or(1.0))
        })
    }),
    ("flash_attn run_flash_attn_cpu run_causal_attn_cpu", |r| {
        on_the_cpu_in_f32(Attention { batch: 1, ..Attention::random(r) }.case(r, Attention::flash))
    }),
    ("flash_attn", |r| {
        let batched = Attention { has_mask: false, cap: None, ..Attention::random(r) };
        on_the_cpu_in_f32(batched.case(r, |it, x| it.flash(x)?.to_dtype(DType::F32)))
    }),
    ("flash_attn_varlen_cpu", |r| packed(r, |it, x| it.packed(x, true))),
    ("flash_attn_varlen_unfused", |r| packed(r, |it, x| it.packed(x, false))),
];
