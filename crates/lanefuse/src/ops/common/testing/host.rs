//! Tensors in plain host memory, on which references and judges work.

use std::borrow::Cow;

use half::{bf16, f16};

use super::Rng;
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View};

/// A contiguous tensor of any type. The values of an FP8 type are its codes.
#[derive(Debug, Clone, PartialEq)]
pub struct HostTensor {
    layout: Layout,
    bytes: Vec<u8>,
}

impl HostTensor {
    /// Row-major `values`, each rounded to `dtype`.
    pub fn new(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f32>) -> Self {
        let layout = Layout::contiguous(dtype, shape).expect("a case has a valid shape");
        let mut bytes = Vec::with_capacity(layout.span_bytes());
        for value in values {
            match dtype {
                DType::F32 => bytes.extend(value.to_ne_bytes()),
                DType::F16 => bytes.extend(f16::from_f32(value).to_ne_bytes()),
                DType::BF16 => bytes.extend(bf16::from_f32(value).to_ne_bytes()),
                DType::I32 => bytes.extend((value as i32).to_ne_bytes()),
                DType::U32 => bytes.extend((value as u32).to_ne_bytes()),
                DType::I64 => bytes.extend((value as i64).to_ne_bytes()),
                DType::U64 => bytes.extend((value as u64).to_ne_bytes()),
                DType::U8 | DType::E4M3FN | DType::E4M3FNUZ => bytes.push(value as u8),
            }
        }
        Self::from_bytes(layout, bytes)
    }

    /// Row-major integers, each cut to the bits of `dtype`.
    pub fn integers(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Self {
        let bytes = |value: i64| value.to_le_bytes().into_iter().take(dtype.size());
        let layout = Layout::contiguous(dtype, shape).expect("a case has a valid shape");
        Self::from_bytes(layout, values.into_iter().flat_map(bytes).collect())
    }

    /// Normal values with this standard deviation.
    pub fn normal(dtype: DType, shape: &[usize], spread: f32, rng: &mut Rng) -> Self {
        Self::new(dtype, shape, (0..shape.iter().product()).map(|_| spread * rng.normal()))
    }

    /// The same, but quick at any size: the values repeat, with a period that is a prime.
    pub(crate) fn repeating_normal(
        dtype: DType,
        shape: &[usize],
        spread: f32,
        rng: &mut Rng,
    ) -> Self {
        let layout = Layout::contiguous(dtype, shape).expect("a case has a valid shape");
        Self::repeating(
            layout,
            &Self::normal(dtype, &[layout.len().min(65_521)], spread, rng).bytes,
        )
    }

    /// `layout` is contiguous, and is filled with copies of `pattern`.
    pub(crate) fn repeating(layout: Layout, pattern: &[u8]) -> Self {
        let mut bytes = pattern.repeat(layout.span_bytes().div_ceil(pattern.len().max(1)));
        bytes.truncate(layout.span_bytes());
        Self::from_bytes(layout, bytes)
    }

    /// `layout` is contiguous, and `bytes` are just its elements.
    pub fn from_bytes(layout: Layout, bytes: Vec<u8>) -> Self {
        assert!(layout.is_contiguous() && bytes.len() == layout.span_bytes(), "bytes of {layout}");
        Self { layout, bytes }
    }

    /// Copies a view from its device.
    pub fn download(view: View<'_>) -> Result<Self> {
        let layout = Layout::contiguous(view.dtype(), view.shape())?;
        let mut bytes = vec![0; layout.span_bytes()];
        view.read_bytes(&mut bytes).map(|()| Self { layout, bytes })
    }

    /// Copies it to a device.
    pub fn upload(&self, device: &Device) -> Result<Tensor> {
        Tensor::from_bytes(device, self.layout.dtype(), &self.bytes, self.layout.shape())
    }

    /// Its type and shape.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Its elements in row-major order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The value for a row, in a tensor that has one for each row or one for all.
    pub(crate) fn per_row(&self, row: usize) -> Self {
        let (dtype, at) = (self.layout.dtype(), row % self.layout.len());
        let layout = Layout::contiguous(dtype, []).expect("a scalar is valid");
        Self { layout, bytes: self.bytes[at * dtype.size()..][..dtype.size()].into() }
    }

    /// With the first axis turned, so that what was first is at `by`.
    pub(crate) fn rotated(mut self, by: usize) -> Self {
        let bytes = self.bytes.len() / self.layout.shape()[0] * by;
        self.bytes.rotate_right(bytes);
        self
    }

    /// Its bytes, with so many elements of zeros before and after each row.
    pub(crate) fn bytes_with(&self, margins: [usize; 2]) -> Cow<'_, [u8]> {
        if margins == [0; 2] {
            return Cow::Borrowed(&self.bytes);
        }
        let size = self.layout.dtype().size();
        let [before, after] = margins.map(|len| vec![0; len * size]);
        let rows = self.bytes.chunks(self.layout.row_len() * size);
        rows.flat_map(|row| [&before, row, &after]).collect::<Vec<_>>().concat().into()
    }

    /// Without so many elements at the start and at the end of each row.
    pub(crate) fn without(self, [before, after]: [usize; 2]) -> Result<Self> {
        if before + after == 0 {
            return Ok(self);
        }
        let (size, mut shape) = (self.layout.dtype().size(), self.layout.shape().to_vec());
        shape[self.layout.rank() - 1] -= before + after;
        let rows = self.bytes.chunks(self.layout.row_len() * size);
        let rows: Vec<_> = rows.map(|row| &row[before * size..row.len() - after * size]).collect();
        Ok(Self { layout: Layout::contiguous(self.layout.dtype(), shape)?, bytes: rows.concat() })
    }

    /// The bits of its one integer, which `f64` may not hold.
    pub(crate) fn integer(&self) -> i64 {
        self.bytes[..].try_into().map_or(self.values()[0] as i64, i64::from_ne_bytes)
    }

    /// The same as [`values`](Self::values), but with -1 where `u32` has `u32::MAX` for it.
    pub(crate) fn indices(&self) -> Vec<f64> {
        self.values().into_iter().map(|it| if it == u32::MAX.into() { -1.0 } else { it }).collect()
    }

    /// Its elements in row-major order, widened.
    pub fn values(&self) -> Vec<f64> {
        (0..self.layout.len()).map(|at| self.value(at)).collect()
    }

    /// One of them.
    pub(crate) fn value(&self, at: usize) -> f64 {
        use bytemuck::pod_read_unaligned as read;
        let size = self.layout.dtype().size();
        let element = &self.bytes[at * size..][..size];
        match self.layout.dtype() {
            DType::F32 => read::<f32>(element).into(),
            DType::F16 => read::<f16>(element).into(),
            DType::BF16 => read::<bf16>(element).into(),
            DType::I32 => read::<i32>(element).into(),
            DType::U32 => read::<u32>(element).into(),
            DType::I64 => read::<i64>(element) as f64,
            DType::U64 => read::<u64>(element) as f64,
            DType::U8 | DType::E4M3FN | DType::E4M3FNUZ => element[0].into(),
        }
    }
}
