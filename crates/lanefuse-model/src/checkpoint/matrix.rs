//! A weight in its file, which may be a part of a fused tensor, or transposed.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use lanefuse::{WeightFormat, bf16, f16};

use crate::files::stored::{DataFile, Stored};
use crate::{Error, Result};

/// So many stored rows are transposed at once, so that the writes fill whole cache lines.
const BAND: usize = 32;

#[derive(Debug, Clone)]
pub struct Matrix {
    pub format: WeightFormat,
    /// [N, K], or [E, N, K] for experts. Biases and norms, which are read as vectors, have [N].
    pub shape: Vec<usize>,
    file: Arc<DataFile>,
    offset: usize,
    /// The stored bytes from one expert to the next; if transposed, from one column to the next.
    pitch: usize,
    is_transposed: bool,
}

impl Matrix {
    /// The whole of a stored tensor, which must have this shape.
    pub fn new(stored: Stored, shape: &[usize]) -> anyhow::Result<Self> {
        let Stored { format, shape: found, file, offset } = stored;
        let format = format
            .map_err(|name| anyhow!("its format {name} is not supported; F32, F16 and BF16 are"))?;
        ensure!(found == shape, "its shape is {found:?}, but the settings call for {shape:?}");
        let is_float = matches!(format, WeightFormat::F32 | WeightFormat::F16 | WeightFormat::BF16);
        ensure!(is_float || shape.len() > 1, "a vector in {} is not supported", format.name());
        let whole = Self { format, shape: found, file, offset, pitch: 0, is_transposed: false };
        Ok(Self { pitch: whole.bytes() / shape[0], ..whole })
    }

    /// The [N, K] of a matrix of floats that is stored as [K, N].
    pub(super) fn transposed(mut self) -> Self {
        self.shape.reverse();
        Self { is_transposed: true, ..self }
    }

    /// Cuts N into equal parts.
    pub(super) fn split(mut self, parts: usize) -> impl Iterator<Item = Self> {
        let axis = self.shape.len().saturating_sub(2);
        self.shape[axis] /= parts;
        let step = match self.shape[axis..] {
            [rows, columns] if !self.is_transposed => rows * self.bytes_of(columns),
            _ => self.bytes_of(self.shape[axis]),
        };
        (0..parts).map(move |part| Self { offset: self.offset + part * step, ..self.clone() })
    }

    /// How many bytes [`append_to`](Self::append_to) adds.
    pub fn bytes(&self) -> usize {
        let (columns, leading) = self.shape.split_last().expect("a weight has an axis");
        leading.iter().product::<usize>() * self.bytes_of(*columns)
    }

    /// Reads the row-major bytes. `buffer` grows by no more than they need.
    pub fn append_to(&self, buffer: &mut Vec<u8>) -> Result<()> {
        let (start, length) = (buffer.len(), self.bytes());
        buffer.try_reserve_exact(length).map_err(|_| {
            Error::file(&self.file.path, format_args!("no memory is left for {length} bytes of it"))
        })?;
        buffer.resize(start + length, 0);
        let bytes = &mut buffer[start..];
        match self.shape[..] {
            _ if self.is_transposed && self.bytes_of(1) == 2 => self.read_transposed::<2>(bytes),
            _ if self.is_transposed => self.read_transposed::<4>(bytes),
            [experts, _, _] => self.read_slices(0, length / experts, bytes),
            _ => self.file.read_at(self.offset, bytes),
        }
    }

    /// The elements of a vector.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes)?;
        let halves = bytes.as_chunks().0.iter();
        Ok(match self.format {
            WeightFormat::F16 => halves.map(|&it| f16::from_le_bytes(it).into()).collect(),
            WeightFormat::BF16 => halves.map(|&it| bf16::from_le_bytes(it).into()).collect(),
            WeightFormat::F32 => {
                bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)).collect()
            }
            other => unreachable!("a vector in {} was refused", other.name()),
        })
    }

    fn bytes_of(&self, elements: usize) -> usize {
        self.format.row_bytes(elements).expect("the file's reader checked the rows")
    }

    /// Fills `bytes` with slices of `length` that lie a pitch apart, from the `first` on.
    fn read_slices(&self, first: usize, length: usize, bytes: &mut [u8]) -> Result<()> {
        let mut slices = (first..).zip(bytes.chunks_mut(length));
        slices.try_for_each(|(at, slice)| self.file.read_at(self.offset + at * self.pitch, slice))
    }

    fn read_transposed<const SIZE: usize>(&self, bytes: &mut [u8]) -> Result<()> {
        let (rows, columns) = (self.shape[0], self.shape[1]);
        let elements = bytes.as_chunks_mut::<SIZE>().0;
        let mut band = Vec::new();
        for first in (0..columns).step_by(BAND) {
            band.resize(BAND.min(columns - first) * rows, [0; SIZE]);
            self.read_slices(first, rows * SIZE, band.as_flattened_mut())?;
            for (index, row) in elements.chunks_mut(columns).enumerate() {
                for (element, stored) in row[first..].iter_mut().zip(band.chunks(rows)) {
                    *element = stored[index];
                }
            }
        }
        Ok(())
    }
}
