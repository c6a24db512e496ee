//! Makes code objects with embedded bitcode: by hipRTC, or by clang where hipRTC cannot.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::{env, fs, ptr};

use lanefuse_hip_sim::{Architecture, TOOLS};
use lanefuse_kernels_hip::HEADERS;
use libloading::Library;

const CLANG: &str = "clang-22";
const EMBED_BITCODE: [&str; 2] = ["-Xclang", "-fembed-bitcode=all"];

/// Something that a test needs installed.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Simulator,
    HipRtc,
    RocPrim,
}

impl Need {
    /// Its name in `LANEFUSE_REQUIRE`.
    pub(super) fn word(self) -> &'static str {
        match self {
            Need::Simulator => "sim",
            Need::HipRtc => "hiprtc",
            Need::RocPrim => "rocprim",
        }
    }

    pub(super) fn cure(self) -> &'static str {
        match self {
            Need::Simulator => "LLVM is missing: install clang-22, lld-22 and llvm-22",
            Need::HipRtc => "hipRTC is missing: name its folder in LANEFUSE_LIBRARY_PATH",
            Need::RocPrim => "rocPRIM is missing: install librocprim-dev",
        }
    }

    pub(super) fn is_met(self) -> bool {
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path =
            |tool: &&str| env::split_paths(&path).any(|folder| folder.join(tool).exists());
        match self {
            Need::Simulator => TOOLS.iter().chain([&CLANG]).all(on_path),
            Need::HipRtc => HIPRTC.is_some(),
            Need::RocPrim => Path::new("/usr/include/rocprim").exists(),
        }
    }
}

static HIPRTC: LazyLock<Option<Library>> = LazyLock::new(|| {
    let folders = env::var_os("LANEFUSE_LIBRARY_PATH").unwrap_or_default();
    let mut paths = env::split_paths(&folders)
        .flat_map(|folder| ["libhiprtc.so.7", "libhiprtc.so.6"].map(|name| folder.join(name)));
    // SAFETY: it is AMD's library, from a folder that the user chose.
    paths.find_map(|path| unsafe { Library::new(path) }.ok())
});

/// Compiles a source that includes the lane header, once for each architecture.
pub(super) fn over_lane_header(source: &'static str, architecture: Architecture) -> Vec<u8> {
    type Slot = Arc<OnceLock<Vec<u8>>>;
    static COMPILED: Mutex<BTreeMap<(&str, &str), Slot>> = Mutex::new(BTreeMap::new());
    let slot = COMPILED.lock().unwrap().entry((source, architecture.target)).or_default().clone();
    let options = [
        "-std=c++17".into(),
        format!("-DLF_WAVE={}", architecture.wave),
        format!("--offload-arch={}", architecture.target),
    ];
    let options: Vec<&str> = options.iter().map(String::as_str).collect();
    // ROCm 6.3's hipRTC crashes on gfx950.
    let compile = || match architecture.name() {
        "gfx950" => clang_hip(source, &[&options[..], &["-nogpuinc", "-Wall", "-Werror"]].concat()),
        _ => hiprtc(source, &[&options[..], &EMBED_BITCODE].concat()),
    };
    slot.get_or_init(compile).clone()
}

pub(super) fn clang_hip(source: &str, options: &[&str]) -> Vec<u8> {
    let device_only = ["-xhip", "-O2", "--offload-device-only", "--no-gpu-bundle-output"];
    clang(source.as_bytes(), &[&device_only, options].concat())
}

pub(super) fn clang(input: &[u8], options: &[&str]) -> Vec<u8> {
    run(CLANG, &[options, &EMBED_BITCODE, &["-nogpulib"]].concat(), input)
}

/// Runs a tool from one file to another, with the lane header beside them.
pub(super) fn run(tool: &str, options: &[&str], input: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in HEADERS {
        fs::write(folder.path().join(name), text).unwrap();
    }
    fs::write(folder.path().join("input"), input).unwrap();
    let mut command = Command::new(tool);
    command.args(options).args(["input", "-o", "output"]).current_dir(&folder);
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{tool}: {}", String::from_utf8_lossy(&ran.stderr));
    fs::read(folder.path().join("output")).unwrap()
}

fn hiprtc(source: &str, options: &[&str]) -> Vec<u8> {
    type Program = *mut c_void;
    type Text = *const c_char;
    type Create =
        unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, *const Text) -> c_int;
    type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;

    let library = HIPRTC.as_ref().unwrap();
    let leak = |text: &str| CString::new(text).unwrap().into_raw().cast_const();
    let (names, texts): (Vec<_>, Vec<_>) =
        HEADERS.iter().map(|(name, text)| (leak(name), leak(text))).unzip();
    let options: Vec<_> = options.iter().copied().map(leak).collect();
    // SAFETY: the types are those of hiprtc.h, and each buffer has the size that it asks for.
    unsafe {
        let create = library.get::<Create>("hiprtcCreateProgram").unwrap();
        let compile = library.get::<Compile>("hiprtcCompileProgram").unwrap();
        let (mut program, count) = (ptr::null_mut(), HEADERS.len() as c_int);
        create(
            &mut program,
            leak(source),
            c"test.cu".as_ptr(),
            count,
            texts.as_ptr(),
            names.as_ptr(),
        );
        let status = compile(program, options.len() as c_int, options.as_ptr());
        let fetch = |what: &str| {
            let mut size = 0;
            library.get::<Get<usize>>(format!("hiprtcGet{what}Size")).unwrap()(program, &mut size);
            let mut bytes = vec![0; size + 1];
            library.get::<Get<u8>>(format!("hiprtcGet{what}")).unwrap()(
                program,
                bytes.as_mut_ptr(),
            );
            bytes
        };
        assert_eq!(status, 0, "{}", String::from_utf8_lossy(&fetch("ProgramLog")));
        fetch("Code")
    }
}
