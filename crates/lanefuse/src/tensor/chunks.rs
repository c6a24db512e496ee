//! Reads a large tensor back piece by piece, with little memory on the host.

use std::ptr::with_exposed_provenance_mut as pointer;
use std::slice;

use super::View;
use super::buffer::Stream;
use crate::backend::gpu::Gpu;
use crate::error::{Error, Result};

/// Long enough for a copy to reach the bus's full speed.
const CHUNK_BYTES: usize = 16 << 20;

impl View<'_> {
    /// Waits for queued work, and gives `sink` the bytes of a contiguous view in order, in whole
    /// elements and at most 16 MiB at a time. The first error ends it.
    ///
    /// From a GPU they cross through two pinned buffers, so one chunk is copied while `sink` has
    /// the one before. On the CPU nothing is copied. Other threads' ops on the device wait meanwhile.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let tensor = lanefuse::Tensor::from_slice(&lanefuse::Device::auto()?, &[1u8, 2, 3], [3])?;
    /// let mut file = Vec::new();
    /// tensor.view().read_in_chunks::<Box<dyn std::error::Error>>(|it| Ok(file.write_all(it)?))?;
    /// assert_eq!(file, [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_in_chunks<E: From<Error>>(
        &self,
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.layout.is_contiguous() {
            let given = format!("{:?}", self.layout);
            Err(Error::argument("read_in_chunks", "self", "a contiguous view", given))?;
        }
        let turn = self.device.turn();
        turn.refuse_in_capture("read a tensor back", "do so before or after the graph's replay")?;
        let (stream, total) = (turn.stream, self.layout.span_bytes());
        if total == 0 {
            return Ok(());
        }
        let Some(gpu) = stream.backend.gpu() else {
            // SAFETY: the view is of that many bytes of the host's, which it borrows.
            let bytes = unsafe { slice::from_raw_parts(pointer(self.address), total) };
            return bytes.chunks(CHUNK_BYTES).try_for_each(sink);
        };

        let buffers = Pinned::new(gpu, stream, total.min(2 * CHUNK_BYTES))?;
        let place = |start: usize| {
            let buffer = pointer::<u8>(buffers.address + start % (2 * CHUNK_BYTES));
            std::ptr::slice_from_raw_parts_mut(buffer, CHUNK_BYTES.min(total - start))
        };
        // SAFETY: the chunk is within the view, and `sink` is done with what its buffer held.
        let fetch =
            |start| unsafe { gpu.download(stream.raw, &mut *place(start), self.address + start) };
        fetch(0)?;
        for start in (0..total).step_by(CHUNK_BYTES) {
            stream.synchronize()?;
            if start + CHUNK_BYTES < total {
                fetch(start + CHUNK_BYTES)?;
            }
            // SAFETY: this chunk has arrived, and the next one goes to the other buffer.
            sink(unsafe { &*place(start) })?;
        }
        Ok(())
    }
}

/// Host memory that a stream copies to without the driver's help.
struct Pinned<'a> {
    gpu: &'a dyn Gpu,
    stream: &'a Stream,
    address: usize,
}

impl<'a> Pinned<'a> {
    fn new(gpu: &'a dyn Gpu, stream: &'a Stream, bytes: usize) -> Result<Self> {
        Ok(Self { gpu, stream, address: gpu.allocate_pinned(bytes)? })
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // After an error or a panic, a copy may be under way.
        if self.stream.synchronize().is_ok() {
            // SAFETY: it is this backend's, and no work uses it any more.
            unsafe { self.gpu.free_pinned(self.address) };
        }
    }
}
