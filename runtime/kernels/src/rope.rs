//! Rotary position embeddings.

use crate::Cpu;
use crate::cpu::rows_per_piece;
use crate::simd::with_simd;
use crate::unwritten::Unwritten;

/// The input is `(batch, heads, time, size)`. The tables are `(batch or 1, time, size / 2)`.
#[derive(Clone, Copy, Debug)]
pub struct Rope {
    pub heads: usize,
    pub time: usize,
    pub size: usize,
    /// Whether neighbours are a pair. Otherwise the two halves of a row make the pairs.
    pub is_interleaved: bool,
    /// Whether the input is `(batch, time, heads, size)` instead.
    pub is_time_first: bool,
}

impl Rope {
    /// Rotates each pair by its angle times `sign`. With -1, this is the backward pass.
    #[expect(unsafe_code)]
    pub fn apply(self, cpu: Cpu, input: &[f32], [cos, sin]: [&[f32]; 2], sign: f32) -> Vec<f32> {
        let Rope { heads, time, size, .. } = self;
        assert!(size.is_multiple_of(2) && input.len().is_multiple_of(size));
        let (half, count, mut result) =
            (size / 2, rows_per_piece(size), Unwritten::new(input.len()));
        let tasks = result.chunks_mut(count * size).zip(input.chunks(count * size)).enumerate();
        cpu.for_cycles(input.len()).each(tasks, |(number, (result, input))| {
            with_simd!(cpu.isa, |_simd| {
                let rows = result.chunks_mut(size).zip(input.chunks(size));
                for (row, (to, from)) in (number * count..).zip(rows) {
                    let position = if self.is_time_first { row / heads } else { row } % time;
                    let start = (row / (heads * time) * time + position) * half % cos.len();
                    let angles = cos[start..][..half].iter().zip(&sin[start..][..half]);
                    if self.is_interleaved {
                        let pairs = to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0);
                        for (([to_a, to_b], [a, b]), (cos, sin)) in pairs.zip(angles) {
                            to_a.write(a * cos - b * sin * sign);
                            to_b.write(b * cos + a * sin * sign);
                        }
                    } else {
                        let (first, second) = to.split_at_mut(half);
                        let pairs =
                            first.iter_mut().zip(second).zip(from.iter().zip(&from[half..]));
                        for (((to_a, to_b), (a, b)), (cos, sin)) in pairs.zip(angles) {
                            to_a.write(a * cos - b * sin * sign);
                            to_b.write(b * cos + a * sin * sign);
                        }
                    }
                }
            });
        });
        // SAFETY: each row has `half` pairs, and all of them have been written.
        unsafe { result.into_values() }
    }
}
