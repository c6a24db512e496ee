//! AVX-512's dot products of bf16, on vectors whose lanes each hold a pair.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::F32x16;

/// Proves that the processor has them.
#[derive(Clone, Copy)]
pub(crate) struct Bf16Dots(());

impl Bf16Dots {
    /// Safe to call only from code that has them.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bf16")]
    pub(crate) fn new() -> Self {
        Self(())
    }

    /// Subnormal factors and sums count as zero.
    #[inline(always)]
    pub(crate) fn add_dots(self, left: F32x16, right: F32x16, sums: F32x16) -> F32x16 {
        // SAFETY: `self` proves the instruction, and any bits are valid pairs.
        F32x16(unsafe {
            _mm512_dpbf16_ps(
                sums.0,
                transmute::<__m512, __m512bh>(right.0),
                transmute::<__m512, __m512bh>(left.0),
            )
        })
    }

    /// The first of each pair, and the second.
    #[inline(always)]
    pub(crate) fn widen(self, pairs: F32x16) -> [F32x16; 2] {
        // SAFETY: `self` proves the level.
        unsafe {
            let bits = _mm512_castps_si512(pairs.0);
            let second = _mm512_and_si512(bits, _mm512_set1_epi32(-1 << 16));
            let first = _mm512_slli_epi32::<16>(bits);
            [F32x16(_mm512_castsi512_ps(first)), F32x16(_mm512_castsi512_ps(second))]
        }
    }
}
