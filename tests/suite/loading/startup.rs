//! Missing, broken and outdated parts.

use std::fs;

use lanefuse_tests::stand_ins::{DRIVER, INCOMPLETE_DRIVER, INCOMPLETE_NVRTC, NVRTC};
use libtest_mimic::Trial;

use crate::machine::{Machine, without_real_driver, without_real_nvrtc};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials!(
        "no-cuda",
        without_real_driver(),
        [
            versioned_names_are_enough,
            no_driver,
            a_driver_that_is_no_library,
            a_symbol_missing_from_the_driver,
            a_symbol_missing_from_nvrtc,
            no_device,
            no_such_device,
            a_driver_that_cannot_start,
            too_old_a_driver,
            too_old_a_gpu,
            too_new_an_nvrtc,
            a_kernel_that_does_not_compile,
            a_bad_backend_name,
            out_of_device_memory,
        ]
    );
    trials.extend(trials!("no-cuda", without_real_nvrtc(), [no_nvrtc, nvrtc_in_a_wheel]));
    trials
}

/// Asking for CUDA is an error with these words. `auto` goes on to the CPU, after so many `warnings`.
#[track_caller]
fn assert_unusable(machine: &Machine, warnings: usize, words: &[&str]) {
    machine.run("cuda").has(1, "FAILED cannot use backend `cuda`", words);
    machine.run("auto").worked_on("cpu").has(warnings, "WARN", words);
}

fn versioned_names_are_enough() {
    let machine = Machine::complete();
    for backend in ["", "auto", "CUDA", "cuda:0"] {
        machine.run(backend).worked_on("cuda:0").has(0, "WARN", &[]);
    }
}

fn no_driver() {
    let words = ["no NVIDIA driver", "libcuda.so.1", "install", "LANEFUSE_LIBRARY_PATH"];
    assert_unusable(&Machine::with(&[&NVRTC]), 0, &words);
}

fn a_driver_that_is_no_library() {
    let machine = Machine::with(&[&NVRTC]);
    fs::write(machine.path("libcuda.so.1"), "").unwrap();
    assert_unusable(&machine, 0, &["libcuda.so.1 does not load", "install"]);
}

fn no_nvrtc() {
    let machine = Machine::with(&[&DRIVER]);
    assert_unusable(&machine, 1, &["no NVRTC", "`pip install nvidia-cuda-nvrtc`"]);
    let older = machine.and("STAND_IN_DRIVER", 12_040);
    assert_unusable(&older, 1, &["libnvrtc.so.12", "`pip install nvidia-cuda-nvrtc-cu12`"]);
}

fn nvrtc_in_a_wheel() {
    let machine = Machine::with(&[&DRIVER]);
    let environment = machine.path("venv");
    let wheel = environment.join("lib/python3.12/site-packages/nvidia/cu13/lib");
    fs::create_dir_all(&wheel).unwrap();
    fs::write(wheel.join("libnvrtc.so.13"), NVRTC.library()).unwrap();
    machine.and("VIRTUAL_ENV", environment.display()).run("auto").worked_on("cuda:0");
}

fn a_symbol_missing_from_the_driver() {
    let machine = Machine::with(&[&INCOMPLETE_DRIVER, &NVRTC]);
    assert_unusable(&machine, 1, &["has no cuGraphLaunch", "install a driver for CUDA 12"]);
}

fn a_symbol_missing_from_nvrtc() {
    let machine = Machine::with(&[&DRIVER, &INCOMPLETE_NVRTC]);
    assert_unusable(&machine, 1, &["has no nvrtcGetCUBIN", "install NVRTC 13"]);
}

fn no_device() {
    const NO_DEVICE: i32 = 100;
    let machine = Machine::complete().and("STAND_IN_INIT_STATUS", NO_DEVICE);
    assert_unusable(&machine, 0, &["cuInit failed with code 100", "CUDA_VISIBLE_DEVICES"]);
}

fn no_such_device() {
    let words = ["`cuda:1`", "there is no GPU 1: the driver lists 1"];
    Machine::complete().run("cuda:1").has(1, "FAILED", &words);
}

fn a_driver_that_cannot_start() {
    const SYSTEM_DRIVER_MISMATCH: i32 = 803;
    let machine = Machine::complete().and("STAND_IN_INIT_STATUS", SYSTEM_DRIVER_MISMATCH);
    assert_unusable(&machine, 1, &["cuInit failed with code 803: as planned", "nvidia-smi"]);
}

fn too_old_a_driver() {
    let machine = Machine::complete().and("STAND_IN_DRIVER", 11_080);
    assert_unusable(&machine, 1, &["the driver is for CUDA 11", "CUDA 12 or later"]);
}

fn too_old_a_gpu() {
    let machine = Machine::complete().and("STAND_IN_CAPABILITY", 70);
    assert_unusable(&machine, 1, &["Stand-in is sm_70", "sm_75 or later"]);
    machine.and("STAND_IN_CAPABILITY", 75).run("auto").worked_on("cuda:0");
}

fn too_new_an_nvrtc() {
    let machine = Machine::complete().and("STAND_IN_DRIVER", 12_040);
    fs::rename(machine.path("libnvrtc.so.13"), machine.path("libnvrtc.so")).unwrap();
    assert_unusable(&machine, 1, &["NVRTC 13.0 does not suit a CUDA 12 driver", "NVRTC 12"]);
}

fn a_kernel_that_does_not_compile() {
    let machine = Machine::complete().and("STAND_IN_COMPILE_STATUS", 6);
    let words = ["nvrtc 13.0 cannot compile lf_add", "sm_90", "a planned log"];
    machine.run("cuda").has(1, "FAILED", &words);
}

fn a_bad_backend_name() {
    let words = ["`nvidia`", "LANEFUSE_BACKEND takes auto, cuda[:N]"];
    Machine::complete().run("nvidia").has(1, "FAILED", &words);
}

fn out_of_device_memory() {
    for has_pools in [0, 1] {
        let report = Machine::complete().and("STAND_IN_POOLS", has_pools).run("cuda");
        report.has(1, "REFUSED", &["cuda:0 is out of memory for 2097152"]).worked_on("cuda:0");
    }
}
