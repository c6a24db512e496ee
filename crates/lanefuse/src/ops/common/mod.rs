//! What several ops share.

pub(crate) mod activation;
pub(crate) mod cpu;
pub(crate) mod flat;
pub(crate) mod floats;
pub(crate) mod fp8;
pub(crate) mod gpu;
pub(crate) mod gradient;
pub(crate) mod heads;
pub(crate) mod order;
pub(crate) mod partials;
pub(crate) mod per_row;
pub(crate) mod philox;
pub(crate) mod rounding;
pub(crate) mod scalar;
pub(crate) mod terms;
pub(crate) mod testing;
pub(crate) mod weights;

use crate::dispatch::{Inputs, Spec};
use crate::error::Result;
use crate::layout::{DType, Layout};

/// The most columns in a row that an op gives indices into.
pub(crate) const MAX_COLUMNS: usize = i32::MAX as usize;

/// The rows and columns of a tensor in whose rows an op selects.
pub(crate) fn selectable_rows(spec: &Spec, slot: usize, layout: &Layout) -> Result<(usize, usize)> {
    if layout.rank() == 0 || layout.row_len() > MAX_COLUMNS {
        let expected = format!("one or more axes, with at most {MAX_COLUMNS} columns");
        return Err(spec.wrong(spec.tensors[slot].name, expected, layout));
    }
    Ok((layout.row_count(), layout.row_len()))
}

/// Holds an input, if it is there, to the type and shape that the op's first tensor implies.
pub(crate) fn expect(
    spec: &Spec,
    inputs: &Inputs<'_>,
    slot: usize,
    expected: Layout,
) -> Result<()> {
    match inputs.get(slot) {
        Some(given) if (given.dtype(), given.shape()) != (expected.dtype(), expected.shape()) => {
            let expected = format!("{expected}, since `{}` is {}", spec.tensors[0].name, inputs[0]);
            Err(spec.wrong(spec.tensors[slot].name, expected, given))
        }
        _ => Ok(()),
    }
}

/// The columns whose work pays for handing a task to another of the CPU's threads.
pub(crate) const TASK_COLUMNS: usize = 16_384;

/// Writes element `at` of a row of indices.
///
/// # Safety
///
/// `row` must be valid for writing more than `at` elements of `index_type`.
#[inline(always)]
pub(crate) unsafe fn write_index(row: *mut u8, index_type: DType, at: usize, index: i32) {
    // SAFETY: the caller vouches for the row. Both 32-bit types take the same bits.
    unsafe {
        match index_type {
            DType::I64 => row.cast::<i64>().add(at).write(index.into()),
            _ => row.cast::<i32>().add(at).write(index),
        }
    }
}
