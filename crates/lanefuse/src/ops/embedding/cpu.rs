//! The op on the CPU. A task is some tokens, and each row goes through `f32` in pieces.

use super::{Lookup, Problem};
use crate::dispatch::{Operands, Variant};
use crate::ops::common::TASK_COLUMNS;
use crate::ops::common::weights::WeightFormat;
use crate::ops::common::weights::blocks::{
    Blocks, PIECE_WEIGHTS, Panels, RawRows, with_blocks, zero_code,
};
use crate::simd::{self, EntryPoint, Float, Job, PANEL_ROWS, Scalar, Simd};

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("An element at a time", baseline);

simd::variants! {
    problem: Problem,
    job: Lookup,
    launch: launch,
    source: ["cpu.rs", "../common/weights/blocks.rs"],
    about: "A vector at a time",
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(problem, operands, EntryPoint::scalar()) }
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Lookup>) {
    let lookup = Lookup::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&lookup, problem.y.row_count().div_ceil(lookup.task_tokens())) }
}

impl Lookup {
    fn task_tokens(&self) -> usize {
        TASK_COLUMNS.div_ceil(self.columns as usize)
    }

    /// The table must be of blocks, and have this row and piece.
    #[inline(always)]
    unsafe fn decode<const FORMAT: usize>(
        &self,
        id: usize,
        piece: usize,
        weights: &mut [f32; PIECE_WEIGHTS],
    ) {
        let (block, place) = (
            piece / Blocks::<FORMAT>::PIECES * Blocks::<FORMAT>::BYTES,
            piece % Blocks::<FORMAT>::PIECES,
        );
        // SAFETY: the caller vouches for the piece, and the row is in a panel or raw as it is read.
        let piece = unsafe {
            match self.storage.is_packed()
                && id < self.vocabulary as usize / PANEL_ROWS * PANEL_ROWS
            {
                true => Blocks::<FORMAT>::piece(
                    Scalar,
                    &Panels::new(&self.weight, 0, [id; 2]),
                    block,
                    place,
                ),
                false => Blocks::<FORMAT>::piece(
                    Scalar,
                    &RawRows::new::<Scalar>(&self.weight, 0, id, 1, 0),
                    block,
                    place,
                ),
            }
        };
        let codes: [i8; PIECE_WEIGHTS] = bytemuck::cast(piece.codes);
        for at in 0..PIECE_WEIGHTS {
            weights[at] = (f32::from(codes[at])
                - f32::from(zero_code::<Scalar>(Blocks::<FORMAT>::FORMAT)))
                * piece.scales[at / 16]
                + piece.offset;
        }
    }

    /// Apart from the entry points, so that it is compiled once.
    #[inline(never)]
    unsafe fn decode_any(
        &self,
        format: WeightFormat,
        id: usize,
        piece: usize,
        weights: &mut [f32; PIECE_WEIGHTS],
    ) {
        // SAFETY: the caller's promises are passed on.
        unsafe { with_blocks!(format, FORMAT => self.decode::<FORMAT>(id, piece, weights)) }
    }

    #[inline(always)]
    unsafe fn look_up<S: Simd>(&self, simd: S, token: usize) {
        let (columns, y) = (self.columns as usize, self.y.row(token).expect("there is a y"));
        // SAFETY: the caller vouches for the token, and both indices are held to their tables.
        unsafe {
            let id = self.ids.integer(token, 0) as usize;
            let place =
                self.positions.integer(token, (token % self.sequence_len as usize) as i64) as usize;
            let is_known = id < self.vocabulary as usize;
            let added = if is_known && place < self.places as usize {
                self.position_weight.row(place)
            } else {
                None
            };
            let (floats, mut decoded) =
                (self.float_weight.row(if is_known { id } else { 0 }), [0.0; PIECE_WEIGHTS]);
            let is_plain = is_known && added.is_none() && self.scale == 1.0;
            if is_plain && floats.is_some_and(|row| row.copy_if_alike(y, columns)) {
                return;
            }
            for column in (0..columns).step_by(S::LANES) {
                let weights = match floats {
                    _ if !is_known => simd.splat(0.0),
                    Some(row) => row.load(simd, column, columns),
                    None => {
                        if column.is_multiple_of(PIECE_WEIGHTS) {
                            self.decode_any(
                                self.storage.format(),
                                id,
                                column / PIECE_WEIGHTS,
                                &mut decoded,
                            );
                        }
                        simd.read(&decoded[column % PIECE_WEIGHTS..])
                    }
                };
                let mut values = weights * simd.splat(self.scale);
                if let Some(added) = added {
                    values = values + added.load(simd, column, columns);
                }
                y.store(simd, column, columns, values);
            }
        }
    }
}

impl Job for Lookup {
    const IS_TYPED: bool = false;

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        let first = task * self.task_tokens();
        for token in first..(first + self.task_tokens()).min(self.tokens as usize) {
            // SAFETY: the caller's promises are passed on, with the task's own tokens.
            unsafe { self.look_up(simd, token) };
        }
    }
}
