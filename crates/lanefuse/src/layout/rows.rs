//! A strided tensor as a list of rows, which is how kernels address it.

use std::ops::Range;

use super::{Layout, MAX_RANK};

const MAX_OUTER_AXES: usize = MAX_RANK - 1;

/// Where each row of a tensor starts. `Rows` in `rows.cuh` is its twin.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(C)]
pub(crate) struct Rows {
    address: u64,
    /// The bytes between positions on the outermost axis, whose size is never needed.
    outer_step: u64,
    /// How many more leading axes there are. None, unless they could not be merged.
    inner_count: u64,
    /// Those axes, innermost first.
    inner: [Axis; MAX_OUTER_AXES - 1],
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(C)]
struct Axis {
    size: u64,
    step: u64,
}

impl Rows {
    /// An optional tensor that was not given.
    pub(crate) const ABSENT: Self = Self {
        address: 0,
        outer_step: 0,
        inner_count: 0,
        inner: [Axis { size: 0, step: 0 }; MAX_OUTER_AXES - 1],
    };

    pub(crate) fn new(address: usize, layout: &Layout) -> Self {
        Self::over(address, layout, 0..layout.rank().saturating_sub(1))
    }

    /// Rows that are `step` bytes apart.
    pub(crate) fn even(address: usize, step: usize) -> Self {
        Self { address: address as u64, outer_step: step as u64, ..Self::ABSENT }
    }

    /// Each element as a row of its own. The layout has fewer than the most axes.
    pub(crate) fn of_elements(address: usize, layout: &Layout) -> Self {
        Self::over(address, layout, 0..layout.rank())
    }

    pub(crate) fn is_present(&self) -> bool {
        self.address != 0
    }

    /// Whether every row starts at a multiple of `bytes`, a power of two.
    pub(crate) fn is_aligned(&self, bytes: usize) -> bool {
        let steps = self.inner.iter().fold(self.outer_step, |all, axis| all | axis.step);
        (self.address | steps).is_multiple_of(bytes as u64)
    }

    /// Whether each row starts as far past a multiple of `bytes`, a power of two, as `other`'s does.
    pub(crate) fn is_in_step(&self, other: &Self, bytes: usize) -> bool {
        let phases = |it: &Self| {
            let inner = it.inner.map(|axis| (axis.size, axis.step % bytes as u64));
            (it.address % bytes as u64, it.outer_step % bytes as u64, inner)
        };
        self.is_aligned(bytes) && other.is_aligned(bytes) || phases(self) == phases(other)
    }

    /// The bytes from row to row, if that is one number.
    pub(crate) fn even_step(&self) -> Option<usize> {
        (self.inner_count == 0).then_some(self.outer_step as usize)
    }

    /// A row for each position on these axes, which are fewer than the most.
    pub(crate) fn over(address: usize, layout: &Layout, axes: Range<usize>) -> Self {
        let mut rows = Self { address: address as u64, ..Self::ABSENT };
        let mut outer: Option<Axis> = None;
        let axes = axes.map(|axis| (layout.shape()[axis], layout.strides()[axis]));
        for (size, stride) in axes.rev().filter(|&(size, _)| size > 1) {
            let axis = Axis { size: size as u64, step: (stride * layout.dtype().size()) as u64 };
            match &mut outer {
                Some(below) if axis.step == below.size * below.step => below.size *= axis.size,
                Some(below) => {
                    rows.inner[rows.inner_count as usize] = std::mem::replace(below, axis);
                    rows.inner_count += 1;
                }
                None => outer = Some(axis),
            }
        }
        rows.outer_step = outer.map_or(0, |axis| axis.step);
        rows
    }

    /// The address of a row's first element.
    #[inline(always)]
    pub(crate) fn address(&self, row: usize) -> usize {
        let (mut row, mut address) = (row as u64, self.address);
        for axis in self.inner.iter().take(self.inner_count as usize) {
            address += row % axis.size * axis.step;
            row /= axis.size;
        }
        (address + row * self.outer_step) as usize
    }

    /// A row's first element, for a tensor in host memory.
    #[inline(always)]
    pub(crate) fn start<T>(&self, row: usize) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.address(row))
    }
}

/// Layouts of one shape with as few axes as all of them allow, and so with the longest rows.
///
/// The last axis of each result has a stride of 1 or 0, even if that takes an axis of size 1. Only
/// a layout of the highest rank, with no axis to merge or drop, can keep another stride there.
pub(crate) fn merge_axes<const N: usize>(layouts: [Layout; N]) -> [Layout; N] {
    let mut merged = layouts.map(|layout| Layout::scalar(layout.dtype()));
    for (axis, &size) in layouts[0].shape().iter().enumerate().filter(|&(_, &size)| size != 1) {
        let continues = merged.iter().zip(&layouts).all(|(so_far, layout)| {
            so_far.strides().last().copied() == layout.strides()[axis].checked_mul(size)
                && so_far.rank() > 0
        });
        for (so_far, layout) in merged.iter_mut().zip(&layouts) {
            so_far.push_axis(size, layout.strides()[axis], continues);
        }
    }
    let stepped = merged.iter().any(|layout| layout.strides().last().is_none_or(|&last| last > 1));
    if stepped && merged[0].rank() < MAX_RANK {
        merged.iter_mut().for_each(|layout| layout.push_axis(1, 1, false));
    }
    merged
}
