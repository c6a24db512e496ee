//! Runs LLVM's tools over a kernel, and keeps the result on disk.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use super::{MOAT_BYTES, rewrite};
use crate::code_object::Signature;
use crate::device::MAX_LDS_BYTES;
use crate::error::{Code, Error, Result, ensure};
use crate::execute::MODELS;

// The IR is rewritten as text, so the version is fixed.
const OPT: &str = "opt-22";
const LLC: &str = "llc-22";
const LINKER: &str = "ld.lld-22";

/// Says what this machine lacks for running kernels, if anything.
pub fn check_host() -> std::result::Result<(), String> {
    if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")) {
        return Err("the simulator needs a CPU with AVX2 and FMA".into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let is_missing =
        |tool: &&str| !env::split_paths(&path).any(|folder| folder.join(tool).exists());
    match [OPT, LLC, LINKER].into_iter().find(is_missing) {
        Some(tool) => Err(format!("{tool} is not on the PATH: install llvm-22 and lld-22")),
        None => Ok(()),
    }
}

pub(super) struct Built {
    pub library: PathBuf,
    pub listing: PathBuf,
}

pub(super) fn build(bitcode: &[u8], signature: &Signature) -> Result<Built> {
    check_host().map_err(|lack| Code::NotSupported.because(lack))?;
    let cache = cache_folder();
    let stem = cache.join(format!("{:016x}", cache_key(bitcode, &signature.name)));
    let built = Built { library: stem.with_extension("so"), listing: stem.with_extension("ll") };
    if built.library.exists() {
        return Ok(built);
    }
    let unwritable = |error: io::Error| -> Error {
        let cache = cache.display();
        Code::InvalidImage.because(format!("{cache}: {error}; set LANEFUSE_SIM_CACHE_DIR"))
    };
    fs::create_dir_all(&cache).map_err(unwritable)?;
    let work = tempfile::tempdir_in(&cache).map_err(unwritable)?;
    let work = work.path();

    // Optimise while the IR is still AMD's, so that exchanges move only as they may on hardware.
    fs::write(work.join("amd.bc"), bitcode).map_err(unwritable)?;
    let keep = format!("-internalize-public-api-list={}", signature.name);
    let passes = "-passes=internalize,globaldce,default<O2>";
    let amd = run(work, OPT, &[passes, &keep, "-S", "amd.bc"])?;

    fs::write(work.join("host.ll"), rewrite::for_host(&amd, signature)?).map_err(unwritable)?;
    let host = ["-mtriple=x86_64-linux-gnu", "-mcpu=x86-64-v3", "-relocation-model=pic"];
    let compile =
        |level| run(work, LLC, &[&host[..], &[level, "-filetype=obj", "host.ll"]].concat());
    // LLVM 22 can crash as it optimises vectors of f16 for x86.
    compile("-O1").or_else(|_| compile("-O0"))?;
    run(work, LINKER, &["-shared", "-Bsymbolic", "host.o", "-o", "host.so"])?;

    fs::rename(work.join("host.ll"), &built.listing).map_err(unwritable)?;
    fs::rename(work.join("host.so"), &built.library).map_err(unwritable)?;
    Ok(built)
}

fn cache_folder() -> PathBuf {
    env::var_os("LANEFUSE_SIM_CACHE_DIR").map(PathBuf::from).unwrap_or_else(|| {
        env::home_dir().unwrap_or_else(env::temp_dir).join(".cache/lanefuse-hip-sim")
    })
}

/// Covers the kernel and all that decides how it is retargeted.
fn cache_key(bitcode: &[u8], kernel: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (bitcode, kernel, MOAT_BYTES, MAX_LDS_BYTES).hash(&mut hasher);
    (include_str!("toolchain.rs"), include_str!("rewrite.rs")).hash(&mut hasher);
    MODELS.iter().for_each(|model| (model.intrinsic, model.meets).hash(&mut hasher));
    hasher.finish()
}

/// Returns what the tool printed.
fn run(folder: &Path, tool: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(tool)
        .args(arguments)
        .current_dir(folder)
        .output()
        .map_err(|error| Code::NotSupported.because(format!("cannot run {tool}: {error}")))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), InvalidImage, "{tool} failed: {complaint}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
