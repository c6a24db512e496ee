//! How kernels that are built on `top_sampled.cuh` are launched.

use crate::backend::DeviceInfo;
use crate::backend::gpu::{Kernel, Params, Source};
use crate::ops::common::order::Entry;
use crate::tensor::ScratchSize;

// These mirror the constants of the same names in the kernels.
const THREADS: u32 = 512;
const MAX_K: usize = 2048;
pub(crate) const CAPACITY: usize = 5120;

const BLOCKS_PER_UNIT: u32 = 2;
/// A shorter part would save less time than it adds to the hand-over.
const MIN_PART_COLUMNS: usize = 8192;
const MAX_PARTS: usize = 32;
/// The most rows that are shared among blocks.
pub(crate) const MAX_SHARED_ROWS: usize = 128;

pub(crate) const fn kernel<P: Params>(source: &'static Source, function: &'static str) -> Kernel {
    Kernel::new::<P>(source, function, THREADS).blocks_per_unit(BLOCKS_PER_UNIT)
}

pub(crate) fn accepts(k: usize) -> Result<(), &'static str> {
    if k <= MAX_K { Ok(()) } else { Err("k of at most 2048") }
}

pub(crate) fn resident_blocks(device: &DeviceInfo) -> usize {
    device.units * BLOCKS_PER_UNIT as usize
}

/// How many blocks share a row: as many as can all run at once, and are each worth their hand-over.
pub(crate) fn parts(rows: usize, columns: usize, device: &DeviceInfo) -> usize {
    let room = resident_blocks(device) / rows.max(1);
    room.min(columns.div_ceil(MIN_PART_COLUMNS)).clamp(1, MAX_PARTS)
}

/// For each row that is shared: two counters, and a list with so many `more` words after it.
pub(crate) fn scratch(rows: usize, more: usize) -> ScratchSize {
    let rows = rows.min(MAX_SHARED_ROWS);
    ScratchSize { bytes: rows * (CAPACITY + more) * size_of::<Entry>(), counters: 2 * rows }
}
