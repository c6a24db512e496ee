//! The part of HIP's C interface that is used, as in ROCm 6 and 7. A test reads this same file and
//! compares it with bindings made from AMD's headers, so it names nothing else of the crate.

use std::ffi::{c_char, c_int, c_uint, c_void};

/// A stream, event, module, function, graph or memory pool.
pub(super) type Handle = *mut c_void;
/// An address in device memory.
pub(super) type Address = *mut c_void;

// Statuses stay integers, since newer runtimes add codes.
pub(super) const SUCCESS: c_int = 0;
pub(super) const OUT_OF_MEMORY: c_int = 2;
pub(super) const NO_DEVICE: c_int = 100;
pub(super) const NOT_READY: c_int = 600;

pub(super) const ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 63;
pub(super) const ATTRIBUTE_MEMORY_POOLS_SUPPORTED: c_int = 88;
pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const CAPTURE_MODE_RELAXED: c_int = 2;
pub(super) const CAPTURE_STATUS_NONE: c_int = 0;
pub(super) const ALLOCATION_PINNED: c_int = 1;
pub(super) const LOCATION_DEVICE: c_int = 1;
pub(super) const POOL_RELEASE_THRESHOLD: c_int = 4;

/// `hipDeviceProp_tR0600`, with only the fields that are read.
#[repr(C)]
pub(super) struct DeviceProperties {
    pub(super) name: [u8; 256],
    _identifiers: [u8; 32],
    pub(super) total_memory: usize,
    _limits: [u8; 864],
    pub(super) architecture: [u8; 256],
    _rest: [u8; 56],
}

/// `hipMemPoolProps`.
#[repr(C)]
pub(super) struct PoolProperties {
    pub(super) allocation_type: c_int,
    pub(super) handle_types: c_int,
    pub(super) location_type: c_int,
    pub(super) ordinal: c_int,
    pub(super) rest: [u64; 9],
}

// Each returns a status.
functions! {
    fn hipInit(flags: c_uint);
    fn hipGetDeviceCount(count: *mut c_int);
    fn hipGetDevice(ordinal: *mut c_int);
    fn hipSetDevice(ordinal: c_int);
    fn hipDeviceGetAttribute(value: *mut c_int, attribute: c_int, ordinal: c_int);
    #[since_rocm_6]
    fn hipGetDevicePropertiesR0600(properties: *mut DeviceProperties, ordinal: c_int);

    fn hipMalloc(address: *mut Address, bytes: usize);
    fn hipFree(address: Address);
    fn hipHostMalloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn hipHostFree(address: *mut c_void);
    fn hipMemPoolCreate(pool: *mut Handle, properties: *const PoolProperties);
    fn hipMemPoolSetAttribute(pool: Handle, attribute: c_int, value: *mut c_void);
    fn hipMemPoolTrimTo(pool: Handle, kept_bytes: usize);
    fn hipMallocFromPoolAsync(address: *mut Address, bytes: usize, pool: Handle, stream: Handle);
    fn hipFreeAsync(address: Address, stream: Handle);
    fn hipMemcpyHtoDAsync(to: Address, from: *const c_void, bytes: usize, stream: Handle);
    fn hipMemcpyDtoHAsync(to: *mut c_void, from: Address, bytes: usize, stream: Handle);
    fn hipMemcpyDtoDAsync(to: Address, from: Address, bytes: usize, stream: Handle);
    fn hipMemsetD8Async(to: Address, byte: u8, bytes: usize, stream: Handle);

    fn hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint);
    fn hipStreamDestroy(stream: Handle);
    fn hipStreamSynchronize(stream: Handle);
    fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    fn hipEventCreate(event: *mut Handle);
    fn hipEventDestroy(event: Handle);
    fn hipEventRecord(event: Handle, stream: Handle);
    fn hipEventQuery(event: Handle);
    fn hipEventSynchronize(event: Handle);
    fn hipEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);

    fn hipModuleLoadData(module: *mut Handle, image: *const c_void);
    fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn hipModuleLaunchKernel(
        function: Handle,
        blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        dynamic_shared: c_uint,
        stream: Handle,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void
    );

    fn hipStreamIsCapturing(stream: Handle, status: *mut c_int);
    fn hipStreamBeginCapture(stream: Handle, mode: c_int);
    fn hipThreadExchangeStreamCaptureMode(mode: *mut c_int);
    fn hipStreamEndCapture(stream: Handle, graph: *mut Handle);
    fn hipGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    fn hipGraphLaunch(executable: Handle, stream: Handle);
    fn hipGraphDestroy(graph: Handle);
    fn hipGraphExecDestroy(executable: Handle);
}

/// `hipGetErrorString`.
pub(super) type Describe = unsafe extern "C" fn(status: c_int) -> *const c_char;
/// `hipGetLastError`.
pub(super) type TakeLastError = unsafe extern "C" fn() -> c_int;
