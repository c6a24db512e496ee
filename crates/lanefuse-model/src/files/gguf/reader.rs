//! Reads GGUF's little-endian values. Every length is checked before anything is allocated for it.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// The largest vocabularies take about 15 MB.
const MAX_HEADER_BYTES: usize = 128 << 20;
const MAX_ARRAY_LENGTH: usize = 1 << 24;
const MAX_NESTING: usize = 8;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub enum Item {
    Value(Value),
    Array(Array),
}

#[derive(Clone, Copy)]
pub struct Array {
    /// The code of its elements' type.
    pub kind: u32,
    pub length: usize,
    pub start: usize,
}

pub struct Reader<'a> {
    file: BufReader<&'a File>,
    pub position: usize,
    pub length: usize,
}

impl<'a> Reader<'a> {
    pub fn new(mut file: &'a File, position: usize, length: usize) -> Result<Self> {
        file.seek(SeekFrom::Start(position as u64))?;
        Ok(Self { file: BufReader::new(file), position, length })
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.advance(N)?;
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn size(&mut self) -> Result<usize> {
        self.bytes().map(usize::from_le_bytes)
    }

    pub fn count(&mut self, of_what: &str, limit: usize) -> Result<usize> {
        let count = self.size()?;
        ensure!(count <= limit, "it claims {count} {of_what}, over the limit of {limit}");
        Ok(count)
    }

    pub fn string(&mut self, limit: usize) -> Result<String> {
        let length = self.count("bytes of text", limit)?;
        self.advance(length)?;
        let mut bytes = vec![0; length];
        self.file.read_exact(&mut bytes)?;
        String::from_utf8(bytes).ok().context("its text is not UTF-8")
    }

    /// A type's code, and a value of that type.
    pub fn item(&mut self) -> Result<Item> {
        match self.u32()? {
            ARRAY => self.skip_array(1).map(Item::Array),
            kind => self.value(kind).map(Item::Value),
        }
    }

    pub fn value(&mut self, kind: u32) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => u32::from_le_bytes(self.bytes()?).into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => float(f32::from_le_bytes(self.bytes()?).into()),
            7 => (self.bytes()? != [0]).into(),
            STRING => self.string(MAX_HEADER_BYTES)?.into(),
            ARRAY => bail!("it is an array within an array"),
            10 => u64::from_le_bytes(self.bytes()?).into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => float(f64::from_le_bytes(self.bytes()?)),
            _ => bail!("its type {kind} is unknown"),
        })
    }

    fn skip_array(&mut self, depth: usize) -> Result<Array> {
        ensure!(depth <= MAX_NESTING, "its arrays are nested more than {MAX_NESTING} deep");
        let kind = self.u32()?;
        let length = self.count("elements", MAX_ARRAY_LENGTH)?;
        let start = self.position;
        for _ in 0..length {
            match kind {
                ARRAY => drop(self.skip_array(depth + 1)?),
                STRING => self.skip_string()?,
                _ => drop(self.value(kind)?),
            }
        }
        Ok(Array { kind, length, start })
    }

    fn skip_string(&mut self) -> Result<()> {
        let length = self.count("bytes of text", MAX_HEADER_BYTES)?;
        self.advance(length)?;
        Ok(self.file.seek_relative(length as i64)?)
    }

    fn advance(&mut self, bytes: usize) -> Result<()> {
        let (end, length) = (self.position + bytes, self.length);
        ensure!(end <= length, "it is truncated: its header reaches byte {end} of {length}");
        ensure!(
            end <= MAX_HEADER_BYTES,
            "its header is over the limit of {MAX_HEADER_BYTES} bytes"
        );
        self.position = end;
        Ok(())
    }
}

/// JSON would turn a NaN or an infinity into null, which counts as absent.
fn float(number: f64) -> Value {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}
