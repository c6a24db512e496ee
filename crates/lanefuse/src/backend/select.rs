//! Turns a name such as `auto`, `cuda:1` or `cpu:avx2` into a running backend.

use std::sync::Once;

use parking_lot::Mutex;

use super::cpu::{self, Level};
use super::{Backend, BackendKind};
use crate::error::{Error, Result};

pub(crate) const BACKEND_VARIABLE: &str = "LANEFUSE_BACKEND";

/// The order in which `auto` tries GPUs.
const GPU_KINDS: [BackendKind; 2] = [BackendKind::Cuda, BackendKind::Hip];

/// Why a backend cannot start.
#[derive(Debug, Clone)]
pub(crate) struct Obstacle {
    pub(crate) cause: String,
    pub(crate) cure: String,
    /// The machine has such a GPU, so its owner would want to hear that it goes unused.
    pub(crate) gpu_seen: bool,
}

impl Obstacle {
    pub(crate) fn new(cause: impl ToString, cure: impl ToString) -> Self {
        Self { cause: cause.to_string(), cure: cure.to_string(), gpu_seen: false }
    }

    pub(crate) fn into_error(self, backend: impl ToString) -> Error {
        Error::Unavailable { backend: backend.to_string(), cause: self.cause, cure: self.cure }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Choice {
    Cpu(Level),
    Gpu(BackendKind, usize),
}

/// The backend that `LANEFUSE_BACKEND` names, or the best one if it is unset or empty. Unless the
/// name has a number, the processes of a machine take its GPUs in turn, by their `local_rank`.
pub(crate) fn from_environment(local_rank: usize) -> Result<&'static dyn Backend> {
    let name = std::env::var_os(BACKEND_VARIABLE).unwrap_or_default();
    for_rank(&name.to_string_lossy(), local_rank)
}

pub(crate) fn by_name(name: &str) -> Result<&'static dyn Backend> {
    for_rank(name, 0)
}

fn for_rank(name: &str, local_rank: usize) -> Result<&'static dyn Backend> {
    let started = match name.trim().to_ascii_lowercase().as_str() {
        "" | "auto" => best(local_rank),
        lowered => parse(lowered, local_rank).ok_or_else(unknown_name).and_then(start),
    };
    started.map_err(|obstacle| obstacle.into_error(name))
}

fn parse(name: &str, local_rank: usize) -> Option<Choice> {
    let (kind, detail) = name.split_once(':').map_or((name, None), |(a, b)| (a, Some(b)));
    if kind == "cpu" {
        return detail.map_or(Some(Level::best()), Level::from_name).map(Choice::Cpu);
    }
    let kind = GPU_KINDS.into_iter().find(|gpu| gpu.to_string() == kind)?;
    let Some(ordinal) = detail else { return Some(gpu_in_turn(kind, local_rank)) };
    Some(Choice::Gpu(kind, ordinal.parse().ok()?))
}

/// A scheduler may show each rank only its own GPU.
fn gpu_in_turn(kind: BackendKind, local_rank: usize) -> Choice {
    Choice::Gpu(kind, if local_rank == 0 { 0 } else { local_rank % gpu_count(kind).max(1) })
}

fn gpu_count(kind: BackendKind) -> usize {
    match kind {
        #[cfg(feature = "cuda-backend")]
        BackendKind::Cuda => super::cuda::device_count(),
        #[cfg(feature = "hip")]
        BackendKind::Hip => super::hip::device_count(),
        _ => 0,
    }
}

fn unknown_name() -> Obstacle {
    let names = "auto, cuda[:N], hip[:N] or cpu[:portable|sse2|avx2|avx512]";
    Obstacle::new("there is no such backend", format!("{BACKEND_VARIABLE} takes {names}"))
}

fn best(local_rank: usize) -> Result<&'static dyn Backend, Obstacle> {
    static WARNED: [Once; GPU_KINDS.len()] = [const { Once::new() }; GPU_KINDS.len()];
    for (kind, warned) in GPU_KINDS.into_iter().zip(&WARNED) {
        match start(gpu_in_turn(kind, local_rank)) {
            Ok(backend) => return Ok(backend),
            Err(Obstacle { cause, cure, gpu_seen: true }) => warned.call_once(|| {
                tracing::warn!("found a {kind} GPU but cannot use it: {cause}; {cure}");
            }),
            Err(Obstacle { cause, .. }) => tracing::debug!("no {kind} backend: {cause}"),
        }
    }
    start(Choice::Cpu(Level::best()))
}

/// Starts a backend once. It then lives as long as the process, and so do its compiled kernels.
fn start(choice: Choice) -> Result<&'static dyn Backend, Obstacle> {
    static STARTED: Mutex<Vec<(Choice, &'static dyn Backend)>> = Mutex::new(Vec::new());
    let mut started = STARTED.lock();
    if let Some(&(_, backend)) = started.iter().find(|(earlier, _)| *earlier == choice) {
        return Ok(backend);
    }
    let backend: Box<dyn Backend> = match choice {
        Choice::Cpu(level) => Box::new(cpu::Cpu::open(level)?),
        #[cfg(feature = "cuda-backend")]
        Choice::Gpu(BackendKind::Cuda, ordinal) => Box::new(super::cuda::Cuda::open(ordinal)?),
        #[cfg(feature = "hip")]
        Choice::Gpu(BackendKind::Hip, ordinal) => Box::new(super::hip::Hip::open(ordinal)?),
        Choice::Gpu(kind, _) => {
            let cure = format!("build lanefuse with its `{kind}` feature");
            return Err(Obstacle::new(format!("this build has no {kind} backend"), cure));
        }
    };
    let backend = &*Box::leak(backend);
    let info = backend.info();
    tracing::debug!(device = info.id, name = info.name, arch = info.arch, "started a backend");
    started.push((choice, backend));
    Ok(backend)
}

/// Every GPU and every CPU level, in the order that `auto` prefers: its name, and the device or the
/// reason why it cannot be used.
#[cfg(feature = "internals")]
pub fn survey() -> Vec<(String, Result<&'static super::DeviceInfo>)> {
    let mut found = Vec::new();
    let mut note = |name: String, started: Result<&'static dyn Backend, Obstacle>| {
        let outcome = started.map(Backend::info).map_err(|obstacle| obstacle.into_error(&name));
        found.push((name, outcome));
    };
    for kind in GPU_KINDS {
        let count = gpu_count(kind);
        if count == 0 {
            note(kind.to_string(), start(Choice::Gpu(kind, 0)));
        }
        for ordinal in 0..count {
            note(format!("{kind}:{ordinal}"), start(Choice::Gpu(kind, ordinal)));
        }
    }
    for level in Level::ALL.into_iter().rev() {
        note(format!("cpu:{level}"), start(Choice::Cpu(level)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ignore_case_and_surrounding_space() {
        assert_eq!(by_name(" CPU:Portable\r\n").unwrap().info().id, "cpu:portable");
        assert_eq!(parse("cuda", 0), Some(Choice::Gpu(BackendKind::Cuda, 0)));
        assert_eq!(parse("hip:3", 1), Some(Choice::Gpu(BackendKind::Hip, 3)));
    }

    #[test]
    fn a_bad_name_lists_the_good_ones() {
        for name in ["gpu", "cuda:", "cuda:-1", "cuda:x", "cpu:avx3", "cpu:", "auto:0"] {
            let message = by_name(name).err().expect(name).to_string();
            assert!(message.contains(name) && message.contains("cuda[:N]"), "{message}");
        }
    }
}
