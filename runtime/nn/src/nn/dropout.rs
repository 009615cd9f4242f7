//! Seeded dropout. candle's dropout uses a generator that cannot be seeded or saved.

use std::cell::Cell;

use candle_core::{ModuleT, Result, Tensor};
use kale_backend::Mask;
use rand::RngCore;

use crate::device::backend;
use crate::failure;
use crate::random::generator;

thread_local! {
    /// The arguments of [`seed_dropout`], and how many masks have been drawn since.
    static STATE: Cell<[u64; 4]> = const { Cell::new([0; 4]) };
}

/// Seeds the masks that this thread draws from now on. Changing any argument gives unrelated masks.
/// A loop that calls this before each step can resume at any step, with no state to save.
// The compiler finds the calls of this function by its symbol.
#[inline(never)]
pub fn seed_dropout(seed: u64, rank: u64, step: u64) {
    STATE.set([seed, rank, step, 0]);
}

/// This thread's position in its sequence of masks, to save with a checkpoint.
pub fn dropout_state() -> [u64; 4] {
    STATE.get()
}

/// Resumes from a [`dropout_state`].
#[inline(never)]
pub fn set_dropout_state(state: [u64; 4]) {
    STATE.set(state);
}

/// Zeroes each element with `probability`, and scales the others to preserve the mean.
pub fn dropout(input: &Tensor, probability: f32) -> Result<Tensor> {
    backend(input).dropout(input, next_mask(probability)?)
}

pub(super) fn next_mask(probability: f32) -> Result<Mask> {
    if !(0.0..1.0).contains(&probability) {
        return Err(failure(format!(
            "dropout takes a probability from 0 to below 1, not {probability}"
        )));
    }
    let [seed, rank, step, drawn] = STATE.get();
    STATE.set([seed, rank, step, drawn.wrapping_add(1)]);
    let key = generator(seed, &format!("dropout {rank} {step} {drawn}")).next_u64();
    Ok(Mask { key, probability })
}

/// [`dropout`] in training, and the identity otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Dropout(f32);

impl Dropout {
    /// `probability` is the probability that an element is zeroed.
    pub fn new(probability: f32) -> Dropout {
        Dropout(probability)
    }

    /// The same as `forward_t`.
    pub fn forward(&self, input: &Tensor, train: bool) -> Result<Tensor> {
        if train { dropout(input, self.0) } else { Ok(input.clone()) }
    }
}

impl ModuleT for Dropout {
    fn forward_t(&self, input: &Tensor, train: bool) -> Result<Tensor> {
        self.forward(input, train)
    }
}
