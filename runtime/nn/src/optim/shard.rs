//! The part of each parameter that one worker updates when the optimiser's state is sharded.

use std::ops::Range;

/// One of `size` workers, each of which keeps the state for an equal part of every parameter.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    /// The worker's number, from 0.
    pub rank: usize,
    /// The number of workers.
    pub size: usize,
}

impl Shard {
    /// The state is not sharded.
    pub const WHOLE: Shard = Shard { rank: 0, size: 1 };

    /// Whether a parameter of `length` elements is divided. No part may be empty.
    pub fn divides(self, length: usize) -> bool {
        self.size > 1 && length >= self.size
    }

    /// The elements that this worker updates.
    pub fn range(self, length: usize) -> Range<usize> {
        match self.divides(length) {
            true => length * self.rank / self.size..length * (self.rank + 1) / self.size,
            false => 0..length,
        }
    }
}
