//! The header of a safetensors file: its length as a little-endian u64, then a JSON object.
//!
//! The `safetensors` crate's own checks do not say which tensor is wrong, or by how much.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use safetensors::tensor::TensorInfo;
use serde_json::Value;

use super::stored::{StoredTensor, byte_count, check_data_length, header_bytes};

pub const LENGTH_BYTES: usize = size_of::<u64>();
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The format has no magic number, but its header must begin with a brace.
pub fn is_recognised(file: &[u8]) -> bool {
    file.get(LENGTH_BYTES) == Some(&b'{')
}

pub fn read_header(file: &[u8]) -> Result<Vec<StoredTensor>> {
    let length = u64::from_le_bytes(*file.first_chunk().context("it is truncated")?);
    let header = header_bytes(file, LENGTH_BYTES, length, MAX_HEADER_BYTES)?;
    let data_start = LENGTH_BYTES + header.len();

    let mut entries: BTreeMap<String, Value> =
        serde_json::from_slice(header).context("its safetensors header is not valid JSON")?;
    entries.remove("__metadata__");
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
    check_data_length(data_length, file.len() - data_start)?;

    let stored = |(name, info): (String, TensorInfo)| StoredTensor {
        name: Some(name),
        dtype: info.dtype,
        shape: info.shape,
        range: data_start + info.data_offsets.0..data_start + info.data_offsets.1,
        big_endian: false,
        fortran_order: false,
    };
    Ok(infos.into_iter().map(stored).collect())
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
