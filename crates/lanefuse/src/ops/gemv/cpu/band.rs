//! The unit of the products: a few rows of a matrix times the staged x of a tile's slots.

use std::ops::Range;

use super::{TILE_SLOTS, blocks, dots, slabs};
use crate::ops::common::cpu::product::{Block, MAX_TILE_COLUMNS};
use crate::ops::common::weights::Matrix;
use crate::ops::common::weights::blocks::with_blocks;
use crate::ops::gemv::Problem;
use crate::simd::{MAX_LANES, Simd, with_float};

/// The rows in a band of a whole tile, and the most in any that passes slabs of floats.
pub(super) const TILE_BAND_ROWS: usize = 4 * MAX_TILE_COLUMNS;

/// Room for each slot's sums of a band's rows, where a vector may start at any row.
pub(super) const SUMS_LEN: usize = TILE_SLOTS * (TILE_BAND_ROWS + MAX_LANES);

/// A row for each slot in such room. `rows` is from [`most_rows`].
#[inline(always)]
pub(super) fn sums(room: *mut f32, rows: usize) -> Block {
    Block::new(room, rows + MAX_LANES)
}

pub(super) struct Band<'a> {
    pub(super) problem: &'a Problem,
    pub(super) matrix: &'a Matrix,
    pub(super) expert: usize,
    pub(super) rows: Range<usize>,
    /// Each slot's staged row.
    pub(super) x: &'a [*const u8],
    /// Whether that is bf16, for a processor with dot products of it.
    pub(super) is_paired: bool,
}

/// Whether floats repay being transposed, which takes longer at the level whose dots have most registers.
/// It follows from the shape alone, so that the ids of one token change no bit of another's result.
#[inline(always)]
fn takes_slabs<S: Simd>(problem: &Problem) -> bool {
    let least_slots = if S::LANES == MAX_LANES { 48.0 } else { 8.0 };
    !problem.storage.format().has_blocks() && problem.slots_per_expert() >= least_slots
}

/// The rows that are multiplied side by side, of which a task has a whole number.
pub(super) fn least_rows(problem: &Problem) -> usize {
    if problem.tokens > 1 { MAX_TILE_COLUMNS } else { MAX_LANES }
}

/// Few slots have room for a long band. Memory bounds them, and delivers long runs fastest: the panels
/// or rows of floats that are read side by side are therefore far apart.
#[inline(always)]
pub(super) fn most_rows<S: Simd>(problem: &Problem, slots: usize, is_paired: bool) -> usize {
    let slots = if is_paired || takes_slabs::<S>(problem) { TILE_SLOTS } else { slots };
    (SUMS_LEN / slots - MAX_LANES) / MAX_TILE_COLUMNS * MAX_TILE_COLUMNS
}

impl Band<'_> {
    /// Where one of the rows starts. Those beyond the band repeat its last.
    #[inline(always)]
    pub(super) fn row(&self, place: usize) -> *const u8 {
        self.matrix.row(self.expert, (self.rows.start + place).min(self.rows.end - 1))
    }

    /// Fills a row of `sums` for each slot, and perhaps spoils them beyond the band.
    ///
    /// # Safety
    ///
    /// The matrix must be the problem's, with this expert and these rows, of which the first starts a
    /// band. Each of `x` must be a staged row, and `sums` be from [`sums`].
    #[inline(always)]
    pub(super) unsafe fn multiply<S: Simd>(&self, simd: S, sums: Block) {
        let format = self.problem.storage.format();
        // SAFETY: the caller's promises are passed on, with the problem's own format.
        unsafe {
            if format.has_blocks() {
                with_blocks!(format, FORMAT => simd.apart(
                    #[inline(always)]
                    || blocks::multiply::<S, FORMAT>(simd, self, sums)
                ));
            } else if self.is_paired {
                #[cfg(target_arch = "x86_64")]
                super::pairs::bf16_entry(self, sums);
            } else if takes_slabs::<S>(self.problem) {
                simd.apart(
                    #[inline(always)]
                    || slabs::multiply(simd, self, sums),
                );
            } else {
                with_float!(format.dtype(), T => simd.apart(
                    #[inline(always)]
                    || dots::multiply::<S, T>(simd, self, sums)
                ));
            }
        }
    }
}
