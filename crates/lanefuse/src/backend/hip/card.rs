//! One GPU of those that the runtime lists.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use super::abi::{self, Api, DeviceProperties, Handle, PoolProperties};
use crate::backend::gpu::program::processor;
use crate::backend::{BackendKind, DeviceInfo};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct Card {
    api: &'static Api,
    ordinal: c_int,
}

/// What a card says of itself.
pub(super) struct Identity {
    pub(super) info: DeviceInfo,
    /// The architecture with its target features, which code for it must match.
    pub(super) target: String,
}

/// A handle of a memory pool, which any thread may use.
#[derive(Clone, Copy)]
pub(super) struct Pool(pub(super) usize);

impl Card {
    pub(super) fn new(api: &'static Api, ordinal: usize) -> Self {
        Self { api, ordinal: ordinal as c_int }
    }

    /// Runs `calls` with this card current, and leaves the thread's device as it was.
    #[inline]
    pub(super) fn enter<R>(&self, calls: impl FnOnce(&Api) -> Result<R>) -> Result<R> {
        let (api, mut current) = (self.api, 0);
        // SAFETY: the runtime checks ordinals, and writes one integer.
        unsafe {
            api.hipGetDevice(&mut current)?;
            if current == self.ordinal {
                return calls(api);
            }
            api.hipSetDevice(self.ordinal)?;
            let outcome = calls(api);
            api.hipSetDevice(current).and(outcome)
        }
    }

    fn attribute(&self, attribute: c_int) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the call writes one integer.
        unsafe { self.api.hipDeviceGetAttribute(&mut value, attribute, self.ordinal) }?;
        Ok(value)
    }

    pub(super) fn identity(&self) -> Result<Identity> {
        // SAFETY: the struct is all integers, in the layout that this function's name fixes.
        let properties = unsafe {
            let mut properties: DeviceProperties = std::mem::zeroed();
            self.api.hipGetDevicePropertiesR0600(&mut properties, self.ordinal)?;
            properties
        };
        let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy();
        let target = text(&properties.architecture).into_owned();
        let info = DeviceInfo {
            kind: BackendKind::Hip,
            id: format!("hip:{}", self.ordinal),
            name: text(&properties.name).into(),
            arch: processor(&target).into(),
            units: self.attribute(abi::ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            memory: Some(properties.total_memory),
            level: None,
        };
        Ok(Identity { info, target })
    }

    /// A pool of our own for allocation in stream order, if the card can have one.
    pub(super) fn create_pool(&self) -> Result<Option<Pool>> {
        if self.attribute(abi::ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            return Ok(None);
        }
        let properties = PoolProperties {
            allocation_type: abi::ALLOCATION_PINNED,
            handle_types: 0,
            location_type: abi::LOCATION_DEVICE,
            ordinal: self.ordinal,
            rest: [0; 9],
        };
        // By default each synchronisation hands freed memory back, and the next allocation is slow.
        let mut kept_bytes = u64::MAX;
        let mut pool: Handle = null_mut();
        // SAFETY: the properties have the runtime's layout, and the threshold is a u64.
        self.enter(|api| unsafe {
            api.hipMemPoolCreate(&mut pool, &properties)?;
            api.hipMemPoolSetAttribute(
                pool,
                abi::POOL_RELEASE_THRESHOLD,
                (&raw mut kept_bytes).cast(),
            )
        })?;
        Ok(Some(Pool(pool as usize)))
    }
}
