//! Four lanes, on what every processor of the target has: SSE2 or NEON.

use bytemuck::cast;
use wide::{f32x4, i32x4};

use super::{Float, Simd, Vector};
use crate::layout::DType;

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Simd for Portable {
    const LANES: usize = 4;

    type Vector = f32x4;

    #[inline(always)]
    fn splat(self, value: f32) -> f32x4 {
        f32x4::splat(value)
    }

    #[inline(always)]
    unsafe fn load<T: Float>(self, from: *const T) -> f32x4 {
        // SAFETY: the caller vouches for four elements, and an array is aligned as they are.
        unsafe {
            match T::DTYPE {
                DType::F16 => from_f16(widen(from.cast::<[u16; 4]>().read())),
                DType::BF16 => cast(widen(from.cast::<[u16; 4]>().read()) << 16),
                _ => f32x4::from_array(from.cast::<[f32; 4]>().read()),
            }
        }
    }

    #[inline(always)]
    unsafe fn store<T: Float>(self, to: *mut T, vector: f32x4) {
        // SAFETY: the caller vouches for four elements, and an array is aligned as they are.
        unsafe {
            match T::DTYPE {
                DType::F16 => to.cast::<[u16; 4]>().write(narrow(to_f16(vector))),
                DType::BF16 => to.cast::<[u16; 4]>().write(narrow(to_bf16(vector))),
                _ => to.cast::<[f32; 4]>().write(vector.to_array()),
            }
        }
    }
}

impl Vector for f32x4 {
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        f32x4::mul_add(self, factor, term)
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        f32x4::sqrt(self)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        // Only SSE's instruction treats NaN as the trait says.
        match cfg!(target_arch = "x86_64") {
            true => self.fast_max(other),
            false => self.simd_gt(other).select(self, other),
        }
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        match cfg!(target_arch = "x86_64") {
            true => self.fast_min(other),
            false => self.simd_lt(other).select(self, other),
        }
    }

    #[inline(always)]
    fn at_least(self, other: Self) -> u32 {
        self.simd_ge(other).to_bitmask()
    }

    #[inline(always)]
    fn if_at_least(self, other: Self, value: Self) -> Self {
        self.simd_ge(other) & value
    }

    #[inline(always)]
    fn choose_at_least(self, other: Self, yes: Self, no: Self) -> Self {
        self.simd_ge(other).select(yes, no)
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        cast(bits(self) << 23)
    }

    #[inline(always)]
    fn reduce_sum(self) -> f32 {
        self.reduce_add()
    }

    #[inline(always)]
    fn reduce_max(self) -> f32 {
        self.fast_reduce_max()
    }
}

// The bits of some f32 values.
const INFINITY: i32 = 0xff << 23;
const LEAST_NORMAL_F16: i32 = (127 - 14) << 23;
const BEYOND_F16: i32 = (127 + 16) << 23;
/// The difference between the exponent biases of f32 and f16.
const REBIAS: i32 = (127 - 15) << 23;

#[inline(always)]
fn bits(vector: f32x4) -> i32x4 {
    cast(vector)
}

#[inline(always)]
fn floats(bits: i32x4) -> f32x4 {
    cast(bits)
}

#[inline(always)]
fn widen([a, b, c, d]: [u16; 4]) -> i32x4 {
    i32x4::from_array([a.into(), b.into(), c.into(), d.into()])
}

#[inline(always)]
fn narrow(halves: i32x4) -> [u16; 4] {
    let [a, b, c, d] = halves.to_array();
    [a as u16, b as u16, c as u16, d as u16]
}

/// Drops the low `count` bits, rounding to nearest even.
#[inline(always)]
fn round_off(bits: i32x4, count: i32) -> i32x4 {
    let odd = (bits >> count) & i32x4::splat(1);
    (bits + i32x4::splat((1 << (count - 1)) - 1) + odd) >> count
}

#[inline(always)]
pub(super) fn from_f16(halves: i32x4) -> f32x4 {
    let all = i32x4::splat;
    let sign = (halves & all(0x8000)) << 16;
    let normal: i32x4 = ((halves & all(0x7fff)) << 13) + all(REBIAS);
    // A subnormal is read with a leading one, which is then taken away.
    let subnormal = bits(floats(normal + all(1 << 23)) - floats(all(LEAST_NORMAL_F16)));
    let finite = normal.simd_lt(all(LEAST_NORMAL_F16)).select(subnormal, normal);
    floats(normal.simd_lt(all(BEYOND_F16)).select(finite, normal | all(INFINITY)) | sign)
}

#[inline(always)]
fn to_f16(vector: f32x4) -> i32x4 {
    let all = i32x4::splat;
    let (sign, size) = ((bits(vector) >> 16) & all(0x8000), bits(vector.abs()));
    // The last place of 1/2 is that of a subnormal f16, so the addition does the rounding.
    let subnormal = bits(vector.abs() + f32x4::HALF) - bits(f32x4::HALF);
    let normal = round_off(size - all(REBIAS), 13);
    let finite = size.simd_lt(all(LEAST_NORMAL_F16)).select(subnormal, normal);
    let nan_or_infinity = size.simd_gt(all(INFINITY)).select(all(0x7e00), all(0x7c00));
    size.simd_lt(all(BEYOND_F16)).select(finite, nan_or_infinity) | sign
}

#[inline(always)]
fn to_bf16(vector: f32x4) -> i32x4 {
    // Rounding could carry a NaN's payload into its sign, or leave none of it.
    let quiet_nan = (bits(vector) >> 16) | i32x4::splat(0x40);
    bits(vector.is_nan()).select(quiet_nan, round_off(bits(vector), 16))
}
