//! Conversion to both E4M3 formats. `fp8.cuh` is its twin.

use crate::layout::DType;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Format {
    E4m3fn,
    E4m3fnuz,
}

impl Format {
    pub(crate) const ALL: [Self; 2] = [Self::E4m3fn, Self::E4m3fnuz];

    pub(crate) fn dtype(self) -> DType {
        DType::FP8[self as usize]
    }

    pub(crate) fn max(self) -> f32 {
        [448.0, 240.0][self as usize]
    }

    /// Clamps a number to a `limit` within the format's range, and rounds it to nearest even. With
    /// no branch in it, a loop over it becomes vector code.
    #[inline(always)]
    pub(crate) fn encode(self, value: f32, limit: f32) -> u8 {
        const DROPPED_BITS: i32 = 20;
        const EXPONENT: i32 = 0xff << 23;
        let bits = |value: f32| value.to_bits().cast_signed();
        let float = |bits: i32| f32::from_bits(bits.cast_unsigned());

        let least_normal = (if self == Self::E4m3fn { 127 - 6 } else { 127 - 7 }) << 23;
        let magnitude = bits(value.abs()).min(bits(limit));
        let binade = (magnitude & EXPONENT).max(least_normal);
        // The last place of this is a step between codes, so the addition does the rounding.
        let rounder = binade + (DROPPED_BITS << 23);
        let steps = bits(float(magnitude) + float(rounder)) - rounder;
        let code = steps + ((binade - least_normal) >> DROPPED_BITS);
        // The code that is -0 in e4m3fn is NaN in e4m3fnuz.
        let least_signed = i32::from(self == Self::E4m3fnuz);
        (code | if code >= least_signed { bits(value) >> 24 & 0x80 } else { 0 }) as u8
    }
}
