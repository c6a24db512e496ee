//! Compiles the GPU kernels, which needs no GPU, and judges what comes out.

use anyhow::Result;
use lanefuse::internals::{Kernel, OPS, Target, VariantInfo, all_kernels};

use super::ensure_no_faults;
use crate::kernels::{Image, nvidia};

pub fn cuda() -> Result<()> {
    let compiler = nvidia::Nvrtc::find()?;
    compiler.compile(&Target::cuda(75), &one_kernel_of_each_variant())?;
    ensure_no_faults(&spills(&compiler.compile(&Target::cuda(90), &all_kernels())?))
}

fn variants() -> impl Iterator<Item = VariantInfo> {
    OPS.iter().flat_map(|op| op.variants(None))
}

/// The last, since families end in bf16, for which older GPUs have the least support.
fn one_kernel_of_each_variant() -> Vec<&'static Kernel> {
    variants().filter_map(|variant| variant.kernels.last()).collect()
}

fn is_tuned(kernel: &Kernel) -> bool {
    let mut tuned = variants().filter(|it| it.name != "baseline").flat_map(|it| it.kernels);
    tuned.any(|it| it.entry_point() == kernel.entry_point())
}

fn spills(images: &[Image]) -> Vec<String> {
    let entries = images.iter().flat_map(|image| &image.entries);
    (entries.filter(|(kernel, usage)| is_tuned(kernel) && usage.stack + usage.spills > 0))
        .map(|(kernel, usage)| {
            let (name, stack, spills) = (kernel.entry_point(), usage.stack, usage.spills);
            format!("{name} is tuned, but has {stack} bytes of stack and spills {spills} bytes")
        })
        .collect()
}
