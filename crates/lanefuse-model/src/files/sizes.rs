//! The checks of a header's sizes against its file that several formats share.

use anyhow::{Context, Result, ensure};
use safetensors::Dtype;

/// NumPy's own limit.
const MAX_AXES: usize = 64;

/// The size of a tensor's data, if it and all its strides can be addressed.
pub fn byte_count(dtype: Dtype, shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_AXES, "{} axes are over the limit of {MAX_AXES}", shape.len());
    let bits = (shape.iter())
        .try_fold(dtype.bitsize(), |bits, &length| bits.checked_mul(length.max(1)))
        .with_context(|| format!("the shape {shape:?} is too large to address"))?;
    Ok(if shape.contains(&0) { 0 } else { bits.div_ceil(8) })
}

/// Where a header ends that begins at `start` and claims `length` bytes.
pub fn header_end(start: usize, length: u64, limit: u64, file_length: usize) -> Result<usize> {
    ensure!(length <= limit, "its header claims {length} bytes, over the limit of {limit}");
    let end = start + length as usize;
    ensure!(
        end <= file_length,
        "it is truncated: its header claims {length} bytes, and the file has {file_length}"
    );
    Ok(end)
}

/// Spare bytes are refused too: they mean a wrong shape, or data that a text-mode copy shifted.
pub fn check_data_length(described: usize, found: usize) -> Result<()> {
    let problem = if found < described { "it is truncated" } else { "it is too long" };
    ensure!(
        found == described,
        "{problem}: its header describes {described} bytes of data, and {found} follow"
    );
    Ok(())
}
