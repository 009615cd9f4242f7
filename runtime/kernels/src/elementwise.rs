//! The loop of all kernels that work on each element alone. The compiler turns it into vectors.

use crate::Cpu;
use crate::cpu::PIECE;
use crate::simd::with_simd;
use crate::unwritten::Unwritten;

/// The sum of each pair of elements.
pub fn add(cpu: Cpu, a: &[f32], b: &[f32]) -> Vec<f32> {
    map(cpu, a, b, |a, b| a + b)
}

/// `function` of each pair of elements.
pub(crate) fn map(
    cpu: Cpu,
    a: &[f32],
    b: &[f32],
    function: impl Fn(f32, f32) -> f32 + Copy + Sync,
) -> Vec<f32> {
    map_with_place(
        cpu,
        a,
        b,
        #[inline(always)]
        move |_, _, a, b| function(a, b),
    )
}

/// Like [`map`], but `function` first gets the start of a piece, and the pair's place in that piece.
#[expect(unsafe_code)]
pub(crate) fn map_with_place(
    cpu: Cpu,
    a: &[f32],
    b: &[f32],
    function: impl Fn(usize, usize, f32, f32) -> f32 + Copy + Sync,
) -> Vec<f32> {
    assert_eq!(a.len(), b.len());
    let mut result = Unwritten::new(a.len());
    let pieces = result.chunks_mut(PIECE).zip(a.chunks(PIECE).zip(b.chunks(PIECE)));
    cpu.for_cycles(a.len() / 2).each(pieces.enumerate(), |(number, (piece, (a, b)))| {
        with_simd!(cpu.isa, |_simd| {
            // As copies, these plainly do not change in the loop.
            let (function, start) = (function, number * PIECE);
            for (index, (to, (&a, &b))) in piece.iter_mut().zip(a.iter().zip(b)).enumerate() {
                to.write(function(start, index, a, b));
            }
        });
    });
    // SAFETY: all three are of one length, so the loops have been through every element.
    unsafe { result.into_values() }
}
