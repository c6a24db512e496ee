//! A type with a shape and strides, and the ways to derive one from another.

use std::fmt;
use std::ops::{Bound, RangeBounds};

use super::DType;
use crate::error::{Error, Result};

pub(crate) const MAX_RANK: usize = 6;

/// A tensor's type, shape and strides, without its data.
///
/// It has at most 6 axes, and spans at most `isize::MAX` bytes. Strides count elements.
///
/// ```
/// use lanefuse::{DType, Layout};
///
/// let padded = Layout::strided(DType::BF16, [8, 50_257], [50_304, 1])?;
/// assert_eq!(padded.len(), 8 * 50_257);
/// assert!(!padded.is_contiguous());
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    dtype: DType,
    rank: u8,
    // Both are zero beyond the rank, so that the derived comparisons hold.
    shape: [usize; MAX_RANK],
    strides: [usize; MAX_RANK],
}

impl Layout {
    /// A row-major layout with no gaps.
    pub fn contiguous(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let mut layout = Self::without_strides(dtype, shape.as_ref())?;
        let mut stride = 1;
        for axis in (0..layout.rank()).rev() {
            layout.strides[axis] = stride;
            stride *= layout.shape[axis].max(1);
        }
        Ok(layout)
    }

    /// A layout with the given strides. A stride of 0 repeats the data along its axis.
    pub fn strided(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let (shape, strides) = (shape.as_ref(), strides.as_ref());
        let mut layout = Self::without_strides(dtype, shape)?;
        let wrong = |expected: &str| {
            Error::argument("Layout", "strides", expected, format!("{strides:?} for {shape:?}"))
        };
        if strides.len() != shape.len() {
            return Err(wrong("one for each axis"));
        }
        let span = shape.iter().zip(strides).try_fold(1usize, |span, (&size, &stride)| {
            span.checked_add(size.saturating_sub(1).checked_mul(stride)?)
        });
        if !span.is_some_and(|span| addressable(dtype, span)) {
            return Err(wrong("a span of at most isize::MAX bytes"));
        }
        layout.strides[..shape.len()].copy_from_slice(strides);
        Ok(layout)
    }

    fn without_strides(dtype: DType, sizes: &[usize]) -> Result<Self> {
        let wrong = |expected: &str| {
            Error::argument("Layout", "shape", expected, format!("{dtype} {sizes:?}"))
        };
        if sizes.len() > MAX_RANK {
            return Err(wrong(&format!("at most {MAX_RANK} axes")));
        }
        // Empty axes count as 1, so that no product of some of the sizes can overflow later.
        let len = sizes.iter().try_fold(1usize, |len, &size| len.checked_mul(size.max(1)));
        if !len.is_some_and(|len| addressable(dtype, len)) {
            return Err(wrong("at most isize::MAX bytes"));
        }
        let shape = std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0));
        Ok(Self { dtype, rank: sizes.len() as u8, shape, strides: [0; MAX_RANK] })
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank()]
    }

    /// For each axis, the elements from one position to the next.
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank()]
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether some axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.is_empty()
            || self.axes().rev().all(|(size, stride)| {
                let follows = size == 1 || stride == expected;
                expected *= size;
                follows
            })
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank.into()
    }

    /// Each axis's size and stride, outermost first.
    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    /// The size of the last axis. A scalar counts as one row of one element.
    pub(crate) fn row_len(&self) -> usize {
        self.shape().last().copied().unwrap_or(1)
    }

    /// The product of all axes but the last.
    pub(crate) fn row_count(&self) -> usize {
        self.shape().iter().rev().skip(1).product()
    }

    pub(crate) fn has_contiguous_rows(&self) -> bool {
        self.row_len() == 1 || self.strides().last() == Some(&1) || self.is_empty()
    }

    /// The bytes from the start of the first element to the end of the last.
    pub(crate) fn span_bytes(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let last: usize = self.axes().map(|(size, stride)| (size - 1) * stride).sum();
        (last + 1) * self.dtype.size()
    }

    /// A contiguous layout with the same leading axes, and rows of `row_len` elements of `dtype`.
    pub(crate) fn with_rows_of(&self, dtype: DType, row_len: usize) -> Result<Self> {
        let rank = self.rank().max(1);
        let mut shape = self.shape;
        shape[rank - 1] = row_len;
        Self::contiguous(dtype, &shape[..rank])
    }

    /// This layout repeated to fill `shape`, to which the caller knows that it broadcasts.
    pub(crate) fn broadcast_to(&self, shape: &Self) -> Self {
        let mut repeated = Self { dtype: self.dtype, strides: [0; MAX_RANK], ..*shape };
        for (axis, (size, stride)) in (0..shape.rank()).rev().zip(self.axes().rev()) {
            repeated.strides[axis] = if size == 1 { 0 } else { stride };
        }
        repeated
    }

    /// The part within `range` on `axis`, and the bytes from this layout's start to the part's.
    pub(crate) fn narrow(
        &self,
        axis: usize,
        range: impl RangeBounds<usize>,
    ) -> Result<(Self, usize)> {
        let Some(&size) = self.shape().get(axis) else {
            return Err(Error::argument("narrow", "axis", format!("an axis of {self}"), axis));
        };
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => size,
        };
        if start > end || end > size {
            let expected = format!("a range within 0..{size} on axis {axis} of {self}");
            return Err(Error::argument("narrow", "range", expected, format!("{start}..{end}")));
        }
        let mut part = *self;
        part.shape[axis] = end - start;
        let skipped = if part.is_empty() { 0 } else { start * self.strides[axis] };
        Ok((part, skipped * self.dtype.size()))
    }

    pub(crate) fn permute(&self, order: &[usize]) -> Result<Self> {
        if order.len() != self.rank() || !(0..self.rank()).all(|axis| order.contains(&axis)) {
            let expected = format!("each axis of {self} once");
            return Err(Error::argument("permute", "order", expected, format!("{order:?}")));
        }
        let mut permuted = *self;
        for (to, &from) in order.iter().enumerate() {
            permuted.shape[to] = self.shape[from];
            permuted.strides[to] = self.strides[from];
        }
        Ok(permuted)
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let mut reshaped = Self::contiguous(self.dtype, shape)?;
        let wrong =
            |expected: String| Error::argument("reshape", "shape", expected, format!("{shape:?}"));
        if reshaped.len() != self.len() {
            return Err(wrong(format!("the {} elements of {self}", self.len())));
        }
        if self.is_contiguous() {
            return Ok(reshaped);
        }
        // Deal out each evenly spaced run of the old axes to whole new axes, innermost first.
        let [merged] = super::merge_axes([*self]);
        let mut runs = merged.axes().rev().filter(|&(size, _)| size > 1);
        let (mut left, mut stride) = (1, 1);
        for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] > 1) {
            if left == 1 {
                (left, stride) = runs.next().unwrap_or((1, 1));
            }
            if left % shape[axis] != 0 {
                return Err(wrong(format!("a shape that needs no copy of {self:?}")));
            }
            reshaped.strides[axis] = stride;
            left /= shape[axis];
            stride *= shape[axis];
        }
        Ok(reshaped)
    }

    pub(super) fn scalar(dtype: DType) -> Self {
        Self { dtype, rank: 0, shape: [0; MAX_RANK], strides: [0; MAX_RANK] }
    }

    /// Appends an axis, or with `merge` folds it into the last one.
    pub(super) fn push_axis(&mut self, size: usize, stride: usize, merge: bool) {
        if !merge {
            self.shape[self.rank()] = 1;
            self.rank += 1;
        }
        let last = self.rank() - 1;
        self.shape[last] *= size;
        self.strides[last] = stride;
    }
}

fn addressable(dtype: DType, elements: usize) -> bool {
    elements.checked_mul(dtype.size()).is_some_and(|bytes| isize::try_from(bytes).is_ok())
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape())
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} with strides {:?}", self.strides())
    }
}
