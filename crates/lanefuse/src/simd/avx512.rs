//! Sixteen lanes, on AVX-512 F, BW, DQ and VL.

use std::arch::x86_64::*;

use super::avx2::F32x8;
use super::{Float, Simd, Vector, operators};
use crate::layout::DType;

#[derive(Clone, Copy)]
pub(crate) struct Avx512Family<const VNNI: bool>(());

pub(crate) type Avx512 = Avx512Family<false>;
pub(crate) type Avx512Vnni = Avx512Family<true>;

impl Avx512 {
    /// Safe to call only from code that has the level.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
    pub(crate) fn new() -> Self {
        Self(())
    }
}

impl Avx512Vnni {
    /// Safe to call only from code that has the level and VNNI.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    pub(crate) fn new() -> Self {
        Self(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x16(pub(super) __m512);

impl<const VNNI: bool> Simd for Avx512Family<VNNI> {
    const LANES: usize = 16;

    type Vector = F32x16;

    #[inline(always)]
    fn apart(self, work: impl FnOnce()) {
        use super::entry::{part_with_avx512, part_with_vnni};
        // SAFETY: `self` proves the level, and VNNI if it is named.
        unsafe { if VNNI { part_with_vnni(work) } else { part_with_avx512(work) } }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x16 {
        // SAFETY: `self` proves the level.
        F32x16(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load<T: Float>(self, from: *const T) -> F32x16 {
        // SAFETY: `self` proves the level, and the caller vouches for sixteen elements.
        unsafe {
            match T::DTYPE {
                DType::F32 => F32x16(_mm512_loadu_ps(from.cast())),
                _ => self.widen::<T>(_mm256_loadu_si256(from.cast())),
            }
        }
    }

    #[inline(always)]
    unsafe fn store<T: Float>(self, to: *mut T, vector: F32x16) {
        // SAFETY: `self` proves the level, and the caller vouches for sixteen elements.
        unsafe {
            match T::DTYPE {
                DType::F32 => _mm512_storeu_ps(to.cast(), vector.0),
                _ => _mm256_storeu_si256(to.cast(), vector.narrow::<T>()),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_part<T: Float>(self, from: *const T, len: usize, padding: T) -> F32x16 {
        let (mask, padding) = (first_lanes(len), self.splat(padding.into()).0);
        // SAFETY: `self` proves the level, and lanes outside the mask touch no memory.
        F32x16(unsafe {
            match T::DTYPE {
                DType::F32 => _mm512_mask_loadu_ps(padding, mask, from.cast()),
                _ => {
                    let values = self.widen::<T>(_mm256_maskz_loadu_epi16(mask, from.cast()));
                    _mm512_mask_mov_ps(padding, mask, values.0)
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn store_part<T: Float>(self, to: *mut T, len: usize, vector: F32x16) {
        // SAFETY: `self` proves the level, and lanes outside the mask touch no memory.
        unsafe {
            match T::DTYPE {
                DType::F32 => _mm512_mask_storeu_ps(to.cast(), first_lanes(len), vector.0),
                _ => _mm256_mask_storeu_epi16(to.cast(), first_lanes(len), vector.narrow::<T>()),
            }
        }
    }
}

#[inline(always)]
fn first_lanes(len: usize) -> __mmask16 {
    ((1u32 << len.min(Avx512::LANES)) - 1) as __mmask16
}

impl<const VNNI: bool> Avx512Family<VNNI> {
    /// `T` has 16 bits.
    #[inline(always)]
    fn widen<T: Float>(self, halves: __m256i) -> F32x16 {
        // SAFETY: `self` proves the level.
        F32x16(unsafe {
            match T::DTYPE {
                DType::F16 => _mm512_cvtph_ps(halves),
                _ => _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves))),
            }
        })
    }
}

impl F32x16 {
    /// The sum of its halves.
    #[inline(always)]
    fn fold(self) -> F32x8 {
        // SAFETY: a vector proves its level, which includes AVX2.
        F32x8(unsafe {
            _mm256_add_ps(_mm512_castps512_ps256(self.0), _mm512_extractf32x8_ps::<1>(self.0))
        })
    }

    /// `T` has 16 bits.
    #[inline(always)]
    fn narrow<T: Float>(self) -> __m256i {
        const NEAREST_EVEN: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
        match T::DTYPE {
            // SAFETY: a vector proves its level.
            DType::F16 => unsafe { _mm512_cvtps_ph::<NEAREST_EVEN>(self.0) },
            _ => self.to_bf16(),
        }
    }

    #[inline(always)]
    fn to_bf16(self) -> __m256i {
        // SAFETY: a vector proves its level.
        unsafe {
            let bits = _mm512_castps_si512(self.0);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let rounded = _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff)), odd);
            // Rounding could carry a NaN's payload into its sign. All ones is a NaN too.
            let is_nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
            let kept = _mm512_mask_mov_epi32(rounded, is_nan, _mm512_set1_epi32(-1));
            _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(kept))
        }
    }
}

operators!(F32x16: Add::add => _mm512_add_ps, Sub::sub => _mm512_sub_ps);
operators!(F32x16: Mul::mul => _mm512_mul_ps, Div::div => _mm512_div_ps);

impl Vector for F32x16 {
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm512_fmadd_ps(self.0, factor.0, term.0) })
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm512_sqrt_ps(self.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm512_max_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm512_min_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn at_least(self, other: Self) -> u32 {
        // SAFETY: a vector proves its level.
        unsafe { _mm512_cmp_ps_mask::<_CMP_GE_OQ>(self.0, other.0).into() }
    }

    #[inline(always)]
    fn if_at_least(self, other: Self, value: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe {
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_GE_OQ>(self.0, other.0), value.0)
        })
    }

    #[inline(always)]
    fn choose_at_least(self, other: Self, yes: Self, no: Self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe {
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_GE_OQ>(self.0, other.0), no.0, yes.0)
        })
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        // SAFETY: a vector proves its level.
        Self(unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))) })
    }

    #[inline(always)]
    fn reduce_sum(self) -> f32 {
        // SAFETY: a vector proves its level.
        unsafe { _mm512_reduce_add_ps(self.0) }
    }

    #[inline(always)]
    fn reduce_sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        F32x8::reduce_sums([a.fold(), b.fold(), c.fold(), d.fold()])
    }

    #[inline(always)]
    fn reduce_max(self) -> f32 {
        // SAFETY: a vector proves its level.
        unsafe { _mm512_reduce_max_ps(self.0) }
    }
}
