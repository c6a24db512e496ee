//! A tensor with one value for each row of another, or one for all of them: lengths and settings.

use crate::dispatch::{Inputs, Operands, Spec};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};

/// Requires the input in `slot`, if it was given, to have the leading axes of `rows`, or one element.
pub(crate) fn check(spec: &Spec, inputs: &Inputs<'_>, slot: usize, rows: &Layout) -> Result<()> {
    let leading = &rows.shape()[..rows.rank().saturating_sub(1)];
    match inputs.get(slot) {
        Some(given) if given.shape() != leading && given.len() != 1 => {
            let expected = format!("the shape {leading:?}: a value for each row of {rows}");
            Err(spec.wrong(spec.tensors[slot].name, expected, given))
        }
        _ => Ok(()),
    }
}

/// Requires the input in `slot` to have a value for each of so many sequences, or one for all.
pub(crate) fn check_each(
    spec: &Spec,
    inputs: &Inputs<'_>,
    slot: usize,
    batch: usize,
) -> Result<()> {
    match &inputs[slot] {
        given if given.shape() == [batch] || given.len() == 1 => Ok(()),
        given => {
            let expected = format!("the shape [{batch}]: a value for each sequence");
            Err(spec.wrong(spec.tensors[slot].name, expected, given))
        }
    }
}

/// Such a tensor as kernels read it. `PerRow` in `per_row.cuh` is its twin.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct PerRow {
    values: Rows,
    size: u32,
    is_signed: u32,
}

impl PerRow {
    pub(crate) const ABSENT: Self = Self { values: Rows::ABSENT, size: 0, is_signed: 0 };

    /// The tensor, if it was given, has passed [`check`] or has one axis.
    pub(crate) fn new(operands: &Operands, slot: usize) -> Self {
        let Some((address, layout)) = operands.get(slot) else {
            return Self::ABSENT;
        };
        let (size, is_signed) =
            (layout.dtype().size() as u32, (layout.dtype() != DType::U32).into());
        Self { values: Rows::of_elements(address, layout), size, is_signed }
    }

    /// A row's value in a tensor of `f32`, or `absent` if there is no tensor.
    ///
    /// # Safety
    ///
    /// As for [`integer`](Self::integer).
    pub(crate) unsafe fn number(&self, row: usize, absent: f32) -> f32 {
        // SAFETY: the caller vouches for the row.
        if self.size == 0 { absent } else { unsafe { self.values.start::<f32>(row).read() } }
    }

    /// A row's value in a tensor of any index type, or `absent` if there is no tensor.
    ///
    /// # Safety
    ///
    /// The tensor must be in host memory, and have a value for this row.
    #[inline(always)]
    pub(crate) unsafe fn integer(&self, row: usize, absent: i64) -> i64 {
        // SAFETY: the caller vouches for the row, and the size tells the type.
        unsafe {
            match (self.size, self.is_signed) {
                (0, _) => absent,
                (4, 0) => self.values.start::<u32>(row).read().into(),
                (4, _) => self.values.start::<i32>(row).read().into(),
                _ => self.values.start::<i64>(row).read(),
            }
        }
    }
}
