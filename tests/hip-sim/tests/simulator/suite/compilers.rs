//! Makes code objects with embedded bitcode: by hipRTC, or by clang where hipRTC cannot.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use lanefuse::internals::{Compiler, Program, Target};
use lanefuse_hip_sim::Architecture;

const CLANG: &str = "clang-22";
const EMBED_BITCODE: [&str; 2] = ["-Xclang", "-fembed-bitcode=all"];

pub(super) fn find_llvm() -> Result<(), String> {
    lanefuse_hip_sim::check_host()?;
    let clang = Command::new(CLANG).arg("--version").output();
    clang.map(drop).map_err(|error| format!("{CLANG}: {error}; install it"))
}

pub(super) fn find_hiprtc() -> Result<(), String> {
    Compiler::hiprtc("gfx942").map(drop).map_err(|error| error.to_string())
}

pub(super) fn find_rocprim() -> Result<(), String> {
    let found = Path::new("/usr/include/rocprim").exists();
    found.then_some(()).ok_or_else(|| "rocPRIM is missing: install librocprim-dev".into())
}

/// Compiles a source that includes the lane header, once for each architecture.
pub(super) fn over_lane_header(source: &'static str, architecture: Architecture) -> Vec<u8> {
    type Slot = Arc<OnceLock<Vec<u8>>>;
    static COMPILED: Mutex<BTreeMap<(&str, &str), Slot>> = Mutex::new(BTreeMap::new());
    let slot = COMPILED.lock().unwrap().entry((source, architecture.target)).or_default().clone();
    slot.get_or_init(|| compile(source, architecture.target)).clone()
}

fn compile(source: &str, arch: &str) -> Vec<u8> {
    let mut program = Program { text: source.into(), ..Program::new(&Target::hip(arch), &[]) };
    if let Ok(hiprtc) = Compiler::hiprtc(arch) {
        program.options.extend(EMBED_BITCODE.map(String::from));
        return hiprtc.compile(&program).unwrap_or_else(|error| panic!("{error}")).image;
    }
    // The card is newer than this hipRTC.
    let headers = tempfile::tempdir().unwrap();
    for (name, text) in &program.headers {
        fs::write(headers.path().join(name), text).unwrap();
    }
    let mut options = vec!["-nogpuinc", "-Wall", "-Werror", "-I", headers.path().to_str().unwrap()];
    options.extend(program.options.iter().map(String::as_str));
    clang_hip(source, &options)
}

pub(super) fn clang_hip(source: &str, options: &[&str]) -> Vec<u8> {
    let device_only = ["-xhip", "-O2", "--offload-device-only", "--no-gpu-bundle-output"];
    clang(source.as_bytes(), &[&device_only, options].concat())
}

pub(super) fn clang(input: &[u8], options: &[&str]) -> Vec<u8> {
    run(CLANG, &[options, &EMBED_BITCODE, &["-nogpulib"]].concat(), input)
}

/// Runs a tool from one file to another.
pub(super) fn run(tool: &str, options: &[&str], input: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), input).unwrap();
    let mut command = Command::new(tool);
    command.args(options).args(["input", "-o", "output"]).current_dir(&folder);
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{tool}: {}", String::from_utf8_lossy(&ran.stderr));
    fs::read(folder.path().join("output")).unwrap()
}
