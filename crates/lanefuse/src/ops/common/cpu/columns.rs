//! Rows of any length as vectors, through pointers, since an output may be an input.

use std::ops::Range;

use crate::simd::{self, Float, MAX_LANES, Simd, Vector};

/// The columns that one vector holds. Only the last of a row may have fewer than there are lanes.
#[derive(Clone, Copy)]
pub(crate) struct Columns<S> {
    simd: S,
    start: usize,
    len: usize,
}

impl<S: Simd> Columns<S> {
    /// Visits each vector of a row of `len` elements.
    #[inline(always)]
    pub(crate) fn for_each(simd: S, len: usize, visit: impl FnMut(Self)) {
        Self::for_each_in(simd, 0..len, visit);
    }

    /// The same for some of a row's columns.
    #[inline(always)]
    pub(crate) fn for_each_in(simd: S, columns: Range<usize>, mut visit: impl FnMut(Self)) {
        for index in 0..columns.len() / S::LANES {
            visit(Self { simd, start: columns.start + index * S::LANES, len: S::LANES });
        }
        let left = columns.len() % S::LANES;
        if left > 0 {
            visit(Self { simd, start: columns.end - left, len: left });
        }
    }

    /// `value` in these columns' lanes, and zero in any others.
    #[inline(always)]
    pub(crate) fn splat(self, value: f32) -> S::Vector {
        const PLACES: [f32; MAX_LANES] =
            [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0];
        let (simd, value) = (self.simd, self.simd.splat(value));
        match self.len == S::LANES {
            true => value,
            false => simd.splat(self.len as f32).if_at_least(simd.read(&PLACES), value),
        }
    }

    /// Asks for these columns of a row that comes later. It may be any address.
    #[inline(always)]
    pub(crate) fn prefetch<T>(self, row: *const T) {
        if S::LANES > 1 {
            simd::prefetch(row.wrapping_add(self.start).cast(), 1);
        }
    }

    /// Any other lanes are zero.
    ///
    /// # Safety
    ///
    /// `row` must be valid for reading these columns.
    #[inline(always)]
    pub(crate) unsafe fn load<T: Float>(self, row: *const T) -> S::Vector {
        // SAFETY: the caller vouches for the columns.
        unsafe {
            match self.len == S::LANES {
                true => self.simd.load(row.add(self.start)),
                false => self.simd.load_part(row.add(self.start), self.len, T::from_f32(0.0)),
            }
        }
    }

    /// # Safety
    ///
    /// `row` must be valid for writing these columns.
    #[inline(always)]
    pub(crate) unsafe fn store<T: Float>(self, row: *mut T, vector: S::Vector) {
        // SAFETY: the caller vouches for the columns.
        unsafe {
            match self.len == S::LANES {
                true => self.simd.store(row.add(self.start), vector),
                false => self.simd.store_part(row.add(self.start), self.len, vector),
            }
        }
    }
}

/// Copies `len` elements times `factor` to another type.
///
/// # Safety
///
/// Both rows must be valid for that many.
#[inline(always)]
pub(crate) unsafe fn convert<S: Simd, A: Float, B: Float>(
    simd: S,
    from: *const A,
    to: *mut B,
    len: usize,
    factor: f32,
) {
    Columns::for_each(
        simd,
        len,
        #[inline(always)]
        // SAFETY: the caller vouches for the rows.
        |at| unsafe { at.store(to, at.load(from) * simd.splat(factor)) },
    );
}
