//! How the HIP backend starts, or says why it cannot. Libraries and the environment belong to a
//! process, so each test runs this program again as a child.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use lanefuse::{Add, BackendKind, DType, Device, Error, Tensor};
use lanefuse_tests::trial_with;
use libtest_mimic::{Failed, Trial};
use tempfile::TempDir;

const PATH_VARIABLE: &str = "LANEFUSE_LIBRARY_PATH";
const RUNTIME: &str = "libamdhip64.so.6";
const EMBED_BITCODE: (&str, &str) =
    ("HIPRTC_COMPILE_OPTIONS_APPEND", "-Xclang -fembed-bitcode=all");

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let report = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--open", name] => Device::open(name).map(|device| device.to_string()),
        ["--work", name] => Device::open(name).and_then(|device| work_on(&device)),
        _ => lanefuse_tests::run(trials()),
    };
    print!("{}", report.unwrap_or_else(|error| error.to_string()));
}

fn trials() -> Vec<Trial> {
    let (bare, rocm, simulator) = (bare_system(), real_rocm(), simulator());
    let only_simulator = bare.clone().and(simulator.clone());
    let both = simulator.and_then(|simulator| Ok((simulator, rocm.clone()?)));
    vec![
        trial_with("no_rocm", "no-rocm", &bare, no_rocm),
        trial_with("no_hiprtc", "no-rocm", &only_simulator, no_hiprtc),
        trial_with("no_device", "hiprtc", &rocm, no_device),
        trial_with("missing_symbol", "linux", &c_library(), missing_symbol),
        trial_with("unknown_architecture", "sim", &both, unknown_architecture),
        trial_with("choosing_a_device", "sim", &both, choosing_a_device),
        trial_with("every_call_on_a_second_device", "sim", &both, every_call_on_a_second_device),
        trial_with("the_cache_heeds_appended_options", "sim", &both, cache_heeds_options),
    ]
}

/// A machine where no ROCm 6 or 7 is found without help.
fn bare_system() -> Result<(), String> {
    // SAFETY: a vendor's library, from the system's folders.
    let loads = |name| unsafe { libloading::Library::new(name) }.is_ok();
    let installed = Path::new("/opt/rocm").exists() || loads(RUNTIME) || loads("libamdhip64.so.7");
    if installed || !cfg!(target_os = "linux") {
        Err("this is not a Linux without ROCm".into())
    } else {
        Ok(())
    }
}

/// The real hipRTC, whose folder also has the real runtime.
fn real_rocm() -> Result<PathBuf, String> {
    let folders = env::var_os(PATH_VARIABLE).unwrap_or_default();
    env::split_paths(&folders)
        .flat_map(|folder| ["libhiprtc.so.7", "libhiprtc.so.6"].map(|name| folder.join(name)))
        .find(|hiprtc| hiprtc.exists())
        .ok_or_else(|| format!("{PATH_VARIABLE} names no folder with hipRTC"))
}

fn c_library() -> Result<PathBuf, String> {
    let mappings = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let found = mappings.split_whitespace().find(|word| word.ends_with("/libc.so.6"));
    found.map(PathBuf::from).ok_or_else(|| "this is not a Linux with glibc".into())
}

/// The simulator's library, which cargo puts beside this program.
fn simulator() -> Result<PathBuf, String> {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    return lanefuse_hip_sim::check_host()
        .map(|()| env::current_exe().unwrap().with_file_name("liblanefuse_hip_sim.so"));
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    Err("the simulator needs Linux on x86-64".into())
}

/// An environment with nothing of this machine's but its tools.
struct Machine {
    folder: TempDir,
    libraries: Vec<PathBuf>,
    variables: Vec<(&'static str, &'static str)>,
}

impl Machine {
    /// `runtime` takes the place of AMD's runtime, and `hiprtc` brings its folder.
    fn with(runtime: Option<&Path>, hiprtc: Option<&Path>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        if let Some(runtime) = runtime {
            #[cfg(unix)]
            std::os::unix::fs::symlink(runtime, folder.path().join(RUNTIME)).unwrap();
        }
        let libraries = [Some(folder.path()), hiprtc.and_then(Path::parent)];
        let libraries = libraries.into_iter().flatten().map(PathBuf::from).collect();
        let no_gpus = vec![("CUDA_VISIBLE_DEVICES", "-1"), ("HIP_VISIBLE_DEVICES", "-1")];
        Self { folder, libraries, variables: no_gpus }
    }

    fn simulating(architectures: &'static str, (simulator, hiprtc): (PathBuf, PathBuf)) -> Self {
        Self::with(Some(&simulator), Some(&hiprtc)).and(("LANEFUSE_SIM_ARCH", architectures))
    }

    fn and(mut self, variable: (&'static str, &'static str)) -> Self {
        self.variables.push(variable);
        self
    }

    fn ask(&self, action: &str, backend: &str) -> String {
        let child = Command::new(env::current_exe().unwrap())
            .args([action, backend])
            .env_clear()
            .envs(self.variables.iter().copied())
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("HOME", self.folder.path())
            .env(PATH_VARIABLE, env::join_paths(&self.libraries).unwrap())
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&child.stderr);
        assert!(child.status.success(), "{action} {backend}: {}: {complaint}", child.status);
        String::from_utf8_lossy(&child.stdout).into()
    }

    /// Asking for HIP is an error with these words, and `auto` goes on to the CPU.
    fn refuses_hip(&self, words: &[&str]) -> Result<(), Failed> {
        let (error, chosen) = (self.ask("--open", "hip"), self.ask("--open", "auto"));
        assert!(error.starts_with("cannot use backend `hip`"), "{error}");
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
        assert!(chosen.starts_with("cpu"), "{chosen}");
        Ok(())
    }
}

fn no_rocm((): ()) -> Result<(), Failed> {
    Machine::with(None, None).refuses_hip(&["install ROCm 6 or 7", PATH_VARIABLE])
}

fn no_hiprtc(simulator: PathBuf) -> Result<(), Failed> {
    Machine::with(Some(&simulator), None).refuses_hip(&["no hipRTC", "install ROCm 6 or 7"])
}

/// The real runtime is asked for devices only once every function has been found in it.
fn no_device(hiprtc: PathBuf) -> Result<(), Failed> {
    Machine::with(None, Some(&hiprtc)).refuses_hip(&["ROCm finds no AMD GPU", "rocminfo"])
}

/// Any other library will do for a runtime that lacks a function.
fn missing_symbol(c_library: PathBuf) -> Result<(), Failed> {
    Machine::with(Some(&c_library), None).refuses_hip(&["too old", "has no hipGetErrorString"])
}

fn unknown_architecture(libraries: (PathBuf, PathBuf)) -> Result<(), Failed> {
    let machine = Machine::simulating("gfx1999", libraries);
    machine.refuses_hip(&["does not know gfx1999", "a ROCm that supports this GPU"])
}

fn choosing_a_device(libraries: (PathBuf, PathBuf)) -> Result<(), Failed> {
    let machine = Machine::simulating("gfx942,gfx1100", libraries);
    assert_eq!(machine.ask("--open", "auto"), "hip:0");
    assert_eq!(machine.ask("--open", "HIP:1"), "hip:1");
    let error = machine.ask("--open", "hip:2");
    assert!(error.contains("there is no GPU 2: ROCm lists 2"), "{error}");
    Ok(())
}

/// The simulator gives only one of these cards a memory pool.
fn every_call_on_a_second_device(libraries: (PathBuf, PathBuf)) -> Result<(), Failed> {
    let machine = Machine::simulating("gfx90a,gfx942,gfx1100", libraries).and(EMBED_BITCODE);
    assert_eq!(machine.ask("--work", "hip:1"), "Simulated gfx942");
    assert_eq!(machine.ask("--work", "hip:2"), "Simulated gfx1100");
    Ok(())
}

fn cache_heeds_options(libraries: (PathBuf, PathBuf)) -> Result<(), Failed> {
    let machine = Machine::simulating("gfx942", libraries);
    let error = machine.ask("--work", "hip");
    assert!(error.contains("has no bitcode"), "{error}");
    let machine = machine.and(EMBED_BITCODE);
    assert_eq!(machine.ask("--work", "hip"), "Simulated gfx942");
    let entries = fs::read_dir(machine.folder.path().join(".cache/lanefuse"))?;
    assert_eq!(entries.count(), 2, "the kernel should be cached with and without the options");
    Ok(())
}

/// Uses memory, events, a graph and a second stream, and gives the device's name.
fn work_on(device: &Device) -> lanefuse::Result<String> {
    assert_eq!(device.kind(), BackendKind::Hip);
    let step = Tensor::from_slice(device, &[1.0f32, 2.0], [2])?;
    let mut total = Tensor::zeros(device, DType::F32, [2])?;
    // This would fit an empty device, so it is the runtime that refuses.
    let too_large = Tensor::zeros(device, DType::F32, [1 << 30]);
    assert!(matches!(too_large, Err(Error::OutOfMemory { .. })));

    let took = device.time(|| Add::new().run_in_place(&mut total, &step))?;
    assert!(!took.is_zero());
    let graph = device.capture(|| Add::new().run_in_place(&mut total, &step))?;
    graph.replay()?;
    graph.replay()?;
    drop(graph);
    assert_eq!(total.to_vec::<f32>()?, [3.0, 6.0]);

    let side = device.new_stream()?;
    let pending =
        side.submit([total, step], |[total, step]| Add::new().run_in_place(total, &step))?;
    let [total, _] = pending.wait()?;
    assert_eq!(total.to_vec::<f32>()?, [4.0, 8.0]);

    assert_eq!(current_device(), 0, "the thread's device was changed");
    Ok(device.name().into())
}

fn current_device() -> c_int {
    let folders = env::var_os(PATH_VARIABLE).unwrap();
    let path = env::split_paths(&folders).next().unwrap().join(RUNTIME);
    let mut ordinal = -1;
    // SAFETY: the library is loaded already, and the type is that of hip_runtime_api.h.
    unsafe {
        let runtime = libloading::Library::new(path).unwrap();
        runtime.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("hipGetDevice").unwrap()(
            &mut ordinal,
        );
    }
    ordinal
}
