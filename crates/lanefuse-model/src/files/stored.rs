//! Tensors that are still in their files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use lanefuse::WeightFormat;
use safetensors::Dtype;

use super::open_regular;
use super::safetensors::{Entry, read_header};
use crate::Result;
use crate::error::InFile;

/// A model's tensors, by their names.
pub type Tensors = BTreeMap<String, Stored>;

/// A row-major tensor that is known to lie within its file.
#[derive(Debug)]
pub struct Stored {
    /// Or the name of a format that is not supported, which matters only if the tensor is used.
    pub format: Result<WeightFormat, String>,
    pub shape: Vec<usize>,
    pub file: Arc<DataFile>,
    pub offset: usize,
}

/// It is read rather than mapped: mapped pages would count as resident beside the loaded weights.
#[derive(Debug)]
pub struct DataFile {
    pub path: PathBuf,
    file: Mutex<File>,
}

impl DataFile {
    pub fn new(path: &Path, file: File) -> Arc<Self> {
        Arc::new(Self { path: path.into(), file: Mutex::new(file) })
    }

    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let read = file.seek(SeekFrom::Start(offset as u64)).and_then(|_| file.read_exact(bytes));
        read.with_context(|| format!("reading at byte {offset} failed")).in_file(&self.path)
    }
}

/// Adds the tensors of a safetensors file, which may be one shard of several.
pub fn add_safetensors(path: &Path, tensors: &mut Tensors) -> anyhow::Result<()> {
    let (file, length) = open_regular(path)?;
    let entries = read_header(&file, length)?;
    let file = DataFile::new(path, file);
    for Entry { name, dtype, shape, range } in entries {
        let format = match dtype {
            Dtype::F32 => Ok(WeightFormat::F32),
            Dtype::F16 => Ok(WeightFormat::F16),
            Dtype::BF16 => Ok(WeightFormat::BF16),
            other => Err(other.to_string()),
        };
        ensure!(!tensors.contains_key(&name), "tensor {name:?} is in another shard too");
        tensors.insert(name, Stored { format, shape, file: file.clone(), offset: range.start });
    }
    Ok(())
}
