//! Copies of stored tensors that ops cannot use in place: misaligned, big-endian, in Fortran
//! order, or of a type that no op takes.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use lanefuse_model::internals::sizes::byte_count;
use memmap2::MmapMut;
use safetensors::Dtype;

use super::{LoadedTensor, StoredTensor, types};

const _: () = assert!(cfg!(target_endian = "little"), "files are mapped as little-endian");

pub fn is_usable_in_place(stored: &StoredTensor, bytes: &[u8]) -> bool {
    types::equivalent(stored.dtype).is_some_and(|dtype| {
        bytes.as_ptr().addr().is_multiple_of(dtype.size())
            && !stored.big_endian
            && !is_transposed(stored)
    })
}

fn is_transposed(stored: &StoredTensor) -> bool {
    stored.fortran_order && stored.shape.iter().filter(|&&length| length > 1).count() > 1
}

pub fn copy(stored: &StoredTensor, bytes: &[u8]) -> Result<LoadedTensor> {
    let dtype = types::loaded(stored.dtype)?;
    let length = byte_count(types::stored(dtype)?, &stored.shape)?;
    // Unlike a `Vec<u8>`, a map is aligned for every type, and running out of memory is an error.
    let mut map = MmapMut::map_anon(length)
        .with_context(|| format!("cannot allocate {length} bytes to convert it"))?;
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);

    let overflowed = convert(Elements { stored, source: bytes, target: &mut map })?;
    let note = types::equivalent(stored.dtype).is_none().then(|| {
        let change = format!("{} was converted to {dtype}", stored.dtype).to_lowercase();
        match overflowed {
            0 => change,
            _ => format!("{change}; {overflowed} of its values became infinite"),
        }
    });
    let map = Arc::new(map.make_read_only()?);
    Ok(LoadedTensor { dtype, shape: stored.shape.clone(), note, map, range: 0..length })
}

/// Fills the target, and counts the finite values that overflowed on the way.
fn convert(elements: Elements) -> Result<usize> {
    let mut overflowed = 0;
    match (elements.stored.dtype, elements.stored.dtype.bitsize()) {
        (Dtype::F64, _) => elements.map(|bytes| {
            let wide = f64::from_le_bytes(bytes);
            let narrow = wide as f32;
            overflowed += usize::from(wide.is_finite() && narrow.is_infinite());
            narrow.to_le_bytes()
        }),
        (Dtype::I8, _) => elements.map(|bytes| i32::from(i8::from_le_bytes(bytes)).to_le_bytes()),
        (Dtype::I16, _) => elements.map(|bytes| i32::from(i16::from_le_bytes(bytes)).to_le_bytes()),
        (Dtype::U16, _) => elements.map(|bytes| i32::from(u16::from_le_bytes(bytes)).to_le_bytes()),
        (Dtype::U64, _) => {
            let mut largest = 0;
            elements.map(|bytes| {
                largest = largest.max(u64::from_le_bytes(bytes));
                bytes
            });
            ensure!(i64::try_from(largest).is_ok(), "its u64 value {largest} does not fit i64");
        }
        (_, 8) => elements.map(|bytes: [u8; 1]| bytes),
        (_, 16) => elements.map(|bytes: [u8; 2]| bytes),
        (_, 32) => elements.map(|bytes: [u8; 4]| bytes),
        (_, 64) => elements.map(|bytes: [u8; 8]| bytes),
        (other, _) => bail!("no op takes the type {other}"),
    }
    Ok(overflowed)
}

struct Elements<'a> {
    stored: &'a StoredTensor,
    source: &'a [u8],
    target: &'a mut [u8],
}

impl Elements<'_> {
    /// Passes each element to `convert` as little-endian bytes, in row-major order.
    fn map<const FROM: usize, const TO: usize>(
        self,
        mut convert: impl FnMut([u8; FROM]) -> [u8; TO],
    ) {
        let (source, _) = self.source.as_chunks::<FROM>();
        let (target, _) = self.target.as_chunks_mut::<TO>();
        let big_endian = self.stored.big_endian;
        let fill = |(target, source): (&mut [u8; TO], &[u8; FROM])| {
            let mut bytes = *source;
            if big_endian {
                bytes.reverse();
            }
            *target = convert(bytes);
        };
        if is_transposed(self.stored) {
            let source = fortran_offsets(&self.stored.shape).map(|offset| &source[offset]);
            target.iter_mut().zip(source).for_each(fill);
        } else {
            target.iter_mut().zip(source).for_each(fill);
        }
    }
}

/// Where a Fortran-order array keeps each of its elements, visited in row-major order.
fn fortran_offsets(shape: &[usize]) -> impl Iterator<Item = usize> {
    let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
    let rows: usize = outer.iter().product();
    (0..rows).flat_map(move |mut row| {
        let mut first = 0;
        for &length in outer.iter().rev() {
            first = first * length + row % length;
            row /= length;
        }
        (0..columns).map(move |column| first + column * rows)
    })
}
