//! Compiling GPU kernels ahead of time, and measuring what they use.

pub mod amd;
mod code_object;
mod nvidia;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, bail};
use lanefuse::internals::{Compiler, Kernel, Target};
use object::{Object, ObjectSymbol};

use crate::shell::is_on_path;

/// A cubin or a code object.
pub struct Image {
    pub bytes: Vec<u8>,
    pub entries: Vec<(&'static Kernel, Usage)>,
}

impl Image {
    pub fn kernels(&self) -> Vec<&'static Kernel> {
        self.entries.iter().map(|&(kernel, _)| kernel).collect()
    }
}

/// What a kernel takes of a GPU.
#[derive(Debug, Default, PartialEq)]
pub struct Usage {
    /// Bytes of machine code.
    pub code: u64,
    /// Vector registers a thread.
    pub registers: u64,
    /// Bytes of static shared memory a block.
    pub shared: u64,
    /// Bytes of stack a thread, spills included: "local memory" to NVIDIA, "scratch" to AMD.
    pub stack: u64,
    /// Bytes of vector registers that a thread spills.
    pub spills: u64,
    /// Lanes in a wave.
    pub wave: u64,
}

/// The target that a name such as `sm_90` or `gfx942` stands for.
pub fn target(arch: &str) -> Result<Target> {
    if let Some(capability) = arch.strip_prefix("sm_").and_then(|digits| digits.parse().ok()) {
        Ok(Target::cuda(capability))
    } else if arch.starts_with("gfx") {
        Ok(Target::hip(arch).without_features())
    } else {
        bail!("expected a name such as sm_90 or gfx942")
    }
}

/// A compiler for one target.
pub struct Toolchain {
    pub target: Target,
    tool: Tool,
}

enum Tool {
    Nvrtc(Compiler),
    HipRtc(Compiler),
    Clang,
}

impl Toolchain {
    /// The compiler that the library would use, or clang for an architecture that hipRTC lacks.
    pub fn find(target: Target) -> Result<Self> {
        let tool = if target.arch.starts_with("sm_") {
            Compiler::nvrtc().map(Tool::Nvrtc).map_err(cause)
        } else {
            match Compiler::hiprtc(&target.arch) {
                Ok(hiprtc) => Ok(Tool::HipRtc(hiprtc)),
                Err(_) if is_on_path(amd::CLANG) => Ok(Tool::Clang),
                Err(error) => Err(format!("{}, and no {}", cause(error), amd::CLANG)),
            }
        };
        match tool {
            Ok(tool) => Ok(Self { target, tool }),
            Err(cause) => bail!("{}: {cause}; `cargo xtask setup` installs compilers", target.arch),
        }
    }

    pub fn name(&self) -> String {
        match &self.tool {
            Tool::Nvrtc(compiler) | Tool::HipRtc(compiler) => compiler.identity(),
            Tool::Clang => amd::CLANG.into(),
        }
    }

    /// Compiles those of the kernels that suit the target.
    pub fn compile(&self, kernels: &[&'static Kernel]) -> Result<Vec<Image>> {
        let target = &self.target;
        let kernels: &Vec<_> =
            &kernels.iter().copied().filter(|it| it.suits(&target.arch)).collect();
        eprintln!("{}: compiling {} kernels with {}", target.arch, kernels.len(), self.name());
        let batches: Vec<_> = kernels.chunks(amd::KERNELS_PER_PROGRAM).collect();
        match &self.tool {
            Tool::Nvrtc(nvrtc) => in_parallel(kernels, |it| nvidia::compile(nvrtc, target, it)),
            Tool::HipRtc(_) => in_parallel(&batches, |it| amd::compile_with_hiprtc(target, it)),
            Tool::Clang => in_parallel(&batches, |it| amd::compile_with_clang(target, it)),
        }
    }
}

/// Without the library's cure, which is for its users.
fn cause(error: lanefuse::Error) -> String {
    match error {
        lanefuse::Error::Unavailable { cause, .. } => cause,
        other => other.to_string(),
    }
}

/// The size of an entry point's machine code. Both vendors' images are ELF files.
fn code_bytes(image: &[u8], entry: &str) -> Result<u64> {
    let file = object::File::parse(image)?;
    Ok(file.symbol_by_name(entry).with_context(|| format!("the image has no {entry}"))?.size())
}

/// Works through `jobs` on every core, and keeps their order. After a failure it starts no more.
fn in_parallel<J: Sync, T: Send>(
    jobs: &[J],
    work: impl Fn(&J) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let take_one = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let outcome = work(jobs.get(index)?);
        Some((index, outcome.inspect_err(|_| next.store(jobs.len(), Ordering::Relaxed))))
    };
    let worker = || std::iter::from_fn(take_one).collect::<Vec<_>>();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut done: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|it| it.join().expect("a worker panicked")).collect()
    });
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}
