//! Allocating, copying and filling.

use std::ffi::{c_int, c_uint, c_void};

use super::{Out, Status, answer, call};
use crate::stream::Command;

#[unsafe(no_mangle)]
pub extern "C" fn hipMalloc(address: Out<usize>, bytes: usize) -> Status {
    answer(address, |runtime| runtime.memory.allocate(bytes))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFree(address: usize) -> Status {
    call(|runtime| runtime.memory.free(address))
}

/// The device's memory is the host's too.
#[unsafe(no_mangle)]
pub extern "C" fn hipHostMalloc(address: Out<usize>, bytes: usize, _flags: c_uint) -> Status {
    hipMalloc(address, bytes)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipHostFree(address: usize) -> Status {
    hipFree(address)
}

/// A pool never reuses memory, so its properties and attributes change nothing.
#[unsafe(no_mangle)]
pub extern "C" fn hipMemPoolCreate(pool: Out<usize>, _properties: *const c_void) -> Status {
    answer(pool, |runtime| Ok(runtime.pools.add(())))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemPoolSetAttribute(
    pool: usize,
    _attribute: c_int,
    _value: *const c_void,
) -> Status {
    call(|runtime| runtime.pools.get(pool).copied())
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemPoolTrimTo(pool: usize, _kept_bytes: usize) -> Status {
    call(|runtime| runtime.pools.get(pool).copied())
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMallocFromPoolAsync(
    address: Out<usize>,
    bytes: usize,
    pool: usize,
    stream: usize,
) -> Status {
    answer(address, |runtime| {
        runtime.pools.get(pool)?;
        runtime.stream(stream)?.refuse_in_capture("allocating")?;
        runtime.memory.allocate(bytes)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipFreeAsync(address: usize, stream: usize) -> Status {
    call(|runtime| {
        runtime.stream(stream)?.refuse_in_capture("freeing")?;
        runtime.memory.free(address)
    })
}

/// # Safety
/// `from` must point to `bytes` bytes of the host's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipMemcpyHtoDAsync(
    to: usize,
    from: *const c_void,
    bytes: usize,
    stream: usize,
) -> Status {
    call(|runtime| {
        runtime.stream(stream)?.refuse_in_capture("copying from the host")?;
        let to = runtime.memory.span(to, bytes)?;
        // SAFETY: the span is live device memory, and the caller vouches for the host's.
        unsafe { to.copy_from(from.cast(), bytes) };
        Ok(())
    })
}

/// # Safety
/// `to` must point to `bytes` writable bytes of the host's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipMemcpyDtoHAsync(
    to: *mut c_void,
    from: usize,
    bytes: usize,
    stream: usize,
) -> Status {
    call(|runtime| {
        runtime.stream(stream)?.refuse_in_capture("copying to the host")?;
        let from = runtime.memory.span(from, bytes)?;
        // SAFETY: the span is live device memory, and the caller vouches for the host's.
        unsafe { from.copy_to(to.cast(), bytes) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemcpyDtoDAsync(
    to: usize,
    from: usize,
    bytes: usize,
    stream: usize,
) -> Status {
    call(|runtime| runtime.submit(stream, Command::Copy { to, from, bytes }))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipMemsetD8Async(to: usize, value: u8, bytes: usize, stream: usize) -> Status {
    call(|runtime| runtime.submit(stream, Command::Fill { to, value, bytes }))
}
