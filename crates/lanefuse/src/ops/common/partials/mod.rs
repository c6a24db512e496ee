//! Sums down the columns of many rows, in a fixed order. An op deals its rows into parts, and sums
//! each part into scratch. A second step, which is here, adds up the parts.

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

// As in the kernel.
const THREADS: u32 = 512;
const BLOCK_COLUMNS: usize = 16;

pub(crate) static SOURCE: Source = Source {
    name: "partials.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::GRADIENT],
};

pub(crate) static KERNEL: [Kernel; 1] =
    [Kernel::new::<Params>(&SOURCE, "partials::total", THREADS).starting_early()];

/// Room for each part's sums, and the gradients that they are for. `Partials` in `kernel.cuh` is its
/// twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Partials {
    /// Of `f32` `[sums, parts, columns]`.
    address: usize,
    columns: usize,
    pub(crate) parts: usize,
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
    pub(crate) fn scratch(sums: usize, parts: usize, columns: usize) -> ScratchSize {
        ScratchSize::bytes(sums * Self::floats(parts, columns) * size_of::<f32>())
    }

    fn floats(parts: usize, columns: usize) -> usize {
        (parts * columns).min(MAX_FLOATS.max(columns))
    }

    /// Up to `parts` parts, at the start of the call's scratch.
    pub(crate) fn new(
        operands: &Operands,
        parts: usize,
        columns: usize,
        gradients: [Gradient; MAX_SUMS],
    ) -> Self {
        let is_wanted = gradients.iter().any(Gradient::is_wanted);
        let parts = if is_wanted { Self::floats(parts, columns) / columns } else { parts };
        Self { address: operands.scratch.address, columns, parts, gradients }
    }

    /// How many parts pay on a CPU.
    pub(crate) fn cpu_parts(rows: usize, columns: usize) -> usize {
        /// With fewer rows, a part's sums would cost as much as the rows do.
        const LEAST_ROWS: usize = 8;
        rows.div_ceil(LEAST_ROWS.max(TASK_COLUMNS / columns.max(1))).min(MAX_CPU_PARTS)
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
    /// They must be valid, and all their partial sums written.
    pub(crate) unsafe fn total_on_cpu(&self) {
        const STRIP: usize = 512;
        let wanted = self.sums_in_use();
        pool::for_each(self.columns.div_ceil(STRIP) * wanted.min(1), &|strip, _| {
            let (first, len) = (strip * STRIP, STRIP.min(self.columns - strip * STRIP));
            for (sum, gradient) in self.gradients[..wanted].iter().enumerate() {
                let totals = &mut [0.0; STRIP][..len];
                for row in (0..self.parts).filter_map(|part| self.row(sum, part)) {
                    // SAFETY: the caller vouches for the row.
                    let terms = unsafe { std::slice::from_raw_parts(row.add(first), len) };
                    totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
                }
                // SAFETY: the strip is this task's own.
                unsafe { gradient.add(Scalar, (0, first), totals, 1.0) };
            }
        });
    }

    /// Writes the gradients on a GPU.
    ///
    /// # Safety
    ///
    /// They must be valid, and the launch that writes their partial sums queued.
    pub(crate) unsafe fn total_on_gpu(&self, launcher: &Launcher<'_>) -> Result<()> {
        let blocks = self.sums_in_use() * self.columns.div_ceil(BLOCK_COLUMNS);
        let params = |first_block| Params { partials: *self, first_block };
        // SAFETY: the caller's promises are passed on.
        unsafe { launcher.launch_rows(&KERNEL[0], blocks, params) }
    }

    /// Up to the last that is wanted.
    fn sums_in_use(&self) -> usize {
        self.gradients.iter().rposition(Gradient::is_wanted).map_or(0, |last| last + 1)
    }
}
