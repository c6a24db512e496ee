//! What the test programs share: which devices to test on, and what to do about one that is missing.

pub mod cluster;
pub mod events;
pub mod stand_ins;

use lanefuse::Device;
use libtest_mimic::{Arguments, Failed, Trial};

/// Things whose absence fails their tests rather than ignoring them, such as `hiprtc,cpu:avx2`.
const REQUIRE_VARIABLE: &str = "LANEFUSE_REQUIRE";
/// If set, tests keep to small cases, as under an emulator.
const QUICK_VARIABLE: &str = "LANEFUSE_TEST_QUICK";

const BACKENDS: [&str; 5] = ["cpu:portable", "cpu:avx2", "cpu:avx512", "cuda", "hip"];

/// Whether tests should keep to small cases.
pub fn is_quick() -> bool {
    std::env::var_os(QUICK_VARIABLE).is_some()
}

/// Each backend's name and device, or the reason why it cannot start.
/// With `LANEFUSE_BACKEND` set to anything but `auto`, only that one.
pub fn devices() -> Vec<(String, Result<Device, String>)> {
    let open =
        |name: &str| (name.to_owned(), Device::open(name).map_err(|error| error.to_string()));
    match std::env::var("LANEFUSE_BACKEND").unwrap_or_default().to_lowercase().as_str() {
        "" | "auto" => BACKENDS.map(open).into(),
        only => vec![(only.to_owned(), Ok(open(only).1.unwrap_or_else(|error| panic!("{error}"))))],
    }
}

/// A test of something that the machine may lack. Without it the test shows as ignored, or fails if
/// `LANEFUSE_REQUIRE` names the `requirement`.
pub fn trial_with<T: Clone + Send + 'static>(
    name: impl Into<String>,
    requirement: &str,
    found: &Result<T, String>,
    test: impl FnOnce(T) -> Result<(), Failed> + Send + 'static,
) -> Trial {
    let required = std::env::var(REQUIRE_VARIABLE).unwrap_or_default();
    let is_ignored = found.is_err() && !required.split(',').any(|it| it.trim() == requirement);
    let found = found.clone();
    Trial::test(name, move || test(found?)).with_ignored_flag(is_ignored)
}

/// Runs the tests as the standard harness would, and exits.
pub fn run(trials: Vec<Trial>) -> ! {
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

/// As [`run`], but one test at a time: for those that watch or exhaust what the process shares.
pub fn run_one_by_one(trials: Vec<Trial>) -> ! {
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit()
}

/// The names of an op's variants that `device` can run.
pub fn variants(device: &Device, op: &str) -> Vec<&'static str> {
    let op = lanefuse::internals::find_op(op).expect("there is such an op");
    let runnable = op.variants(Some(lanefuse::internals::device_info(device)));
    runnable.iter().map(|variant| variant.name).collect()
}
