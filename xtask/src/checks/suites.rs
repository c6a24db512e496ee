//! The checks that run the product: natively, and on emulated hardware.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::setup::QEMU;
use crate::shell::{Run, cargo_metadata, command};
use crate::sim::{Order, Simulator};

const REQUIRE: &str = "LANEFUSE_REQUIRE";
const QUICK: &str = "LANEFUSE_TEST_QUICK";
const BACKEND: &str = "LANEFUSE_BACKEND";

/// The suites that test whichever device is named. `--workspace` reuses the build of all the tests.
const DEVICE_SUITES: &str = "cargo test --workspace --test conformance --test api";
pub const MAIN_COMMAND: &str =
    "cargo run --release -- run softmax-topk samples/gpt2-logits.safetensors --k 5";

pub fn workspace() -> Result<()> {
    command("cargo test --workspace").env(REQUIRE, requirements()).env_remove(BACKEND).run()
}

/// What `setup` installs and what the hardware offers. The library is not asked, since a fault in
/// its detection would then excuse the tests that show it.
fn requirements() -> String {
    let mut required =
        vec!["cpu:portable", "nvrtc", "hiprtc", "rocprim", "sim", "mpich", "openmpi"];
    #[cfg(target_arch = "x86_64")]
    {
        use std::is_x86_feature_detected as has;
        required.extend((has!("avx2") && has!("fma") && has!("f16c")).then_some("cpu:avx2"));
        required.extend((has!("avx512bw") && has!("avx512vl")).then_some("cpu:avx512"));
    }
    required.extend(Path::new("/dev/nvidiactl").exists().then_some("cuda"));
    required.extend(Path::new("/dev/kfd").exists().then_some("hip"));
    required.extend((!Path::new("/opt/rocm").exists()).then_some("no-rocm"));
    let asked_for = std::env::var(REQUIRE).ok();
    required.extend(asked_for.as_deref());
    required.join(",")
}

pub fn examples() -> Result<()> {
    command(MAIN_COMMAND).run()?;
    let metadata = cargo_metadata()?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let examples: Vec<_> = (packages.filter_map(|package| package["targets"].as_array()).flatten())
        .filter(|target| target["kind"][0] == "example")
        .filter_map(|target| target["name"].as_str())
        .collect();
    ensure!(!examples.is_empty(), "cargo lists no example");
    examples.iter().try_for_each(|name| command("cargo run --quiet --example").arg(name).run())
}

/// An AVX instruction outside the AVX entry points is illegal there, and ends the program.
pub fn on_old_cpu() -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "this check needs an x86-64 build");
    let runner = ("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", format!("{QEMU} -cpu Nehalem"));
    command(DEVICE_SUITES).envs([runner.clone()]).envs([(BACKEND, "cpu"), (QUICK, "1")]).run()?;
    command(MAIN_COMMAND).envs([runner]).env(BACKEND, "cpu").run()
}

pub fn on_simulator() -> Result<()> {
    let simulator = Simulator::build()?;
    // Only the fixtures hold every FP8 code and boundary, which gfx942 converts in hardware.
    let fixtures = "cargo test --workspace --test cli fixtures";
    command(fixtures).envs(simulator.variables("gfx942", Order::Forward)?).run()?;
    command("cargo run --quiet --example own_kernel")
        .envs(simulator.variables("gfx942", Order::Forward)?)
        .run()?;
    let mut ranks = command("cargo test --workspace --test ranks gpu");
    ranks.envs(simulator.variables("gfx942", Order::Forward)?);
    ranks.env(REQUIRE, "gpu,gpu-under-mpich").run()?;
    for arch in ["gfx942", "gfx1100"] {
        for order in [Order::Forward, Order::Reverse] {
            command(DEVICE_SUITES).envs(simulator.variables(arch, order)?).env(QUICK, "1").run()?;
        }
    }
    Ok(())
}
