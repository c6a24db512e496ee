//! Code objects from hipRTC, or from clang.

use std::fs;
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result};
use lanefuse::internals::{Compiler, Kernel, Program, Target, all_kernels};

use super::{Image, code_object};
use crate::shell::{Run, command};

pub const CLANG: &str = "clang-22";
/// hipRTC spends about 0.4 s on a program however small, so a program holds many kernels.
pub const KERNELS_PER_PROGRAM: usize = 12;

/// hipRTC compiles one program at a time in a process, so each program gets a process: this one.
#[derive(clap::Args)]
pub struct Worker {
    arch: String,
    entry_points: Vec<String>,
}

impl Worker {
    /// Writes the code object to standard output.
    pub fn run(&self) -> Result<()> {
        let mut kernels = all_kernels();
        kernels.retain(|kernel| self.entry_points.contains(&kernel.entry_point()));
        let program = Program::new(&Target::hip(&self.arch), &kernels);
        let image = Compiler::hiprtc(&self.arch)?.compile(&program)?.image;
        Ok(std::io::stdout().write_all(&image)?)
    }
}

pub fn compile_with_hiprtc(target: &Target, kernels: &[&'static Kernel]) -> Result<Image> {
    let mut worker = Command::new(std::env::current_exe()?);
    worker.args(["hiprtc-worker", &target.arch]).args(kernels.iter().map(|it| it.entry_point()));
    code_object::measure(worker.read_bytes()?, kernels)
}

pub fn compile_with_clang(target: &Target, kernels: &[&'static Kernel]) -> Result<Image> {
    code_object::measure(clang(target, kernels, "-O3")?, kernels)
}

/// LLVM's IR, before any call has been inlined.
pub fn unoptimised_ir(target: &Target, kernels: &[&Kernel]) -> Result<String> {
    Ok(String::from_utf8(clang(target, kernels, "-S -emit-llvm -Xclang -disable-llvm-passes")?)?)
}

fn clang(target: &Target, kernels: &[&Kernel], options: &str) -> Result<Vec<u8>> {
    const DEVICE_CODE_ALONE: &str =
        "-x hip --offload-device-only --no-gpu-bundle-output -nogpuinc -nogpulib";
    let program = Program::new(target, kernels);
    let folder = tempfile::tempdir()?;
    for (name, text) in program.headers.iter().copied().chain([("main.hip", &*program.text)]) {
        fs::write(folder.path().join(name), text)?;
    }
    let mut clang = command(&format!("{CLANG} {DEVICE_CODE_ALONE} {options} main.hip -o output"));
    clang.args(&program.options).current_dir(&folder).read()?;
    fs::read(folder.path().join("output")).context("clang wrote nothing")
}
