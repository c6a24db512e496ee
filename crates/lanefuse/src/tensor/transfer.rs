//! Copies between views and the host. A strided view takes one copy for each contiguous run.

use std::ops::Range;

use super::buffer::Stream;
use super::{View, ViewMut};
use crate::error::{Error, Result};
use crate::layout::{Element, Layout, Rows, merge_axes};

impl View<'_> {
    /// Waits for queued work, and copies the elements to the host in row-major order.
    /// `T` must be the view's type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let len = self.layout.len();
        expect_slice::<T>("to_vec", &self.layout, len)?;
        let mut host = Vec::new();
        let full =
            |_| Error::OutOfMemory { device: "the host".into(), bytes: len * size_of::<T>() };
        host.try_reserve_exact(len).map_err(full)?;
        host.resize(len, T::zeroed());
        self.read_bytes(bytemuck::cast_slice_mut(&mut host)).map(|()| host)
    }

    /// The same, into a slice of just the right length.
    pub fn copy_to_slice<T: Element>(&self, host: &mut [T]) -> Result<()> {
        expect_slice::<T>("copy_to_slice", &self.layout, host.len())?;
        self.read_bytes(bytemuck::cast_slice_mut(host))
    }

    pub(crate) fn read_bytes(&self, host: &mut [u8]) -> Result<()> {
        self.transfer("read a tensor back", |stream, address, range| {
            // SAFETY: the run lies in the view, and `transfer` synchronises before `host` is released.
            unsafe { stream.backend.download(stream.raw, &mut host[range], address) }
        })
    }

    /// A contiguous copy on the same device, which is complete when this returns.
    pub(crate) fn duplicate(&self) -> Result<super::Tensor> {
        let copy =
            super::Tensor::unwritten(self.device, Layout::contiguous(self.dtype(), self.shape())?)?;
        let start = copy.view().address;
        self.transfer("copy a tensor", |stream, address, range| {
            // SAFETY: the run lies in the view, and its place in the new tensor.
            unsafe { stream.backend.copy(stream.raw, start + range.start, address, range.len()) }
        })?;
        Ok(copy)
    }

    /// Calls `copy` with each run's address and its bytes' place in row-major order, then waits.
    fn transfer(
        &self,
        action: &'static str,
        mut copy: impl FnMut(&Stream, usize, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let turn = self.device.turn();
        turn.refuse_in_capture(action, "do so before or after the graph's replay")?;
        if self.layout.is_empty() {
            return Ok(());
        }
        let [layout] = merge_axes([self.layout]);
        let (rows, size) = (Rows::new(self.address, &layout), layout.dtype().size());
        let run = if layout.has_contiguous_rows() { layout.row_len() } else { 1 };
        let step = layout.strides()[layout.rank() - 1] * size;
        let copied = (0..layout.len()).step_by(run).try_for_each(|first| {
            let address = rows.address(first / layout.row_len()) + first % layout.row_len() * step;
            copy(turn.stream, address, first * size..(first + run) * size)
        });
        let finished = turn.stream.synchronize();
        copied.and(finished)
    }
}

impl ViewMut<'_> {
    /// Overwrites the elements with row-major `host` data, after the work queued so far.
    /// `T` must be the view's type.
    pub fn copy_from_slice<T: Element>(&mut self, host: &[T]) -> Result<()> {
        expect_slice::<T>("copy_from_slice", self.layout(), host.len())?;
        self.write_bytes(bytemuck::cast_slice(host))
    }

    pub(crate) fn write_bytes(&mut self, host: &[u8]) -> Result<()> {
        self.0.transfer("copy from the host", |stream, address, range| {
            // SAFETY: the run lies in the view, and `transfer` synchronises before `host` is released.
            unsafe { stream.backend.upload(stream.raw, address, &host[range]) }
        })
    }
}

pub(super) fn expect_slice<T: Element>(
    method: &'static str,
    layout: &Layout,
    len: usize,
) -> Result<()> {
    if T::DTYPE.stands_for(layout.dtype()) && len == layout.len() {
        return Ok(());
    }
    let expected = format!("the {} elements of {layout}", layout.len());
    Err(Error::argument(method, "data", expected, format!("{len} of {}", T::DTYPE)))
}

pub(crate) fn expect_bytes(method: &'static str, layout: &Layout, len: usize) -> Result<()> {
    if len == layout.span_bytes() {
        return Ok(());
    }
    let expected = format!("the {} bytes of {layout}", layout.span_bytes());
    Err(Error::argument(method, "bytes", expected, len))
}

impl super::Tensor {
    /// Fills the tensor with copies of `pattern`, which crosses to the device only once.
    /// An empty pattern leaves it as it is.
    pub(crate) fn tile(&mut self, pattern: &[u8]) -> Result<()> {
        let turn = self.device().turn();
        turn.refuse_in_capture("copy from the host", "do so before the capture")?;
        let (stream, start, total) = (turn.stream, self.buffer.address, self.buffer.bytes);
        let mut done = pattern.len().min(total);
        if done == 0 {
            return Ok(());
        }
        // SAFETY: every range lies in the buffer, and the stream is synchronised after the upload.
        unsafe {
            stream.backend.upload(stream.raw, start, &pattern[..done])?;
            stream.synchronize()?;
            while done < total {
                let bytes = done.min(total - done);
                stream.backend.copy(stream.raw, start + done, start, bytes)?;
                done += bytes;
            }
        }
        Ok(())
    }
}
