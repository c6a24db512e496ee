//! GGUF's table of tensors, checked against the data that follows it.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use lanefuse::WeightFormat;

use super::MAX_NAME_BYTES;
use super::reader::Reader;
use crate::files::sizes::check_data_length;
use crate::files::stored::{DataFile, Stored, Tensors};

/// ggml's own limit.
const MAX_AXES: u32 = 4;

/// By ggml's codes.
const FORMATS: [(u32, WeightFormat); 12] = [
    (0, WeightFormat::F32),
    (1, WeightFormat::F16),
    (30, WeightFormat::BF16),
    (2, WeightFormat::Q4_0),
    (3, WeightFormat::Q4_1),
    (6, WeightFormat::Q5_0),
    (7, WeightFormat::Q5_1),
    (8, WeightFormat::Q8_0),
    (39, WeightFormat::Mxfp4),
    (12, WeightFormat::Q4K),
    (13, WeightFormat::Q5K),
    (14, WeightFormat::Q6K),
];

#[rustfmt::skip]
const OTHER_FORMATS: [(u32, &str); 21] = [
    (9, "q8_1"), (10, "q2_k"), (11, "q3_k"), (15, "q8_k"), (16, "iq2_xxs"), (17, "iq2_xs"),
    (18, "iq3_xxs"), (19, "iq1_s"), (20, "iq4_nl"), (21, "iq3_s"), (22, "iq2_s"), (23, "iq4_xs"),
    (24, "i8"), (25, "i16"), (26, "i32"), (27, "i64"), (28, "f64"), (29, "iq1_m"), (34, "tq1_0"),
    (35, "tq2_0"), (40, "nvfp4"),
];

struct Entry {
    format: WeightFormat,
    shape: Vec<usize>,
    /// From the start of the data.
    start: usize,
    end: usize,
}

pub fn read(
    reader: &mut Reader,
    count: usize,
    alignment: usize,
    file: &Arc<DataFile>,
) -> Result<Tensors> {
    let mut entries = Vec::new();
    for _ in 0..count {
        let name = reader.string(MAX_NAME_BYTES).context("a tensor's name")?;
        let entry = read_entry(reader).with_context(|| format!("tensor {name:?}"))?;
        entries.push((name, entry));
    }
    entries.sort_by_key(|(_, entry)| entry.start);

    let data_start = reader.position.next_multiple_of(alignment);
    let found = reader.length.saturating_sub(data_start);
    let described = entries.iter().map(|(_, entry)| entry.end).max().unwrap_or(0);
    let is_padded = described.checked_next_multiple_of(alignment) == Some(found);
    if !is_padded {
        check_data_length(described, found)?;
    }

    let (mut tensors, mut previous_end) = (Tensors::new(), 0usize);
    for (name, Entry { format, shape, start, end }) in entries {
        // As in ggml. A gap means that the tensor before it has a wrong shape or format.
        let expected = previous_end.next_multiple_of(alignment);
        ensure!(
            start == expected,
            "tensor {name:?} begins at {start}, but the sizes of those before it put it at {expected}"
        );
        ensure!(!tensors.contains_key(&name), "tensor {name:?} appears twice");
        let offset = data_start + start;
        tensors.insert(name, Stored { format: Ok(format), shape, file: file.clone(), offset });
        previous_end = end;
    }
    Ok(tensors)
}

fn read_entry(reader: &mut Reader) -> Result<Entry> {
    let axes = reader.u32()?;
    ensure!((1..=MAX_AXES).contains(&axes), "it has {axes} axes; expected 1 to {MAX_AXES}");
    // The file lists the contiguous axis first.
    let lengths = (0..axes).map(|_| reader.size()).collect::<Result<Vec<_>>>()?;
    let shape: Vec<usize> = lengths.iter().rev().copied().collect();
    let format = format_of(reader.u32()?)?;
    let start = reader.size()?;

    let too_large = || format!("the shape {shape:?} at offset {start} is too large to address");
    let columns = lengths[0];
    ensure!(u32::try_from(columns).is_ok(), too_large());
    let row_bytes = format.row_bytes(columns).with_context(|| {
        format!("its rows of {columns} are no whole number of {} blocks", format.name())
    })?;
    let bytes = lengths[1..].iter().try_fold(row_bytes, |bytes, &length| bytes.checked_mul(length));
    let end = bytes.and_then(|bytes| start.checked_add(bytes)).with_context(too_large)?;
    Ok(Entry { format, shape, start, end })
}

fn format_of(code: u32) -> Result<WeightFormat> {
    if let Some(&(_, format)) = FORMATS.iter().find(|(known, _)| *known == code) {
        return Ok(format);
    }
    let other = OTHER_FORMATS.iter().find(|(known, _)| *known == code);
    let name = other.map_or_else(|| format!("number {code}"), |(_, name)| name.to_string());
    let supported = FORMATS.map(|(_, format)| format.name()).join(", ");
    bail!("its format {name} is not supported; these are: {supported}")
}
