//! A band of rows of floats times many slots. A slab of its columns is widened and transposed into the
//! nearest cache, so that each lane has a row, and all slots then pass it.

use std::array::from_fn;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::band::Band;
use crate::layout::DType;
use crate::ops::common::cpu::product::{
    Block, MAX_TILE_COLUMNS, Plain, TILE_ROWS, Terms, multiply_rows, tile_columns,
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
    let (dtype, columns) = (band.problem.storage.format().dtype(), band.problem.columns);
    // SAFETY: the caller's promises are passed on, with the matrix's own type and columns.
    unsafe {
        for_each_pass(
            simd,
            band,
            (dtype, columns),
            #[inline(always)]
            |pass| pass.run(simd, Plain, sums),
        );
    }
}

/// Visits each slab of a band whose rows are taken as `len` elements of `dtype`.
///
/// # Safety
///
/// The rows must have so many, and so must the staged x as `f32`.
#[inline(always)]
pub(super) unsafe fn for_each_pass<S: Simd>(
    simd: S,
    band: &Band<'_>,
    (dtype, len): (DType, usize),
    visit: impl Fn(&Pass<'_>),
) {
    let width = tile_columns::<S>();
    let mut slab = Slab(MaybeUninit::uninit());
    let slab = Block::new(slab.0.as_mut_ptr().cast(), width);
    // Without columns, one empty slab makes the sums zero.
    for start in (0..len.max(1)).step_by(DEPTH) {
        for place in (0..band.rows.len()).step_by(width) {
            let pass =
                Pass { band, dtype, len, place, columns: start..len.min(start + DEPTH), slab };
            // SAFETY: the caller vouches for the band, and the slab has room for those columns.
            unsafe { pass.widen(simd) };
            visit(&pass);
        }
    }
}

/// All slots' way past one slab, which has these columns of the band's rows from `place` on.
pub(super) struct Pass<'a> {
    band: &'a Band<'a>,
    dtype: DType,
    len: usize,
    place: usize,
    columns: Range<usize>,
    slab: Block,
}

impl Pass<'_> {
    #[inline(always)]
    unsafe fn widen<S: Simd>(&self, simd: S) {
        let width = tile_columns::<S>();
        for first in (0..width).step_by(S::LANES) {
            let rows = from_fn(|lane| self.band.row(self.place + first + lane));
            // SAFETY: the caller's promises are passed on.
            with_float!(self.dtype, T => unsafe {
                transpose::<S, T>(simd, &rows, self.columns.clone(), self.slab.at(0, first), width)
            });
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(super) fn slab<S: Simd>(&self) -> &[f32] {
        let len = self.columns.len() * tile_columns::<S>();
        // SAFETY: a pass is only shown once so much is filled.
        unsafe { std::slice::from_raw_parts(self.slab.at(0, 0), len) }
    }

    /// `sums` must be the band's.
    #[inline(always)]
    pub(super) unsafe fn run<S: Simd>(&self, simd: S, terms: impl Terms<S::Vector>, sums: Block) {
        let (slots, width) = (self.band.x.len(), tile_columns::<S>());
        let (share, sums) = (width.div_ceil(slots.div_ceil(TILE_ROWS)), sums.from(0, self.place));
        for (turn, slot) in (0..slots).step_by(TILE_ROWS).enumerate() {
            (turn * share..width.min((turn + 1) * share))
                .for_each(|row| self.prefetch_next(row, width));
            // SAFETY: the caller's promises are passed on, and the sums have an even number of slots.
            unsafe {
                match slots - slot {
                    ..=2 => self.tile::<S, 2>(simd, terms, slot, sums),
                    3..=4 => self.tile::<S, 4>(simd, terms, slot, sums),
                    _ => self.tile::<S, TILE_ROWS>(simd, terms, slot, sums),
                }
            }
        }
    }

    /// Asks for a row's part of the next slab, which after the last is the next band's first.
    #[inline(always)]
    fn prefetch_next(&self, row: usize, width: usize) {
        let (Band { matrix, expert, rows, .. }, size) = (self.band, self.dtype.size());
        let (place, column) = match (self.place + width, self.columns.end) {
            (place, _) if place < rows.len() => (place, self.columns.start),
            (_, column) if column < self.len => (0, column),
            _ => (rows.len(), 0),
        };
        let start = matrix.row(*expert, rows.start + place + row);
        simd::prefetch_far(start.wrapping_add(column * size), DEPTH * size);
    }

    /// Slots beyond the last repeat it.
    #[inline(always)]
    unsafe fn tile<S: Simd, const SLOTS: usize>(
        &self,
        simd: S,
        terms: impl Terms<S::Vector>,
        slot: usize,
        sums: Block,
    ) {
        let (Range { start, end }, x) = (self.columns.clone(), self.band.x);
        let x: [_; SLOTS] =
            from_fn(|at| x[(slot + at).min(x.len() - 1)].cast::<f32>().wrapping_add(start));
        // SAFETY: the caller vouches for x, for the slab and for the sums.
        unsafe {
            let x = |slot: usize, column| x[slot].add(column).read();
            multiply_rows::<S, SLOTS>(
                simd,
                terms,
                sums.from(slot, 0),
                x,
                self.slab,
                end - start,
                start > 0,
            );
        }
    }
}
