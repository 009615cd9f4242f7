//! The order in which the workers read in-memory examples. The order depends only on the seed and
//! the pass, so the workers agree on it without communicating.

use std::ops::Range;

use candle_core::Result;
use rand::seq::SliceRandom;

use crate::random::generator;
use crate::{Worker, failure};

/// Distributes the examples among the workers, in a new order for each epoch.
#[derive(Clone, Debug)]
pub struct Sampler {
    examples: usize,
    batch_size: usize,
    rank: usize,
    size: usize,
    seed: u64,
}

impl Worker {
    /// A sampler of `examples` examples, of which this worker takes `batch_size` in a step.
    pub fn sampler(&self, examples: usize, batch_size: usize) -> Result<Sampler> {
        if batch_size == 0 || !(1..=u32::MAX as usize).contains(&examples) {
            return Err(failure(format!(
                "a sampler needs 1 to {} examples and a batch size above 0, not {examples} and {batch_size}",
                u32::MAX
            )));
        }
        Ok(Sampler {
            examples,
            batch_size,
            rank: self.rank(),
            size: self.size(),
            seed: self.seed(),
        })
    }

    /// This worker's shard of `examples` examples, when each example must count exactly once, as in
    /// evaluation.
    pub fn share_of(&self, examples: usize) -> Range<usize> {
        share(examples, self.rank(), self.size())
    }
}

impl Sampler {
    /// How many batches each worker gets in an epoch.
    pub fn steps_per_epoch(&self) -> usize {
        self.examples.div_ceil(self.size).div_ceil(self.batch_size)
    }

    /// The indices in each of this worker's batches. As in PyTorch, up to `workers - 1` examples
    /// are repeated, so that all workers get the same number of batches, of the same sizes.
    pub fn batches(&self, epoch: usize) -> Vec<Vec<u32>> {
        let order = shuffled(self.examples, self.seed, epoch);
        let padded = order.iter().cycle().take(self.examples.next_multiple_of(self.size));
        let own: Vec<u32> = padded.skip(self.rank).step_by(self.size).copied().collect();
        own.chunks(self.batch_size).map(Vec::from).collect()
    }
}

pub(super) fn shuffled(examples: usize, seed: u64, pass: usize) -> Vec<u32> {
    let mut order: Vec<u32> = (0..examples as u32).collect();
    order.shuffle(&mut generator(seed, &format!("pass {pass}")));
    order
}

/// One rank's shard of `count` items. The shards differ in length by at most one, and may be empty.
pub(super) fn share(count: usize, rank: usize, size: usize) -> Range<usize> {
    count * rank / size..count * (rank + 1) / size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_epoch_deals_out_every_example_evenly_in_a_new_order() {
        for (examples, size) in [(24, 3), (25, 3), (2, 5)] {
            let epoch = |epoch| {
                let of = |rank| Sampler { examples, batch_size: 4, rank, size, seed: 0 };
                let all: Vec<_> = (0..size).map(|rank| of(rank).batches(epoch)).collect();
                let sizes = |rank: usize| all[rank].iter().map(Vec::len).collect::<Vec<_>>();
                assert!((0..size).all(|rank| sizes(rank) == sizes(0)));
                assert_eq!(sizes(0).len(), of(0).steps_per_epoch());
                all.concat().concat()
            };
            let mut dealt = epoch(0);
            assert!(dealt == epoch(0) && (examples < 3 || dealt != epoch(1)));
            assert!(dealt.len() < examples + size);
            dealt.sort();
            dealt.dedup();
            assert_eq!(dealt, Vec::from_iter(0..examples as u32));
        }
    }
}
