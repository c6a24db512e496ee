//! How kernels that are built on `top_mass.cuh` are launched.

use super::top_sampled;
use crate::backend::DeviceInfo;
use crate::backend::gpu::{Kernel, Params, Source};
use crate::dispatch::Operands;
use crate::layout::DType;
use crate::ops::common::order::Entry;
use crate::tensor::ScratchSize;

// These mirror the constants of the same names in the kernels.
const THREADS: u32 = 256;
pub(crate) const MAX_K: usize = 128;
const MAX_PARTS: usize = 32;
const MAX_MERGED: usize = 2048;

const BLOCKS_PER_UNIT: u32 = 4;
/// A shorter part would save less time than its candidates add to the merge.
const MIN_PART_COLUMNS: usize = 8192;
const MAX_SPLIT_ROWS: usize = 1024;

pub(crate) const fn kernels<P: Params>(
    source: &'static Source,
    function: &'static str,
) -> [Kernel; 3] {
    Kernel::new::<P>(source, function, THREADS).blocks_per_unit(BLOCKS_PER_UNIT).for_each_float()
}

/// Rows that several blocks may share, each of which keeps at most `k` entries.
#[derive(Clone, Copy)]
pub(crate) struct Split {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) k: usize,
}

impl Split {
    pub(crate) fn fits(self) -> Result<(), &'static str> {
        if self.rows <= MAX_SPLIT_ROWS { Ok(()) } else { Err("at most 1024 rows") }
    }

    /// How many blocks share a row: as many as can all run at once, and are each worth their merge.
    pub(crate) fn count(self, device: &DeviceInfo) -> usize {
        let room = resident_blocks(device) / self.rows.max(1);
        let worthwhile = self.columns.div_ceil(MIN_PART_COLUMNS);
        room.min(worthwhile).min(MAX_MERGED / self.k).clamp(1, MAX_PARTS)
    }

    /// What a block need not read, since the others do.
    pub(crate) fn spared_bytes(self, dtype: DType, device: &DeviceInfo) -> f64 {
        ((self.columns - self.columns / self.count(device)) * dtype.size()) as f64
    }

    pub(crate) fn scratch(self, device: &DeviceInfo) -> ScratchSize {
        let rows = self.rows.min(MAX_SPLIT_ROWS);
        let blocks = (rows * MAX_PARTS).min(resident_blocks(device)).max(rows);
        // Each part leaves its k best entries, and its mass in the room of one more.
        ScratchSize { bytes: blocks * (self.k.min(MAX_K) + 1) * size_of::<Entry>(), counters: rows }
    }

    pub(crate) fn parts(self, operands: &Operands) -> Parts {
        Parts {
            scratch: operands.scratch.address,
            counters: operands.scratch.counters,
            count: self.count(operands.device) as u32,
            max_k: self.k as u32,
        }
    }

    /// The same two for a kernel that is built on `top_many.cuh`.
    pub(crate) fn scratch_for_many(self) -> ScratchSize {
        top_sampled::scratch(self.rows, MAX_PARTS)
    }

    pub(crate) fn parts_for_many(self, operands: &Operands) -> Parts {
        let count = match self.rows {
            0..=top_sampled::MAX_SHARED_ROWS => {
                top_sampled::parts(self.rows, self.columns, operands.device)
            }
            _ => 1,
        };
        Parts { count: count as u32, ..self.parts(operands) }
    }
}

fn resident_blocks(device: &DeviceInfo) -> usize {
    device.units * BLOCKS_PER_UNIT as usize
}

/// A split as kernels read it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Parts {
    scratch: usize,
    counters: usize,
    pub(crate) count: u32,
    max_k: u32,
}
