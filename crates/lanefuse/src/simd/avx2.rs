//! Eight lanes, on AVX2 with FMA and F16C.

use std::arch::x86_64::*;

use super::{Float, Simd, Vector, load_through_array, operators, store_through_array};
use crate::layout::DType;

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    /// Safe to call only from code that has the level.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    pub(crate) fn new() -> Self {
        Self(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x8(pub(super) __m256);

impl Simd for Avx2 {
    const LANES: usize = 8;

    type Vector = F32x8;

    #[inline(always)]
    fn apart(self, work: impl FnOnce()) {
        // SAFETY: `self` proves the level.
        unsafe { super::entry::part_with_avx2(work) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x8 {
        // SAFETY: `self` proves the level.
        F32x8(unsafe { _mm256_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load<T: Float>(self, from: *const T) -> F32x8 {
        // SAFETY: `self` proves the level, and the caller vouches for eight elements.
        F32x8(unsafe {
            match T::DTYPE {
                DType::F16 => _mm256_cvtph_ps(_mm_loadu_si128(from.cast())),
                DType::BF16 => {
                    let halves = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
                    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(halves))
                }
                _ => _mm256_loadu_ps(from.cast()),
            }
        })
    }

    #[inline(always)]
    unsafe fn store<T: Float>(self, to: *mut T, vector: F32x8) {
        // SAFETY: `self` proves the level, and the caller vouches for eight elements.
        unsafe {
            match T::DTYPE {
                DType::F16 => {
                    let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector.0);
                    _mm_storeu_si128(to.cast(), halves);
                }
                DType::BF16 => _mm_storeu_si128(to.cast(), vector.to_bf16()),
                _ => _mm256_storeu_ps(to.cast(), vector.0),
            }
        }
    }

    /// AVX2 has masks only for 32 bits.
    #[inline(always)]
    unsafe fn load_part<T: Float>(self, from: *const T, len: usize, padding: T) -> F32x8 {
        // SAFETY: `self` proves the level, and lanes outside the mask touch no memory.
        unsafe {
            if T::DTYPE != DType::F32 {
                return load_through_array(self, from, len, padding);
            }
            let (mask, padding) = (self.first_lanes(len), self.splat(padding.into()).0);
            let values = _mm256_maskload_ps(from.cast(), mask);
            F32x8(_mm256_blendv_ps(padding, values, _mm256_castsi256_ps(mask)))
        }
    }

    #[inline(always)]
    unsafe fn store_part<T: Float>(self, to: *mut T, len: usize, vector: F32x8) {
        // SAFETY: `self` proves the level, and lanes outside the mask touch no memory.
        unsafe {
            match T::DTYPE {
                DType::F32 => _mm256_maskstore_ps(to.cast(), self.first_lanes(len), vector.0),
                _ => store_through_array(self, to, len, vector),
            }
        }
    }
}

impl Avx2 {
    #[inline(always)]
    fn first_lanes(self, len: usize) -> __m256i {
        // SAFETY: `self` proves the level.
        unsafe {
            let len = _mm256_set1_epi32(len.min(Self::LANES) as i32);
            _mm256_cmpgt_epi32(len, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
        }
    }
}

impl F32x8 {
    #[inline(always)]
    fn to_bf16(self) -> __m128i {
        // SAFETY: a vector proves its level.
        unsafe {
            let bits = _mm256_castps_si256(self.0);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
            // Rounding could carry a NaN's payload into its sign. All ones is a NaN too.
            let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0));
            let halves = _mm256_srli_epi32::<16>(_mm256_or_si256(rounded, is_nan));
            _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves))
        }
    }
}

operators!(F32x8: Add::add => _mm256_add_ps, Sub::sub => _mm256_sub_ps);
operators!(F32x8: Mul::mul => _mm256_mul_ps, Div::div => _mm256_div_ps);

impl Vector for F32x8 {
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm256_fmadd_ps(self.0, factor.0, term.0) })
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm256_sqrt_ps(self.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm256_max_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm256_min_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn at_least(self, other: Self) -> u32 {
        // SAFETY: a vector proves its level.
        unsafe { _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(self.0, other.0)).cast_unsigned() }
    }

    #[inline(always)]
    fn if_at_least(self, other: Self, value: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm256_and_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(self.0, other.0), value.0) })
    }

    #[inline(always)]
    fn choose_at_least(self, other: Self, yes: Self, no: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm256_blendv_ps(no.0, yes.0, _mm256_cmp_ps::<_CMP_GE_OQ>(self.0, other.0)) })
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))) })
    }

    #[inline(always)]
    fn reduce_sum(self) -> f32 {
        // SAFETY: a vector proves its level.
        unsafe {
            let four =
                _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn reduce_sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        // SAFETY: a vector proves its level.
        bytemuck::cast(unsafe {
            let [early, late] = [
                _mm256_add_ps(_mm256_unpacklo_ps(a.0, b.0), _mm256_unpackhi_ps(a.0, b.0)),
                _mm256_add_ps(_mm256_unpacklo_ps(c.0, d.0), _mm256_unpackhi_ps(c.0, d.0)),
            ];
            let all = _mm256_add_ps(
                _mm256_shuffle_ps::<0x44>(early, late),
                _mm256_shuffle_ps::<0xee>(early, late),
            );
            _mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all))
        })
    }

    #[inline(always)]
    fn reduce_max(self) -> f32 {
        // SAFETY: a vector proves its level.
        unsafe {
            let four =
                _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }
}
