//! The loop that element-wise kernels on contiguous slices share. The compiler auto-vectorises it.

use crate::Cpu;
use crate::cpu::PIECE;
use crate::simd::with_simd;
use crate::unwritten::Unwritten;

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

/// Like [`map`], but the first two arguments of `function` are the chunk's offset and the pair's
/// index within the chunk.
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
            // Local copies let the compiler see that these values are loop-invariant.
            let (function, start) = (function, number * PIECE);
            for (index, (to, (&a, &b))) in piece.iter_mut().zip(a.iter().zip(b)).enumerate() {
                to.write(function(start, index, a, b));
            }
        });
    });
    // SAFETY: all three slices have the same length, so the loops have written every element.
    unsafe { result.into_values() }
}
