//! Lanes of 32 bits, and dot products of their bytes. A lane holds the bits of one row.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;
mod scalar;

use super::MAX_LANES;

/// The rows whose fields lie side by side in a packed matrix.
pub(crate) const PANEL_ROWS: usize = 8;

/// Where each lane's row starts.
pub(crate) type LaneRows = [*const u8; MAX_LANES];

/// The integer side of a level.
pub(crate) trait Integers: Copy {
    /// The level's vector of `f32`, with as many lanes.
    type Floats;
    type Words: Words;

    /// 128 at a level that multiplies whole bytes fastest if they are unsigned.
    const SIGNED_BIAS: u8 = 0;
    /// The words that a dot product should take in one call, where several take turns.
    const DOT_WORDS: usize = 8;

    fn splat_word(self, word: u32) -> Self::Words;

    /// A word for each lane.
    fn words(self, lane: impl Fn(usize) -> u32) -> Self::Words;

    /// Adjacent fields of 1, 2 or 4 `BYTES`, widened. Lanes beyond a panel take theirs from `next`.
    ///
    /// # Safety
    ///
    /// Both must be valid for reading as many as are taken from them.
    unsafe fn load_fields<const BYTES: usize>(
        self,
        from: *const u8,
        next: *const u8,
    ) -> Self::Words;

    /// The four words at `offset` in each lane's row.
    ///
    /// # Safety
    ///
    /// Each lane's row must be valid for reading those.
    unsafe fn load_transposed(self, rows: &LaneRows, offset: usize) -> [Self::Words; 4];

    /// Each lane as an `i32`.
    fn convert(self, words: Self::Words) -> Self::Floats;

    /// Each lane's low half as an `f16`.
    fn widen_f16(self, words: Self::Words) -> Self::Floats;

    fn reinterpret(self, words: Self::Words) -> Self::Floats;

    /// Adds to each lane the dot product of its bytes with the signed ones of `x`, none of which is
    /// -128. A lane's bytes are signed numbers plus [`SIGNED_BIAS`](Self::SIGNED_BIAS).
    fn dot_signed(self, sums: Self::Words, codes: &[Self::Words], x: &[u32]) -> Self::Words;

    /// The same where a lane's bytes are from 0 to `MOST`, at most 63.
    fn dot_small<const MOST: usize>(
        self,
        sums: Self::Words,
        codes: &[Self::Words],
        x: &[u32],
    ) -> Self::Words;
}

/// Lanes of `u32`.
pub(crate) trait Words: Copy {
    fn and(self, mask: u32) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn max_signed(self, other: Self) -> Self;
    fn min_signed(self, other: Self) -> Self;
    fn times(self, factor: u32) -> Self;
    fn left(self, bits: u32) -> Self;
    fn right(self, bits: u32) -> Self;

    /// Shifts in copies of the sign.
    fn right_signed(self, bits: u32) -> Self;

    /// For each byte, which must be below 16, that entry of the table.
    fn look_up(self, table: &[u8; 16]) -> Self;
}

/// A little-endian field of 1, 2 or 4 `BYTES`.
///
/// # Safety
///
/// `from` must be valid for reading them.
#[inline(always)]
pub(crate) unsafe fn read_field<const BYTES: usize>(from: *const u8) -> u32 {
    let mut bytes = [0; 4];
    // SAFETY: the caller vouches for the source, and the array has room.
    unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), BYTES) };
    u32::from_le_bytes(bytes)
}

/// How many words' products of bytes up to `most` with signed ones fit pairs of `i16`.
#[cfg(target_arch = "x86_64")]
const fn words_per_i16(most: usize) -> usize {
    1 << (i16::MAX as usize / (2 * most * 127)).ilog2()
}

/// Implements [`Words`] for a wrapper of an x86 register, and the 4 x 4 transposition within each of
/// its 128 bits.
#[cfg(target_arch = "x86_64")]
macro_rules! x86_words {
    (
        $words:ident($register:ty): $splat:ident, $and:ident, $or:ident, $times:ident,
        $xor:ident, $minus:ident, $max:ident, $min:ident,
        $left:ident, $right:ident, $right_signed:ident, $repeat:ident, $shuffle:ident,
        $low_32:ident, $high_32:ident, $low_64:ident, $high_64:ident
    ) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $words($register);

        impl super::Words for $words {
            super::x86_words!(@method and(self, mask: u32) $and(self.0, $splat(mask as i32)));
            super::x86_words!(@method or(self, other: Self) $or(self.0, other.0));
            super::x86_words!(@method xor(self, other: Self) $xor(self.0, other.0));
            super::x86_words!(@method minus(self, other: Self) $minus(self.0, other.0));
            super::x86_words!(@method max_signed(self, other: Self) $max(self.0, other.0));
            super::x86_words!(@method min_signed(self, other: Self) $min(self.0, other.0));
            super::x86_words!(@method times(self, factor: u32) $times(self.0, $splat(factor as i32)));
            super::x86_words!(@method left(self, bits: u32) $left(self.0, $splat(bits as i32)));
            super::x86_words!(@method right(self, bits: u32) $right(self.0, $splat(bits as i32)));
            super::x86_words!(
                @method right_signed(self, bits: u32) $right_signed(self.0, $splat(bits as i32))
            );
            super::x86_words!(
                @method look_up(self, table: &[u8; 16])
                $shuffle($repeat(_mm_loadu_si128(table.as_ptr().cast())), self.0)
            );
        }

        #[inline(always)]
        fn transpose([a, b, c, d]: [$words; 4]) -> [$words; 4] {
            // SAFETY: a vector proves its level.
            unsafe {
                let (early, late) = ([$low_32(a.0, b.0), $low_32(c.0, d.0)], [$high_32(a.0, b.0), $high_32(c.0, d.0)]);
                [
                    $words($low_64(early[0], early[1])),
                    $words($high_64(early[0], early[1])),
                    $words($low_64(late[0], late[1])),
                    $words($high_64(late[0], late[1])),
                ]
            }
        }
    };

    (@method $name:ident($own:ident, $argument:ident: $type:ty) $body:expr) => {
        #[inline(always)]
        fn $name($own, $argument: $type) -> Self {
            // SAFETY: a vector proves its level.
            Self(unsafe { $body })
        }
    };
}
#[cfg(target_arch = "x86_64")]
use x86_words;
