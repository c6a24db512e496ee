//! One way to compute an op.

use super::{Inner, MAX_TENSORS, Op};
use crate::backend::DeviceInfo;
use crate::backend::cpu::{Extension, Level};
use crate::backend::gpu::{Kernel, Launcher, blas};
use crate::backend::store::Fingerprint;
use crate::error::Result;
use crate::layout::{Layout, Rows};
use crate::tensor::{Scratch, ScratchSize};

/// Computes a problem on the CPU.
///
/// The caller promises that the operands were validated for the problem, that the scratch has the
/// size that the variant asked for, and that the processor has the variant's level.
pub(crate) type CpuKernel<P> = unsafe fn(&P, &Operands);

/// Queues a problem's launches, under the same promises.
pub(crate) type GpuLaunch<P> = unsafe fn(&P, &Operands, &Launcher<'_>) -> Result<()>;

/// A row in an op's table of variants.
pub(crate) struct Variant<P> {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(super) body: Body<P>,
    /// What the variant needs of a problem, if this one lacks it.
    pub(crate) accepts: fn(&P) -> Result<(), &'static str>,
    /// Must not shrink as a problem grows, whether it is accepted or not: `prepare` relies on that.
    pub(crate) scratch: fn(&P, &DeviceInfo) -> ScratchSize,
    /// Whether it waits at barriers or for other blocks when it does not wait for memory.
    pub(crate) synchronises: bool,
    /// Beyond its level.
    extension: Option<Extension>,
    /// Beyond what its kernels need: the vendor's library of matrix products.
    pub(super) needs_blas: bool,
    /// Kernels that it may launch too, and that other variants may share.
    borrowed: &'static [&'static [Kernel]],
    /// Those of an op that it runs as one of its steps.
    inner: fn() -> Vec<&'static Kernel>,
    /// Of a CPU kernel's source, which unlike a GPU's is not in the binary.
    source: Fingerprint,
}

pub(super) enum Body<P> {
    Cpu(Level, CpuKernel<P>),
    /// With its own kernels, which all need the same hardware.
    Gpu(&'static [Kernel], GpuLaunch<P>),
}

impl<P> Variant<P> {
    /// The variant that every op has on every backend: plain, and accepting everything.
    pub(crate) const BASELINE: &'static str = "baseline";

    const fn new(name: &'static str, about: &'static str, body: Body<P>) -> Self {
        Self {
            name,
            about,
            body,
            accepts: |_| Ok(()),
            scratch: |_, _| ScratchSize::NONE,
            synchronises: false,
            extension: None,
            needs_blas: false,
            borrowed: &[],
            inner: Vec::new,
            source: Fingerprint::EMPTY,
        }
    }

    pub(crate) const fn cpu_baseline(about: &'static str, kernel: CpuKernel<P>) -> Self {
        Self::new(Self::BASELINE, about, Body::Cpu(Level::Portable, kernel))
    }

    /// A vector kernel at one level, and named after it.
    pub(crate) const fn cpu(
        level: Level,
        about: &'static str,
        source: Fingerprint,
        kernel: CpuKernel<P>,
    ) -> Self {
        Self { source, ..Self::new(level.name(), about, Body::Cpu(level, kernel)) }
    }

    /// A variant for the GPUs that its kernels suit.
    pub(crate) const fn gpu(
        name: &'static str,
        about: &'static str,
        kernels: &'static [Kernel],
        launch: GpuLaunch<P>,
    ) -> Self {
        Self::new(name, about, Body::Gpu(kernels, launch))
    }

    /// For a CPU variant that is not its level's only one.
    pub(crate) const fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub(crate) const fn extended(self, extension: Extension) -> Self {
        Self { extension: Some(extension), ..self.named(extension.name()) }
    }

    pub(crate) const fn through_blas(self) -> Self {
        Self { needs_blas: true, ..self }
    }

    pub(crate) const fn accepting(self, accepts: fn(&P) -> Result<(), &'static str>) -> Self {
        Self { accepts, ..self }
    }

    pub(crate) const fn with_scratch(self, scratch: fn(&P, &DeviceInfo) -> ScratchSize) -> Self {
        Self { scratch, ..self }
    }

    pub(crate) const fn synchronising(self) -> Self {
        Self { synchronises: true, ..self }
    }

    pub(crate) const fn borrowing(self, borrowed: &'static [&'static [Kernel]]) -> Self {
        Self { borrowed, ..self }
    }

    pub(crate) const fn running<O: Op>(self) -> Self {
        Self { inner: Inner::<O>::kernels, ..self }
    }

    pub(crate) fn runs_on(&self, device: &DeviceInfo) -> bool {
        match self.body {
            Body::Cpu(level, _) => {
                device.level >= Some(level) && self.extension.is_none_or(Extension::is_present)
            }
            Body::Gpu(kernels, _) => {
                device.level.is_none()
                    && kernels[0].suits(&device.arch)
                    && (!self.needs_blas || blas::is_installed(device.kind))
            }
        }
    }

    /// The hardware that it needs, such as `gpu`, `sm_90 or later` or `cpu:avx2`.
    pub(crate) fn needs(&self) -> String {
        match self.body {
            Body::Cpu(Level::Portable, _) => "cpu".into(),
            Body::Cpu(level, _) => match self.extension {
                Some(it) => format!("cpu:{level} with {}", it.name().to_uppercase()),
                None => format!("cpu:{level}"),
            },
            Body::Gpu(..) if self.needs_blas => "gpu with cuBLASLt or hipBLAS".into(),
            Body::Gpu(kernels, _) => kernels[0].needs(),
        }
    }

    /// Each that it may launch, once, and its own last.
    pub(crate) fn kernels(&self) -> Vec<&'static Kernel> {
        let own = if let Body::Gpu(kernels, _) = self.body { kernels } else { &[] };
        let others = self.borrowed.iter().copied().flatten().chain((self.inner)());
        let mut all = Kernel::distinct(own.iter().rev().chain(others));
        all.reverse();
        all
    }

    /// Changes with its name, its kernels' source or their specialisations.
    pub(crate) fn fingerprint(&self) -> u128 {
        let (mut so_far, mut headers) = (self.source.and(self.name.as_bytes()), Vec::new());
        for kernel in self.kernels() {
            kernel.source.collect_into(&mut headers);
            so_far = so_far.and(kernel.definition().as_bytes());
        }
        headers.iter().fold(so_far, |so_far, (_, text)| so_far.and(text.as_bytes())).0
    }
}

/// What a variant works on.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    /// The address and layout in each slot.
    pub(super) tensors: [Option<(usize, Layout)>; MAX_TENSORS],
    pub(crate) scratch: Scratch,
    pub(crate) device: &'static DeviceInfo,
}

impl Operands {
    /// The address and layout of a tensor, if it was given.
    pub(crate) fn get(&self, slot: usize) -> Option<(usize, &Layout)> {
        self.tensors[slot].as_ref().map(|(address, layout)| (*address, layout))
    }

    /// The same for a required tensor.
    pub(crate) fn tensor(&self, slot: usize) -> (usize, &Layout) {
        self.get(slot).expect("it was checked to be there")
    }

    /// [`Rows::ABSENT`] for an optional tensor that was not given.
    pub(crate) fn rows(&self, slot: usize) -> Rows {
        self.get(slot).map_or(Rows::ABSENT, |(address, layout)| Rows::new(address, layout))
    }
}
