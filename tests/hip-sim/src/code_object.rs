//! Reads an AMD code object: its embedded bitcode, and what its metadata says of each kernel.

use std::ops::Range;
use std::slice;

use object::LittleEndian as LE;
use object::elf::{ELFMAG, FileHeader64};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{Object, ObjectSection};
use rmpv::Value;

use crate::error::{Code, Error, Result, ensure};

const NT_AMDGPU_METADATA: u32 = 32;

pub(crate) struct CodeObject {
    /// The architecture, with its target features.
    pub target: String,
    pub bitcode: Vec<u8>,
    pub kernels: Vec<Signature>,
}

/// How a kernel may be launched, as AMD's compiler recorded it.
pub(crate) struct Signature {
    pub name: String,
    /// Where each argument lies in the argument block.
    pub arguments: Vec<Range<usize>>,
    pub max_threads: usize,
    pub static_lds_bytes: usize,
    pub wave: usize,
}

impl CodeObject {
    /// # Safety
    /// `image` must point to a whole ELF file, or to four bytes that are not ELF's magic number.
    pub(crate) unsafe fn read(image: *const u8) -> Result<Self> {
        // SAFETY: the caller promises at least four bytes.
        let is_elf = unsafe { slice::from_raw_parts(image, ELFMAG.len()) } == ELFMAG;
        ensure!(is_elf, InvalidImage, "the code object is not an ELF file");
        // SAFETY: an ELF file starts with its header.
        let header = unsafe { image.cast::<FileHeader64<LE>>().read_unaligned() };
        // HIP passes no length, but the linker puts the section table last.
        let table = usize::from(header.e_shnum.get(LE)) * usize::from(header.e_shentsize.get(LE));
        // SAFETY: the section table is part of the file.
        Self::parse(unsafe {
            slice::from_raw_parts(image, header.e_shoff.get(LE) as usize + table)
        })
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let file = ElfFile64::<LE>::parse(bytes).map_err(invalid)?;
        let bitcode = file.section_by_name(".llvmbc").ok_or_else(|| {
            invalid(
                "the code object has no bitcode: compile it with \
                 HIPRTC_COMPILE_OPTIONS_APPEND=\"-Xclang -fembed-bitcode=all\"",
            )
        })?;
        let metadata = metadata(&file).ok_or_else(|| invalid("the code object has no metadata"))?;
        let (target, kernels) = target_and_kernels(&metadata)
            .ok_or_else(|| invalid("the code object's metadata is incomplete"))?;
        Ok(Self { target, bitcode: bitcode.data().map_err(invalid)?.to_vec(), kernels })
    }
}

fn invalid(reason: impl ToString) -> Error {
    Code::InvalidImage.because(reason)
}

fn metadata(file: &ElfFile64<LE>) -> Option<Value> {
    let section = file.section_by_name(".note")?;
    let notes = section.elf_section_header().notes(LE, file.data()).ok()??;
    let note =
        notes.map_while(|note| note.ok()).find(|note| note.n_type(LE) == NT_AMDGPU_METADATA)?;
    rmpv::decode::read_value(&mut note.desc()).ok()
}

fn target_and_kernels(metadata: &Value) -> Option<(String, Vec<Signature>)> {
    let (_triple, target) = metadata["amdhsa.target"].as_str()?.split_once("--")?;
    let kernels = metadata["amdhsa.kernels"].as_array()?;
    Some((target.into(), kernels.iter().map(signature).collect::<Option<_>>()?))
}

fn signature(kernel: &Value) -> Option<Signature> {
    let number = |value: &Value| Some(value.as_u64()? as usize);
    let is_explicit = |argument: &&Value| {
        argument[".value_kind"].as_str().is_some_and(|kind| !kind.starts_with("hidden_"))
    };
    let place = |argument: &Value| {
        let offset = number(&argument[".offset"])?;
        Some(offset..offset + number(&argument[".size"])?)
    };
    let arguments = kernel[".args"].as_array().into_iter().flatten();
    Some(Signature {
        name: kernel[".name"].as_str()?.into(),
        arguments: arguments.filter(is_explicit).map(place).collect::<Option<_>>()?,
        max_threads: number(&kernel[".max_flat_workgroup_size"])?,
        static_lds_bytes: number(&kernel[".group_segment_fixed_size"])?,
        wave: number(&kernel[".wavefront_size"])?,
    })
}
