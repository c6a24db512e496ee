//! Stochastic rounding to 16 bits. `rounding.cuh` is its twin, and the two agree to the bit.
//!
//! A value's magnitude is written as its 16-bit code with 16 more bits of fraction. Then 16 random
//! bits are added, and the fraction is dropped. Element `i` takes half-word `i % 8` of Philox on the
//! counter `(i / 8, step)` and the key `seed`, so nothing else has a part in its rounding.

use std::hint::select_unpredictable;

use super::philox::philox_in_pairs;
use crate::dispatch::{Kind, OptionSpec, Value};
use crate::layout::DType;

/// How a value that its new type cannot hold is rounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearer neighbour, and from halfway to the even one.
    Nearest,
    /// To either neighbour, the nearer the likelier, so that the mean is the value itself. The draw
    /// depends only on a seed, a step and the element's index.
    Stochastic,
}

impl Rounding {
    pub(crate) const ALL: &[Self] = &[Self::Nearest, Self::Stochastic];
    pub(crate) const KIND: Kind = Kind::Choice(&[Self::Nearest.name(), Self::Stochastic.name()]);

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Nearest => "nearest",
            Self::Stochastic => "stochastic",
        }
    }
}

pub(crate) const SEED_OPTION: OptionSpec = OptionSpec {
    name: "seed",
    kind: Kind::Int(0, u64::MAX as i128),
    default: Some(Value::Int(0)),
    about: "The key of stochastic rounding",
};

/// Its limit keeps the index of any float within an `i64`.
pub(crate) const OFFSET_OPTION: OptionSpec = OptionSpec {
    name: "offset",
    kind: Kind::Int(0, 1 << 62),
    default: Some(Value::Int(0)),
    about: "The index of the first element, where this is a shard of a larger buffer",
};

/// The most values that are rounded at once.
pub(crate) const BATCH: usize = 512;
const DRAWS_PER_COUNTER: usize = 8;

/// The random bits of one step.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Noise {
    pub(crate) seed: u64,
    pub(crate) step: u64,
}

impl Noise {
    #[inline(always)]
    fn words(self, counter: u64) -> [u64; 2] {
        philox_in_pairs([counter, self.step], self.seed)
    }

    /// Gives `codes` the `f16` or `bf16` bits of up to [`BATCH`] values, the first of which is
    /// element `index`. The loops are plain, so that the compiler makes vector code of them.
    #[inline(always)]
    pub(crate) fn round(self, dtype: DType, index: u64, values: &[f32], codes: &mut [u16]) {
        let (first, skipped) =
            (index / DRAWS_PER_COUNTER as u64, index as usize % DRAWS_PER_COUNTER);
        let mut words = [[0; 2]; BATCH / DRAWS_PER_COUNTER + 1];
        let counters = (skipped + values.len()).div_ceil(DRAWS_PER_COUNTER);
        for (at, words) in words[..counters].iter_mut().enumerate() {
            *words = self.words(first + at as u64);
        }
        let draws = &bytemuck::cast_slice::<_, u16>(&words)[skipped..];
        let all = codes.iter_mut().zip(values).zip(draws);
        if dtype == DType::BF16 {
            for ((code, &value), &draw) in all {
                *code = to_bf16(value, draw.into());
            }
        } else {
            for ((code, &value), &draw) in all {
                *code = to_f16(value, draw.into());
            }
        }
    }

    /// The definition, in plain f64. It shares only Philox with the kernels.
    pub(crate) fn reference(self, dtype: DType, index: u64, value: f64) -> f64 {
        let (fraction_bits, least_exponent) = match dtype {
            DType::F16 => (10, -14),
            DType::BF16 => (7, -126),
            _ => return value,
        };
        if !value.is_finite() {
            return value;
        }
        let word = self.words(index / 8)[index as usize % 8 / 4];
        let draw = f64::from((word >> (index % 4 * 16)) as u16) / 65_536.0;
        let exponent = (value.abs().log2().floor() as i32).max(least_exponent);
        let spacing = 2f64.powi(exponent - fraction_bits);
        let rounded = (value.abs() / spacing + draw).floor() * spacing;
        // What has gone beyond the type's range becomes infinite.
        super::testing::round(dtype, rounded.copysign(value))
    }
}

/// In both types.
const NAN: u16 = 0x7fff;

#[inline(always)]
fn to_bf16(value: f32, draw: u32) -> u16 {
    select_unpredictable(value.is_nan(), NAN, (value.to_bits().wrapping_add(draw) >> 16) as u16)
}

#[inline(always)]
fn to_f16(value: f32, draw: u32) -> u16 {
    const LEAST_NORMAL: u32 = (127 - 14) << 23;
    const BEYOND: u32 = (127 + 16) << 23;
    /// The difference between the exponent biases of f32 and f16.
    const REBIAS: u32 = (127 - 15) << 23;
    /// A subnormal's last place is 2^-24, and the fraction has 16 bits more.
    const SUBNORMAL_SCALE: f32 = (1u64 << 40) as f32;

    let size = value.abs().to_bits().min(BEYOND);
    let scaled = f32::from_bits(size.min(LEAST_NORMAL)) * SUBNORMAL_SCALE;
    // SAFETY: it is from 0 to 2^26. A checked conversion would keep the compiler from vector code.
    let subnormal = unsafe { scaled.to_int_unchecked::<i32>() } as u32;
    let fixed =
        select_unpredictable(size < LEAST_NORMAL, subnormal, size.wrapping_sub(REBIAS) << 3);
    let code = (fixed + draw) >> 16 | value.to_bits() >> 16 & 0x8000;
    select_unpredictable(value.is_nan(), NAN, code as u16)
}
