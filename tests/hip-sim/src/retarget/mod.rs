//! Turns one kernel of a code object's bitcode into a library that the host can run.

mod rewrite;
mod toolchain;

use std::path::PathBuf;
use std::slice;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::code_object::Signature;
use crate::error::{Code, Result};
use crate::execute::MODELS;

pub use toolchain::check_host;

/// Bytes after each variable in shared memory. A write there is an error.
pub(crate) const MOAT_BYTES: usize = 4096;

/// Runs one thread, given the argument block.
pub(crate) type Entry = unsafe extern "C" fn(arguments: *const u8);

/// A variable in shared memory, followed by its moat.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct LdsVariable {
    pub address: usize,
    pub bytes: usize,
}

/// What the rewritten IR exports as `sim.exports`.
#[repr(C)]
struct Exports {
    entry: Entry,
    models: *mut *const (),
    dynamic_lds: usize,
    static_lds: *const LdsVariable,
    static_lds_count: usize,
}

pub(crate) struct HostKernel {
    pub name: String,
    pub wave: usize,
    pub entry: Entry,
    pub static_lds: Vec<LdsVariable>,
    /// The address of room for the most dynamic shared memory of any device, and a moat.
    pub dynamic_lds: usize,
    /// The rewritten IR. Exchanges and barriers are known by their lines in it.
    pub listing: PathBuf,
    _libraries: [Library; 2],
}

impl HostKernel {
    pub(crate) fn load(bitcode: &[u8], signature: &Signature) -> Result<Self> {
        let built = toolchain::build(bitcode, signature)?;
        let failed = |error: libloading::Error| {
            let (name, path) = (&signature.name, built.library.display());
            Code::InvalidImage.because(format!("{name}: cannot load {path}: {error}"))
        };
        // SAFETY: neither library runs code when loaded. `sim.exports` is laid out as `Exports`,
        // with room for every model and as many variables as it says.
        unsafe {
            // The host's code generator turns some arithmetic into calls to libm.
            let libm = Library::open(Some("libm.so.6"), RTLD_NOW | RTLD_GLOBAL).map_err(failed)?;
            let library = Library::open(Some(&built.library), RTLD_NOW).map_err(failed)?;
            let exports = &**library.get::<*const Exports>(b"sim.exports").map_err(failed)?;
            for (index, model) in MODELS.iter().enumerate() {
                exports.models.add(index).write(model.function);
            }
            Ok(Self {
                name: signature.name.clone(),
                wave: signature.wave,
                entry: exports.entry,
                static_lds: slice::from_raw_parts(exports.static_lds, exports.static_lds_count)
                    .into(),
                dynamic_lds: exports.dynamic_lds,
                listing: built.listing,
                _libraries: [library, libm],
            })
        }
    }
}
