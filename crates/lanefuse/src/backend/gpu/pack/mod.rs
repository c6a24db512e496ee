//! Kernels that were compiled ahead of time, for machines that have a driver but no compiler.
//!
//! A pack is one file, with little-endian numbers:
//!
//! | part | holds |
//! |---|---|
//! | header | `MAGIC`, which ends in the format's version; the number of records; their fingerprint |
//! | records | a [`Record`] for each kernel and architecture. Several may point to one image |
//! | images | cubins and code objects, each read and verified only when it is needed |

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use parking_lot::Mutex;

use super::Kernel;
use super::program::{MAX_IMAGE_BYTES, Program, Target};
use crate::backend::store::fingerprint;

pub(super) const PATH_VARIABLE: &str = "LANEFUSE_KERNEL_PACK";

const MAGIC: &[u8; 16] = b"lanefuse-pack-1\n";
/// What the `MAGIC` of every version starts with.
const ANY_VERSION: &[u8] = b"lanefuse-pack-";
const HEADER_BYTES: u64 = 40;
const RECORD_BYTES: u64 = 64;
/// Room for a thousand kernels on each of a few hundred architectures.
const MAX_RECORDS: u64 = 1 << 18;

/// Why a pack, or a kernel in it, cannot be used. Each message goes on from the pack's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is not a kernel pack")]
    NotAPack,
    #[error("has a format that this version of lanefuse does not read")]
    OtherFormat,
    #[error("is truncated")]
    Truncated,
    #[error("is damaged")]
    Damaged,
    #[error("has no {0}, or was made from other sources")]
    Lacks(String),
}

/// Where an image lies among the images, and its fingerprint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Extent {
    offset: u64,
    bytes: u64,
    checksum: u128,
}

#[derive(Debug, Clone, Copy)]
struct Record {
    /// The [`key`] of no kernel at all, which tells at once whether a pack suits a device.
    target: u128,
    kernel: u128,
    image: Extent,
}

/// Covers the sources, options and architecture, but not the compiler: the machine may have none.
fn key(target: &Target, kernels: &[&Kernel]) -> u128 {
    Program::new(&target.without_features(), kernels).fingerprint()
}

impl Record {
    fn to_bytes(self) -> Vec<u8> {
        let Self { target, kernel, image: Extent { offset, bytes, checksum } } = self;
        let fingerprints = [target, kernel, checksum].map(u128::to_le_bytes);
        [fingerprints.as_flattened(), &offset.to_le_bytes(), &bytes.to_le_bytes()].concat()
    }

    fn read(from: &mut impl Read) -> io::Result<Self> {
        let (target, kernel, checksum) = (read_u128(from)?, read_u128(from)?, read_u128(from)?);
        let image = Extent { offset: read_u64(from)?, bytes: read_u64(from)?, checksum };
        Ok(Self { target, kernel, image })
    }
}

/// The kernels that a pack has for one target.
pub(super) struct Pack {
    target: Target,
    /// Stays open, so that replacing the pack does not disturb a running process.
    file: Mutex<File>,
    images_start: u64,
    /// By the kernel's key.
    extents: HashMap<u128, Extent>,
}

impl Pack {
    pub(super) fn open(path: &Path, target: &Target) -> Result<Self, Flaw> {
        // Opening a pipe could block for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(Flaw::NotAPack);
        }
        let mut file = File::open(path)?;
        let ours = key(target, &[]);
        let records = read_records(&mut file)?.into_iter().filter(|record| record.target == ours);
        let extents: HashMap<_, _> = records.map(|record| (record.kernel, record.image)).collect();
        if extents.is_empty() {
            return Err(Flaw::Lacks(format!("kernel for {}", target.without_features().arch)));
        }
        let images_start = file.stream_position()?;
        Ok(Self { target: target.clone(), file: Mutex::new(file), images_start, extents })
    }

    pub(super) fn find(&self, kernel: &Kernel) -> Result<Extent, Flaw> {
        let found = self.extents.get(&key(&self.target, &[kernel]));
        found.copied().ok_or_else(|| Flaw::Lacks(kernel.entry_point()))
    }

    pub(super) fn read(&self, extent: Extent) -> Result<Vec<u8>, Flaw> {
        extent.read(&mut *self.file.lock(), self.images_start)
    }
}

impl Extent {
    fn read(self, file: &mut (impl Read + Seek), images_start: u64) -> Result<Vec<u8>, Flaw> {
        file.seek(SeekFrom::Start(images_start + self.offset))?;
        read_verified(file, self.bytes, self.checksum)
    }
}

/// Leaves the file at its first image. Every extent that this returns lies within the file.
fn read_records(file: &mut (impl Read + Seek)) -> Result<Vec<Record>, Flaw> {
    let file_bytes = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    match read_array(file) {
        Ok(magic) if magic == *MAGIC => {}
        Ok(magic) if magic.starts_with(ANY_VERSION) => return Err(Flaw::OtherFormat),
        _ => return Err(Flaw::NotAPack),
    }
    let after_header = file_bytes.checked_sub(HEADER_BYTES).ok_or(Flaw::Truncated)?;
    let (count, checksum) = (read_u64(file)?, read_u128(file)?);
    if count > MAX_RECORDS {
        return Err(Flaw::Damaged);
    }
    let after_records = after_header.checked_sub(count * RECORD_BYTES).ok_or(Flaw::Truncated)?;
    let table = read_verified(file, count * RECORD_BYTES, checksum)?;

    let records = table.chunks(RECORD_BYTES as usize).map(|mut bytes| {
        let record = Record::read(&mut bytes)?;
        match record.image {
            Extent { bytes, .. } if bytes == 0 || bytes > MAX_IMAGE_BYTES => Err(Flaw::Damaged),
            Extent { offset, bytes, .. } if offset.saturating_add(bytes) > after_records => {
                Err(Flaw::Truncated)
            }
            _ => Ok(record),
        }
    });
    records.collect()
}

fn read_verified(from: &mut impl Read, bytes: u64, checksum: u128) -> Result<Vec<u8>, Flaw> {
    let mut contents = vec![0; bytes as usize];
    from.read_exact(&mut contents)?;
    if fingerprint([&contents]) == checksum { Ok(contents) } else { Err(Flaw::Damaged) }
}

fn read_array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn read_u64(from: &mut impl Read) -> io::Result<u64> {
    read_array(from).map(u64::from_le_bytes)
}

fn read_u128(from: &mut impl Read) -> io::Result<u128> {
    read_array(from).map(u128::from_le_bytes)
}

/// Gathers images into a kernel pack.
#[derive(Debug, Default)]
pub struct PackBuilder {
    records: Vec<Record>,
    images: Vec<u8>,
}

impl PackBuilder {
    /// Adds an image that has an entry point for each of `kernels`. It must have been compiled for
    /// [`Target::without_features`].
    pub fn add(&mut self, target: &Target, kernels: &[&Kernel], image: &[u8]) {
        let keys = kernels.iter().map(|kernel| key(target, &[kernel]));
        self.add_keyed(key(target, &[]), keys, image);
    }

    fn add_keyed(&mut self, target: u128, kernels: impl IntoIterator<Item = u128>, image: &[u8]) {
        let (offset, bytes) = (self.images.len() as u64, image.len() as u64);
        self.images.extend_from_slice(image);
        let image = Extent { offset, bytes, checksum: fingerprint([image]) };
        self.records.extend(kernels.into_iter().map(|kernel| Record { target, kernel, image }));
    }

    /// The contents of the file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let table: Vec<_> = self.records.iter().flat_map(|record| record.to_bytes()).collect();
        let count = (self.records.len() as u64).to_le_bytes();
        [&MAGIC[..], &count, &fingerprint([&table]).to_le_bytes(), &table, &self.images].concat()
    }
}
