//! Eight words, multiplied by `maddubs`.

use std::arch::x86_64::*;

use super::{Integers, LaneRows, words_per_i16, x86_words};
use crate::simd::avx2::{Avx2, F32x8};

x86_words! {
    U32x8(__m256i): _mm256_set1_epi32, _mm256_and_si256, _mm256_or_si256, _mm256_mullo_epi32,
    _mm256_xor_si256, _mm256_sub_epi32, _mm256_max_epi32, _mm256_min_epi32,
    _mm256_sllv_epi32, _mm256_srlv_epi32, _mm256_srav_epi32,
    _mm256_broadcastsi128_si256, _mm256_shuffle_epi8,
    _mm256_unpacklo_epi32, _mm256_unpackhi_epi32, _mm256_unpacklo_epi64, _mm256_unpackhi_epi64
}

impl Integers for Avx2 {
    type Floats = F32x8;
    type Words = U32x8;

    #[inline(always)]
    fn splat_word(self, word: u32) -> U32x8 {
        // SAFETY: `self` proves the level.
        U32x8(unsafe { _mm256_set1_epi32(word as i32) })
    }

    #[inline(always)]
    fn words(self, lane: impl Fn(usize) -> u32) -> U32x8 {
        U32x8(bytemuck::cast(std::array::from_fn::<_, 8, _>(lane)))
    }

    #[inline(always)]
    unsafe fn load_fields<const BYTES: usize>(self, from: *const u8, _: *const u8) -> U32x8 {
        // SAFETY: `self` proves the level, and the caller vouches for eight fields.
        U32x8(unsafe {
            match BYTES {
                1 => _mm256_cvtepu8_epi32(_mm_loadu_si64(from)),
                2 => _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())),
                _ => _mm256_loadu_si256(from.cast()),
            }
        })
    }

    #[inline(always)]
    unsafe fn load_transposed(self, rows: &LaneRows, offset: usize) -> [U32x8; 4] {
        let mut loaded = [self.splat_word(0); 4];
        for (at, loaded) in loaded.iter_mut().enumerate() {
            // SAFETY: `self` proves the level, and the caller vouches for the rows.
            loaded.0 = unsafe {
                _mm256_loadu2_m128i(rows[at + 4].add(offset).cast(), rows[at].add(offset).cast())
            };
        }
        transpose(loaded)
    }

    #[inline(always)]
    fn convert(self, words: U32x8) -> F32x8 {
        // SAFETY: `self` proves the level.
        F32x8(unsafe { _mm256_cvtepi32_ps(words.0) })
    }

    #[inline(always)]
    fn widen_f16(self, words: U32x8) -> F32x8 {
        // SAFETY: `self` proves the level.
        F32x8(unsafe {
            let low = _mm256_and_si256(words.0, _mm256_set1_epi32(0xffff));
            _mm256_cvtph_ps(_mm_packus_epi32(
                _mm256_castsi256_si128(low),
                _mm256_extracti128_si256::<1>(low),
            ))
        })
    }

    #[inline(always)]
    fn reinterpret(self, words: U32x8) -> F32x8 {
        F32x8(bytemuck::cast(words.0))
    }

    #[inline(always)]
    fn dot_signed(self, sums: U32x8, codes: &[U32x8], x: &[u32]) -> U32x8 {
        // SAFETY: `self` proves the level.
        U32x8(unsafe {
            let mut sums = sums.0;
            for (codes, &x) in codes.iter().zip(x) {
                // One factor must be unsigned, so the other takes its sign.
                let x = _mm256_sign_epi8(self.splat_word(x).0, codes.0);
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes.0), x);
                sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            }
            sums
        })
    }

    #[inline(always)]
    fn dot_small<const MOST: usize>(self, sums: U32x8, codes: &[U32x8], x: &[u32]) -> U32x8 {
        // SAFETY: `self` proves the level.
        U32x8(unsafe {
            let (mut sums, mut pairs) = (sums.0, _mm256_setzero_si256());
            for at in 0..codes.len() {
                pairs = _mm256_add_epi16(
                    pairs,
                    _mm256_maddubs_epi16(codes[at].0, self.splat_word(x[at]).0),
                );
                if (at + 1).is_multiple_of(words_per_i16(MOST)) || at + 1 == codes.len() {
                    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                    pairs = _mm256_setzero_si256();
                }
            }
            sums
        })
    }
}
