//! Seeded sizes, choices and values.

use std::ops::RangeInclusive;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Array;

pub struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn among(&mut self, range: RangeInclusive<usize>) -> usize {
        self.0.random_range(range)
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.0.random_range(0..count)
    }

    pub fn flip(&mut self) -> bool {
        self.0.random()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn order(&mut self, count: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..count);
        order.shuffle(&mut self.0);
        order
    }

    pub fn sizes<const N: usize>(&mut self, most: usize) -> [usize; N] {
        std::array::from_fn(|_| self.among(1..=most))
    }

    /// Values from -2 to 2 that an `f32` holds exactly.
    pub fn array(&mut self, dims: &[usize]) -> Array {
        Array::of(dims, |_| self.0.random_range(-2f32..2.0).into())
    }

    /// Of any rank up to 4, with one of its dimensions.
    pub fn any(&mut self) -> (Array, usize) {
        let (dims, rank) = (self.sizes::<4>(4), self.among(1..=4));
        (self.array(&dims[..rank]), self.below(rank))
    }

    /// `dims`, less some in front and with some set to 1.
    pub fn broadcastable(&mut self, dims: &[usize]) -> Vec<usize> {
        let kept = &dims[self.among(0..=dims.len())..];
        kept.iter().map(|&size| self.pick(&[size, size, 1])).collect()
    }

    pub fn indexes(&mut self, dims: &[usize], count: usize) -> Array {
        Array::of(dims, |_| self.below(count) as f64)
    }
}
