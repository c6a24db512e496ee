//! AMD GPUs, through HIP of ROCm 6 or 7. Nothing of ROCm is linked: all is found at run time.

#[macro_use]
mod table;

mod abi;
mod card;
pub(super) mod hipblas;
mod hiprtc;
mod runtime;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use card::{Card, Identity, Pool};
use hipblas::HipBlas;
use once_cell::sync::OnceCell;
use runtime::Runtime;

use super::gpu::blas::Blas;
use super::gpu::loader::{Loader, Modules, RawModule};
use super::gpu::program::Target;
use super::gpu::{Gpu, Grid, Kernel, RawFunction, RawGraph, log_failure};
use super::select::Obstacle;
use super::{Backend, DeviceInfo, RawEvent, RawStream};
use crate::error::{Error, Result};

/// Vega, and so every CDNA and RDNA card.
const OLDEST_GENERATION: u32 = 9;

pub(crate) struct Hip {
    card: Card,
    pool: Option<Pool>,
    info: DeviceInfo,
    kernels: Loader,
    blas: OnceCell<HipBlas>,
}

pub(crate) fn device_count() -> usize {
    Runtime::get().map_or(0, |runtime| runtime.device_count)
}

impl Hip {
    pub(crate) fn open(ordinal: usize) -> Result<Self, Obstacle> {
        let runtime = Runtime::get()?;
        let count = runtime.device_count;
        if ordinal >= count {
            let cause = format!("there is no GPU {ordinal}: ROCm lists {count}");
            return Err(Obstacle::new(cause, "GPUs count from 0, within HIP_VISIBLE_DEVICES"));
        }
        let started = Self::start(Card::new(&runtime.api, ordinal));
        started.map_err(|obstacle| Obstacle { gpu_seen: true, ..obstacle })
    }

    fn start(card: Card) -> Result<Self, Obstacle> {
        let failed = |error| Obstacle::new(error, "see that `rocm-smi` shows it free and healthy");
        let Identity { info, target } = card.identity().map_err(failed)?;
        if hiprtc::generation(&target) < Some(OLDEST_GENERATION) {
            let cure =
                format!("use a GPU of gfx{OLDEST_GENERATION}00 or later, or the cpu backend");
            return Err(Obstacle::new(format!("{} is {}", info.name, info.arch), cure));
        }
        let kernels = Loader::new(&info.id, Target::hip(&target), hiprtc::load(&target))?;
        Ok(Self {
            pool: card.create_pool().map_err(failed)?,
            card,
            info,
            kernels,
            blas: OnceCell::new(),
        })
    }
}

/// Makes runtime calls with the backend's card current.
macro_rules! on_card {
    ($hip:ident, |$api:ident| $calls:expr) => {
        // SAFETY: the trait's caller vouches for handles and addresses. The rest point to locals.
        $hip.card.enter(|$api| unsafe { $calls })
    };
}

impl Backend for Hip {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn create_stream(&self) -> Result<RawStream> {
        let mut stream = null_mut();
        on_card!(self, |api| api.hipStreamCreateWithFlags(&mut stream, abi::STREAM_NON_BLOCKING))?;
        Ok(RawStream(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) {
        log_failure(on_card!(self, |api| api.hipStreamDestroy(stream.0 as _)));
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<()> {
        on_card!(self, |api| api.hipStreamSynchronize(stream.0 as _))
    }

    unsafe fn allocate(&self, stream: RawStream, bytes: usize) -> Result<usize> {
        let full = || Error::OutOfMemory { device: self.info.id.clone(), bytes };
        if self.info.memory.is_some_and(|total| bytes > total) {
            return Err(full());
        }
        let mut address = null_mut();
        let outcome = on_card!(self, |api| match self.pool {
            Some(pool) =>
                api.hipMallocFromPoolAsync(&mut address, bytes, pool.0 as _, stream.0 as _),
            None => api.hipMalloc(&mut address, bytes),
        });
        match outcome {
            Err(Error::Driver { code: abi::OUT_OF_MEMORY, .. }) => {
                // The pool keeps what it gathered for the attempt, which would starve other libraries.
                if let Some(pool) = self.pool {
                    log_failure(on_card!(self, |api| api.hipMemPoolTrimTo(pool.0 as _, 0)));
                }
                Err(full())
            }
            outcome => outcome.map(|()| address as usize),
        }
    }

    unsafe fn free(&self, stream: RawStream, address: usize, _: usize) {
        log_failure(on_card!(self, |api| match self.pool {
            Some(_) => api.hipFreeAsync(address as _, stream.0 as _),
            None =>
                api.hipStreamSynchronize(stream.0 as _).and_then(|()| api.hipFree(address as _)),
        }));
    }

    unsafe fn upload(&self, stream: RawStream, to: usize, from: &[u8]) -> Result<()> {
        let (bytes, from) = (from.len(), from.as_ptr().cast());
        on_card!(self, |api| api.hipMemcpyHtoDAsync(to as _, from, bytes, stream.0 as _))
    }

    unsafe fn download(&self, stream: RawStream, to: &mut [u8], from: usize) -> Result<()> {
        let (bytes, to) = (to.len(), to.as_mut_ptr().cast());
        on_card!(self, |api| api.hipMemcpyDtoHAsync(to, from as _, bytes, stream.0 as _))
    }

    unsafe fn copy(&self, stream: RawStream, to: usize, from: usize, bytes: usize) -> Result<()> {
        on_card!(self, |api| api.hipMemcpyDtoDAsync(to as _, from as _, bytes, stream.0 as _))
    }

    unsafe fn fill(&self, stream: RawStream, to: usize, byte: u8, bytes: usize) -> Result<()> {
        on_card!(self, |api| api.hipMemsetD8Async(to as _, byte, bytes, stream.0 as _))
    }

    unsafe fn record_event(&self, stream: RawStream) -> Result<RawEvent> {
        let mut event = null_mut();
        on_card!(self, |api| {
            api.hipEventCreate(&mut event)?;
            api.hipEventRecord(event, stream.0 as _)
                .inspect_err(|_| log_failure(api.hipEventDestroy(event)))
        })?;
        Ok(RawEvent(event as u64))
    }

    unsafe fn await_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        on_card!(self, |api| api.hipStreamWaitEvent(stream.0 as _, event.0 as _, 0))
    }

    unsafe fn time_between(&self, start: RawEvent, end: RawEvent) -> Result<Duration> {
        let mut milliseconds = 0.0;
        on_card!(self, |api| {
            api.hipEventSynchronize(end.0 as _)?;
            api.hipEventElapsedTime(&mut milliseconds, start.0 as _, end.0 as _)
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    unsafe fn destroy_event(&self, event: RawEvent) {
        log_failure(on_card!(self, |api| api.hipEventDestroy(event.0 as _)));
    }
}

impl Modules for Hip {
    fn load_module(&self, image: &[u8]) -> Result<RawModule> {
        // HIP may go on reading the image for as long as the module lives, which is for good.
        let image: &'static [u8] = image.to_vec().leak();
        let mut module = null_mut();
        on_card!(self, |api| api.hipModuleLoadData(&mut module, image.as_ptr().cast()))?;
        Ok(RawModule(module as usize))
    }

    fn find_function(&self, module: RawModule, entry: &CStr) -> Result<RawFunction> {
        let (mut function, module) = (null_mut(), module.0 as _);
        on_card!(self, |api| api.hipModuleGetFunction(&mut function, module, entry.as_ptr()))?;
        Ok(RawFunction(function as usize))
    }
}

impl Gpu for Hip {
    fn function(&self, kernel: &'static Kernel) -> Result<RawFunction> {
        self.kernels.function(kernel, self)
    }

    unsafe fn launch(
        &self,
        stream: RawStream,
        function: RawFunction,
        grid: Grid,
        params: *const c_void,
    ) -> Result<()> {
        let Grid { blocks, threads, dynamic_shared: lds, .. } = grid;
        let (kernel, stream) = (function.0 as _, stream.0 as _);
        let (list, extra) = (&mut params.cast_mut(), null_mut());
        on_card!(self, |api| {
            api.hipModuleLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, lds, stream, list, extra)
        })
    }

    fn blas(&self) -> Result<Option<&dyn Blas>> {
        let Some(api) = hipblas::Api::get() else { return Ok(None) };
        Ok(Some(self.blas.get_or_init(|| HipBlas::new(api, self.card))))
    }

    fn as_current(&self, calls: &mut dyn FnMut() -> c_int) -> Result<c_int> {
        self.card.enter(|_| Ok(calls()))
    }

    fn ignore_other_threads_captures(&self) -> Result<()> {
        let mut mode = abi::CAPTURE_MODE_RELAXED;
        on_card!(self, |api| api.hipThreadExchangeStreamCaptureMode(&mut mode))
    }

    unsafe fn has_reached(&self, event: RawEvent) -> Result<bool> {
        match on_card!(self, |api| api.hipEventQuery(event.0 as _)) {
            Err(Error::Driver { code: abi::NOT_READY, .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        let mut address = null_mut();
        on_card!(self, |api| api.hipHostMalloc(&mut address, bytes, 0))?;
        Ok(address.expose_provenance())
    }

    unsafe fn free_pinned(&self, address: usize) {
        log_failure(on_card!(self, |api| api.hipHostFree(address as _)));
    }

    unsafe fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let mut status = abi::CAPTURE_STATUS_NONE;
        on_card!(self, |api| api.hipStreamIsCapturing(stream.0 as _, &mut status))?;
        Ok(status != abi::CAPTURE_STATUS_NONE)
    }

    unsafe fn begin_capture(&self, stream: RawStream) -> Result<()> {
        on_card!(self, |api| api.hipStreamBeginCapture(stream.0 as _, abi::CAPTURE_MODE_RELAXED))
    }

    unsafe fn end_capture(&self, stream: RawStream) -> Result<RawGraph> {
        let (mut recorded, mut ready) = (null_mut(), null_mut());
        on_card!(self, |api| {
            api.hipStreamEndCapture(stream.0 as _, &mut recorded)?;
            let outcome = api.hipGraphInstantiateWithFlags(&mut ready, recorded, 0);
            log_failure(api.hipGraphDestroy(recorded));
            outcome
        })?;
        Ok(RawGraph(ready as usize))
    }

    unsafe fn launch_graph(&self, stream: RawStream, graph: RawGraph) -> Result<()> {
        on_card!(self, |api| api.hipGraphLaunch(graph.0 as _, stream.0 as _))
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) {
        log_failure(on_card!(self, |api| api.hipGraphExecDestroy(graph.0 as _)));
    }
}
