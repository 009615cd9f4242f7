//! Dropout whose mask is a function of a key and of each element's index. The mask is therefore
//! never stored, and is the same on any processor.

use crate::Cpu;
use crate::elementwise::map_with_place;

/// Which elements are dropped.
#[derive(Clone, Copy, Debug)]
pub struct Mask {
    /// Random bits. Each key gives a different mask.
    pub key: u64,
    /// The probability that an element is dropped, from 0 to below 1.
    pub probability: f32,
}

impl Mask {
    /// An element is dropped if its random bits are below this threshold.
    pub fn threshold(self) -> u32 {
        (f64::from(self.probability) * 2f64.powi(32)) as u32
    }

    /// The factor for the elements that are kept.
    pub fn scale(self) -> f32 {
        1.0 / (1.0 - self.probability)
    }

    /// Zeroes the dropped elements, and scales the others to preserve the mean. The backward pass
    /// is the same operation.
    pub fn apply(self, cpu: Cpu, values: &[f32]) -> Vec<f32> {
        let factor = self.factors();
        map_with_place(
            cpu,
            values,
            values,
            #[inline(always)]
            move |start, index, value, _| value * factor(start, index as u32),
        )
    }

    /// The factor of the element at `start + index`.
    #[inline(always)]
    pub(crate) fn factors(self) -> impl Fn(usize, u32) -> f32 + Copy + Sync {
        let (key, threshold, scale) = (self.key, self.threshold(), self.scale());
        move |start, index| {
            let first = (start as u32).wrapping_add(key as u32);
            let salt = ((key ^ start as u64) >> 32) as u32;
            let random = scramble(scramble(first.wrapping_add(index)) ^ salt);
            if random < threshold { 0.0 } else { scale }
        }
    }
}

/// MurmurHash3's final mix: each bit of the result depends on every bit of `bits`.
#[inline(always)]
fn scramble(mut bits: u32) -> u32 {
    bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
    bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}
