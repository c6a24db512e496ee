//! What a kind of hardware must provide: memory, ordered streams and timing. A backend knows no op.

pub(crate) mod collective;
pub(crate) mod cpu;
#[cfg(feature = "cuda-backend")]
pub(crate) mod cuda;
pub(crate) mod gpu;
#[cfg(feature = "hip")]
pub(crate) mod hip;
pub(crate) mod library;
pub(crate) mod select;
pub(crate) mod store;

use std::fmt;
use std::time::Duration;

use crate::error::Result;

/// A family of hardware.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// The host's processor.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// An AMD GPU.
    Hip,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
        })
    }
}

/// A device's identity and limits.
#[derive(Debug, Clone)]
pub struct DeviceInfo {
    /// The family.
    pub kind: BackendKind,
    /// What selects this device: `cuda:0`, `cpu:avx2`.
    pub id: String,
    /// The maker's name for it.
    pub name: String,
    /// The instruction set: `sm_90`, `gfx942`, `x86_64`.
    pub arch: String,
    /// Multiprocessors on a GPU, threads on the CPU.
    pub units: usize,
    /// The device's own memory in bytes; `None` for the CPU.
    pub memory: Option<usize>,
    /// The highest vector level that may be used; `None` for a GPU.
    pub level: Option<cpu::Level>,
}

/// A vendor's handle of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RawStream(pub(crate) usize);

/// A vendor's handle of a point in a stream.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RawEvent(pub(crate) u64);

/// One device. Addresses are plain integers, in that device's memory.
///
/// Every `unsafe` method needs its handles to be live and this backend's own, and its addresses to
/// be valid for the given bytes until the stream has done the work.
pub(crate) trait Backend: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// The GPU side of this backend, if it has one.
    fn gpu(&self) -> Option<&dyn gpu::Gpu> {
        None
    }

    fn create_stream(&self) -> Result<RawStream>;
    /// Work that is still queued on the stream completes.
    unsafe fn destroy_stream(&self, stream: RawStream);
    unsafe fn synchronize(&self, stream: RawStream) -> Result<()>;

    /// At least one byte, aligned to 64. The contents are arbitrary, but safe to read.
    unsafe fn allocate(&self, stream: RawStream, bytes: usize) -> Result<usize>;
    /// A hint that all of a new allocation is about to be written.
    unsafe fn expect_writes(&self, _address: usize, _bytes: usize) {}
    /// Frees an allocation once the work queued on the stream so far is done.
    unsafe fn free(&self, stream: RawStream, address: usize, bytes: usize);

    /// `from` must stay untouched until the stream is synchronised.
    unsafe fn upload(&self, stream: RawStream, to: usize, from: &[u8]) -> Result<()>;
    /// `to` must stay untouched until the stream is synchronised.
    unsafe fn download(&self, stream: RawStream, to: &mut [u8], from: usize) -> Result<()>;
    unsafe fn copy(&self, stream: RawStream, to: usize, from: usize, bytes: usize) -> Result<()>;
    unsafe fn fill(&self, stream: RawStream, to: usize, byte: u8, bytes: usize) -> Result<()>;

    /// Marks the work queued so far.
    unsafe fn record_event(&self, stream: RawStream) -> Result<RawEvent>;
    /// Makes the stream's later work wait for the event, without blocking the host.
    unsafe fn await_event(&self, stream: RawStream, event: RawEvent) -> Result<()>;
    /// Blocks until `end`, and gives the time from `start` to it.
    unsafe fn time_between(&self, start: RawEvent, end: RawEvent) -> Result<Duration>;
    unsafe fn destroy_event(&self, event: RawEvent);
}
