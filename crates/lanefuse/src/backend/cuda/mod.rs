//! NVIDIA GPUs, through the driver API. Nothing of CUDA is linked: all is found at run time.

mod context;
pub(super) mod cublaslt;
mod driver;
mod nvrtc;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use context::{Card, Context};
use cublaslt::CublasLt;
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus};
use driver::{Driver, call};
use once_cell::sync::OnceCell;

use super::gpu::blas::Blas;
use super::gpu::loader::{Loader, Modules, RawModule};
use super::gpu::program::Target;
use super::gpu::{Gpu, Grid, Kernel, RawFunction, RawGraph, log_failure};
use super::select::Obstacle;
use super::{Backend, DeviceInfo, RawEvent, RawStream};
use crate::error::{Error, Result};

/// Turing.
const OLDEST_CAPABILITY: u32 = 75;
/// The first driver whose graphs keep the overlap of two launches: CUDA 12.3.
const EARLY_STARTS_IN_GRAPHS: i32 = 12_030;

pub(crate) struct Cuda {
    driver: &'static Driver,
    context: Context,
    info: DeviceInfo,
    kernels: Loader,
    blas: OnceCell<CublasLt>,
    can_start_early: bool,
}

pub(crate) fn device_count() -> usize {
    Driver::get().map_or(0, |driver| driver.device_count)
}

impl Cuda {
    pub(crate) fn open(ordinal: usize) -> Result<Self, Obstacle> {
        let driver = Driver::get()?;
        let count = driver.device_count;
        if ordinal >= count {
            let cause = format!("there is no GPU {ordinal}: the driver lists {count}");
            return Err(Obstacle::new(cause, "GPUs count from 0, within CUDA_VISIBLE_DEVICES"));
        }
        Self::start(driver, ordinal).map_err(|obstacle| Obstacle { gpu_seen: true, ..obstacle })
    }

    fn start(driver: &'static Driver, ordinal: usize) -> Result<Self, Obstacle> {
        let failed =
            |error| Obstacle::new(error, "see that `nvidia-smi` shows it free and healthy");
        let card = Card::get(driver, ordinal).map_err(failed)?;
        let (info, capability) = (card.info().map_err(failed)?, card.capability().map_err(failed)?);
        if capability < OLDEST_CAPABILITY {
            let cure = format!("use a GPU of sm_{OLDEST_CAPABILITY} or later, or the cpu backend");
            return Err(Obstacle::new(format!("{} is {}", info.name, info.arch), cure));
        }
        let compiler = nvrtc::load(driver.version / 1000);
        let kernels = Loader::new(&info.id, Target::cuda(capability), compiler)?;
        let can_start_early = capability >= 90 && driver.version >= EARLY_STARTS_IN_GRAPHS;
        let context = Context::retain(&card).map_err(failed)?;
        Ok(Self { driver, context, info, kernels, blas: OnceCell::new(), can_start_early })
    }
}

/// Makes driver calls within the backend's context.
macro_rules! in_context {
    ($cuda:ident, $calls:expr) => {
        // SAFETY: the trait's caller vouches for handles and addresses. The rest point to locals.
        $cuda.context.enter(|| unsafe { $calls })
    };
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn create_stream(&self) -> Result<RawStream> {
        let mut stream = null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        in_context!(self, call!(cuStreamCreate(&mut stream, flags)))?;
        Ok(RawStream(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) {
        log_failure(in_context!(self, call!(cuStreamDestroy_v2(stream.0 as _))));
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<()> {
        in_context!(self, call!(cuStreamSynchronize(stream.0 as _)))
    }

    unsafe fn allocate(&self, stream: RawStream, bytes: usize) -> Result<usize> {
        let full = || Error::OutOfMemory { device: self.info.id.clone(), bytes };
        if self.info.memory.is_some_and(|total| bytes > total) {
            return Err(full());
        }
        let mut address = 0;
        let outcome = in_context!(
            self,
            match self.context.pool {
                Some(pool) =>
                    call!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream.0 as _)),
                None => call!(cuMemAlloc_v2(&mut address, bytes)),
            }
        );
        match outcome {
            Err(error) if driver::is_status(&error, CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                // The pool keeps what it gathered for the attempt, which would starve other libraries.
                if let Some(pool) = self.context.pool {
                    log_failure(in_context!(self, call!(cuMemPoolTrimTo(pool, 0))));
                }
                Err(full())
            }
            outcome => outcome.map(|()| address as usize),
        }
    }

    unsafe fn free(&self, stream: RawStream, address: usize, _: usize) {
        log_failure(in_context!(
            self,
            match self.context.pool {
                Some(_) => call!(cuMemFreeAsync(address as _, stream.0 as _)),
                None => call!(cuStreamSynchronize(stream.0 as _))
                    .and_then(|()| call!(cuMemFree_v2(address as _))),
            }
        ));
    }

    unsafe fn upload(&self, stream: RawStream, to: usize, from: &[u8]) -> Result<()> {
        let (bytes, from) = (from.len(), from.as_ptr().cast());
        in_context!(self, call!(cuMemcpyHtoDAsync_v2(to as _, from, bytes, stream.0 as _)))
    }

    unsafe fn download(&self, stream: RawStream, to: &mut [u8], from: usize) -> Result<()> {
        let (bytes, to) = (to.len(), to.as_mut_ptr().cast());
        in_context!(self, call!(cuMemcpyDtoHAsync_v2(to, from as _, bytes, stream.0 as _)))
    }

    unsafe fn copy(&self, stream: RawStream, to: usize, from: usize, bytes: usize) -> Result<()> {
        in_context!(self, call!(cuMemcpyDtoDAsync_v2(to as _, from as _, bytes, stream.0 as _)))
    }

    unsafe fn fill(&self, stream: RawStream, to: usize, byte: u8, bytes: usize) -> Result<()> {
        in_context!(self, call!(cuMemsetD8Async(to as _, byte, bytes, stream.0 as _)))
    }

    unsafe fn record_event(&self, stream: RawStream) -> Result<RawEvent> {
        let mut event = null_mut();
        in_context!(self, {
            call!(cuEventCreate(&mut event, 0))?;
            call!(cuEventRecord(event, stream.0 as _))
                .inspect_err(|_| log_failure(call!(cuEventDestroy_v2(event))))
        })?;
        Ok(RawEvent(event as u64))
    }

    unsafe fn await_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        in_context!(self, call!(cuStreamWaitEvent(stream.0 as _, event.0 as _, 0)))
    }

    unsafe fn time_between(&self, start: RawEvent, end: RawEvent) -> Result<Duration> {
        let mut milliseconds = 0.0;
        in_context!(self, {
            call!(cuEventSynchronize(end.0 as _))?;
            let elapsed = self.driver.elapsed_milliseconds;
            driver::check(
                "cuEventElapsedTime",
                elapsed(&mut milliseconds, start.0 as _, end.0 as _),
            )
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    unsafe fn destroy_event(&self, event: RawEvent) {
        log_failure(in_context!(self, call!(cuEventDestroy_v2(event.0 as _))));
    }
}

impl Modules for Cuda {
    fn load_module(&self, image: &[u8]) -> Result<RawModule> {
        let mut module = null_mut();
        in_context!(self, call!(cuModuleLoadData(&mut module, image.as_ptr().cast())))?;
        Ok(RawModule(module as usize))
    }

    fn find_function(&self, module: RawModule, entry: &CStr) -> Result<RawFunction> {
        let mut function = null_mut();
        in_context!(
            self,
            call!(cuModuleGetFunction(&mut function, module.0 as _, entry.as_ptr()))
        )?;
        Ok(RawFunction(function as usize))
    }

    /// A block gets more than 48 KiB of shared memory only by asking.
    fn configure(&self, function: RawFunction, kernel: &Kernel) -> Result<()> {
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        match kernel.block_on(self.info.kind) {
            (_, 0) => Ok(()),
            (_, bytes) => {
                in_context!(self, call!(cuFuncSetAttribute(function.0 as _, limit, bytes as _)))
            }
        }
    }
}

impl Gpu for Cuda {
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
        // SAFETY: both are plain C structs, for which zeros are valid.
        let (mut early, mut config): (sys::CUlaunchAttribute, sys::CUlaunchConfig) =
            unsafe { std::mem::zeroed() };
        early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        (config.gridDimX, config.gridDimY, config.gridDimZ) = (grid.blocks, 1, 1);
        (config.blockDimX, config.blockDimY, config.blockDimZ) = (grid.threads, 1, 1);
        (config.sharedMemBytes, config.hStream) = (grid.dynamic_shared, stream.0 as _);
        config.attrs = &mut early;
        config.numAttrs = (grid.starts_early && self.can_start_early).into();
        let list = &mut params.cast_mut();
        in_context!(self, call!(cuLaunchKernelEx(&config, function.0 as _, list, null_mut())))
    }

    fn blas(&self) -> Result<Option<&dyn Blas>> {
        let Some(api) = cublaslt::Api::get() else { return Ok(None) };
        Ok(Some(self.blas.get_or_try_init(|| CublasLt::start(api, self.context))?))
    }

    fn as_current(&self, calls: &mut dyn FnMut() -> c_int) -> Result<c_int> {
        self.context.enter(|| Ok(calls()))
    }

    fn ignore_other_threads_captures(&self) -> Result<()> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        in_context!(self, call!(cuThreadExchangeStreamCaptureMode(&mut mode)))
    }

    unsafe fn has_reached(&self, event: RawEvent) -> Result<bool> {
        match in_context!(self, call!(cuEventQuery(event.0 as _))) {
            Err(error) if driver::is_status(&error, CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        let mut address = null_mut();
        in_context!(self, call!(cuMemHostAlloc(&mut address, bytes, 0)))?;
        Ok(address.expose_provenance())
    }

    unsafe fn free_pinned(&self, address: usize) {
        log_failure(in_context!(self, call!(cuMemFreeHost(address as _))));
    }

    unsafe fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        in_context!(self, call!(cuStreamIsCapturing(stream.0 as _, &mut status)))?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    unsafe fn begin_capture(&self, stream: RawStream) -> Result<()> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        in_context!(self, call!(cuStreamBeginCapture_v2(stream.0 as _, mode)))
    }

    unsafe fn end_capture(&self, stream: RawStream) -> Result<RawGraph> {
        let (mut recorded, mut ready) = (null_mut(), null_mut());
        in_context!(self, {
            call!(cuStreamEndCapture(stream.0 as _, &mut recorded))?;
            let outcome = call!(cuGraphInstantiateWithFlags(&mut ready, recorded, 0));
            log_failure(call!(cuGraphDestroy(recorded)));
            outcome
        })?;
        Ok(RawGraph(ready as usize))
    }

    unsafe fn launch_graph(&self, stream: RawStream, graph: RawGraph) -> Result<()> {
        in_context!(self, call!(cuGraphLaunch(graph.0 as _, stream.0 as _)))
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) {
        log_failure(in_context!(self, call!(cuGraphExecDestroy(graph.0 as _))));
    }
}
