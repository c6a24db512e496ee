//! One word.

use super::{Integers, LaneRows, Words, read_field};
use crate::simd::Scalar;

impl Integers for Scalar {
    type Floats = f32;
    type Words = u32;

    #[inline(always)]
    fn splat_word(self, word: u32) -> u32 {
        word
    }

    #[inline(always)]
    fn words(self, lane: impl Fn(usize) -> u32) -> u32 {
        lane(0)
    }

    #[inline(always)]
    unsafe fn load_fields<const BYTES: usize>(self, from: *const u8, _: *const u8) -> u32 {
        // SAFETY: the caller vouches for the field.
        unsafe { read_field::<BYTES>(from) }
    }

    #[inline(always)]
    unsafe fn load_transposed(self, rows: &LaneRows, offset: usize) -> [u32; 4] {
        // SAFETY: the caller vouches for the row.
        std::array::from_fn(|at| unsafe { read_field::<4>(rows[0].add(offset + 4 * at)) })
    }

    #[inline(always)]
    fn convert(self, word: u32) -> f32 {
        word as i32 as f32
    }

    #[inline(always)]
    fn widen_f16(self, word: u32) -> f32 {
        half::f16::from_bits(word as u16).into()
    }

    #[inline(always)]
    fn reinterpret(self, word: u32) -> f32 {
        f32::from_bits(word)
    }

    #[inline(always)]
    fn dot_signed(self, sums: u32, codes: &[u32], x: &[u32]) -> u32 {
        sums.wrapping_add(dot(codes, x))
    }

    #[inline(always)]
    fn dot_small<const MOST: usize>(self, sums: u32, codes: &[u32], x: &[u32]) -> u32 {
        sums.wrapping_add(dot(codes, x))
    }
}

#[inline(always)]
fn dot(codes: &[u32], x: &[u32]) -> u32 {
    let [codes, x] = [codes, x].map(bytemuck::cast_slice::<u32, i8>);
    codes.iter().zip(x).map(|(&code, &x)| i32::from(code) * i32::from(x)).sum::<i32>() as u32
}

impl Words for u32 {
    #[inline(always)]
    fn and(self, mask: u32) -> Self {
        self & mask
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
        self.wrapping_sub(other)
    }

    #[inline(always)]
    fn max_signed(self, other: Self) -> Self {
        (self as i32).max(other as i32) as u32
    }

    #[inline(always)]
    fn min_signed(self, other: Self) -> Self {
        (self as i32).min(other as i32) as u32
    }

    #[inline(always)]
    fn times(self, factor: u32) -> Self {
        self.wrapping_mul(factor)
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
        (self as i32 >> bits) as u32
    }

    #[inline(always)]
    fn look_up(self, table: &[u8; 16]) -> Self {
        Self::from_le_bytes(self.to_le_bytes().map(|index| table[usize::from(index)]))
    }
}
