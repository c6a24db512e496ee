//! What an AMD code object's metadata says of its kernels.

use anyhow::{Context, Result};
use lanefuse::internals::Kernel;
use object::LittleEndian as LE;
use object::Object;
use object::read::elf::{ElfFile64, SectionHeader};
use rmpv::Value;

use super::{Image, Usage, code_bytes};

const NT_AMDGPU_METADATA: u32 = 32;
const REGISTER_BYTES: u64 = 4;

pub fn measure(bytes: Vec<u8>, kernels: &[&'static Kernel]) -> Result<Image> {
    let metadata = metadata(&bytes).context("the code object has no metadata")?;
    let entries = kernels.iter().map(|&kernel| {
        let entry = kernel.entry_point();
        let usage = usage(&metadata, &entry, code_bytes(&bytes, &entry)?);
        Ok((kernel, usage.with_context(|| format!("the metadata of {entry} is incomplete"))?))
    });
    Ok(Image { entries: entries.collect::<Result<_>>()?, bytes })
}

fn metadata(bytes: &[u8]) -> Option<Value> {
    let file = ElfFile64::<LE>::parse(bytes).ok()?;
    let notes = file.section_by_name(".note")?.elf_section_header().notes(LE, bytes).ok()??;
    let note = notes.map_while(Result::ok).find(|note| note.n_type(LE) == NT_AMDGPU_METADATA)?;
    rmpv::decode::read_value(&mut note.desc()).ok()
}

fn usage(metadata: &Value, entry: &str, code: u64) -> Option<Usage> {
    let kernels = metadata["amdhsa.kernels"].as_array()?;
    let kernel = kernels.iter().find(|kernel| kernel[".name"].as_str() == Some(entry))?;
    Some(Usage {
        code,
        registers: kernel[".vgpr_count"].as_u64()?,
        shared: kernel[".group_segment_fixed_size"].as_u64()?,
        stack: kernel[".private_segment_fixed_size"].as_u64()?,
        spills: kernel[".vgpr_spill_count"].as_u64()? * REGISTER_BYTES,
        wave: kernel[".wavefront_size"].as_u64()?,
    })
}
