//! The loader with a pack and no compiler. `cargo xtask check pack` also tries it with one.

use std::fs;

use super::*;
use crate::backend::gpu::pack::PackBuilder;
use crate::backend::gpu::{Params, Source};

#[derive(Clone, Copy)]
#[repr(C)]
struct Nothing;

// SAFETY: these kernels are never compiled or launched.
unsafe impl Params for Nothing {
    const NAME: &'static str = "Nothing";
}

static SOURCE: Source = Source { name: "sample.cuh", text: "as it was", includes: &[] };
static EDITED: Source = Source { name: "sample.cuh", text: "as it is now", includes: &[] };
static FIRST: Kernel = Kernel::new::<Nothing>(&SOURCE, "first", 32);
static SECOND: Kernel = Kernel::new::<Nothing>(&SOURCE, "second", 32);
static FIRST_EDITED: Kernel = Kernel::new::<Nothing>(&EDITED, "first", 32);

/// A driver that keeps the images that it is given.
#[derive(Default)]
struct Recorder(Mutex<Vec<Vec<u8>>>);

impl Modules for Recorder {
    fn load_module(&self, image: &[u8]) -> Result<RawModule> {
        self.0.lock().push(image.into());
        Ok(RawModule(0))
    }

    fn find_function(&self, _: RawModule, _: &CStr) -> Result<RawFunction> {
        Ok(RawFunction(0))
    }
}

fn target(arch: &str) -> Target {
    let vendor_options = vec![format!("--offload-arch={arch}")];
    Target { arch: arch.into(), wave: 64, lane_headers: &[], vendor_options }
}

fn pack() -> Vec<u8> {
    let mut pack = PackBuilder::default();
    pack.add(&target("gfx90a"), &[&FIRST, &SECOND], b"older code");
    pack.add(&target("gfx942"), &[&FIRST, &SECOND], b"machine code");
    pack.to_bytes()
}

fn start_with(path: PathBuf, target: Target) -> Result<Loader, Obstacle> {
    let compiler = Err(Obstacle::new("no compiler", "install one"));
    Loader::with_pack("hip:0", target, compiler, Some(path))
}

fn start(pack: &[u8], target: Target) -> Result<Loader, Obstacle> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pack"), pack).unwrap();
    start_with(folder.path().join("pack"), target)
}

/// The error for a kernel, of which nothing may have reached the driver.
fn refusal(pack: &[u8], kernel: &'static Kernel) -> String {
    let driver = Recorder::default();
    let error = start(pack, target("gfx942")).unwrap().function(kernel, &driver).unwrap_err();
    assert!(driver.0.lock().is_empty());
    error.to_string()
}

#[test]
fn a_shared_image_is_loaded_once_whatever_the_cards_features() {
    for arch in ["gfx942", "gfx942:sramecc+:xnack-"] {
        let (loader, driver) = (start(&pack(), target(arch)).unwrap(), Recorder::default());
        loader.function(&FIRST, &driver).unwrap();
        loader.function(&SECOND, &driver).unwrap();
        assert_eq!(*driver.0.lock(), [b"machine code"]);
    }
}

#[test]
fn a_kernel_from_other_sources_is_an_error_with_both_cures() {
    let message = refusal(&pack(), &FIRST_EDITED);
    for part in ["has no lf_first", "no compiler", "build-all", "install one"] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_damaged_image_never_reaches_the_driver() {
    let mut damaged = pack();
    *damaged.last_mut().unwrap() ^= 1;
    assert!(refusal(&damaged, &FIRST).contains("is damaged"));
}

#[test]
fn a_pack_for_other_targets_does_not_start_the_backend() {
    let other_lanes = Target { lane_headers: &[("lane.cuh", "edited")], ..target("gfx942") };
    let other_options = Target { vendor_options: vec!["-O0".into()], ..target("gfx942") };
    for target in [target("gfx950"), other_lanes, other_options] {
        let cause = start(&pack(), target).err().unwrap().cause;
        assert!(cause.contains("has no kernel for gfx9"), "{cause}");
    }
}

#[test]
fn a_path_that_is_no_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().into(), folder.path().join("missing")] {
        let cause = start_with(path.clone(), target("gfx942")).err().unwrap().cause;
        assert!(cause.contains(path.to_str().unwrap()), "{cause}");
    }
}
