//! Functions that are the same at every level.

use super::{Simd, Vector};

/// 2^x with a relative error under 3e-7, from `f32::MIN_POSITIVE` up to 2^127.
///
/// It is exactly 1 at 0, exactly 0 below -126.5 and infinite above 127.5. NaN stays NaN.
///
/// One vector's steps all wait on each other, so it takes several and does each step for all of them.
#[inline(always)]
pub(crate) fn exp2<S: Simd, const N: usize>(simd: S, mut x: [S::Vector; N]) -> [S::Vector; N] {
    #[expect(clippy::approx_constant, reason = "the best fit is not ln 2")]
    const FIT: [f32; 6] =
        [0.001_326_473_5, 0.009_671_518, 0.055_507_34, 0.240_222_42, 0.693_147, 1.0];
    for x in &mut x {
        // This gets the exponent of infinity.
        *x = simd.splat(128.0).min(*x);
    }
    let (mut fractions, wholes) = exp2_factors(simd, x, &FIT);
    for at in 0..N {
        fractions[at] = fractions[at] * wholes[at];
    }
    fractions
}

/// A minimax fit of 2^x within 1/2 of zero, highest power first. Its relative error is under 3e-6.
pub(crate) const ROUGH_FIT: [f32; 5] =
    [0.009_582_853, 0.055_906_426, 0.240_240_99, 0.693_124_2, 1.0];

/// The sum of 2^x over vectors with no lane above 0, by [`ROUGH_FIT`].
#[inline(always)]
pub(crate) fn sum_exp2<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> S::Vector {
    let (fractions, wholes) = exp2_factors(simd, x, &ROUGH_FIT);
    let mut sum = fractions[0] * wholes[0];
    for at in 1..N {
        sum = fractions[at].mul_add(wholes[at], sum);
    }
    sum
}

/// Two to the power of what x is from a whole number, by a polynomial, and of that number.
#[inline(always)]
fn exp2_factors<S: Simd, const N: usize>(
    simd: S,
    x: [S::Vector; N],
    fit: &[f32],
) -> ([S::Vector; N], [S::Vector; N]) {
    /// Adding this rounds to a whole number, and leaves it in the low bits with an exponent's bias.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;

    let (mut wholes, mut fractions) = (x, x);
    for at in 0..N {
        // This gets the exponent of zero.
        let x = simd.splat(-127.0).max(x[at]);
        let rounded = x + simd.splat(ROUNDER);
        fractions[at] = x - (rounded - simd.splat(ROUNDER));
        wholes[at] = rounded.low_bits_as_exponent();
    }
    let mut powers = [simd.splat(fit[0]); N];
    for &coefficient in &fit[1..] {
        for at in 0..N {
            powers[at] = powers[at].mul_add(fractions[at], simd.splat(coefficient));
        }
    }
    (powers, wholes)
}

/// 1 / (1 + e^-x).
#[inline(always)]
pub(crate) fn sigmoid<S: Simd, const N: usize>(simd: S, mut x: [S::Vector; N]) -> [S::Vector; N] {
    for x in &mut x {
        *x = *x * simd.splat(-std::f32::consts::LOG2_E);
    }
    let mut values = exp2(simd, x);
    for value in &mut values {
        *value = simd.splat(1.0) / (simd.splat(1.0) + *value);
    }
    values
}
