//! Sums down the columns of many rows, in a fixed order. An op deals its rows into parts, and sums
//! each part into scratch. A second step, which is here, adds up the parts.
//!
//! An f32 sum of many terms drifts, so where a part would have many rows, the two steps repeat in
//! rounds. Totals are carried from round to round in f64.

use std::ops::Range;

use super::TASK_COLUMNS;
use super::gpu as common;
use super::gradient::Gradient;
use crate::backend::cpu::pool;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::Operands;
use crate::error::Result;
use crate::simd::Scalar;
use crate::tensor::ScratchSize;

/// The most gradients that one call sums.
pub(crate) const MAX_SUMS: usize = 3;

/// A CPU's parts do not depend on its threads, so that the bits do not either.
pub(crate) const MAX_CPU_PARTS: usize = 64;

/// Very long rows get fewer parts, so that a gradient's partial sums stay under this.
const MAX_FLOATS: usize = 1 << 22;

/// The most rows that one f32 sum takes. Their roundings cannot cost more than 7.7e-6 of it.
const STRETCH: usize = 128;

/// The columns that a CPU's task adds up.
const STRIP: usize = 512;

// As in the kernel.
const THREADS: u32 = 512;
const BLOCK_COLUMNS: usize = 16;

pub(crate) static SOURCE: Source = Source {
    name: "partials.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::GRADIENT],
};

pub(crate) static KERNEL: [Kernel; 1] =
    [Kernel::new::<Params>(&SOURCE, "partials::total", THREADS)
        .blocks_per_unit(3)
        .starting_early()];

/// Room for each part's sums, and the gradients that they are for. `Partials` in `kernel.cuh` is its
/// twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Partials {
    /// Of `f32` `[sums, parts, columns]`.
    address: usize,
    columns: usize,
    pub(crate) parts: usize,
    /// Of `f64` `[sums, columns]`: the totals of the earlier rounds.
    carried: usize,
    rows: usize,
    // The rows of this round.
    first_row: usize,
    end_row: usize,
    gradients: [Gradient; MAX_SUMS],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    partials: Partials,
    first_block: u32,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "partials::Params";
}

impl Partials {
    /// What so many sums need, in up to `parts` parts.
    pub(crate) fn scratch(sums: usize, parts: usize, [rows, columns]: [usize; 2]) -> ScratchSize {
        let carried = if rows > STRETCH { sums * columns * size_of::<f64>() } else { 0 };
        ScratchSize::bytes(Self::bytes(sums * Self::floats(parts.min(rows), columns)) + carried)
    }

    /// Up to where the carried totals can start.
    fn bytes(floats: usize) -> usize {
        (floats * size_of::<f32>()).next_multiple_of(align_of::<f64>())
    }

    fn floats(parts: usize, columns: usize) -> usize {
        (parts * columns).min(MAX_FLOATS.max(columns))
    }

    /// Up to `parts` parts, at the start of the call's scratch.
    pub(crate) fn new(
        operands: &Operands,
        parts: usize,
        [rows, columns]: [usize; 2],
        gradients: [Gradient; MAX_SUMS],
    ) -> Self {
        let (address, sums) = (operands.scratch.address, sums_in_use(&gradients));
        let parts = if sums > 0 { Self::floats(parts, columns) / columns } else { parts };
        let carried = address + Self::bytes(sums * parts * columns);
        Self { address, columns, parts, carried, rows, first_row: 0, end_row: rows, gradients }
    }

    /// How many parts pay on a CPU.
    pub(crate) fn cpu_parts(rows: usize, columns: usize) -> usize {
        /// With fewer rows, a part's sums would cost as much as the rows do.
        const LEAST_ROWS: usize = 8;
        rows.div_ceil((TASK_COLUMNS / columns.max(1)).clamp(LEAST_ROWS, STRETCH)).min(MAX_CPU_PARTS)
    }

    /// A part's rows in this round, on a CPU.
    #[inline(always)]
    pub(crate) fn rows_of(&self, part: usize) -> Range<usize> {
        let start = |part| self.first_row + part * (self.end_row - self.first_row) / self.parts;
        start(part)..start(part + 1)
    }

    /// A part's row of sums in host memory, if that gradient is wanted.
    #[inline(always)]
    pub(crate) fn row(&self, sum: usize, part: usize) -> Option<*mut f32> {
        let offset = (sum * self.parts + part) * self.columns * size_of::<f32>();
        let start = std::ptr::with_exposed_provenance_mut(self.address + offset);
        self.gradients[sum].is_wanted().then_some(start)
    }

    /// Writes the gradients on the CPU.
    ///
    /// # Safety
    ///
    /// They must be valid, and `sum_parts` must write all partial sums of the round that it is given.
    pub(crate) unsafe fn sum_on_cpu(&self, sum_parts: impl Fn(Self)) {
        let sums = sums_in_use(&self.gradients);
        for round in self.rounds(1) {
            sum_parts(round);
            pool::for_each(self.columns.div_ceil(STRIP) * sums.min(1), &|strip, _| {
                for sum in (0..sums).filter(|&sum| self.gradients[sum].is_wanted()) {
                    // SAFETY: the caller's promises are passed on, and the strip is this task's own.
                    unsafe { round.total_strip(sum, strip * STRIP) };
                }
            });
        }
    }

    /// Writes the gradients on a GPU, where so many `teams` share the rows of a part.
    ///
    /// # Safety
    ///
    /// They must be valid, and `sum_parts` must queue a launch that writes all partial sums of the
    /// round that it is given.
    pub(crate) unsafe fn sum_on_gpu(
        &self,
        launcher: &Launcher<'_>,
        teams: usize,
        sum_parts: impl Fn(Self) -> Result<()>,
    ) -> Result<()> {
        let blocks = sums_in_use(&self.gradients) * self.columns.div_ceil(BLOCK_COLUMNS);
        for partials in self.rounds(teams) {
            if self.parts > 0 {
                sum_parts(partials)?;
            }
            let params = |first_block| Params { partials, first_block };
            // SAFETY: the caller's promises are passed on.
            unsafe { launcher.launch_rows(&KERNEL[0], blocks, params) }?;
        }
        Ok(())
    }

    /// Rounds are about equally long, so every part has rows in each.
    fn rounds(&self, teams: usize) -> impl Iterator<Item = Self> {
        let count = match sums_in_use(&self.gradients) > 0 && self.rows > 0 {
            true => self.rows.div_ceil(self.parts * teams * STRETCH),
            false => 1,
        };
        let start = move |round| round * self.rows / count;
        (0..count).map(move |it| Self { first_row: start(it), end_row: start(it + 1), ..*self })
    }

    /// Adds up the parts in a strip of columns, which must be the caller's alone.
    unsafe fn total_strip(&self, sum: usize, first: usize) {
        /// So many parts are added in f32, which is quicker.
        const BATCH: usize = 8;
        let len = STRIP.min(self.columns - first);
        let carried = std::ptr::with_exposed_provenance_mut::<f64>(self.carried)
            .wrapping_add(sum * self.columns + first);
        let (totals, floats) = (&mut [0.0; STRIP][..len], &mut [0.0; STRIP][..len]);
        // SAFETY: the round's partial sums are written, and an earlier round has left its totals.
        unsafe {
            if self.first_row > 0 {
                carried.copy_to_nonoverlapping(totals.as_mut_ptr(), len);
            }
            for start in (0..self.parts).step_by(BATCH) {
                floats.fill(0.0);
                let parts = start..self.parts.min(start + BATCH);
                for row in parts.filter_map(|part| self.row(sum, part)) {
                    let terms = std::slice::from_raw_parts(row.add(first), len);
                    floats.iter_mut().zip(terms).for_each(|(float, term)| *float += term);
                }
                totals.iter_mut().zip(&*floats).for_each(|(total, &it)| *total += f64::from(it));
            }
            if self.end_row < self.rows {
                return carried.copy_from_nonoverlapping(totals.as_ptr(), len);
            }
            floats.iter_mut().zip(totals).for_each(|(float, total)| *float = *total as f32);
            self.gradients[sum].add(Scalar, (0, first), floats, 1.0);
        }
    }
}

/// Up to the last that is wanted.
fn sums_in_use(gradients: &[Gradient; MAX_SUMS]) -> usize {
    gradients.iter().rposition(Gradient::is_wanted).map_or(0, |last| last + 1)
}
