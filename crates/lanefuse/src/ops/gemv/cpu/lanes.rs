//! Deals a band's rows of blocks to the lanes of a vector, in turns: whole panels first, and raw rows last.

use std::ops::Range;

use super::band::Band;
use crate::ops::common::cpu::product::Block;
use crate::ops::common::weights::blocks::{Blocks, Panels, Piece, RawRows};
use crate::simd::{MAX_LANES, PANEL_ROWS, Simd};

/// One turn's rows.
pub(super) struct Lanes<const FORMAT: usize> {
    /// Those of the first lane and of the ninth, within the band.
    places: [usize; 2],
    rows: Rows,
}

enum Rows {
    Packed(Panels),
    Raw(RawRows),
}

/// How many of a band's rows are in whole panels.
#[inline(always)]
fn packed_rows(band: &Band<'_>) -> usize {
    if band.problem.storage.is_packed() { band.rows.len() / PANEL_ROWS * PANEL_ROWS } else { 0 }
}

impl<const FORMAT: usize> Lanes<FORMAT> {
    #[inline(always)]
    pub(super) fn turns<S: Simd>(band: &Band<'_>) -> usize {
        let packed = packed_rows(band);
        packed.div_ceil(S::LANES) + (band.rows.len() - packed).div_ceil(S::LANES)
    }

    #[inline(always)]
    pub(super) fn new<S: Simd>(band: &Band<'_>, turn: usize) -> Self {
        let (&Band { problem, matrix, expert, .. }, packed) = (band, packed_rows(band));
        let packed_turns = packed.div_ceil(S::LANES);
        if turn < packed_turns {
            // A second panel comes from the band's other half.
            let place = |turn: usize| turn * S::LANES.min(PANEL_ROWS);
            let places = [place(turn), place(turn + packed_turns).min(packed - PANEL_ROWS)];
            let panels = Panels::new(matrix, expert, places.map(|it| band.rows.start + it));
            return Self { places, rows: Rows::Packed(panels) };
        }
        let place = packed + (turn - packed_turns) * S::LANES;
        let count = S::LANES.min(band.rows.len() - place);
        let row_bytes =
            problem.columns / Blocks::<FORMAT>::FORMAT.block().0 * Blocks::<FORMAT>::BYTES;
        let raw = RawRows::new::<S>(matrix, expert, band.rows.start + place, count, row_bytes);
        Self { places: [place, place + PANEL_ROWS], rows: Rows::Raw(raw) }
    }

    /// Writes each lane's sum to its place in the first row of `sums`, which must be the band's.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd>(&self, simd: S, sums: Block, totals: S::Vector) {
        let mut lanes = [0.0; MAX_LANES];
        simd.write(&mut lanes, totals);
        for (part, place) in lanes[..S::LANES].chunks(PANEL_ROWS).zip(self.places) {
            // SAFETY: the sums have room for a vector at any of the band's rows.
            unsafe { sums.at(0, place).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        }
    }

    /// As [`Blocks::for_each_piece`].
    #[inline(always)]
    pub(super) unsafe fn for_each_piece<const IS_LIGHT: bool, S: Simd>(
        &self,
        simd: S,
        blocks: Range<usize>,
        visit: impl FnMut(usize, Piece<S>),
    ) {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match &self.rows {
                Rows::Packed(it) => {
                    Blocks::<FORMAT>::for_each_piece::<IS_LIGHT, _, _>(simd, it, blocks, visit)
                }
                Rows::Raw(it) => {
                    Blocks::<FORMAT>::for_each_piece::<IS_LIGHT, _, _>(simd, it, blocks, visit)
                }
            }
        }
    }
}
