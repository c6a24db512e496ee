//! The inner loops: a band of rows times the staged x of a tile's slots.

use std::ops::Range;

use super::staging::Quantized;
use super::{BAND_ROWS, STRETCH, TILE_SLOTS};
use crate::ops::common::weights::blocks::{Blocks, Fields, Panels, Piece, RawRows, with_blocks};
use crate::ops::common::weights::{Matrix, WeightFormat};
use crate::ops::gemv::Problem;
use crate::simd::{self, Float, PANEL_ROWS, Simd, Vector, with_float};

/// For each slot, a sum for each row of the band.
type Sums = [[f32; BAND_ROWS]; TILE_SLOTS];

/// Fills `sums` for these rows and slots, and perhaps spoils it beyond them.
///
/// # Safety
///
/// The matrix must be the problem's, with this expert and these rows, of which the first starts a
/// band. Each of `x` must be a staged row.
#[inline(always)]
pub(super) unsafe fn band<S: Simd>(
    simd: S,
    problem: &Problem,
    matrix: &Matrix,
    expert: usize,
    rows: Range<usize>,
    x: &[*const u8],
    sums: &mut Sums,
) {
    let format = problem.storage.format();
    // SAFETY: the caller's promises are passed on, with the problem's own format.
    unsafe {
        if format.has_blocks() {
            with_blocks!(format, FORMAT => simd.apart(#[inline(always)] || band_of_blocks::<S, FORMAT>(simd, problem, matrix, expert, rows, x, sums)));
        } else {
            with_float!(format.dtype(), T => simd.apart(#[inline(always)] || band_of_floats::<S, T>(simd, problem.columns, matrix, expert, rows, x, sums)));
        }
    }
}

#[inline(always)]
unsafe fn band_of_blocks<S: Simd, const FORMAT: usize>(
    simd: S,
    problem: &Problem,
    matrix: &Matrix,
    expert: usize,
    rows: Range<usize>,
    x: &[*const u8],
    sums: &mut Sums,
) {
    let blocks = problem.columns / Blocks::<FORMAT>::FORMAT.block().0;
    let in_panels =
        if problem.storage.is_packed() { problem.rows / PANEL_ROWS * PANEL_ROWS } else { 0 };
    let mut first = rows.start;
    while first < rows.end {
        let end = if first < in_panels { rows.end.min(in_panels) } else { rows.end };
        let (count, place) = (S::LANES.min(end - first), first - rows.start);
        // SAFETY: the caller vouches for the rows, which are in panels or raw as they are read.
        unsafe {
            if first < in_panels {
                let panels = Panels::new(matrix, expert, first, count);
                lanes_of_blocks::<S, FORMAT>(simd, &panels, blocks, x, sums, place);
            } else {
                let raw = RawRows::new::<S>(
                    matrix,
                    expert,
                    first,
                    count,
                    blocks * Blocks::<FORMAT>::BYTES,
                );
                lanes_of_blocks::<S, FORMAT>(simd, &raw, blocks, x, sums, place);
            }
        }
        first += count;
    }
}

/// Each piece is unpacked once, for all slots. The sums go to `place` in the band.
#[inline(always)]
unsafe fn lanes_of_blocks<S: Simd, const FORMAT: usize>(
    simd: S,
    rows: &impl Fields<S>,
    blocks: usize,
    x: &[*const u8],
    sums: &mut Sums,
    place: usize,
) {
    let len = S::LANES.min(BAND_ROWS - place);
    // SAFETY: the caller vouches for the rows' blocks and for as many pieces of each x. The parts that
    // are stored lie within the band.
    unsafe {
        let staged = |x: *const u8, piece| &*x.cast::<Quantized>().add(piece);
        if let &[x] = x {
            let mut total = simd.splat(0.0);
            Blocks::<FORMAT>::for_each_piece::<true, _, _>(
                simd,
                rows,
                blocks,
                #[inline(always)]
                |at, piece| total = add_product::<S, FORMAT>(simd, piece, staged(x, at), total),
            );
            return store(simd, &mut sums[0][place..], len, total);
        }
        let mut totals = [simd.splat(0.0); TILE_SLOTS];
        Blocks::<FORMAT>::for_each_piece::<false, _, _>(
            simd,
            rows,
            blocks,
            #[inline(always)]
            |at, piece| {
                for (total, &x) in totals.iter_mut().zip(x) {
                    *total = add_product::<S, FORMAT>(simd, piece, staged(x, at), *total);
                }
            },
        );
        for (sums, &total) in sums.iter_mut().zip(&totals[..x.len()]) {
            store(simd, &mut sums[place..], len, total);
        }
    }
}

/// `to` must have `len` elements.
#[inline(always)]
unsafe fn store<S: Simd>(simd: S, to: &mut [f32], len: usize, values: S::Vector) {
    if len == S::LANES {
        simd.write(to, values)
    } else {
        // SAFETY: the caller vouches for the length.
        unsafe { simd.store_part(to.as_mut_ptr(), len, values) }
    }
}

#[inline(always)]
fn add_product<S: Simd, const FORMAT: usize>(
    simd: S,
    piece: &Piece<S>,
    x: &Quantized,
    sum: S::Vector,
) -> S::Vector {
    use WeightFormat::*;
    let (codes, zero) = (&piece.codes, -f32::from(Blocks::<FORMAT>::ZERO));
    let mut product = if matches!(Blocks::<FORMAT>::FORMAT, Q6K) {
        let early = simd.convert(simd.dot_small::<63>(&codes[..4], &x.codes[..4]));
        let late = simd.convert(simd.dot_small::<63>(&codes[4..], &x.codes[4..]));
        let early = simd.splat(x.early_total).mul_add(simd.splat(zero), early);
        let late = simd.splat(x.total - x.early_total).mul_add(simd.splat(zero), late);
        early.mul_add(piece.scales[0], late * piece.scales[1])
    } else {
        let dots = simd.convert(match Blocks::<FORMAT>::FORMAT {
            Q8_0 => simd.dot_signed(codes, &x.codes, x.code_total),
            Q4_0 | Q4_1 | Q4K => simd.dot_small::<15>(codes, &x.codes),
            _ => simd.dot_small::<31>(codes, &x.codes),
        });
        piece.scales[0]
            * if zero == 0.0 { dots } else { simd.splat(x.total).mul_add(simd.splat(zero), dots) }
    };
    if Blocks::<FORMAT>::HAS_OFFSET {
        product = simd.splat(x.total).mul_add(piece.offset, product);
    }
    product.mul_add(simd.splat(x.scale), sum)
}

/// With three slots, their sums and operands fill AVX2's registers.
const FLOAT_ROWS: usize = 4;

#[inline(always)]
unsafe fn band_of_floats<S: Simd, T: Float>(
    simd: S,
    columns: usize,
    matrix: &Matrix,
    expert: usize,
    rows: Range<usize>,
    x: &[*const u8],
    sums: &mut Sums,
) {
    for slot in (0..x.len()).step_by(3) {
        for first in rows.clone().step_by(FLOAT_ROWS) {
            let row = |at: usize| matrix.row(expert, (first + at).min(rows.end - 1)).cast::<T>();
            let four = FloatRows {
                rows: [row(0), row(1), row(2), row(3)],
                columns,
                ahead: FLOAT_ROWS * matrix.row_step,
            };
            let (sums, place) = (&mut sums[slot..], first - rows.start);
            // SAFETY: the caller's promises are passed on.
            unsafe {
                match x[slot..] {
                    [a] => four.multiply(simd, [a], sums, place),
                    [a, b] => four.multiply(simd, [a, b], sums, place),
                    _ => four.multiply(simd, [x[slot], x[slot + 1], x[slot + 2]], sums, place),
                }
            }
        }
    }
}

struct FloatRows<T> {
    rows: [*const T; FLOAT_ROWS],
    columns: usize,
    /// The bytes to the rows that come next.
    ahead: usize,
}

impl<T: Float> FloatRows<T> {
    #[inline(always)]
    unsafe fn multiply<S: Simd, const SLOTS: usize>(
        &self,
        simd: S,
        x: [*const u8; SLOTS],
        sums: &mut [[f32; BAND_ROWS]],
        place: usize,
    ) {
        let mut totals = [[0.0; SLOTS]; FLOAT_ROWS];
        for first in (0..self.columns).step_by(STRETCH * S::LANES) {
            let stretch = first..self.columns.min(first + STRETCH * S::LANES);
            // SAFETY: the caller's promises are passed on.
            let parts = unsafe { self.multiply_stretch(simd, x, stretch) };
            for (total, part) in totals.as_flattened_mut().iter_mut().zip(parts.as_flattened()) {
                *total += f64::from(part.reduce_sum());
            }
        }
        for (row, totals) in totals.iter().enumerate() {
            for (slot, &total) in totals.iter().enumerate() {
                sums[slot][place + row] = total as f32;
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
                    simd::prefetch(row.add(start).cast::<u8>().wrapping_add(self.ahead), 1);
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
