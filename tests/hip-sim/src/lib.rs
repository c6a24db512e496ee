//! A stand-in for `libamdhip64` that runs AMD kernels on an x86-64 CPU, for tests.
//!
//! Link it as `libamdhip64.so.6` in a folder that comes before the real hipRTC's in
//! `LANEFUSE_LIBRARY_PATH`, and set `HIPRTC_COMPILE_OPTIONS_APPEND="-Xclang -fembed-bitcode=all"`.
//! Each code object then carries its LLVM bitcode, which is retargeted to the host when a kernel
//! is first launched. A thread of the kernel is a fiber, and lanes meet at each exchange.
//!
//! | variable | meaning | default |
//! |---|---|---|
//! | `LANEFUSE_SIM_ARCH` | the devices' architectures, separated by commas | `gfx942` |
//! | `LANEFUSE_SIM_ORDER` | `forward` or `reverse`: the order of blocks, waves and lanes | `forward` |
//! | `LANEFUSE_SIM_CACHE_DIR` | where retargeted kernels are kept | `~/.cache/lanefuse-hip-sim` |
//!
//! It needs `opt-22`, `llc-22` and `ld.lld-22` on the `PATH`.
//!
//! It is stricter than hardware. These are errors, with the details in `hipGetErrorString`:
//! an access past an allocation or to a freed one, a write past shared memory, an exchange that
//! some lane misses, and a launch beyond the kernel's bounds. Memory that was never written reads
//! as NaN. Lanes do not run in step, so a missing barrier shows in one order or the other.
//!
//! It cannot test AMD's code generator, the memory model or speed. Work is done as soon as it is
//! queued, so a missing wait on a stream goes unseen.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

pub mod api;
mod code_object;
mod device;
mod error;
mod execute;
mod memory;
mod module;
mod pages;
mod retarget;
mod runtime;
mod stream;

pub use device::{Architecture, Device, Order};
pub use retarget::check_host;
pub use runtime::install_devices;
