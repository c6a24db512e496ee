//! A band of rows of floats times a few slots. Each row is read as it lies, and its lanes summed last.

use std::array::from_fn;
use std::ops::Range;

use super::STRETCH;
use super::band::Band;
use crate::ops::common::cpu::product::Block;
use crate::simd::{self, Float, MAX_LANES, Simd, Vector};

/// With three slots, their sums and operands fill AVX2's registers, and with six AVX-512's.
const FLOAT_ROWS: usize = 4;

/// As for [`Band::multiply`], with weights of `T`.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, T: Float>(simd: S, band: &Band<'_>, sums: Block) {
    let abreast = if S::LANES == MAX_LANES { 6 } else { 3 };
    let apart = band.rows.len().div_ceil(FLOAT_ROWS);
    for first in 0..apart {
        let places = from_fn(|at| (first + at * apart).min(band.rows.len() - 1));
        let rows = places.map(|place| band.row(place).cast::<T>());
        let four = FloatRows { places, rows, columns: band.problem.columns };
        for (x, slot) in band.x.chunks(abreast).zip((0..).step_by(abreast)) {
            let sums = sums.from(slot, 0);
            // SAFETY: the caller's promises are passed on.
            unsafe {
                match x.len() {
                    1 => four.multiply::<S, 1>(simd, x, sums),
                    2 => four.multiply::<S, 2>(simd, x, sums),
                    4.. if S::LANES == MAX_LANES => four.multiply::<S, 6>(simd, x, sums),
                    _ => four.multiply::<S, 3>(simd, x, sums),
                }
            }
        }
    }
}

struct FloatRows<T> {
    /// Within the band.
    places: [usize; FLOAT_ROWS],
    rows: [*const T; FLOAT_ROWS],
    columns: usize,
}

impl<T: Float> FloatRows<T> {
    #[inline(always)]
    unsafe fn multiply<S: Simd, const SLOTS: usize>(
        &self,
        simd: S,
        slots: &[*const u8],
        sums: Block,
    ) {
        let x: [_; SLOTS] = from_fn(|slot| slots[slot.min(slots.len() - 1)]);
        let mut totals = [[0.0; SLOTS]; FLOAT_ROWS];
        for first in (0..self.columns).step_by(STRETCH * S::LANES) {
            let stretch = first..self.columns.min(first + STRETCH * S::LANES);
            // SAFETY: the caller's promises are passed on.
            let parts = unsafe { self.multiply_stretch(simd, x, stretch) };
            for (total, part) in totals.as_flattened_mut().iter_mut().zip(parts.as_flattened()) {
                *total += f64::from(part.reduce_sum());
            }
        }
        for (totals, place) in totals.iter().zip(self.places) {
            for (slot, &total) in totals.iter().enumerate().take(slots.len()) {
                // SAFETY: the caller vouches for the sums.
                unsafe { sums.at(slot, place).write(total as f32) };
            }
        }
    }

    /// The stretch must be whole cache lines, unless it ends the rows.
    #[inline(always)]
    unsafe fn multiply_stretch<S: Simd, const SLOTS: usize>(
        &self,
        simd: S,
        x: [*const u8; SLOTS],
        stretch: Range<usize>,
    ) -> [[S::Vector; SLOTS]; FLOAT_ROWS] {
        let line = crate::backend::cpu::CACHE_LINE / size_of::<T>();
        let whole = stretch.end / line * line;
        let mut totals = [[simd.splat(0.0); SLOTS]; FLOAT_ROWS];
        // SAFETY: the caller vouches for the rows, and x is padded to whole vectors.
        unsafe {
            for start in (stretch.start / line..whole / line).map(|at| at * line) {
                for row in self.rows {
                    simd::prefetch_stream(row.add(start), 1);
                }
                // Only with a constant count is it unrolled.
                for column in (0..line / S::LANES).map(|at| start + at * S::LANES) {
                    for (totals, row) in totals.iter_mut().zip(self.rows) {
                        add_products(simd, simd.load(row.add(column)), x, column, totals);
                    }
                }
            }
            for column in (whole..stretch.end).step_by(S::LANES) {
                let mut weights = [simd.splat(0.0); FLOAT_ROWS];
                for (weights, row) in weights.iter_mut().zip(self.rows) {
                    *weights =
                        simd.load_part(row.add(column), self.columns - column, T::from_f32(0.0));
                }
                for at in 0..FLOAT_ROWS {
                    add_products(simd, weights[at], x, column, &mut totals[at]);
                }
            }
        }
        totals
    }
}

#[inline(always)]
unsafe fn add_products<S: Simd, const SLOTS: usize>(
    simd: S,
    weights: S::Vector,
    x: [*const u8; SLOTS],
    column: usize,
    totals: &mut [S::Vector; SLOTS],
) {
    for (total, x) in totals.iter_mut().zip(x) {
        // SAFETY: the caller vouches for a vector at this column.
        *total = weights.mul_add(unsafe { simd.load(x.cast::<f32>().add(column)) }, *total);
    }
}
