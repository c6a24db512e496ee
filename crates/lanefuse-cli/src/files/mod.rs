//! Tensor files: `.npy` and safetensors to read, safetensors to write.

mod convert;
mod npy;
mod stored;
#[cfg(test)]
mod tests;
mod types;
mod write;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ::safetensors::Dtype;
use anyhow::{Context, Result, bail, ensure};
use lanefuse::DType;
use lanefuse_model::internals::{open_regular, safetensors};
use memmap2::Mmap;

pub use stored::StoredTensor;
pub use write::{Output, write_safetensors};

/// Formats that are often mistaken for ours: how each begins, and what to tell the user.
const OTHER_FORMATS: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a zip archive (.npz or torch.save); save its tensors as safetensors or .npy"),
    (b"\x1f\x8b", "compressed with gzip; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (b"\x80\x02\x8a", "a pickle (torch.save); save its tensors as safetensors or .npy"),
    (b"\x89HDF", "an HDF5 file; save its tensors as safetensors or .npy"),
    (b"GGUF", "a GGUF model; save the tensors you need as safetensors"),
    (b"version https://git-lfs", "a Git LFS pointer; run `git lfs pull`"),
];

/// A mapped file whose header has been checked against its length.
pub struct TensorFile {
    map: Arc<Mmap>,
    tensors: Vec<StoredTensor>,
}

/// Row-major, aligned elements of a type that ops take.
pub struct LoadedTensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// What the user should know about a change of type.
    pub note: Option<String>,
    map: Arc<Mmap>,
    range: Range<usize>,
}

impl LoadedTensor {
    pub fn bytes(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

impl TensorFile {
    /// Maps the file and reads its header. The content tells the format, whatever the name.
    pub fn open(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let map = Arc::new(map_file(path)?);
            let tensors = read_header(&map)?;
            Ok(Self { map, tensors })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn tensors(&self) -> &[StoredTensor] {
        &self.tensors
    }

    /// One of this file's tensors: the mapped bytes if ops can use them as they are, else a copy.
    pub fn load(&self, stored: &StoredTensor) -> Result<LoadedTensor> {
        let bytes = &self.map[stored.range.clone()];
        if convert::is_usable_in_place(stored, bytes) {
            return Ok(LoadedTensor {
                dtype: types::loaded(stored.dtype)?,
                shape: stored.shape.clone(),
                note: None,
                map: Arc::clone(&self.map),
                range: stored.range.clone(),
            });
        }
        convert::copy(stored, bytes)
    }

    /// The same for an input that takes `u64`, which then stays as it is.
    pub fn load_keeping_u64(&self, stored: &StoredTensor) -> Result<LoadedTensor> {
        if stored.dtype != Dtype::U64 {
            return self.load(stored);
        }
        let same_bits = self.load(&StoredTensor { dtype: Dtype::I64, ..stored.clone() })?;
        Ok(LoadedTensor { dtype: DType::U64, ..same_bits })
    }
}

fn map_file(path: &Path) -> Result<Mmap> {
    let (file, _) = open_regular(path)?;
    // SAFETY: as with any mapped input, the user must not change the file while we run. Our own
    // output replaces a file by renaming, which leaves the mapped one as it is.
    unsafe { Mmap::map(&file) }.context("mapping it failed")
}

fn read_header(file: &[u8]) -> Result<Vec<StoredTensor>> {
    if file.starts_with(npy::MAGIC) {
        return Ok(vec![npy::read_header(file)?]);
    }
    if safetensors::is_recognised(file) {
        let entries = safetensors::read_header(file, file.len())?;
        return Ok(entries.into_iter().map(StoredTensor::from).collect());
    }
    if let Some((_, advice)) = OTHER_FORMATS.iter().find(|(magic, _)| file.starts_with(magic)) {
        bail!("it is {advice}");
    }
    ensure!(
        file.len() > safetensors::LENGTH_BYTES,
        "it is truncated, or no tensor file: it has only {} bytes",
        file.len()
    );
    bail!("it is neither a safetensors nor a .npy file")
}
