//! What a header says about a tensor, and the size checks that both formats share.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use safetensors::Dtype;

/// NumPy's own limit.
const MAX_AXES: usize = 64;

/// Where a tensor lies in its file, and how it is encoded there.
#[derive(Debug, Clone)]
pub struct StoredTensor {
    /// `None` in a `.npy` file.
    pub name: Option<String>,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub(super) range: Range<usize>,
    pub(super) big_endian: bool,
    pub(super) fortran_order: bool,
}

/// The size of a tensor's data, if it and all its strides can be addressed.
pub(super) fn byte_count(dtype: Dtype, shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_AXES, "{} axes are over the limit of {MAX_AXES}", shape.len());
    let bits = (shape.iter())
        .try_fold(dtype.bitsize(), |bits, &length| bits.checked_mul(length.max(1)))
        .with_context(|| format!("the shape {shape:?} is too large to address"))?;
    Ok(if shape.contains(&0) { 0 } else { bits.div_ceil(8) })
}

/// The `length` bytes of a header that begins at `start`.
pub(super) fn header_bytes(file: &[u8], start: usize, length: u64, limit: u64) -> Result<&[u8]> {
    ensure!(length <= limit, "its header claims {length} bytes, over the limit of {limit}");
    file.get(start..start + length as usize).with_context(|| {
        format!(
            "it is truncated: its header claims {length} bytes, and the file has {}",
            file.len()
        )
    })
}

/// Spare bytes are refused too: they mean a wrong shape, or data that a text-mode copy shifted.
pub(super) fn check_data_length(described: usize, found: usize) -> Result<()> {
    let problem = if found < described { "it is truncated" } else { "it is too long" };
    ensure!(
        found == described,
        "{problem}: its header describes {described} bytes of data, and {found} follow"
    );
    Ok(())
}
