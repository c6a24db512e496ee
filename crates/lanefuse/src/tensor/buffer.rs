//! Streams, events and allocations, each released when it is dropped.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::{Backend, RawEvent, RawStream};
use crate::error::Result;

pub(crate) struct Stream {
    pub(super) backend: &'static dyn Backend,
    pub(super) raw: RawStream,
    /// Other code made it, will destroy it, and may capture it without telling us.
    pub(super) foreign: bool,
    frees: Mutex<Frees>,
}

/// A free on a stream that is being captured would become part of the graph, so it has to wait.
#[derive(Default)]
struct Frees {
    capturing: bool,
    waiting: Vec<(usize, usize)>,
}

impl Stream {
    pub(super) fn new(backend: &'static dyn Backend) -> Result<Self> {
        Ok(Self { backend, raw: backend.create_stream()?, foreign: false, frees: Mutex::default() })
    }

    /// # Safety
    ///
    /// `raw` must be a stream of this backend, and live whenever the result is used.
    pub(super) unsafe fn adopt(backend: &'static dyn Backend, raw: RawStream) -> Self {
        Self { backend, raw, foreign: true, frees: Mutex::default() }
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.backend.synchronize(self.raw) }
    }

    pub(super) fn is_captured_by_its_owner(&self) -> Result<bool> {
        let Some(gpu) = self.backend.gpu().filter(|_| self.foreign) else { return Ok(false) };
        // SAFETY: the stream is live.
        unsafe { gpu.is_capturing(self.raw) }
    }

    pub(super) fn set_capturing(&self, capturing: bool) {
        let mut frees = self.frees.lock();
        frees.capturing = capturing;
        self.free_waiting(&mut frees);
    }

    fn free(&self, address: usize, bytes: usize) {
        let mut frees = self.frees.lock();
        frees.waiting.push((address, bytes));
        self.free_waiting(&mut frees);
    }

    fn free_waiting(&self, frees: &mut Frees) {
        if frees.capturing || self.is_captured_by_its_owner().unwrap_or(true) {
            return;
        }
        for (address, bytes) in frees.waiting.drain(..) {
            // SAFETY: the buffer is gone, so all work that uses it is on the stream already.
            unsafe { self.backend.free(self.raw, address, bytes) };
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.foreign {
            // SAFETY: we made the stream, and every buffer on it is gone.
            unsafe { self.backend.destroy_stream(self.raw) };
        }
    }
}

/// Device memory, freed in the order of the stream that it was allocated on.
pub(crate) struct Buffer {
    pub(super) stream: Arc<Stream>,
    pub(super) address: usize,
    pub(super) bytes: usize,
}

impl Buffer {
    /// The address of an empty buffer: not null, aligned for every element, and never read.
    const NOWHERE: usize = 64;

    pub(super) fn new(stream: &Arc<Stream>, bytes: usize) -> Result<Self> {
        let address = match bytes {
            0 => Self::NOWHERE,
            // SAFETY: the stream is live.
            _ => unsafe { stream.backend.allocate(stream.raw, bytes) }?,
        };
        Ok(Self { stream: Arc::clone(stream), address, bytes })
    }

    pub(super) fn zero(&self) -> Result<()> {
        if self.bytes == 0 {
            return Ok(());
        }
        // SAFETY: the range is this buffer, which is freed after the fill in the stream's order.
        unsafe { self.stream.backend.fill(self.stream.raw, self.address, 0, self.bytes) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.stream.free(self.address, self.bytes);
        }
    }
}

/// The point that a stream's queue had reached.
pub(super) struct Event {
    backend: &'static dyn Backend,
    raw: RawEvent,
}

impl Event {
    pub(super) fn record(stream: &Stream) -> Result<Self> {
        // SAFETY: the stream is live.
        let raw = unsafe { stream.backend.record_event(stream.raw) }?;
        Ok(Self { backend: stream.backend, raw })
    }

    /// Puts later work on `stream` after this point.
    pub(super) fn precede(&self, stream: &Stream) -> Result<()> {
        assert!(std::ptr::addr_eq(self.backend, stream.backend), "an event stays on its device");
        // SAFETY: both handles are live, and of one backend.
        unsafe { self.backend.await_event(stream.raw, self.raw) }
    }

    /// Blocks until the stream has reached this point, and gives the time since `start`.
    pub(super) fn wait_since(&self, start: &Self) -> Result<Duration> {
        assert!(std::ptr::addr_eq(self.backend, start.backend), "an event stays on its device");
        // SAFETY: both handles are live, and of one backend.
        unsafe { self.backend.time_between(start.raw, self.raw) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and nothing else has it.
        unsafe { self.backend.destroy_event(self.raw) };
    }
}
