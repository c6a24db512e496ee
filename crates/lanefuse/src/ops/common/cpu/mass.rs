//! The denominator of a softmax, gathered in one pass. `mass.cuh` is its twin.

use super::tile;
use crate::simd::{Float, Simd, Vector, exp2, sum_exp2};

/// How many logits are summed in f32 before the sum moves to f64.
const BLOCK: usize = 32 * tile::MAX_LEN;

/// How many vectors are weighed side by side.
const ABREAST: usize = 4;

/// The sum of some logits' weights, 2^((logit - peak) * scale).
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mass {
    /// The largest logit. It starts finite, so that -inf weighs 0 and not NaN.
    peak: f32,
    sum: f64,
}

impl Mass {
    pub(crate) const EMPTY: Self = Self { peak: f32::MIN, sum: 0.0 };

    /// Reads `logits` once, and shows each tile's [`tile::maxima`] to `see` on the way.
    #[inline(always)]
    pub(crate) fn of<S: Simd, T: Float>(
        simd: S,
        logits: &[T],
        scale: f32,
        mut see: impl FnMut(S::Vector),
    ) -> Self {
        let mut mass = Self::EMPTY;
        for block in logits.chunks(BLOCK) {
            let mut lanes = LaneMasses::new(simd, scale);
            for tile in block.chunks(tile::len::<S>()) {
                // With its length known, the loops over a whole tile are unrolled.
                see(match tile.get(..tile::len::<S>()) {
                    Some(whole) => lanes.add(whole),
                    None => lanes.add(tile),
                });
            }
            mass = mass.merge(lanes.total(), scale);
        }
        mass
    }

    /// The last bits depend on the order in which masses are merged.
    pub(crate) fn merge(self, other: Self, scale: f32) -> Self {
        let (high, low) = if self.peak > other.peak { (self, other) } else { (other, self) };
        if low.sum == 0.0 {
            return high;
        }
        let weight = f64::from((low.peak - high.peak) * scale).exp2();
        Self { peak: high.peak, sum: high.sum + low.sum * weight }
    }

    pub(crate) fn peak(self) -> f32 {
        self.peak
    }

    /// The sum in which the largest logit weighs 1. NaN if there is a NaN or +inf, or only -inf.
    pub(crate) fn total(self) -> f64 {
        if self.sum > 0.0 { self.sum } else { f64::NAN }
    }
}

/// A mass in each lane, so that raising the peak needs no branch.
struct LaneMasses<S: Simd> {
    simd: S,
    scale: S::Vector,
    peaks: S::Vector,
    sums: S::Vector,
}

impl<S: Simd> LaneMasses<S> {
    #[inline(always)]
    fn new(simd: S, scale: f32) -> Self {
        let peaks = simd.splat(Mass::EMPTY.peak);
        Self { simd, scale: simd.splat(scale), peaks, sums: simd.splat(0.0) }
    }

    /// Subtracting first costs an instruction, but cannot overflow or cancel at any magnitude.
    #[inline(always)]
    fn exponents(&self, logits: S::Vector) -> S::Vector {
        (logits - self.peaks) * self.scale
    }

    #[inline(always)]
    fn weights(&self, logits: S::Vector) -> S::Vector {
        exp2(self.simd, [self.exponents(logits)])[0]
    }

    /// The summed weights of [`ABREAST`] vectors.
    #[inline(always)]
    fn group_weights<T: Float>(&self, logits: &[T]) -> S::Vector {
        let mut exponents = [self.scale; ABREAST];
        for (at, exponent) in exponents.iter_mut().enumerate() {
            *exponent = self.exponents(self.simd.read(&logits[at * S::LANES..]));
        }
        sum_exp2(self.simd, exponents)
    }

    #[inline(always)]
    fn raise_peaks(&mut self, logits: S::Vector) {
        let old_peaks = self.peaks;
        self.peaks = logits.max(old_peaks);
        self.sums = self.sums * self.weights(old_peaks);
    }

    /// Returns the tile's maxima.
    #[inline(always)]
    fn add<T: Float>(&mut self, tile: &[T]) -> S::Vector {
        let maxima = tile::maxima(self.simd, tile);
        self.raise_peaks(maxima);
        let mut sums = self.simd.splat(0.0);
        let mut groups = tile.chunks_exact(ABREAST * S::LANES);
        for group in &mut groups {
            tile::prefetch_ahead(group);
            sums = sums + self.group_weights(group);
        }
        self.simd.for_each(
            groups.remainder(),
            T::NEG_INFINITY,
            #[inline(always)]
            |_, logits| sums = sums + self.weights(logits),
        );
        self.sums = self.sums + sums;
        maxima
    }

    #[inline(always)]
    fn total(mut self) -> Mass {
        let peak = self.peaks.reduce_max();
        self.raise_peaks(self.simd.splat(peak));
        Mass { peak, sum: self.sums.reduce_sum().into() }
    }
}
