//! A band of rows of floats times many slots. A slab of its columns is widened and transposed into the
//! nearest cache, so that each lane has a row, and all slots then pass it.

use std::array::from_fn;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::band::Band;
use crate::ops::common::cpu::product::{
    Block, MAX_TILE_COLUMNS, TILE_ROWS, multiply_rows, tile_columns,
};
use crate::ops::common::cpu::transpose::{COLUMNS_AT_ONCE, transpose};
use crate::simd::{self, Simd, with_float};

/// The columns in a slab.
const DEPTH: usize = 4 * COLUMNS_AT_ONCE;

#[repr(align(64))]
struct Slab(MaybeUninit<[f32; DEPTH * MAX_TILE_COLUMNS]>);

/// As for [`Band::multiply`], with floats.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd>(simd: S, band: &Band<'_>, sums: Block) {
    let (columns, width) = (band.problem.columns, tile_columns::<S>());
    let mut slab = Slab(MaybeUninit::uninit());
    let slab = Block::new(slab.0.as_mut_ptr().cast(), width);
    // Without columns, one empty slab makes the sums zero.
    for start in (0..columns.max(1)).step_by(DEPTH) {
        let columns = start..columns.min(start + DEPTH);
        for place in (0..band.rows.len()).step_by(width) {
            // SAFETY: the caller vouches for the band, and the slab has room for those columns.
            unsafe {
                widen(simd, band, place, &columns, slab);
                let pass = Pass { band, place, columns: columns.clone(), slab };
                pass.run(simd, sums.from(0, place));
            }
        }
    }
}

/// Fills the slab with these columns of the rows from `place` on.
#[inline(always)]
unsafe fn widen<S: Simd>(
    simd: S,
    band: &Band<'_>,
    place: usize,
    columns: &Range<usize>,
    slab: Block,
) {
    let width = tile_columns::<S>();
    for first in (0..width).step_by(S::LANES) {
        let rows = from_fn(|lane| band.row(place + first + lane));
        // SAFETY: the caller's promises are passed on, with the matrix's own type.
        with_float!(band.problem.storage.format().dtype(), T => unsafe {
            transpose::<S, T>(simd, &rows, columns.clone(), slab.at(0, first), width)
        });
    }
}

/// All slots' way past one slab.
struct Pass<'a> {
    band: &'a Band<'a>,
    place: usize,
    columns: Range<usize>,
    slab: Block,
}

impl Pass<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, sums: Block) {
        let (slots, width) = (self.band.x.len(), tile_columns::<S>());
        let share = width.div_ceil(slots.div_ceil(TILE_ROWS));
        for (turn, slot) in (0..slots).step_by(TILE_ROWS).enumerate() {
            (turn * share..width.min((turn + 1) * share))
                .for_each(|row| self.prefetch_next(row, width));
            // SAFETY: the caller's promises are passed on, and the sums have an even number of slots.
            unsafe {
                match slots - slot {
                    ..=2 => self.tile::<S, 2>(simd, slot, sums),
                    3..=4 => self.tile::<S, 4>(simd, slot, sums),
                    _ => self.tile::<S, TILE_ROWS>(simd, slot, sums),
                }
            }
        }
    }

    /// Asks for a row's part of the next slab, which after the last is the next band's first.
    #[inline(always)]
    fn prefetch_next(&self, row: usize, width: usize) {
        let Band { problem, matrix, expert, rows, .. } = self.band;
        let size = problem.storage.format().dtype().size();
        let (place, column) = match (self.place + width, self.columns.end) {
            (place, _) if place < rows.len() => (place, self.columns.start),
            (_, column) if column < problem.columns => (0, column),
            _ => (rows.len(), 0),
        };
        let start = matrix.row(*expert, rows.start + place + row);
        simd::prefetch_far(start.wrapping_add(column * size), DEPTH * size);
    }

    /// Slots beyond the last repeat it.
    #[inline(always)]
    unsafe fn tile<S: Simd, const SLOTS: usize>(&self, simd: S, slot: usize, sums: Block) {
        let (Range { start, end }, x) = (self.columns.clone(), self.band.x);
        let x: [_; SLOTS] =
            from_fn(|at| x[(slot + at).min(x.len() - 1)].cast::<f32>().wrapping_add(start));
        // SAFETY: the caller vouches for x, for the slab and for the sums.
        unsafe {
            let x = |slot: usize, column| x[slot].add(column).read();
            multiply_rows::<S, SLOTS>(
                simd,
                sums.from(slot, 0),
                x,
                self.slab,
                end - start,
                start > 0,
            );
        }
    }
}
