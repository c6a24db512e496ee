//! Starts NVIDIA's driver so that cudarc cannot panic, and turns its status codes into errors.

use std::ffi::{CStr, c_int};
use std::path::Path;

use cudarc::driver::sys::{self, CUevent, CUresult};
use once_cell::sync::OnceCell;

use super::nvrtc::OLDEST_MAJOR;
use crate::backend::library::{Library, PATH_VARIABLE};
use crate::backend::select::Obstacle;
use crate::error::{Error, Result};

/// Every function that is called through cudarc, which panics on one that is missing.
/// `call!` refuses to compile any other.
pub(super) const SYMBOLS: &[&str] = &[
    "cuCtxGetCurrent",
    "cuCtxPopCurrent_v2",
    "cuCtxPushCurrent_v2",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDevicePrimaryCtxRetain",
    "cuDeviceTotalMem_v2",
    "cuDriverGetVersion",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventQuery",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuFuncSetAttribute",
    "cuGetErrorString",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
    "cuGraphInstantiateWithFlags",
    "cuGraphLaunch",
    "cuInit",
    "cuLaunchKernelEx",
    "cuMemAllocFromPoolAsync",
    "cuMemAlloc_v2",
    "cuMemFreeAsync",
    "cuMemFreeHost",
    "cuMemFree_v2",
    "cuMemHostAlloc",
    "cuMemPoolCreate",
    "cuMemPoolSetAttribute",
    "cuMemPoolTrimTo",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemsetD8Async",
    "cuModuleGetFunction",
    "cuModuleLoadData",
    "cuStreamBeginCapture_v2",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
    "cuStreamEndCapture",
    "cuStreamIsCapturing",
    "cuStreamSynchronize",
    "cuStreamWaitEvent",
    "cuThreadExchangeStreamCaptureMode",
];

/// Calls a driver function, and names it in the error. Needs an `unsafe` block.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::backend::cuda::driver;
        const { assert!(driver::is_probed(stringify!($function)), "add it to SYMBOLS") };
        driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    }};
}
pub(super) use call;

pub(super) const fn is_probed(name: &str) -> bool {
    let mut at = 0;
    while at < SYMBOLS.len() && !SYMBOLS[at].as_bytes().eq_ignore_ascii_case(name.as_bytes()) {
        at += 1;
    }
    at < SYMBOLS.len()
}

#[inline]
pub(super) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(call, status)) }
}

#[cold]
fn failure(call: &'static str, status: CUresult) -> Error {
    let mut text = std::ptr::null();
    // SAFETY: the driver gave this status, so it is loaded. It sets a static string, or null.
    let message = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    Error::Driver { call, code: status as i32, message: message.to_string_lossy().into() }
}

pub(super) fn is_status(error: &Error, status: CUresult) -> bool {
    matches!(error, Error::Driver { code, .. } if *code == status as i32)
}

/// Proof that the driver has started and has every function in [`SYMBOLS`].
pub(super) struct Driver {
    /// 12030 for CUDA 12.3.
    pub(super) version: i32,
    pub(super) device_count: usize,
    /// cudarc's name for this depends on a version feature that another crate may have chosen.
    pub(super) elapsed_milliseconds: unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult,
}

impl Driver {
    pub(super) fn get() -> Result<&'static Self, Obstacle> {
        static DRIVER: OnceCell<Driver> = OnceCell::new();
        DRIVER.get_or_try_init(Self::start)
    }

    fn start() -> Result<Self, Obstacle> {
        let update = |cause: String| Obstacle {
            gpu_seen: true,
            ..Obstacle::new(cause, format!("install a driver for CUDA {OLDEST_MAJOR} or later"))
        };
        let library = find_library()?;
        for symbol in SYMBOLS {
            library.address(symbol).map_err(update)?;
        }
        // SAFETY: the type is that of cuda.h.
        let elapsed = unsafe { library.function("cuEventElapsedTime") }.map_err(update)?;

        let (mut version, mut count): (c_int, c_int) = (0, 0);
        // SAFETY: the functions exist, and write only the integers that they are given.
        let started = unsafe {
            call!(cuInit(0))
                .and_then(|()| call!(cuDriverGetVersion(&mut version)))
                .and_then(|()| call!(cuDeviceGetCount(&mut count)))
        };
        started.map_err(|error| Obstacle {
            gpu_seen: !is_status(&error, CUresult::CUDA_ERROR_NO_DEVICE)
                && !is_status(&error, CUresult::CUDA_ERROR_STUB_LIBRARY),
            ..Obstacle::new(
                error,
                "see that `nvidia-smi` shows a GPU, and CUDA_VISIBLE_DEVICES too",
            )
        })?;
        let major = version / 1000;
        if major < OLDEST_MAJOR {
            return Err(update(format!("the driver is for CUDA {major}")));
        }
        Ok(Self { version, device_count: count as usize, elapsed_milliseconds: elapsed })
    }
}

/// The library that cudarc will load. It asks the system's loader by name, which also answers with
/// a library that was first loaded by its path.
fn find_library() -> Result<Library, Obstacle> {
    let names: &[&str] =
        if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };
    let by_cudarc = |_| {
        // In its order. Its own list is not there when another crate has it link to the driver.
        let found = names.iter().rev().find_map(|name| Library::open(Path::new(name)).ok());
        found.ok_or_else(|| "the library that was found does not call itself libcuda".to_owned())
    };
    Library::find(names).and_then(by_cudarc).map_err(|cause| Obstacle {
        gpu_seen: Path::new("/dev/nvidia0").exists(),
        ..Obstacle::new(
            format!("no NVIDIA driver: {cause}"),
            format!("install the driver, or name its folder in {PATH_VARIABLE}"),
        )
    })
}
