//! The part of HIP's C interface that lanefuse calls. Handles and device addresses are integers.

#![allow(non_snake_case, missing_docs, reason = "these are HIP's names, and HIP documents them")]

mod device;
mod launch;
mod memory;
mod stream;

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;

use crate::error::Result;
use crate::runtime::Runtime;

pub use device::*;
pub use launch::*;
pub use memory::*;
pub use stream::*;

/// `hipError_t`: zero for success.
pub type Status = c_int;

/// Where a call puts its result.
pub type Out<'a, T> = &'a mut MaybeUninit<T>;

thread_local! {
    static LAST_STATUS: Cell<Status> = const { Cell::new(0) };
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

fn call(action: impl FnOnce(&mut Runtime) -> Result) -> Status {
    let Err(error) = Runtime::with(action) else { return 0 };
    // A thread that is ending may have dropped its message already.
    let _ =
        LAST_MESSAGE.try_with(|last| last.replace(CString::new(error.message).unwrap_or_default()));
    LAST_STATUS.set(error.code as Status);
    LAST_STATUS.get()
}

fn answer<T>(out: Out<T>, action: impl FnOnce(&mut Runtime) -> Result<T>) -> Status {
    call(|runtime| {
        out.write(action(runtime)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetLastError() -> Status {
    LAST_STATUS.take()
}

/// Tells of this thread's last error, whatever the code. The text lasts until its next error.
#[unsafe(no_mangle)]
pub extern "C" fn hipGetErrorString(_: Status) -> *const c_char {
    LAST_MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"unknown error".as_ptr())
}
