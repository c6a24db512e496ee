//! A GPU's primary context, which lanefuse shares with the CUDA runtime and so with other libraries.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUmemPool_attribute};

use super::driver::{Driver, call};
use crate::backend::{BackendKind, DeviceInfo};
use crate::error::Result;

/// A GPU that the driver lists. Asking about it starts no context.
pub(super) struct Card {
    handle: sys::CUdevice,
    ordinal: usize,
}

impl Card {
    pub(super) fn get(_: &Driver, ordinal: usize) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the driver has started, and checks the ordinal.
        unsafe { call!(cuDeviceGet(&mut handle, ordinal as c_int)) }?;
        Ok(Self { handle, ordinal })
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the handle is the driver's, and the call writes one integer.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.handle)) }?;
        Ok(value as u32)
    }

    /// 90 for compute capability 9.0.
    pub(super) fn capability(&self) -> Result<u32> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok(10 * major + self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
    }

    pub(super) fn info(&self) -> Result<DeviceInfo> {
        let (mut name, mut memory) = ([0u8; 256], 0);
        // SAFETY: the handle is the driver's, and the name's last byte is left as a terminator.
        unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, self.handle))?;
            call!(cuDeviceTotalMem_v2(&mut memory, self.handle))?;
        }
        Ok(DeviceInfo {
            kind: BackendKind::Cuda,
            id: format!("cuda:{}", self.ordinal),
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            arch: format!("sm_{}", self.capability()?),
            units: self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            memory: Some(memory),
            level: None,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Context {
    handle: sys::CUcontext,
    /// For allocation in stream order. Some virtual GPUs have none.
    pub(super) pool: Option<sys::CUmemoryPool>,
}

// SAFETY: the driver lets any thread use a context and a memory pool.
unsafe impl Send for Context {}
// SAFETY: as above, and at the same time.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn retain(card: &Card) -> Result<Self> {
        let mut context = Self { handle: null_mut(), pool: None };
        // SAFETY: the handle is the driver's. The context is never released.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context.handle, card.handle)) }?;
        if card.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0 {
            context.pool = Some(context.enter(|| create_pool(card))?);
        }
        Ok(context)
    }

    /// Runs `calls` with this context current, and leaves the thread's context as it was.
    #[inline]
    pub(super) fn enter<R>(&self, calls: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut current = null_mut();
        // SAFETY: the context is live, and what is pushed is popped.
        unsafe {
            call!(cuCtxGetCurrent(&mut current))?;
            if current == self.handle {
                return calls();
            }
            call!(cuCtxPushCurrent_v2(self.handle))?;
            let outcome = calls();
            call!(cuCtxPopCurrent_v2(&mut current)).and(outcome)
        }
    }
}

/// A pool of our own, so that its setting affects no other library.
fn create_pool(card: &Card) -> Result<sys::CUmemoryPool> {
    /// `CUmemPoolProps`, whose Rust fields differ between cudarc's version features.
    #[repr(C)]
    struct Properties {
        allocation_type: c_int,
        handle_types: c_int,
        location_type: c_int,
        ordinal: c_int,
        rest: [u64; 9],
    }
    const { assert!(size_of::<Properties>() == size_of::<sys::CUmemPoolProps>()) };
    let properties = Properties {
        allocation_type: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED as c_int,
        handle_types: 0,
        location_type: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as c_int,
        ordinal: card.ordinal as c_int,
        rest: [0; 9],
    };
    // By default each synchronisation hands freed memory back, and the next allocation is slow.
    let mut kept_bytes = u64::MAX;
    let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    let mut pool = null_mut();
    // SAFETY: the properties have the driver's layout, and the threshold is a u64.
    unsafe {
        call!(cuMemPoolCreate(&mut pool, (&raw const properties).cast()))?;
        call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut kept_bytes).cast()))?;
    }
    Ok(pool)
}
