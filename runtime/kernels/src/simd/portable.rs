//! The fallback: plain arrays, which the compiler vectorises for the target's baseline features.

use std::array::from_fn;

use super::{Isa, Simd};

type Vector = [f32; 4];

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Simd for Portable {
    type Vector = Vector;
    const ISA: Isa = Isa::Portable;
    const LANES: usize = 4;
    const REGISTERS: usize = 16;

    #[inline(never)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    unaligned_access!();

    #[inline(always)]
    fn splat(self, value: f32) -> Vector {
        [value; 4]
    }

    #[inline(always)]
    fn add(self, a: Vector, b: Vector) -> Vector {
        [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]]
    }

    #[inline(always)]
    fn sub(self, a: Vector, b: Vector) -> Vector {
        [a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]]
    }

    #[inline(always)]
    fn mul(self, a: Vector, b: Vector) -> Vector {
        [a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]]
    }

    /// `f32::mul_add` would be a call to a slow routine on a processor without the instruction.
    #[inline(always)]
    fn mul_add(self, a: Vector, b: Vector, c: Vector) -> Vector {
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn if_above(self, a: Vector, b: Vector, yes: Vector, no: Vector) -> Vector {
        from_fn(|lane| if (a[lane] > b[lane]) | a[lane].is_nan() { yes[lane] } else { no[lane] })
    }

    #[inline(always)]
    fn if_equal(self, a: Vector, b: Vector, yes: Vector) -> Vector {
        from_fn(|lane| if a[lane] == b[lane] { yes[lane] } else { 0.0 })
    }

    #[inline(always)]
    fn nonzero(self, a: Vector) -> u64 {
        (0..4).map(|lane| u64::from(a[lane] != 0.0) << lane).sum()
    }

    #[inline(always)]
    fn as_exponent(self, a: Vector) -> Vector {
        a.map(|lane| f32::from_bits(lane.to_bits() << 23))
    }

    #[inline(always)]
    fn zip(self, a: Vector, b: Vector) -> [Vector; 2] {
        [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]]
    }
}
