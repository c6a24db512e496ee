//! Our header and our model of DPP could share a mistake. Others' code, proven on hardware, cannot.

use lanefuse_hip_sim::Order;

use super::gpu::Gpu;
use super::{Test, compilers, prefix_sums, random_words};

const THREADS: usize = 128;

pub(super) const LLVM_TESTS: &[Test] = &[("atomic_optimizer_scan", atomic_optimizer_scan)];
pub(super) const ROCPRIM_TESTS: &[Test] = &[("sums_and_scans", sums_and_scans)];

fn atomic_optimizer_scan(gpu: &Gpu) {
    let cpu = format!("-mcpu={}", gpu.architecture.name());
    let options = [&cpu, "-S", "-passes=amdgpu-atomic-optimizer<strategy=dpp>"];
    let scan = compilers::run("opt-22", &options, include_bytes!("kernels/atomic_scan.ll"));
    assert!(String::from_utf8_lossy(&scan).contains("update.dpp"), "LLVM emitted no DPP");
    let code = compilers::clang(&scan, &[&cpu, "--target=amdgcn-amd-amdhsa", "-xir"]);

    let words = random_words(THREADS, 1);
    let sums = prefix_sums(&words, THREADS);
    let expected = [&[sums[THREADS - 1], 0], &sums[..THREADS - 1]].concat();
    let kernel = gpu.kernel_of(code, "atomic_scan");
    assert_eq!(kernel.try_run(Order::Forward, &words, &[0; THREADS + 1]), Ok(expected));
}

fn sums_and_scans(gpu: &Gpu) {
    let arch = format!("--offload-arch={}", gpu.architecture.name());
    let wave = format!("-D__AMDGCN_WAVEFRONT_SIZE={}", gpu.wave);
    let code =
        compilers::clang_hip(include_str!("kernels/rocprim.cu"), &["-std=c++17", &arch, &wave]);

    let words = random_words(THREADS, 2);
    let mut expected = Vec::new();
    for width in (1..=gpu.wave.ilog2()).map(|power| 1 << power) {
        let scan = prefix_sums(&words, width);
        expected.extend((0..THREADS).map(|thread| scan[thread | (width - 1)]));
        expected.extend(scan);
    }
    assert_eq!(gpu.kernel_of(code, "each_width").run(&words, expected.len()), expected);
}
