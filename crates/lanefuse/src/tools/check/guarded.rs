//! A tensor in a larger buffer, whose other bytes show whether a kernel strayed.

use crate::error::Result;
use crate::layout::{DType, Layout, Rows};
use crate::ops::common::testing::HostTensor;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// Elements before and after the tensor.
const GUARD: usize = 64;

/// How a tensor lies in its buffer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Placement {
    /// Contiguous and aligned.
    Packed,
    /// From an odd element, and with a gap after each axis so that none can be merged.
    Gapped,
}

pub(super) struct Guarded {
    buffer: Tensor,
    /// In bytes.
    start: usize,
    layout: Layout,
    /// What was last written to the whole buffer.
    written: Vec<u8>,
}

impl Guarded {
    /// Each slot gets a different alignment.
    pub(super) fn new(
        device: &Device,
        shape: &Layout,
        placement: Placement,
        slot: usize,
    ) -> Result<Self> {
        let (dtype, is_gapped) = (shape.dtype(), placement == Placement::Gapped);
        let (mut strides, mut stride) = (vec![0; shape.rank()], 1);
        for (axis, &size) in shape.shape().iter().enumerate().rev() {
            strides[axis] = stride;
            stride = stride * size + usize::from(is_gapped) * (1 + slot);
        }
        let layout = Layout::strided(dtype, shape.shape(), strides)?;
        let start = GUARD + usize::from(is_gapped) * (1 + 2 * slot);
        let len = start + layout.span_bytes() / dtype.size() + GUARD;
        // +inf wins any selection and spoils any sum, so the same guard shows reads and writes.
        let guard = HostTensor::new(dtype, &[], [f32::INFINITY]);
        let written = guard.bytes().repeat(len);
        let buffer = Tensor::unwritten(device, Layout::contiguous(dtype, [len])?)?;
        Ok(Self { buffer, start: start * dtype.size(), layout, written })
    }

    /// Where each row's bytes are in the buffer.
    fn rows(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let rows = Rows::new(self.start, &self.layout);
        let bytes = self.layout.row_len() * self.layout.dtype().size();
        let count = if self.layout.is_empty() { 0 } else { self.layout.row_count() };
        (0..count).map(move |row| rows.address(row)..rows.address(row) + bytes)
    }

    /// Writes the elements, and the guards afresh.
    pub(super) fn write(&mut self, mut elements: &[u8]) -> Result<()> {
        for row in self.rows() {
            let (own, rest) = elements.split_at(row.len());
            self.written[row].copy_from_slice(own);
            elements = rest;
        }
        self.buffer.view_mut().write_bytes(&self.written)
    }

    pub(super) fn poison(&mut self, byte: u8) -> Result<()> {
        self.write(&vec![byte; self.layout.len() * self.layout.dtype().size()])
    }

    pub(super) fn view_mut(&mut self) -> ViewMut<'_> {
        self.shifted(0)
    }

    /// A view that starts so many elements late, and so reaches into the guard.
    pub(super) fn shifted(&mut self, elements: usize) -> ViewMut<'_> {
        assert!(elements <= GUARD);
        let whole = self.buffer.view();
        let address = whole.address + self.start + elements * self.layout.dtype().size();
        ViewMut(View { address, layout: self.layout, ..whole })
    }

    /// Zeroes the byte at this distance from the first element.
    pub(super) fn zero_byte(&mut self, distance: isize) -> Result<()> {
        let at = self.start.saturating_add_signed(distance);
        let whole = self.buffer.view();
        let layout = Layout::contiguous(DType::U8, [whole.layout.span_bytes()])?;
        ViewMut(View { layout, ..whole }).narrow(0, at..=at)?.write_bytes(&[0])
    }

    /// The elements, or `None` if anything else has changed. For an input, they must not change either.
    pub(super) fn read(&self, is_output: bool) -> Result<Option<HostTensor>> {
        let mut now = vec![0; self.written.len()];
        self.buffer.view().read_bytes(&mut now)?;
        let mut elements = Vec::new();
        for row in self.rows() {
            elements.extend_from_slice(&now[row.clone()]);
            if is_output {
                now[row.clone()].copy_from_slice(&self.written[row]);
            }
        }
        let layout = Layout::contiguous(self.layout.dtype(), self.layout.shape())?;
        Ok((now == self.written).then(|| HostTensor::from_bytes(layout, elements)))
    }
}
