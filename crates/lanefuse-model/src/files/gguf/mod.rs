//! The header of a GGUF file, versions 2 and 3: typed metadata, then a table of tensors.
//!
//! Arrays, which hold the vocabulary, stay in the file until they are asked for.

mod reader;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use self::reader::{Array, Item, Reader};
use super::settings::Settings;
use super::stored::{DataFile, Tensors};
use super::{open_regular, refuse_lfs_pointer};

const MAGIC: &[u8] = b"GGUF";
const DEFAULT_ALIGNMENT: usize = 32;
const MAX_KEYS: usize = 1 << 16;
const MAX_TENSORS: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 1 << 10;

pub struct Metadata {
    /// An array appears here as a text that tells its length, for the sake of messages.
    pub settings: Settings,
    arrays: BTreeMap<String, Array>,
    file: File,
    length: usize,
}

pub fn open(path: &Path) -> Result<(Metadata, Tensors)> {
    let (file, length) = open_regular(path)?;
    let mut reader = Reader::new(&file, 0, length)?;
    check_version(reader.bytes()?)?;
    let tensor_count = reader.count("tensors", MAX_TENSORS)?;
    let key_count = reader.count("metadata keys", MAX_KEYS)?;

    let (mut values, mut arrays) = (Map::new(), BTreeMap::new());
    for _ in 0..key_count {
        let key = reader.string(MAX_NAME_BYTES).context("a metadata key")?;
        let value = match reader.item().with_context(|| format!("metadata {key:?}"))? {
            Item::Value(value) => value,
            Item::Array(array) => {
                arrays.insert(key.clone(), array);
                format!("an array of {}", array.length).into()
            }
        };
        ensure!(!values.contains_key(&key), "metadata {key:?} appears twice");
        values.insert(key, value);
    }
    let settings = Settings::new("", values);

    if let Some(parts @ 2..) = settings.get::<u64>("split.count")? {
        bail!("it is one of {parts} parts; join them with `llama-gguf-split --merge`");
    }
    let alignment = settings.size("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
    ensure!(alignment.is_power_of_two(), "its alignment of {alignment} is no power of two");
    let data = DataFile::new(path, file.try_clone()?);
    let tensors = table::read(&mut reader, tensor_count, alignment, &data)?;
    Ok((Metadata { settings, arrays, file, length }, tensors))
}

fn check_version(start: [u8; 8]) -> Result<()> {
    refuse_lfs_pointer(&start)?;
    ensure!(start.starts_with(MAGIC), "it is neither a GGUF file nor a model's folder");
    let [.., a, b, c, d] = start;
    match u32::from_le_bytes([a, b, c, d]) {
        2 | 3 => Ok(()),
        version if matches!(version.swap_bytes(), 2 | 3) => {
            bail!("it is big-endian, which is not supported")
        }
        version => bail!("GGUF version {version} is not supported; 2 and 3 are"),
    }
}

impl Metadata {
    pub fn array_length(&self, key: &str) -> Option<usize> {
        self.arrays.get(key).map(|array| array.length)
    }

    /// Reads an array, and holds only one element at a time.
    pub fn for_each(&self, key: &str, mut visit: impl FnMut(Value) -> Result<()>) -> Result<()> {
        let array = self.arrays.get(key).with_context(|| format!("it lacks the array `{key}`"))?;
        let mut reader = Reader::new(&self.file, array.start, self.length)?;
        (0..array.length).try_for_each(|index| {
            let visited = reader.value(array.kind).and_then(&mut visit);
            visited.with_context(|| format!("element {index} of `{key}`"))
        })
    }
}
