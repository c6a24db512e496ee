//! Compiles the GPU kernels, which needs no GPU, and judges what comes out.

use anyhow::Result;
use lanefuse::internals::{Kernel, OPS, Target, VariantInfo, all_kernels};

use super::{amd_instructions, ensure_no_faults};
use crate::kernels::{Image, Toolchain, Usage};

pub fn cuda() -> Result<()> {
    Toolchain::find(Target::cuda(75))?.compile(&one_kernel_of_each_variant())?;
    let images = Toolchain::find(Target::cuda(90))?.compile(&all_kernels())?;
    ensure_no_faults(&tuned_with_stack(&images))
}

pub fn hip() -> Result<()> {
    let cards = [("gfx942", 64, all_kernels()), ("gfx1100", 32, one_kernel_of_each_variant())];
    let mut faults = Vec::new();
    for (arch, wave, kernels) in cards {
        let toolchain = Toolchain::find(Target::hip(arch))?;
        let images = toolchain.compile(&kernels)?;
        let in_code = amd_instructions::faults(&toolchain.target, &images, &tuned_entry_points())?;
        let found = [tuned_with_stack(&images), with_other_wave(&images, wave), in_code];
        faults.extend(found.iter().flatten().map(|fault| format!("{arch}: {fault}")));
    }
    ensure_no_faults(&faults)
}

fn variants() -> impl Iterator<Item = VariantInfo> {
    OPS.iter().flat_map(|op| op.variants(None))
}

/// The last, since families end in bf16, for which older GPUs have the least support.
fn one_kernel_of_each_variant() -> Vec<&'static Kernel> {
    Kernel::distinct(variants().filter_map(|variant| variant.kernels.last().copied()))
}

fn entries(images: &[Image]) -> impl Iterator<Item = (String, &Usage)> {
    let entries = images.iter().flat_map(|image| &image.entries);
    entries.map(|(kernel, usage)| (kernel.entry_point(), usage))
}

fn tuned_entry_points() -> Vec<String> {
    let tuned = variants().filter(|variant| variant.name != "baseline");
    tuned.flat_map(|it| it.kernels).map(Kernel::entry_point).collect()
}

fn tuned_with_stack(images: &[Image]) -> Vec<String> {
    let tuned = tuned_entry_points();
    (entries(images).filter(|(name, usage)| usage.stack > 0 && tuned.contains(name)))
        .map(|(name, Usage { stack, spills, .. })| {
            format!("{name} is tuned, but has {stack} bytes of stack and spills {spills} bytes")
        })
        .collect()
}

fn with_other_wave(images: &[Image], wave: u64) -> Vec<String> {
    (entries(images).filter(|(_, usage)| usage.wave != wave))
        .map(|(name, usage)| format!("{name} has waves of {} lanes, not {wave}", usage.wave))
        .collect()
}
