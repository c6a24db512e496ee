//! A device: one ordered stream of work on one piece of hardware.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};

use super::buffer::{Buffer, Event, Stream};
use super::graph::Recording;
use super::scratch::ScratchBlocks;
use crate::backend::cpu::pool;
use crate::backend::gpu::Launcher;
use crate::backend::{Backend, BackendKind, DeviceInfo, RawStream, select};
use crate::error::{Error, Result};

/// One ordered stream of work on a GPU or on the CPU.
///
/// Clones share the stream, and may be used from any thread. Opening the same device twice also
/// gives the same stream; [`new_stream`](Self::new_stream) gives another. All tensors of an op must
/// be on one stream. On a GPU an op returns once it is queued, and reading a tensor back waits.
///
/// ```
/// let device = lanefuse::Device::auto()?;
/// println!("running on {device}: {}", device.name());
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    stream: Arc<Stream>,
    /// Reentrant, since `capture` and `with_scratch` hold it while their closures run ops.
    state: ReentrantMutex<RefCell<State>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) scratch: ScratchBlocks,
    pub(super) recording: Option<Recording>,
}

/// The right to put work on a device's stream, with nothing from other threads in between.
pub(crate) struct Turn<'a> {
    pub(super) stream: &'a Arc<Stream>,
    pub(super) state: ReentrantMutexGuard<'a, RefCell<State>>,
}

/// Devices that are handed out again: each backend's default stream, and foreign streams, whose
/// scratch must outlast a wrapper that is made for each call.
static KNOWN: Mutex<Vec<Device>> = Mutex::new(Vec::new());

impl Device {
    /// The device that `LANEFUSE_BACKEND` names, or else the first of CUDA, HIP and the CPU to start.
    pub fn auto() -> Result<Self> {
        Self::default_stream(select::from_environment(0)?)
    }

    /// The CPU at its highest vector level, whatever `LANEFUSE_BACKEND` says.
    pub fn cpu() -> Result<Self> {
        Self::open("cpu")
    }

    /// A device by name, in any letter case: `auto`, `cuda[:N]`, `hip[:N]` or
    /// `cpu[:portable|sse2|avx2|avx512]`. The error says why it cannot start, and what to install.
    pub fn open(name: &str) -> Result<Self> {
        Self::default_stream(select::by_name(name)?)
    }

    pub(crate) fn default_stream(backend: &'static dyn Backend) -> Result<Self> {
        Self::known_or(backend, |stream| !stream.foreign, || Stream::new(backend))
    }

    fn known_or(
        backend: &'static dyn Backend,
        is_wanted: impl Fn(&Stream) -> bool,
        create: impl FnOnce() -> Result<Stream>,
    ) -> Result<Self> {
        let mut known = KNOWN.lock();
        let found = known.iter().find(|it| it.runs_on(backend) && is_wanted(it.stream()));
        if let Some(device) = found {
            return Ok(device.clone());
        }
        let device = Self::on(create()?);
        known.push(device.clone());
        Ok(device)
    }

    fn on(stream: Stream) -> Self {
        Self(Arc::new(Shared { stream: Arc::new(stream), state: ReentrantMutex::default() }))
    }

    /// Another stream on the same hardware, with its own order and scratch.
    /// See [`submit`](Self::submit) for how it borrows this stream's tensors.
    pub fn new_stream(&self) -> Result<Self> {
        Stream::new(self.backend()).map(Self::on)
    }

    /// The same GPU, on a stream that other code made: a `CUstream` or `hipStream_t`, null included.
    ///
    /// This is cheap enough to do for each call. The scratch that ops need on that stream is kept
    /// until the process ends, since graphs that its owner captured may refer to it.
    ///
    /// # Safety
    ///
    /// `stream` must belong to this GPU's primary context. It must stay alive as long as the result,
    /// its clones, and the tensors and graphs made on them. If its owner captures ops in a graph,
    /// the owner must keep their tensors alive, and never replay the graph while other work that
    /// uses the same scratch runs.
    pub unsafe fn with_raw_stream(&self, stream: *mut c_void) -> Result<Self> {
        let (backend, raw) = (self.backend(), RawStream(stream as usize));
        let wrong = |expected, given| Error::argument("with_raw_stream", "stream", expected, given);
        match backend.gpu() {
            None => Err(wrong("a GPU's stream", "one for the CPU")),
            Some(gpu) if !gpu.can_adopt(raw) => Err(wrong("one stream", "the per-thread stream")),
            Some(_) if raw == self.stream().raw => Ok(self.clone()),
            // SAFETY: the caller vouches for the stream.
            Some(_) => Self::known_or(
                backend,
                |known| known.raw == raw,
                || unsafe { Ok(Stream::adopt(backend, raw)) },
            ),
        }
    }

    /// The `CUstream` or `hipStream_t`, on which other code may queue its work. Null on the CPU.
    pub fn raw_stream(&self) -> *mut c_void {
        self.stream().raw.0 as *mut c_void
    }

    /// The family of hardware.
    pub fn kind(&self) -> BackendKind {
        self.info().kind
    }

    /// The maker's name for the hardware. `Display` gives the name that [`open`](Self::open) takes.
    pub fn name(&self) -> &str {
        &self.info().name
    }

    /// Blocks until all work queued so far is done.
    pub fn synchronize(&self) -> Result<()> {
        let turn = self.turn();
        turn.refuse_in_capture("synchronise", "do so after the graph's replay")?;
        turn.stream.synchronize()
    }

    /// Runs `work`, waits for what it queued, and gives the time that the device took over it.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let turn = self.turn();
        turn.refuse_in_capture("measure time", "time the graph's replay instead")?;
        let start = Event::record(turn.stream)?;
        work()?;
        Event::record(turn.stream)?.wait_since(&start)
    }

    /// Runs `work` with the CPU's worker threads kept awake, so that none of its ops waits for them.
    /// On a GPU it just runs `work`.
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        if self.kind() == BackendKind::Cpu { pool::keep_awake(work) } else { work() }
    }

    pub(crate) fn backend(&self) -> &'static dyn Backend {
        self.stream().backend
    }

    pub(crate) fn info(&self) -> &'static DeviceInfo {
        self.backend().info()
    }

    pub(super) fn runs_on(&self, backend: &dyn Backend) -> bool {
        std::ptr::addr_eq(self.backend(), backend)
    }

    pub(super) fn stream(&self) -> &Arc<Stream> {
        &self.0.stream
    }

    pub(crate) fn turn(&self) -> Turn<'_> {
        Turn { stream: self.stream(), state: self.0.state.lock() }
    }
}

impl Turn<'_> {
    pub(crate) fn raw_stream(&self) -> RawStream {
        self.stream.raw
    }

    pub(crate) fn refuse_in_capture(&self, action: &'static str, cure: &'static str) -> Result<()> {
        if self.is_recording() || self.stream.is_captured_by_its_owner()? {
            return Err(Error::Capture { action, cure });
        }
        Ok(())
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Arc<Buffer>> {
        self.refuse_in_capture("allocate a tensor", "allocate it before, and use `run_into`")?;
        Buffer::new(self.stream, bytes).map(Arc::new)
    }

    /// `None` on the CPU.
    pub(crate) fn launcher(&self) -> Option<Launcher<'_>> {
        self.stream.backend.gpu().map(|gpu| Launcher { gpu, stream: self.stream.raw })
    }
}

/// Devices are equal if they are the same stream.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.info().id)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} (stream {:p})", Arc::as_ptr(self.stream()))
    }
}
