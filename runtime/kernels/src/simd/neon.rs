//! NEON.

use std::arch::aarch64::*;

use super::{Isa, Simd};

type Vector = float32x4_t;

#[derive(Clone, Copy)]
pub(crate) struct Neon(());

impl Neon {
    pub(crate) fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Neon(()))
    }
}

impl Simd for Neon {
    type Vector = Vector;
    const ISA: Isa = Isa::Neon;
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    /// Every target with an operating system already has NEON turned on.
    #[inline(never)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    unaligned_access!();

    intrinsics! {
        fn splat(value: f32) -> Vector { vdupq_n_f32(value) }
        fn add(a: Vector, b: Vector) -> Vector { vaddq_f32(a, b) }
        fn sub(a: Vector, b: Vector) -> Vector { vsubq_f32(a, b) }
        fn mul(a: Vector, b: Vector) -> Vector { vmulq_f32(a, b) }
        fn mul_add(a: Vector, b: Vector, c: Vector) -> Vector { vfmaq_f32(c, a, b) }
        fn if_above(a: Vector, b: Vector, yes: Vector, no: Vector) -> Vector {
            vbslq_f32(vornq_u32(vcgtq_f32(a, b), vceqq_f32(a, a)), yes, no)
        }
        fn if_equal(a: Vector, b: Vector, yes: Vector) -> Vector {
            vbslq_f32(vceqq_f32(a, b), yes, vdupq_n_f32(0.0))
        }
        fn nonzero(a: Vector) -> u64 {
            let bits = vcombine_u32(vcreate_u32(1 | 2 << 32), vcreate_u32(4 | 8 << 32));
            vaddvq_u32(vbicq_u32(bits, vceqzq_f32(a))).into()
        }
        fn as_exponent(a: Vector) -> Vector {
            vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a)))
        }
        fn zip(a: Vector, b: Vector) -> [Vector; 2] { [vzip1q_f32(a, b), vzip2q_f32(a, b)] }
    }
}
