//! A run of elements of any length, a vector at a time. Its last few take the same code as the rest.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;

use crate::simd::{Float, Simd};

/// Calls `visit(position, lanes in use)`.
#[inline(always)]
pub(crate) fn for_each_vector<S: Simd>(
    Range { start, end }: Range<usize>,
    mut visit: impl FnMut(usize, usize),
) {
    let tail = end - (end - start) % S::LANES;
    for at in (start..tail).step_by(S::LANES) {
        visit(at, S::LANES);
    }
    if tail < end {
        visit(tail, end - tail);
    }
}

/// Up to a vector of the elements from `at` on, with zeros in the other lanes.
///
/// # Safety
///
/// The array at `address` must have those `len` elements.
#[inline(always)]
pub(crate) unsafe fn load<S: Simd, T: Float>(
    simd: S,
    address: usize,
    at: usize,
    len: usize,
) -> S::Vector {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        let from = pointer::<T>(address).add(at);
        if len == S::LANES { simd.load(from) } else { simd.load_part(from, len, T::zeroed()) }
    }
}

/// The reverse of [`load`].
///
/// # Safety
///
/// As for that, and the elements must be the caller's alone.
#[inline(always)]
pub(crate) unsafe fn store<S: Simd, T: Float>(
    simd: S,
    address: usize,
    at: usize,
    len: usize,
    it: S::Vector,
) {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        let to = pointer::<T>(address).add(at);
        if len == S::LANES { simd.store(to, it) } else { simd.store_part(to, len, it) }
    }
}
