//! The unit in which rows are streamed: a few vectors, which stay in the nearest cache.

use crate::simd::{self, Float, MAX_LANES, Simd, Vector};

const VECTORS: usize = 16;

/// A whole number of tiles at every level.
pub(crate) const MAX_LEN: usize = VECTORS * MAX_LANES;

/// Far enough ahead to hide the latency of memory.
const PREFETCH_BYTES_AHEAD: usize = 4096;

/// The columns in a tile. The last of a row may have fewer.
pub(crate) const fn len<S: Simd>() -> usize {
    VECTORS * S::LANES
}

/// Asks for as many values as these, further along the row.
#[inline(always)]
pub(crate) fn prefetch_ahead<T>(values: &[T]) {
    let ahead = values.as_ptr().cast::<u8>().wrapping_add(PREFETCH_BYTES_AHEAD);
    simd::prefetch(ahead, size_of_val(values));
}

/// The largest value in each lane, passing over NaN: -inf if there is no other.
#[inline(always)]
pub(crate) fn maxima<S: Simd, T: Float>(simd: S, tile: &[T]) -> S::Vector {
    let mut maxima = simd.splat(f32::NEG_INFINITY);
    simd.for_each(
        tile,
        T::NEG_INFINITY,
        #[inline(always)]
        |_, values| maxima = values.max(maxima),
    );
    maxima
}

#[inline(always)]
pub(crate) fn has_nan<S: Simd, T: Float>(simd: S, tile: &[T]) -> bool {
    // With no positive terms, only a NaN can make the sum one.
    let mut sums = simd.splat(0.0);
    simd.for_each(
        tile,
        T::NEG_INFINITY,
        #[inline(always)]
        |_, values| sums = sums + simd.splat(0.0).min(values),
    );
    sums.at_least(sums) != u32::MAX >> (32 - S::LANES)
}
