//! AMD's run-time compiler, and the architectures it compiles for.

use std::ffi::{CStr, c_char, c_int};

use super::runtime::install_rocm;
use crate::backend::gpu::compiler::Compiler;
use crate::backend::gpu::program::{Target, processor};
use crate::backend::library::Library;
use crate::backend::select::Obstacle;

/// hipRTC adds these to every compilation.
const OPTIONS_VARIABLE: &str = "HIPRTC_COMPILE_OPTIONS_APPEND";

/// 9 for `gfx942`, 11 for `gfx1100`: all but the last two digits.
pub(super) fn generation(arch: &str) -> Option<u32> {
    let digits = processor(arch).strip_prefix("gfx")?;
    digits.get(..digits.len().checked_sub(2)?)?.parse().ok()
}

impl Target {
    /// An AMD architecture, such as `gfx1100` or `gfx942:sramecc+:xnack-`.
    pub fn hip(arch: &str) -> Self {
        const FIRST_RDNA: u32 = 10;
        Self {
            arch: arch.into(),
            wave: if generation(arch) >= Some(FIRST_RDNA) { 32 } else { 64 },
            lane_headers: lanefuse_kernels_hip::HEADERS,
            vendor_options: vec![format!("--offload-arch={arch}")],
        }
    }
}

#[cfg(feature = "internals")]
impl Compiler {
    /// hipRTC, if it knows `arch`. It crashes on an architecture that it does not know.
    pub fn hiprtc(arch: &str) -> crate::Result<Self> {
        load(arch).map_err(|obstacle| obstacle.into_error("hip"))
    }
}

/// A hipRTC that can compile for `arch`.
pub(super) fn load(arch: &str) -> Result<Compiler, Obstacle> {
    let install = |cause: String| Obstacle::new(format!("no hipRTC: {cause}"), install_rocm());
    let library =
        Library::find(&["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"]).map_err(install)?;
    let comgr = Comgr::behind(&library).map_err(install)?;
    let processor = processor(arch);
    if !comgr.processors.iter().any(|known| known == processor) {
        let cause = format!("this hipRTC (comgr {}) does not know {processor}", comgr.version);
        return Err(Obstacle::new(cause, "install a ROCm that supports this GPU"));
    }
    // hipRTC's own version is 9.0 whatever the release, so the cache could not tell two apart.
    let build = match std::env::var(OPTIONS_VARIABLE) {
        Ok(options) => format!("comgr {}, {options}", comgr.version),
        Err(_) => format!("comgr {}", comgr.version),
    };
    Ok(Compiler::bind(&library, "hiprtc", "Code").map_err(install)?.with_build(build))
}

/// What the library that does hipRTC's work says of itself.
struct Comgr {
    version: String,
    processors: Vec<String>,
}

impl Comgr {
    fn behind(hiprtc: &Library) -> Result<Self, String> {
        const NAMES: [&str; 3] = ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];
        let sibling = NAMES.into_iter().find_map(|name| hiprtc.open_sibling(name));
        let library = sibling.map_or_else(|| Library::find(&NAMES), Ok)?;
        // SAFETY: the types are those of amd_comgr.h, and its names are static strings.
        unsafe {
            let get_version: unsafe extern "C" fn(*mut usize, *mut usize) =
                library.function("amd_comgr_get_version")?;
            let get_count: unsafe extern "C" fn(*mut usize) -> c_int =
                library.function("amd_comgr_get_isa_count")?;
            let get_name: unsafe extern "C" fn(usize, *mut *const c_char) -> c_int =
                library.function("amd_comgr_get_isa_name")?;

            let (mut major, mut minor, mut count) = (0, 0, 0);
            get_version(&mut major, &mut minor);
            get_count(&mut count);
            let processor_at = |index| {
                let mut name = c"".as_ptr();
                get_name(index, &mut name);
                let (_triple, processor) = CStr::from_ptr(name).to_str().ok()?.split_once("--")?;
                Some(processor.to_owned())
            };
            let processors = (0..count).filter_map(processor_at).collect();
            Ok(Self { version: format!("{major}.{minor}"), processors })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wave_follows_from_the_name() {
        for arch in ["gfx906", "gfx90a:sramecc+:xnack-", "gfx942", "gfx950"] {
            assert_eq!((generation(arch), Target::hip(arch).wave), (Some(9), 64), "{arch}");
        }
        for arch in ["gfx1030", "gfx1100", "gfx1201"] {
            assert_eq!(Target::hip(arch).wave, 32, "{arch}");
        }
        for odd in ["", "gfx", "gfx9", "sm_90", "gfxé1"] {
            assert_eq!(generation(odd), None, "{odd}");
        }
    }
}
