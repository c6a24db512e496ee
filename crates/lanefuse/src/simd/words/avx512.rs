//! Sixteen words, multiplied by `maddubs` or by VNNI's `dpbusd`.

use std::arch::x86_64::*;

use super::{Integers, LaneRows, words_per_i16, x86_words};
use crate::simd::avx512::{Avx512Family, F32x16};

x86_words! {
    U32x16(__m512i): _mm512_set1_epi32, _mm512_and_si512, _mm512_or_si512, _mm512_mullo_epi32,
    _mm512_xor_si512, _mm512_sub_epi32, _mm512_max_epi32, _mm512_min_epi32,
    _mm512_sllv_epi32, _mm512_srlv_epi32, _mm512_srav_epi32,
    _mm512_broadcast_i32x4, _mm512_shuffle_epi8,
    _mm512_unpacklo_epi32, _mm512_unpackhi_epi32, _mm512_unpacklo_epi64, _mm512_unpackhi_epi64
}

impl<const VNNI: bool> Integers for Avx512Family<VNNI> {
    type Floats = F32x16;
    type Words = U32x16;

    const SIGNED_BIAS: u8 = if VNNI { 128 } else { 0 };
    const DOT_WORDS: usize = if VNNI { 1 } else { 8 };

    #[inline(always)]
    fn splat_word(self, word: u32) -> U32x16 {
        // SAFETY: `self` proves the level.
        U32x16(unsafe { _mm512_set1_epi32(word as i32) })
    }

    #[inline(always)]
    fn words(self, lane: impl Fn(usize) -> u32) -> U32x16 {
        // SAFETY: any bits are a vector.
        U32x16(unsafe { std::mem::transmute::<[u32; 16], __m512i>(std::array::from_fn(lane)) })
    }

    #[inline(always)]
    unsafe fn load_fields<const BYTES: usize>(self, from: *const u8, next: *const u8) -> U32x16 {
        // SAFETY: `self` proves the level, and the caller vouches for eight fields at each.
        U32x16(unsafe {
            match BYTES {
                1 => _mm512_cvtepu8_epi32(_mm_unpacklo_epi64(
                    _mm_loadu_si64(from),
                    _mm_loadu_si64(next),
                )),
                2 => _mm512_cvtepu16_epi32(_mm256_loadu2_m128i(next.cast(), from.cast())),
                _ => _mm512_inserti64x4::<1>(
                    _mm512_castsi256_si512(_mm256_loadu_si256(from.cast())),
                    _mm256_loadu_si256(next.cast()),
                ),
            }
        })
    }

    #[inline(always)]
    unsafe fn load_transposed(self, rows: &LaneRows, offset: usize) -> [U32x16; 4] {
        let mut loaded = [self.splat_word(0); 4];
        for (at, loaded) in loaded.iter_mut().enumerate() {
            // SAFETY: `self` proves the level, and the caller vouches for the rows.
            loaded.0 = unsafe {
                let row = |quarter: usize| rows[at + 4 * quarter].add(offset).cast();
                let low = _mm512_castsi256_si512(_mm256_loadu2_m128i(row(1), row(0)));
                _mm512_inserti64x4::<1>(low, _mm256_loadu2_m128i(row(3), row(2)))
            };
        }
        transpose(loaded)
    }

    #[inline(always)]
    fn convert(self, words: U32x16) -> F32x16 {
        // SAFETY: `self` proves the level.
        F32x16(unsafe { _mm512_cvtepi32_ps(words.0) })
    }

    #[inline(always)]
    fn widen_f16(self, words: U32x16) -> F32x16 {
        // SAFETY: `self` proves the level.
        F32x16(unsafe { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(words.0)) })
    }

    #[inline(always)]
    fn reinterpret(self, words: U32x16) -> F32x16 {
        // SAFETY: `self` proves the level.
        F32x16(unsafe { _mm512_castsi512_ps(words.0) })
    }

    #[inline(always)]
    fn dot_signed(self, sums: U32x16, codes: &[U32x16], x: &[u32]) -> U32x16 {
        // SAFETY: `self` proves the level, and VNNI if it is named.
        U32x16(unsafe {
            let (mut sums, zero) = (sums.0, _mm512_setzero_si512());
            for (codes, &x) in codes.iter().zip(x) {
                let x = self.splat_word(x).0;
                sums = if VNNI {
                    _mm512_dpbusd_epi32(sums, codes.0, x)
                } else {
                    // One factor must be unsigned, so the other takes its sign.
                    let x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(codes.0), zero, x);
                    let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(codes.0), x);
                    _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
                };
            }
            sums
        })
    }

    #[inline(always)]
    fn dot_small<const MOST: usize>(self, sums: U32x16, codes: &[U32x16], x: &[u32]) -> U32x16 {
        // SAFETY: `self` proves the level, and VNNI if it is named.
        U32x16(unsafe {
            let (mut sums, mut pairs) = (sums.0, _mm512_setzero_si512());
            for at in 0..codes.len() {
                let x = self.splat_word(x[at]).0;
                if VNNI {
                    sums = _mm512_dpbusd_epi32(sums, codes[at].0, x);
                    continue;
                }
                pairs = _mm512_add_epi16(pairs, _mm512_maddubs_epi16(codes[at].0, x));
                if (at + 1).is_multiple_of(words_per_i16(MOST)) || at + 1 == codes.len() {
                    sums = _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
                    pairs = _mm512_setzero_si512();
                }
            }
            sums
        })
    }
}
