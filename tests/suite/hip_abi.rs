//! The HIP backend's declarations against bindings made from AMD's headers: `hip-sys` has those of
//! ROCm 5.4, and `cubecl-hip-sys` those of ROCm 7. Only types are compared, so no ROCm is needed.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

use std::mem::offset_of;

use cubecl_hip_sys as rocm7;
use hip_sys::hiprt as rocm5;

/// What a caller and a callee must agree on about one value.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    Integer {
        bytes: usize,
    },
    Float,
    /// Zero for a pointer to `void` or to an opaque type.
    Pointer {
        to_bytes: usize,
    },
}

trait Value {
    const SHAPE: Shape;
}

impl Value for f32 {
    const SHAPE: Shape = Shape::Float;
}

impl<T> Value for *mut T {
    const SHAPE: Shape =
        Shape::Pointer { to_bytes: if size_of::<T>() > 1 { size_of::<T>() } else { 0 } };
}

impl<T> Value for *const T {
    const SHAPE: Shape = <*mut T>::SHAPE;
}

macro_rules! integers {
    ($($type:ty),*) => {
        $(impl Value for $type {
            const SHAPE: Shape = Shape::Integer { bytes: size_of::<Self>() };
        })*
    };
}
integers!(u8, i32, u32, u64, usize);
integers!(
    rocm5::hipError_t,
    rocm5::hipDeviceAttribute_t,
    rocm5::hipMemPoolAttr,
    rocm5::hipStreamCaptureMode
);

trait Function {
    /// The result, then each argument.
    const SHAPES: &[Shape];
}

macro_rules! each_arity {
    ($($first:ident $($rest:ident)*)?) => {
        impl<R: Value, $($first: Value, $($rest: Value),*)?> Function for unsafe extern "C" fn($($first, $($rest),*)?) -> R {
            const SHAPES: &[Shape] = &[R::SHAPE, $($first::SHAPE, $($rest::SHAPE),*)?];
        }
        $(each_arity!($($rest)*);)?
    };
}
each_arity!(A B C D E F G H I J K);

const fn shapes<F: Function + Copy>(_: F) -> &'static [Shape] {
    F::SHAPES
}

macro_rules! inferred {
    ($_argument:tt) => {
        _
    };
}

/// The shapes of a binding's function. A constant refers to no symbol, so nothing is linked.
macro_rules! theirs {
    (#[since_rocm_6] rocm5::$name:ident $arguments:tt) => {
        None
    };
    ($(#[since_rocm_6])? $rocm:ident::$name:ident($($argument:tt)*)) => {
        Some(const { $crate::shapes($crate::$rocm::$name as unsafe extern "C" fn($(inferred!($argument)),*) -> _) })
    };
}

/// A function's name, our shapes, and those of ROCm 5 and 7 where they have it.
type Comparison = (&'static str, &'static [Shape], [Option<&'static [Shape]>; 2]);

macro_rules! functions {
    ($($(#[$since:ident])? fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        pub(super) const COMPARISONS: &[$crate::Comparison] = &[$((
            stringify!($name),
            <unsafe extern "C" fn($($type),*) -> c_int as $crate::Function>::SHAPES,
            [
                theirs!($(#[$since])? rocm5::$name($($argument)*)),
                theirs!($(#[$since])? rocm7::$name($($argument)*)),
            ],
        )),*];
    };
}

#[path = "../../crates/lanefuse/src/backend/hip/abi.rs"]
mod ours;

#[test]
fn signatures() {
    let error_calls: [Comparison; 2] = [
        (
            "hipGetErrorString",
            ours::Describe::SHAPES,
            [theirs!(rocm5::hipGetErrorString(status)), theirs!(rocm7::hipGetErrorString(status))],
        ),
        (
            "hipGetLastError",
            ours::TakeLastError::SHAPES,
            [theirs!(rocm5::hipGetLastError()), theirs!(rocm7::hipGetLastError())],
        ),
    ];
    for (name, ours, theirs) in ours::COMPARISONS.iter().chain(&error_calls) {
        for theirs in theirs.iter().flatten() {
            assert_eq!(ours, theirs, "{name}");
        }
    }
}

#[test]
fn constants() {
    macro_rules! agree {
        ($($ours:ident: $old:expr, $new:ident;)*) => {{
            use rocm5::*;
            $(assert_eq!([$old as i64, rocm7::$new.into()], [i64::from(ours::$ours); 2], stringify!($ours));)*
        }};
    }
    agree! {
        SUCCESS: hipError_t::hipSuccess, hipError_t_hipSuccess;
        OUT_OF_MEMORY: hipError_t::hipErrorOutOfMemory, hipError_t_hipErrorOutOfMemory;
        NO_DEVICE: hipError_t::hipErrorNoDevice, hipError_t_hipErrorNoDevice;
        NOT_READY: hipError_t::hipErrorNotReady, hipError_t_hipErrorNotReady;
        ATTRIBUTE_MULTIPROCESSOR_COUNT:
            hipDeviceAttribute_t::hipDeviceAttributeMultiprocessorCount,
            hipDeviceAttribute_t_hipDeviceAttributeMultiprocessorCount;
        ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
            hipDeviceAttribute_t::hipDeviceAttributeMemoryPoolsSupported,
            hipDeviceAttribute_t_hipDeviceAttributeMemoryPoolsSupported;
        STREAM_NON_BLOCKING: hipStreamNonBlocking, hipStreamNonBlocking;
        CAPTURE_MODE_RELAXED:
            hipStreamCaptureMode::hipStreamCaptureModeRelaxed,
            hipStreamCaptureMode_hipStreamCaptureModeRelaxed;
        CAPTURE_STATUS_NONE:
            hipStreamCaptureStatus::hipStreamCaptureStatusNone,
            hipStreamCaptureStatus_hipStreamCaptureStatusNone;
        ALLOCATION_PINNED:
            hipMemAllocationType::hipMemAllocationTypePinned,
            hipMemAllocationType_hipMemAllocationTypePinned;
        LOCATION_DEVICE:
            hipMemLocationType::hipMemLocationTypeDevice,
            hipMemLocationType_hipMemLocationTypeDevice;
        POOL_RELEASE_THRESHOLD:
            hipMemPoolAttr::hipMemPoolAttrReleaseThreshold,
            hipMemPoolAttr_hipMemPoolAttrReleaseThreshold;
    }
}

/// Sizes are covered by `signatures`, through the pointers to these structs.
#[test]
fn layouts() {
    macro_rules! agree {
        ($ours:ty, $theirs:ty: $($field:ident = $($path:ident).+),*) => {
            assert_eq!(align_of::<$ours>(), align_of::<$theirs>());
            $(assert_eq!(offset_of!($ours, $field), offset_of!($theirs, $($path).+), stringify!($field));)*
        };
    }
    agree!(ours::DeviceProperties, rocm7::hipDeviceProp_tR0600:
        name = name, total_memory = totalGlobalMem, architecture = gcnArchName);
    agree!(ours::PoolProperties, rocm7::hipMemPoolProps:
        allocation_type = allocType, handle_types = handleTypes,
        location_type = location.type_, ordinal = location.id);
}
