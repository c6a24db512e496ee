//! Brings rows of x into the form that products read: normalised if asked, and then as `f32` or
//! bf16, or for block formats as bytes with a scale for each 32.

use super::STRETCH;
use crate::backend::cpu::CACHE_LINE;
use crate::ops::common::floats::FloatRow;
use crate::ops::common::weights::WeightFormat;
use crate::ops::common::weights::blocks::{PIECE_WEIGHTS, zero_code};
use crate::ops::gemv::call::Call;
use crate::ops::gemv::{Norm, Problem};
use crate::simd::{MAX_LANES, Scalar, Simd, Vector};

/// 32 columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Quantized {
    pub(super) codes: [u32; 8],
    pub(super) scale: f32,
    /// The sum of the codes, so that a weight's offset adds no error of its own.
    pub(super) total: f32,
    /// What takes the weights' zero code out of a product: of the whole piece, or of each half for
    /// weights that have a scale for each.
    pub(super) corrections: [i32; 2],
}

/// Floats are padded with zeros to whole vectors. With an odd number of lines in a row, the same
/// columns of many rows fall into different cache sets.
#[inline(always)]
pub(super) fn row_bytes(problem: &Problem) -> usize {
    let bytes = match problem.storage.format().has_blocks() {
        true => problem.columns / PIECE_WEIGHTS * size_of::<Quantized>(),
        false => problem.columns.next_multiple_of(MAX_LANES) * size_of::<f32>(),
    };
    (bytes.div_ceil(CACHE_LINE) | 1) * CACHE_LINE
}

/// # Safety
///
/// x must have this row, and `to` be aligned room for it that is the caller's alone.
#[inline(always)]
pub(super) unsafe fn stage<S: Simd>(
    simd: S,
    call: &Call,
    row: usize,
    to: *mut u8,
    is_paired: bool,
) {
    let columns = call.columns as usize;
    let Some(x) = call.x.row(row).filter(|_| columns > 0) else { return };
    // SAFETY: the caller vouches for the row and the room, and no column is beyond them.
    unsafe {
        let x = Normalised::new(simd, call, x);
        if is_paired {
            for column in (0..columns).step_by(S::LANES) {
                simd.store(to.cast::<half::bf16>().add(column), x.load(column));
            }
            return;
        }
        if !call.storage.format().has_blocks() {
            let to = to.cast::<f32>();
            for column in (0..columns).step_by(S::LANES) {
                simd.store(to.add(column), x.load(column));
            }
            to.add(columns).write_bytes(0, columns.next_multiple_of(MAX_LANES) - columns);
            return;
        }
        let mut values = [0.0; PIECE_WEIGHTS];
        for piece in 0..columns / PIECE_WEIGHTS {
            for at in (0..PIECE_WEIGHTS).step_by(S::LANES) {
                simd.write(&mut values[at..], x.load(piece * PIECE_WEIGHTS + at));
            }
            to.cast::<Quantized>().add(piece).write(quantize::<S>(&values, call.storage.format()));
        }
    }
}

/// Plain loops, which the compiler turns into vector code at each level.
#[inline(always)]
fn quantize<S: Simd>(values: &[f32; PIECE_WEIGHTS], format: WeightFormat) -> Quantized {
    /// Adding this leaves the nearest integer in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // As integers, so that a NaN wins and spoils the piece.
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    let scale = f32::from_bits(largest) / 127.0;
    let inverse = if scale > 1e-37 { scale.recip() } else { 0.0 };
    let (mut codes, mut totals) = ([0i8; PIECE_WEIGHTS], [0; 2]);
    for at in 0..PIECE_WEIGHTS {
        codes[at] = (values[at] * inverse + ROUNDER).to_bits() as i8;
    }
    for at in 0..PIECE_WEIGHTS / 2 {
        totals[0] += i32::from(codes[at]);
        totals[1] += i32::from(codes[at + PIECE_WEIGHTS / 2]);
    }
    let (total, zero) = (totals[0] + totals[1], i32::from(zero_code::<S>(format)));
    let first = if format == WeightFormat::Q6K { totals[0] } else { total };
    let corrections = [-zero * first, -zero * totals[1]];
    Quantized { codes: bytemuck::cast(codes), scale, total: total as f32, corrections }
}

/// A row of x, through its norm if it has one.
struct Normalised<S> {
    simd: S,
    x: FloatRow,
    weight: Option<FloatRow>,
    bias: Option<FloatRow>,
    columns: usize,
    /// Values count from the first, so that a mean which dwarfs their spread costs no precision.
    origin: f32,
    mean: f32,
    factor: f32,
}

impl<S: Simd> Normalised<S> {
    #[inline(always)]
    unsafe fn new(simd: S, call: &Call, x: FloatRow) -> Self {
        let (weight, bias, columns) =
            (call.norm_weight.row(0), call.norm_bias.row(0), call.columns as usize);
        let mut row = Self { simd, x, weight, bias, columns, origin: 0.0, mean: 0.0, factor: 1.0 };
        // SAFETY: the caller vouches for the row.
        unsafe {
            if call.norm == Norm::Layer {
                row.origin = x.load(Scalar, 0, columns);
                row.mean = row.moment::<1>();
            }
            if call.norm != Norm::None {
                row.factor = (row.moment::<2>() + call.eps).sqrt().recip();
            }
        }
        row
    }

    /// The mean of the distances from `mean`, or of their squares.
    #[inline(always)]
    unsafe fn moment<const POWER: usize>(&self) -> f32 {
        const PLACES: [f32; MAX_LANES] =
            [1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15., 16.];
        let simd = self.simd;
        let mut total = 0.0;
        for first in (0..self.columns).step_by(STRETCH * S::LANES) {
            let mut sums = simd.splat(0.0);
            for column in (first..self.columns.min(first + STRETCH * S::LANES)).step_by(S::LANES) {
                // SAFETY: the caller vouches for the row.
                let distance = unsafe { self.x.load(simd, column, self.columns) }
                    - simd.splat(self.origin)
                    - simd.splat(self.mean);
                let distance = simd
                    .splat((self.columns - column) as f32)
                    .if_at_least(simd.read(&PLACES), distance);
                sums = sums + if POWER == 2 { distance * distance } else { distance };
            }
            total += f64::from(sums.reduce_sum());
        }
        (total / self.columns as f64) as f32
    }

    #[inline(always)]
    unsafe fn load(&self, column: usize) -> S::Vector {
        let Self { simd, columns, .. } = *self;
        // SAFETY: the caller vouches for the column, and the norm's tensors are as long as the row.
        unsafe {
            let mut values = self.x.load(simd, column, columns);
            if let Some(weight) = self.weight {
                values = (values - simd.splat(self.origin) - simd.splat(self.mean))
                    * simd.splat(self.factor)
                    * weight.load(simd, column, columns);
            }
            if let Some(bias) = self.bias {
                values = values + bias.load(simd, column, columns);
            }
            values
        }
    }
}
