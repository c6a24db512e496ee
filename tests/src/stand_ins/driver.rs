//! A stand-in for NVIDIA's driver, with one GPU that stores nothing and computes nothing.
//!
//! Variables named `STAND_IN_*` change what it reports, and `--cfg incomplete` drops a function.

#![allow(non_snake_case)]

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering};

const SUCCESS: i32 = 0;
const OUT_OF_MEMORY: i32 = 2;
const INVALID_IMAGE: i32 = 200;
const INVALID_CONTEXT: i32 = 201;
const NOT_FOUND: i32 = 500;
const NOT_READY: i32 = 600;

const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const COMPUTE_CAPABILITY_MINOR: i32 = 76;
const MEMORY_POOLS_SUPPORTED: i32 = 115;

const TOTAL_BYTES: usize = 1 << 30;
const FREE_BYTES: usize = 1 << 20;
/// Every handle and address.
const HANDLE: usize = 0x1000;

static STREAMS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static CONTEXT: Cell<usize> = const { Cell::new(0) });

fn setting(name: &str, default: i32) -> i32 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn give<T>(place: *mut T, value: T) -> i32 {
    // SAFETY: the driver's callers pass a place for each result.
    unsafe { place.write(value) };
    SUCCESS
}

fn text<'a>(start: *const c_char) -> &'a str {
    // SAFETY: names are C strings, and so are the images of the stand-in compiler.
    unsafe { CStr::from_ptr(start) }.to_str().unwrap_or_default()
}

fn in_context() -> i32 {
    if CONTEXT.get() == HANDLE { SUCCESS } else { INVALID_CONTEXT }
}

/// Any stream but the first hangs until the file that this variable names is there.
fn is_stuck() -> bool {
    std::env::var_os("STAND_IN_STUCK_UNTIL").is_some_and(|file| std::fs::metadata(file).is_err())
}

fn allocate(address: *mut usize, bytes: usize) -> i32 {
    if bytes > FREE_BYTES { OUT_OF_MEMORY } else { give(address, HANDLE) | in_context() }
}

/// Each function declares only the leading arguments that it uses, which the C ABI allows.
macro_rules! export {
    ($($($name:ident)|+: $arguments:tt => $status:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name $arguments -> i32 { $status }
    )+)*};
}

export! {
    cuInit: () => setting("STAND_IN_INIT_STATUS", SUCCESS);
    cuDriverGetVersion: (version: *mut i32) => give(version, setting("STAND_IN_DRIVER", 13_000));
    cuGetErrorString: (_status: i32, to: *mut *const c_char) => give(to, c"as planned".as_ptr());

    cuDeviceGetCount: (count: *mut i32) => give(count, 1);
    cuDeviceGet: (device: *mut i32) => give(device, 0);
    cuDeviceGetName: (name: *mut [u8; 9]) => give(name, *b"Stand-in\0");
    cuDeviceTotalMem_v2: (bytes: *mut usize) => give(bytes, TOTAL_BYTES);
    cuDeviceGetAttribute: (value: *mut i32, attribute: i32) => give(value, match attribute {
        COMPUTE_CAPABILITY_MAJOR => setting("STAND_IN_CAPABILITY", 90) / 10,
        COMPUTE_CAPABILITY_MINOR => setting("STAND_IN_CAPABILITY", 90) % 10,
        MEMORY_POOLS_SUPPORTED => setting("STAND_IN_POOLS", 1),
        _ => 8,
    });

    cuDevicePrimaryCtxRetain: (context: *mut usize) => give(context, HANDLE);
    cuCtxGetCurrent: (context: *mut usize) => give(context, CONTEXT.get());
    cuCtxPushCurrent_v2: (context: usize) => { CONTEXT.set(context); SUCCESS };
    cuCtxPopCurrent_v2: (context: *mut usize) => give(context, CONTEXT.take());

    cuMemAlloc_v2 | cuMemAllocFromPoolAsync: (to: *mut usize, bytes: usize) => allocate(to, bytes);
    cuMemPoolCreate: (to: *mut usize) => give(to, HANDLE);

    // Streams count from 1, and an event holds the stream that it was recorded on.
    cuStreamCreate: (to: *mut usize) => give(to, STREAMS.fetch_add(1, Ordering::Relaxed) + 1);
    cuEventCreate: (to: *mut *mut usize) => give(to, Box::leak(Box::new(0)));
    cuEventRecord: (event: *mut usize, stream: usize) => give(event, stream) | in_context();
    cuStreamWaitEvent: (stream: usize, event: &usize) => {
        println!("QUEUED on stream {stream}: a wait for stream {event}");
        in_context()
    };

    // An image is the number of its format and then its source, and serves as its module's handle.
    cuModuleLoadData: (module: *mut *const String, image: *const c_char) => {
        match text(image).strip_prefix(&format!("{}\n", setting("STAND_IN_FORMAT", 1))) {
            Some(source) => give(module, Box::leak(Box::new(source.to_owned()))) | in_context(),
            None => INVALID_IMAGE,
        }
    };
    cuModuleGetFunction: (function: *mut usize, module: &String, name: *const c_char) => {
        if module.contains(text(name)) { give(function, HANDLE) } else { NOT_FOUND }
    };

    cuEventQuery: (event: &usize) => if *event > 1 && is_stuck() { NOT_READY } else { in_context() };
    cuStreamSynchronize: () => {
        while is_stuck() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        in_context()
    };

    cuLaunchKernelEx | cuMemFreeAsync | cuMemFree_v2 | cuMemPoolSetAttribute | cuMemPoolTrimTo
    | cuMemsetD8Async | cuMemcpyDtoDAsync_v2 | cuMemcpyDtoHAsync_v2 | cuMemcpyHtoDAsync_v2
    | cuEventDestroy_v2 | cuEventElapsedTime | cuEventSynchronize
    | cuFuncSetAttribute | cuMemFreeHost | cuMemHostAlloc
    | cuGraphDestroy | cuGraphExecDestroy | cuGraphInstantiateWithFlags
    | cuStreamBeginCapture_v2 | cuStreamDestroy_v2 | cuStreamEndCapture | cuStreamIsCapturing
    | cuThreadExchangeStreamCaptureMode: () => in_context();
}

#[cfg(not(incomplete))]
export! {
    cuGraphLaunch: () => in_context();
}
