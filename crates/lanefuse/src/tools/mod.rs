//! Checking, timing and tuning, as loops over the list of ops.

pub mod bench;
pub mod ceilings;
#[cfg(feature = "internals")]
pub mod check;
pub mod fit;
mod stage;
mod timing;
pub mod tune;

use crate::backend::gpu::{self, Kernel};
use crate::error::Result;
use crate::ops::OPS;
use crate::ops::common::weights::pack;
use crate::ops::erased::AnyOp;
use crate::tensor::Device;

/// Every GPU kernel of the library: the ops', the packer's and the tools' own.
pub fn all_kernels() -> Vec<&'static Kernel> {
    let of_ops = OPS.iter().flat_map(|op| op.variants(None)).flat_map(|variant| variant.kernels);
    let mut kernels: Vec<_> = of_ops.chain(&ceilings::KERNELS).chain([&pack::KERNEL]).collect();
    kernels.sort_by_cached_key(|kernel| kernel.entry_point());
    kernels.dedup_by_key(|kernel| kernel.entry_point());
    kernels
}

/// Compiles the ops' kernels side by side, which is quicker than one by one as they are met.
fn load_kernels(device: &Device, ops: &[&dyn AnyOp], only: Option<&str>) -> Result<()> {
    let Some(gpu) = device.backend().gpu() else { return Ok(()) };
    let variants = ops.iter().flat_map(|op| op.variants(Some(device.info())));
    let variants = variants.filter(|variant| only.is_none_or(|name| name == variant.name));
    let kernels = variants.flat_map(|variant| variant.kernels);
    gpu::load_all(gpu, &Kernel::distinct(kernels.filter(|it| it.suits(&device.info().arch))))
}

/// Where a long job stands, just before its next step.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// Cases done.
    pub done: usize,
    /// Cases in all.
    pub total: usize,
    /// The next case's op.
    pub op: &'static str,
    /// The next case's name.
    pub case: &'a str,
}
