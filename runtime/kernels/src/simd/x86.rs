//! AVX-512 and AVX2.

use std::arch::x86_64::*;

use super::{Isa, Simd};
use crate::unwritten::Room;

#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        Avx2::detect().and(is_x86_feature_detected!("avx512f").then_some(Avx512(())))
    }

    #[inline(always)]
    fn first(count: usize) -> __mmask16 {
        ((1u32 << count.min(16)) - 1) as __mmask16
    }
}

impl Simd for Avx512 {
    type Vector = __m512;
    const ISA: Isa = Isa::Avx512;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx2,fma,bmi1,bmi2,popcnt")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `detect` has found these features.
        unsafe { enabled(work) }
    }

    unaligned_access!();

    intrinsics! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn if_above(a: __m512, b: __m512, yes: __m512, no: __m512) -> __m512 {
            let above = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b);
            _mm512_mask_blend_ps(above | _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a, a), no, yes)
        }
        fn if_equal(a: __m512, b: __m512, yes: __m512) -> __m512 {
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b), yes)
        }
        fn nonzero(a: __m512) -> u64 {
            _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(a, _mm512_setzero_ps()).into()
        }
        fn as_exponent(a: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)))
        }
        fn zip(a: __m512, b: __m512) -> [__m512; 2] {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)]
        }
        fn load_short(from: &[f32], fill: f32) -> __m512 {
            _mm512_mask_loadu_ps(_mm512_set1_ps(fill), Self::first(from.len()), from.as_ptr())
        }
        fn put_short(to: &mut Room, vector: __m512) -> () {
            _mm512_mask_storeu_ps(to.as_mut_ptr().cast(), Self::first(to.len()), vector)
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        has_all.then_some(Avx2(()))
    }

    intrinsics! {
        fn first(count: usize) -> __m256i {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count.min(8) as i32), lanes)
        }
    }
}

impl Simd for Avx2 {
    type Vector = __m256;
    const ISA: Isa = Isa::Avx2;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `detect` has found these features.
        unsafe { enabled(work) }
    }

    unaligned_access!();

    intrinsics! {
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn if_above(a: __m256, b: __m256, yes: __m256, no: __m256) -> __m256 {
            let above = _mm256_cmp_ps::<_CMP_GT_OQ>(a, b);
            _mm256_blendv_ps(no, yes, _mm256_or_ps(above, _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a)))
        }
        fn if_equal(a: __m256, b: __m256, yes: __m256) -> __m256 {
            _mm256_and_ps(_mm256_cmp_ps::<_CMP_EQ_OQ>(a, b), yes)
        }
        fn nonzero(a: __m256) -> u64 {
            _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(a, _mm256_setzero_ps())) as u64
        }
        fn as_exponent(a: __m256) -> __m256 {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)))
        }
        fn zip(a: __m256, b: __m256) -> [__m256; 2] {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        }
    }

    #[inline(always)]
    fn load_short(self, from: &[f32], fill: f32) -> __m256 {
        let mask = self.first(from.len());
        // SAFETY: `self` proves that AVX2 is available, and the mask keeps the load within the
        // slice.
        unsafe {
            let loaded = _mm256_maskload_ps(from.as_ptr(), mask);
            _mm256_blendv_ps(self.splat(fill), loaded, _mm256_castsi256_ps(mask))
        }
    }

    #[inline(always)]
    fn put_short(self, to: &mut Room, vector: __m256) {
        // SAFETY: `self` proves that AVX2 is available, and the mask keeps the store within the
        // slice.
        unsafe { _mm256_maskstore_ps(to.as_mut_ptr().cast(), self.first(to.len()), vector) }
    }
}
