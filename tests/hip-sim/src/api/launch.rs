//! Loading modules and launching their kernels.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::slice;

use super::{Out, Status, answer, call};
use crate::code_object::CodeObject;
use crate::error::ensure;
use crate::execute::Grid;
use crate::module::Module;
use crate::runtime::{CURRENT_DEVICE, Function};
use crate::stream::Command;

/// # Safety
/// `image` must point to a whole code object.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipModuleLoadData(module: Out<usize>, image: *const c_void) -> Status {
    answer(module, |runtime| {
        // SAFETY: the caller's promise.
        let code = unsafe { CodeObject::read(image.cast()) }?;
        let device = CURRENT_DEVICE.get();
        Ok(runtime.modules.add(Module::new(code, device, runtime.devices[device].architecture)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipModuleUnload(module: usize) -> Status {
    call(|runtime| runtime.modules.remove(module))
}

/// # Safety
/// `name` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipModuleGetFunction(
    function: Out<usize>,
    module: usize,
    name: *const c_char,
) -> Status {
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    answer(function, |runtime| {
        let kernel = runtime.modules.get(module)?.find(&name)?;
        Ok(runtime.functions.add(Function { module, kernel }))
    })
}

/// # Safety
/// `parameters` must point to a pointer to each of the kernel's arguments. A stray access by the
/// kernel is caught only if it faults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipModuleLaunchKernel(
    function: usize,
    blocks: c_uint,
    blocks_y: c_uint,
    blocks_z: c_uint,
    threads: c_uint,
    threads_y: c_uint,
    threads_z: c_uint,
    dynamic_lds_bytes: c_uint,
    stream: usize,
    parameters: *const *const c_void,
    extra: *const *const c_void,
) -> Status {
    call(|runtime| {
        let other_axes = [blocks_y, blocks_z, threads_y, threads_z];
        ensure!(other_axes == [1; 4], NotSupported, "only launches with one axis are modelled");
        ensure!(extra.is_null(), NotSupported, "arguments in `extra` are not modelled");
        let [blocks, threads, dynamic_lds_bytes] =
            [blocks, threads, dynamic_lds_bytes].map(|n| n as usize);
        let grid = Grid { blocks, threads, dynamic_lds_bytes };

        let Function { module, kernel } = *runtime.functions.get(function)?;
        let module = runtime.modules.get(module)?;
        let signature = module.signature(kernel);
        signature.check(grid, runtime.devices[module.device].architecture)?;

        let mut arguments = Vec::new();
        for (index, place) in signature.arguments.iter().enumerate() {
            arguments.resize(place.start, 0);
            // SAFETY: the caller's promise.
            arguments.extend(unsafe {
                slice::from_raw_parts(parameters.add(index).read().cast::<u8>(), place.len())
            });
        }
        runtime.submit(stream, Command::Launch { function, grid, arguments })
    })
}
