//! Starting, choosing a device, and asking what it is.

use std::ffi::{c_int, c_uint};

use super::{Out, Status, answer, call};
use crate::device::{MAX_BLOCK_THREADS, MULTIPROCESSORS};
use crate::error::Code;
use crate::memory::CAPACITY;
use crate::runtime::CURRENT_DEVICE;

/// The size of ROCm 6's `hipDeviceProp_t`, and where its fields lie.
const PROPERTIES_BYTES: usize = 1472;
const NAME: usize = 0;
const TOTAL_GLOBAL_MEM: usize = 288;
const GCN_ARCH_NAME: usize = 1160;

const MAX_THREADS_PER_BLOCK: c_int = 56;
const MULTIPROCESSOR_COUNT: c_int = 63;
const MAX_SHARED_MEMORY_PER_BLOCK: c_int = 74;
const WARP_SIZE: c_int = 87;
const MEMORY_POOLS_SUPPORTED: c_int = 88;

#[unsafe(no_mangle)]
pub extern "C" fn hipInit(_flags: c_uint) -> Status {
    call(|_| Ok(()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDeviceCount(count: Out<c_int>) -> Status {
    answer(count, |runtime| Ok(runtime.devices.len() as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDevice(ordinal: Out<c_int>) -> Status {
    answer(ordinal, |_| Ok(CURRENT_DEVICE.get() as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipSetDevice(ordinal: c_int) -> Status {
    call(|runtime| runtime.device(ordinal).map(|_| CURRENT_DEVICE.set(ordinal as usize)))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetAttribute(
    value: Out<c_int>,
    attribute: c_int,
    ordinal: c_int,
) -> Status {
    answer(value, |runtime| {
        let architecture = runtime.device(ordinal)?.architecture;
        let value = match attribute {
            MAX_THREADS_PER_BLOCK => MAX_BLOCK_THREADS,
            MULTIPROCESSOR_COUNT => MULTIPROCESSORS,
            MAX_SHARED_MEMORY_PER_BLOCK => architecture.lds_bytes,
            WARP_SIZE => architecture.wave,
            // Only some cards say yes, so that a caller's two ways to allocate both run.
            MEMORY_POOLS_SUPPORTED => usize::from(architecture.wave == 64),
            _ => {
                return Err(
                    Code::NotSupported.because(format!("attribute {attribute} is not modelled"))
                );
            }
        };
        Ok(value as c_int)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDevicePropertiesR0600(
    properties: Out<[u8; PROPERTIES_BYTES]>,
    ordinal: c_int,
) -> Status {
    answer(properties, |runtime| {
        let architecture = runtime.device(ordinal)?.architecture;
        let mut properties = [0; PROPERTIES_BYTES];
        let mut put =
            |at: usize, bytes: &[u8]| properties[at..][..bytes.len()].copy_from_slice(bytes);
        put(NAME, format!("Simulated {}", architecture.name()).as_bytes());
        put(TOTAL_GLOBAL_MEM, &CAPACITY.to_ne_bytes());
        put(GCN_ARCH_NAME, architecture.target.as_bytes());
        Ok(properties)
    })
}
