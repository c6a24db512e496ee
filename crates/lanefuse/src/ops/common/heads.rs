//! A tensor of attention heads: a row for each sequence, token and head, with any strides.

use crate::dispatch::{Operands, Spec};
use crate::error::Result;
use crate::layout::Layout;

/// The most heads in a token, and the most elements in a head.
const MOST: usize = 1 << 16;

/// The sizes of the input in `slot`, which must have `N` axes and end with heads.
pub(crate) fn sizes<const N: usize>(
    spec: &Spec,
    slot: usize,
    layout: &Layout,
) -> Result<[usize; N]> {
    match <[usize; N]>::try_from(layout.shape()) {
        Ok(sizes) if sizes[N - 2..].iter().all(|size| (1..=MOST).contains(size)) => Ok(sizes),
        _ => {
            let tensor = &spec.tensors[slot];
            let expected = format!("the shape {}, ending in two sizes of 1 to {MOST}", tensor.axes);
            Err(spec.wrong(tensor.name, expected, layout))
        }
    }
}

/// Where each head starts. `Heads` in `heads.cuh` is its twin.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub(crate) struct Heads {
    /// Zero for an optional tensor that was not given.
    address: usize,
    /// The bytes from one sequence, token and head to the next.
    steps: [usize; 3],
}

impl Heads {
    /// Of a tensor `[B, T, H, D]`, or `[T, H, D]` for one sequence.
    pub(crate) fn new(operands: &Operands, slot: usize) -> Self {
        let rank = operands.get(slot).map_or(0, |(_, layout)| layout.rank());
        Self::over(operands, slot, [4, 3, 2].map(|from_end| rank.checked_sub(from_end)))
    }

    /// Of a tensor that counts sequences, tokens and heads on these axes, where it has them.
    pub(crate) fn over(operands: &Operands, slot: usize, axes: [Option<usize>; 3]) -> Self {
        let Some((address, layout)) = operands.get(slot) else { return Self::default() };
        // The stride of an axis with one position means nothing.
        let step = |axis: Option<usize>| match axis {
            Some(axis) if layout.shape()[axis] > 1 => {
                layout.strides()[axis] * layout.dtype().size()
            }
            _ => 0,
        };
        Self { address, steps: axes.map(step) }
    }

    pub(crate) fn is_present(&self) -> bool {
        self.address != 0
    }

    /// In bytes.
    pub(crate) fn token_step(&self) -> usize {
        self.steps[1]
    }

    /// Whether every head starts at a multiple of `bytes`, a power of two.
    pub(crate) fn is_aligned(&self, bytes: usize) -> bool {
        self.steps.iter().fold(self.address, |all, step| all | step).is_multiple_of(bytes)
    }

    /// A head's first element, for a tensor in host memory.
    #[inline(always)]
    pub(crate) fn at<T>(&self, sequence: usize, token: usize, head: usize) -> *mut T {
        let offset = sequence * self.steps[0] + token * self.steps[1] + head * self.steps[2];
        std::ptr::with_exposed_provenance_mut(self.address + offset)
    }
}
