//! NVIDIA's run-time compiler, and the architectures it compiles for.

use crate::backend::gpu::compiler::Compiler;
use crate::backend::gpu::program::Target;
use crate::backend::library::{Library, PATH_VARIABLE};
use crate::backend::select::Obstacle;

/// The newest major version of CUDA that is looked for by name.
pub(super) const NEWEST_MAJOR: i32 = 13;
pub(super) const OLDEST_MAJOR: i32 = 12;

impl Target {
    /// An NVIDIA architecture, by its compute capability: 90 for `sm_90`.
    pub fn cuda(capability: u32) -> Self {
        let arch = format!("sm_{capability}");
        // `wgmma` exists only in the form of sm_90 that no later GPU can run.
        let own = if capability == 90 { "a" } else { "" };
        Self {
            // A real architecture gives a cubin. An older driver might refuse a newer NVRTC's PTX.
            vendor_options: vec![
                format!("--gpu-architecture={arch}{own}"),
                "-default-device".into(),
            ],
            arch,
            wave: 32,
            lane_headers: lanefuse_kernels_cuda::HEADERS,
        }
    }
}

#[cfg(feature = "internals")]
impl Compiler {
    /// The newest NVRTC that can be found, whatever the driver.
    pub fn nvrtc() -> crate::Result<Self> {
        load(NEWEST_MAJOR).map_err(|obstacle| obstacle.into_error("cuda"))
    }
}

/// An NVRTC whose code a driver for CUDA `driver_major` can load.
pub(super) fn load(driver_major: i32) -> Result<Compiler, Obstacle> {
    let newest = driver_major.min(NEWEST_MAJOR);
    let versioned = (OLDEST_MAJOR..=newest).rev().map(|major| {
        if cfg!(windows) {
            format!("nvrtc64_{major}0_0.dll")
        } else {
            format!("libnvrtc.so.{major}")
        }
    });
    let names: Vec<_> = versioned.chain(cfg!(unix).then(|| "libnvrtc.so".into())).collect();
    let obstacle = |cause: String| {
        let wheel = if newest == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
        let cure = format!(
            "install NVRTC {newest} (`pip install {wheel}`, or the CUDA toolkit), \
             and name its folder in {PATH_VARIABLE} if it is still not found"
        );
        Obstacle::new(cause, cure)
    };

    let library = Library::find(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let library = library.map_err(|cause| obstacle(format!("no NVRTC: {cause}")))?;
    let compiler = Compiler::bind(&library, "nvrtc", "CUBIN").map_err(obstacle)?;
    let (major, minor) = compiler.version();
    if !(OLDEST_MAJOR..=driver_major).contains(&major) {
        let cause = format!("NVRTC {major}.{minor} does not suit a CUDA {driver_major} driver");
        return Err(obstacle(cause));
    }
    // NVRTC asks for this by name, and a wheel's folder is not on the loader's path.
    library.open_sibling(&format!("libnvrtc-builtins.so.{major}.{minor}"));
    Ok(compiler)
}
