//! The header of a safetensors file: its length as a little-endian u64, then a JSON object.
//!
//! The `safetensors` crate's own checks do not say which tensor is wrong, or by how much.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::Value;

use super::refuse_lfs_pointer;
use super::sizes::{byte_count, check_data_length, header_end};

/// The size of the header's length.
pub const LENGTH_BYTES: usize = size_of::<u64>();
/// The key in the header that is no tensor.
pub const NOTES: &str = "__metadata__";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// What the header says about a tensor.
pub struct Entry {
    /// Its key.
    pub name: String,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Row-major.
    pub shape: Vec<usize>,
    /// Where it lies in the file.
    pub range: Range<usize>,
}

/// The format has no magic number, but its header must begin with a brace.
#[cfg(feature = "internals")]
pub fn is_recognised(file: &[u8]) -> bool {
    file.get(LENGTH_BYTES) == Some(&b'{')
}

/// The tensors in the order of their data, which is checked to end where the file does.
pub fn read_header(file: impl Read, file_length: usize) -> Result<Vec<Entry>> {
    read_annotated_header(file, file_length).map(|(entries, _)| entries)
}

/// The same, and the writer's own notes: an object of strings, or null.
pub fn read_annotated_header(
    mut file: impl Read,
    file_length: usize,
) -> Result<(Vec<Entry>, Value)> {
    let mut length = [0; LENGTH_BYTES];
    file.read_exact(&mut length).context("it is truncated")?;
    refuse_lfs_pointer(&length)?;
    let length = u64::from_le_bytes(length);
    let data_start = header_end(LENGTH_BYTES, length, MAX_HEADER_BYTES, file_length)?;
    let mut header = vec![0; data_start - LENGTH_BYTES];
    file.read_exact(&mut header)?;

    let mut entries: BTreeMap<String, Value> =
        serde_json::from_slice(&header).context("its safetensors header is not valid JSON")?;
    let notes = entries.remove(NOTES).unwrap_or_default();
    let mut infos = Vec::new();
    for (name, entry) in entries {
        let info = read_entry(entry).with_context(|| format!("tensor {name:?}"))?;
        infos.push((name, info));
    }

    infos.sort_by_key(|(_, info)| info.data_offsets);
    let mut data_length = 0;
    for (name, TensorInfo { data_offsets: (start, end), .. }) in &infos {
        ensure!(*start >= data_length, "tensor {name:?} overlaps the one before it");
        data_length = *end;
    }
    check_data_length(data_length, file_length - data_start)?;

    let entry = |(name, TensorInfo { dtype, shape, data_offsets: (start, end) })| Entry {
        name,
        dtype,
        shape,
        range: data_start + start..data_start + end,
    };
    Ok((infos.into_iter().map(entry).collect(), notes))
}

fn read_entry(entry: Value) -> Result<TensorInfo> {
    let info: TensorInfo = serde_json::from_value(entry)?;
    let needed = byte_count(info.dtype, &info.shape)?;
    let (start, end) = info.data_offsets;
    ensure!(
        end.checked_sub(start) == Some(needed),
        "{} of shape {:?} takes {needed} bytes, but its offsets are {start} to {end}",
        info.dtype,
        info.shape
    );
    Ok(info)
}
