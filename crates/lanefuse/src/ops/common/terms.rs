//! The elements that go into one sum, as contiguous rows.

use std::ops::Range;

use super::flat;
use super::floats::Floats;
use super::gpu::Divisor;
use crate::layout::{Layout, Rows};
use crate::simd::Float;

/// The vectors that a GPU's thread loads before it uses any. As in `terms.cuh`.
pub(crate) const LOADS: usize = 4;

/// `Terms` in `terms.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Terms {
    pub(crate) x: Floats,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Terms {
    /// All elements of a validated tensor, in rows as long as its strides allow.
    pub(crate) fn all(address: usize, layout: &Layout) -> Self {
        let [merged] = flat::longest_rows([*layout]);
        let x = Floats::new(layout.dtype(), Rows::new(address, &merged));
        let rows = if merged.is_empty() { 0 } else { merged.row_count() };
        Self { x, rows, columns: merged.row_len() }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows * self.columns
    }

    /// How many of a team of so many threads share a row, if each load takes `width` elements.
    pub(crate) fn row_lanes(&self, width: usize, team: usize) -> Divisor {
        let wanted = self.columns.div_ceil(width * LOADS).next_power_of_two();
        Divisor::new(if self.rows > 1 { wanted.min(team) } else { team }.max(1))
    }

    /// The elements in one of so many equal `parts`.
    pub(crate) fn part(&self, part: usize, parts: usize) -> Range<usize> {
        /// Parts start at whole vectors.
        const GRAIN: usize = 64;
        let each = self.len().div_ceil(parts).next_multiple_of(GRAIN);
        part * each..self.len().min((part + 1) * each)
    }

    /// These elements, of a tensor in host memory that is moved on by `offset` bytes.
    ///
    /// # Safety
    ///
    /// They must exist there, with the type `T`, and nothing may write them while the slices live.
    #[inline(always)]
    pub(crate) unsafe fn runs<T: Float>(
        &self,
        offset: usize,
        elements: Range<usize>,
    ) -> impl Iterator<Item = &[T]> {
        // SAFETY: the caller vouches for the elements.
        flat::row_parts(self.columns, elements).map(move |(row, columns)| unsafe {
            let start = self.x.rows.start::<T>(row).byte_add(offset).add(columns.start);
            std::slice::from_raw_parts(start, columns.len())
        })
    }
}
