//! Four words, whose bytes are widened to 16 bits to be multiplied.

use bytemuck::cast;
use wide::{f32x4, i16x8, i32x4, u32x4};

use super::{Integers, LaneRows, Words, read_field};
use crate::simd::portable::{Portable, from_f16};

impl Integers for Portable {
    type Floats = f32x4;
    type Words = u32x4;

    #[inline(always)]
    fn splat_word(self, word: u32) -> u32x4 {
        u32x4::splat(word)
    }

    #[inline(always)]
    fn words(self, lane: impl Fn(usize) -> u32) -> u32x4 {
        u32x4::from_array([lane(0), lane(1), lane(2), lane(3)])
    }

    #[inline(always)]
    unsafe fn load_fields<const BYTES: usize>(self, from: *const u8, _: *const u8) -> u32x4 {
        // SAFETY: the caller vouches for four fields.
        self.words(|lane| unsafe { read_field::<BYTES>(from.add(lane * BYTES)) })
    }

    #[inline(always)]
    unsafe fn load_transposed(self, rows: &LaneRows, offset: usize) -> [u32x4; 4] {
        let word = |at: usize| {
            // SAFETY: the caller vouches for the rows.
            self.words(|lane| unsafe { read_field::<4>(rows[lane].add(offset + 4 * at)) })
        };
        [word(0), word(1), word(2), word(3)]
    }

    #[inline(always)]
    fn convert(self, words: u32x4) -> f32x4 {
        f32x4::from_i32x4(cast(words))
    }

    #[inline(always)]
    fn widen_f16(self, words: u32x4) -> f32x4 {
        from_f16(cast(words))
    }

    #[inline(always)]
    fn reinterpret(self, words: u32x4) -> f32x4 {
        cast(words)
    }

    #[inline(always)]
    fn dot_signed(self, sums: u32x4, codes: &[u32x4], x: &[u32]) -> u32x4 {
        sums + dot(codes, x)
    }

    #[inline(always)]
    fn dot_small<const MOST: usize>(self, sums: u32x4, codes: &[u32x4], x: &[u32]) -> u32x4 {
        sums + dot(codes, x)
    }
}

#[inline(always)]
fn dot(codes: &[u32x4], x: &[u32]) -> u32x4 {
    let even = |bytes: i16x8| -> i16x8 { (bytes << 8) >> 8 };
    let odd = |bytes: i16x8| -> i16x8 { bytes >> 8 };
    let mut sums = i32x4::splat(0);
    for (&codes, &x) in codes.iter().zip(x) {
        let (codes, x) = (cast(codes), cast(u32x4::splat(x)));
        sums += even(codes).dot(even(x)) + odd(codes).dot(odd(x));
    }
    cast(sums)
}

impl Words for u32x4 {
    #[inline(always)]
    fn and(self, mask: u32) -> Self {
        self & Self::splat(mask)
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        self | other
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        self ^ other
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        self - other
    }

    #[inline(always)]
    fn max_signed(self, other: Self) -> Self {
        cast(cast::<_, i32x4>(self).max(cast(other)))
    }

    #[inline(always)]
    fn min_signed(self, other: Self) -> Self {
        cast(cast::<_, i32x4>(self).min(cast(other)))
    }

    #[inline(always)]
    fn times(self, factor: u32) -> Self {
        self * Self::splat(factor)
    }

    #[inline(always)]
    fn left(self, bits: u32) -> Self {
        self << bits
    }

    #[inline(always)]
    fn right(self, bits: u32) -> Self {
        self >> bits
    }

    #[inline(always)]
    fn right_signed(self, bits: u32) -> Self {
        cast(cast::<_, i32x4>(self) >> bits)
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 16]) -> Self {
        cast(cast::<_, [u8; 16]>(self).map(|index| table[usize::from(index % 16)]))
    }
}
