//! The arithmetic of a draw. `draw.cuh` is its twin, and the two agree to the bit.
//!
//! A token's mass is an integer, so sums do not depend on how a row is shared out. It is made by
//! additions and multiplications that are each rounded alone, which every processor does alike.

use super::Settings;
use crate::ops::common::philox::philox;
use crate::simd::ROUGH_FIT;

/// With up to this many candidates, a draw walks them best first. With more it walks the row.
pub(super) const MAX_LISTED: usize = 128;

/// The mass of the largest logit.
const PEAK_MASS: f32 = (1u32 << 31) as f32;

impl Settings {
    /// How many tokens `top_k` keeps.
    pub(super) fn candidates(&self, columns: usize) -> usize {
        if self.top_k > 0 { columns.min(self.top_k as usize) } else { columns }
    }

    pub(super) fn has_valid_temperature(&self) -> bool {
        self.temperature >= 0.0
    }

    /// Whether anything but the first token could be drawn.
    pub(super) fn is_random(&self) -> bool {
        self.temperature > 0.0 && (self.min_p <= 1.0 || self.min_p.is_nan())
    }

    pub(super) fn has_top_p(&self) -> bool {
        self.top_p < 1.0
    }

    /// `top_p` keeps the tokens that have less mass than this before them.
    pub(super) fn limit(&self, total: u64) -> u64 {
        let share = u64::from((self.top_p * 2.0 * PEAK_MASS) as u32) << 32;
        if self.has_top_p() { high_product(total, share).max(1) } else { total }
    }

    /// `min_p` keeps the tokens that have at least this mass.
    pub(super) fn least_mass(&self) -> u32 {
        (self.min_p * PEAK_MASS) as u32
    }

    pub(super) fn balance(&self, peak: f32) -> Balance {
        Balance { peak, scale: (std::f32::consts::LOG2_E / self.temperature).min(f32::MAX) }
    }

    /// A random number below `end`.
    pub(super) fn below(&self, end: u64, row: usize, attempt: u32) -> u64 {
        let halves = |word: i64| [word as u32, (word >> 32) as u32];
        let [low, high] = halves(self.offset);
        let [a, b, ..] =
            philox([low, high, row as u32 * self.row_step, attempt], halves(self.seed));
        high_product(end, u64::from(b) << 32 | u64::from(a))
    }

    /// Draws a place from the masses of candidates that are best first.
    pub(super) fn draw_listed(&self, masses: &[u32], row: usize) -> usize {
        let limit = self.limit(masses.iter().copied().map(u64::from).sum());
        let mut kept = 0;
        for &mass in masses {
            if kept >= limit || mass < self.least_mass() {
                break;
            }
            kept += u64::from(mass);
        }
        find(masses.iter().copied(), self.below(kept, row, 0))
    }
}

/// The place of the mass within which the running sum passes `point`.
pub(super) fn find(masses: impl Iterator<Item = u32>, point: u64) -> usize {
    let mut through = 0;
    let is_before = |&mass: &u32| {
        through += u64::from(mass);
        through <= point
    };
    masses.take_while(is_before).count()
}

/// Weighs the logits of a row that has a distribution.
#[derive(Clone, Copy)]
pub(super) struct Balance {
    peak: f32,
    scale: f32,
}

impl Balance {
    /// 2^31 times the token's probability over the largest, with a relative error of about 3e-6.
    #[inline(always)]
    pub(super) fn mass(self, logit: f32) -> u32 {
        /// Adding this rounds to a whole number, and leaves it in the low bits as the exponent of
        /// that power of two times 2^31.
        const ROUNDER: f32 = ((3 << 22) + 127 + 31) as f32;
        /// Anything up to this has no mass.
        const LEAST_EXPONENT: f32 = -40.0;

        let exponent = (logit - self.peak) * self.scale;
        let exponent = if exponent > LEAST_EXPONENT { exponent } else { LEAST_EXPONENT };
        let exponent = if exponent < 0.0 { exponent } else { 0.0 };
        let whole = exponent + ROUNDER;
        let fraction = exponent - (whole - ROUNDER);
        let [a, b, c, d, e] = ROUGH_FIT;
        let power = (((a * fraction + b) * fraction + c) * fraction + d) * fraction + e;
        // SAFETY: the exponent was clamped, so this is from 0 to 2^31. A checked conversion would
        // keep the compiler from making vector code.
        unsafe { (power * f32::from_bits(whole.to_bits() << 23) + 0.5).to_int_unchecked() }
    }
}

fn high_product(a: u64, b: u64) -> u64 {
    ((u128::from(a) * u128::from(b)) >> 64) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masses_follow_the_exponential() {
        let balance = Balance { peak: 0.0, scale: 1.0 };
        for step in 0..500_000 {
            let exponent = step as f32 * -1e-4;
            let exact = f64::from(PEAK_MASS) * f64::from(exponent).exp2();
            let error = (f64::from(balance.mass(exponent)) - exact).abs();
            assert!(error <= 3.2e-6 * exact + 0.5, "at {exponent}");
        }
        assert_eq!(
            [0.0, -1.0, f32::NEG_INFINITY].map(|it| balance.mass(it)),
            [1 << 31, 1 << 30, 0]
        );
    }
}
