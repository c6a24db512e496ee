//! Tensors as one run of elements in row-major order, for ops to which rows mean nothing.

use std::ops::Range;

use super::gpu::VECTOR_BYTES;
use crate::layout::{Layout, MAX_RANK, merge_axes};

/// The elements whose work pays for handing a task to another of the CPU's threads.
pub(crate) const TASK_ELEMENTS: usize = 65_536;

/// The same elements with one more axis, of size 1, if there is room for it. Any strides then make
/// contiguous rows.
pub(crate) fn with_unit_axis(layout: &Layout) -> Option<Layout> {
    let (mut shape, mut strides, rank) = ([1; MAX_RANK + 1], [1; MAX_RANK + 1], layout.rank());
    shape[..rank].copy_from_slice(layout.shape());
    strides[..rank].copy_from_slice(layout.strides());
    Layout::strided(layout.dtype(), &shape[..=rank], &strides[..=rank]).ok()
}

/// Validated layouts of one shape, with the longest contiguous rows that all of them allow.
pub(crate) fn longest_rows<const N: usize>(layouts: [Layout; N]) -> [Layout; N] {
    let merged = merge_axes(layouts);
    if merged.iter().all(Layout::has_contiguous_rows) {
        return merged;
    }
    merged.map(|it| with_unit_axis(&it).expect("a last axis of size 1 was dropped"))
}

/// Each row that these elements touch, with their columns there.
#[inline(always)]
pub(crate) fn row_parts(
    columns: usize,
    Range { start, end }: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let rows = if start < end { start / columns..end.div_ceil(columns) } else { 0..0 };
    rows.map(move |row| {
        (row, start.saturating_sub(row * columns)..columns.min(end - row * columns))
    })
}

/// How many elements of this size lie between the last multiple of a GPU's vector and `address`.
pub(crate) fn lead(address: usize, element_size: usize) -> usize {
    address % VECTOR_BYTES / element_size
}
