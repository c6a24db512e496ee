//! A stand-in for NVRTC, whose image is the number of its format and then the source.
//!
//! Variables named `STAND_IN_*` change what it reports, and `--cfg incomplete` drops a function.

#![allow(non_snake_case)]

use std::ffi::{CStr, CString, c_char};

const SUCCESS: i32 = 0;

fn setting(name: &str, default: i32) -> i32 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn give<T: Copy>(place: *mut T, values: &[T]) -> i32 {
    // SAFETY: the compiler's callers pass room for each result.
    unsafe { place.copy_from(values.as_ptr(), values.len()) };
    SUCCESS
}

/// Each function declares only the leading arguments that it uses, which the C ABI allows.
macro_rules! export {
    ($($name:ident $arguments:tt -> $result:ty = $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name $arguments -> $result { $body }
    )*};
}

const LOG: &[u8] = b"a planned log\0";

export! {
    nvrtcVersion(major: *mut i32, minor: *mut i32) -> i32 = {
        let version = setting("STAND_IN_NVRTC", 130);
        give(major, &[version / 10]) | give(minor, &[version % 10])
    };
    nvrtcCreateProgram(program: *mut &CString, source: *const c_char) -> i32 = {
        // SAFETY: the source is a C string.
        let source = unsafe { CStr::from_ptr(source) }.to_string_lossy();
        let image = CString::new(format!("{}\n{source}", setting("STAND_IN_FORMAT", 1))).unwrap();
        give(program, &[Box::leak(Box::new(image))])
    };
    nvrtcCompileProgram() -> i32 = {
        println!("COMPILING");
        setting("STAND_IN_COMPILE_STATUS", SUCCESS)
    };
    nvrtcDestroyProgram() -> i32 = SUCCESS;
    nvrtcGetErrorString() -> *const c_char = c"as planned".as_ptr();
    nvrtcGetProgramLogSize(_program: usize, size: *mut usize) -> i32 = give(size, &[LOG.len()]);
    nvrtcGetProgramLog(_program: usize, to: *mut u8) -> i32 = give(to, LOG);
    nvrtcGetCUBINSize(image: &CString, to: *mut usize) -> i32 = give(to, &[image.count_bytes() + 1]);
}

#[cfg(not(incomplete))]
export! {
    nvrtcGetCUBIN(image: &CString, to: *mut u8) -> i32 = give(to, image.as_bytes_with_nul());
}
