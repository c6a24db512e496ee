//! What all GPU backends share: kernels as declarations, their compilation, the cache and the pack.

pub(crate) mod blas;
#[cfg(feature = "gpu")]
pub(crate) mod cache;
#[cfg(feature = "gpu")]
pub(crate) mod compiler;
mod kernel;
#[cfg(feature = "gpu")]
pub(crate) mod loader;
#[cfg(feature = "gpu")]
pub(crate) mod pack;
#[cfg(feature = "gpu")]
pub(crate) mod program;

use std::ffi::{c_int, c_void};

pub use kernel::Kernel;
pub(crate) use kernel::{Params, Source};

use super::{Backend, RawEvent, RawStream};
use crate::error::Result;

/// The most blocks in a launch. With 1,024 threads each they stay under AMD's limit of 2^32
/// threads, so a kernel with more work than this loops over it.
pub(crate) const MAX_BLOCKS: usize = 1 << 21;

/// A vendor's handle of a loaded kernel.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RawFunction(pub(crate) usize);

/// A vendor's handle of a graph that is ready to launch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RawGraph(pub(crate) usize);

/// The shape of a launch. Blocks and grids have one axis.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) dynamic_shared: u32,
    /// Whether it may start before the launch ahead of it has ended.
    pub(crate) starts_early: bool,
}

/// A backend that compiles, launches and captures kernels. The rules for `unsafe` are [`Backend`]'s.
pub(crate) trait Gpu: Backend {
    /// The kernel, which on first use comes from the pack, the cache or the compiler.
    fn function(&self, kernel: &'static Kernel) -> Result<RawFunction>;

    /// `params` points to the kernel's one argument, which is copied before this returns.
    unsafe fn launch(
        &self,
        stream: RawStream,
        function: RawFunction,
        grid: Grid,
        params: *const c_void,
    ) -> Result<()>;

    /// The vendor's library of matrix products, if it is installed. The first call starts it.
    fn blas(&self) -> Result<Option<&dyn blas::Blas>>;

    /// Runs another library's `calls` with this GPU as the thread's own, and gives their status.
    fn as_current(&self, calls: &mut dyn FnMut() -> c_int) -> Result<c_int>;

    /// Lets this thread go on while another library captures a graph in the strictest mode.
    fn ignore_other_threads_captures(&self) -> Result<()>;

    /// Whether the event's stream has done the work before it.
    unsafe fn has_reached(&self, event: RawEvent) -> Result<bool>;

    /// At least one byte of the host's memory, to which a stream copies in the background.
    fn allocate_pinned(&self, bytes: usize) -> Result<usize>;
    unsafe fn free_pinned(&self, address: usize);

    /// Whether other code could have made this stream, and all threads mean the same by it.
    fn can_adopt(&self, stream: RawStream) -> bool {
        // Both vendors use this handle for "the calling thread's own stream".
        const PER_THREAD: RawStream = RawStream(2);
        stream != PER_THREAD
    }

    unsafe fn is_capturing(&self, stream: RawStream) -> Result<bool>;
    /// Other threads, and the loading of kernels on this one, are not disturbed by the capture.
    unsafe fn begin_capture(&self, stream: RawStream) -> Result<()>;
    /// The stream stops capturing even if this fails.
    unsafe fn end_capture(&self, stream: RawStream) -> Result<RawGraph>;
    unsafe fn launch_graph(&self, stream: RawStream, graph: RawGraph) -> Result<()>;
    /// Launches that are still queued complete.
    unsafe fn destroy_graph(&self, graph: RawGraph);
}

/// For releases, whose failure nobody can act on: the next call reports the state of the device.
pub(crate) fn log_failure(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::debug!("{error}");
    }
}

/// Loads kernels on all of the host's cores.
pub(crate) fn load_all(gpu: &dyn Gpu, kernels: &[&'static Kernel]) -> Result<()> {
    let first_error = std::sync::OnceLock::new();
    super::cpu::pool::for_each(kernels.len(), &|index, _| {
        if let Err(error) = gpu.function(kernels[index]) {
            first_error.get_or_init(|| error);
        }
    });
    first_error.into_inner().map_or(Ok(()), Err)
}

/// Launches kernels on one stream.
pub(crate) struct Launcher<'a> {
    pub(crate) gpu: &'a dyn Gpu,
    pub(crate) stream: RawStream,
}

impl Launcher<'_> {
    /// Launches `blocks` blocks, but no more than [`MAX_BLOCKS`].
    ///
    /// # Safety
    ///
    /// The stream must be live, and `params` must be valid for the kernel until it has run.
    pub(crate) unsafe fn launch<P: Params>(
        &self,
        kernel: &'static Kernel,
        blocks: usize,
        params: &P,
    ) -> Result<()> {
        assert!(kernel.takes::<P>(), "{} was given {}", kernel.entry_point(), P::NAME);
        let (threads, dynamic_shared) = kernel.block_on(self.gpu.info().kind);
        let grid = Grid {
            blocks: blocks.clamp(1, MAX_BLOCKS) as u32,
            threads,
            dynamic_shared,
            starts_early: kernel.starts_early(blocks, self.gpu.info().units),
        };
        let function = self.gpu.function(kernel)?;
        // SAFETY: the argument has the kernel's type, and the caller vouches for its contents.
        unsafe { self.gpu.launch(self.stream, function, grid, std::ptr::from_ref(params).cast()) }
    }

    /// Launches a block for each row, in as many launches as that takes. A loop over rows in the
    /// kernel would cost it a register. `params` is given the first row of each launch.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub(crate) unsafe fn launch_rows<P: Params>(
        &self,
        kernel: &'static Kernel,
        rows: usize,
        params: impl Fn(u32) -> P,
    ) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        let launch = |first| unsafe { self.launch(kernel, rows - first, &params(first as u32)) };
        (0..rows).step_by(MAX_BLOCKS).try_for_each(launch)
    }
}
