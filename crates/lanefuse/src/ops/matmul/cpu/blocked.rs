//! Our own products on the CPU, of any float type. A task widens a slab of each factor into its
//! scratch. A panel of `b` then stays in the nearest cache while all rows of `a` pass it.

use std::array::from_fn;
use std::ops::Range;

use super::{Patches, compute};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::columns::convert;
use crate::ops::common::cpu::product::{
    Block, MAX_TILE_COLUMNS, TILE_ROWS, multiply_tile, tile_columns,
};
use crate::ops::common::cpu::transpose::transpose;
use crate::ops::matmul::Problem;
use crate::ops::matmul::backward::bias_scratch;
use crate::ops::matmul::product::Product;
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Simd};
use crate::tensor::{Scratch, ScratchSize};

pub(crate) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("The same in scalar arithmetic", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        })
        .with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Patch,
    launch: launch,
    scratch: scratch,
    source: ["blocked.rs", "../../common/cpu/product.rs", "../../common/cpu/transpose.rs"],
    about: "Slabs widened into the cache, and tiles of twelve registers",
}

/// A patch's most rows and columns, and a slab's depth.
const ROWS: usize = 44 * TILE_ROWS;
const COLUMNS: usize = 384;
const DEPTH: usize = 256;
/// The columns of `b` that are widened at once: few, so that `a` stays in the second cache.
const BAND: usize = 64;
/// Rows that are not a power of two apart share no cache set.
const SKEW: usize = MAX_LANES;

// In `f32`s.
const SUMS_LEN: usize = ROWS * (COLUMNS + SKEW);
const LEFT_LEN: usize = ROWS * (DEPTH + SKEW);
const ROOM_LEN: usize = (SUMS_LEN + LEFT_LEN + DEPTH * BAND).next_multiple_of(MAX_LANES);

pub(super) fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(device.units * ROOM_LEN * size_of::<f32>())
        .max(bias_scratch(problem, device))
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Patch>) {
    // SAFETY: the caller's promises are passed on.
    unsafe { compute(problem, operands, |product| run(problem, operands, product, &entry)) }
}

/// For another variant, whose scratch is ours.
pub(super) unsafe fn run_portably(problem: &Problem, operands: &Operands, product: &Product) {
    // SAFETY: the caller's promises are passed on, and every processor has that level.
    unsafe { run(problem, operands, product, &EntryPoint(portable_entry)) }
}

unsafe fn run(problem: &Problem, operands: &Operands, it: &Product, entry: &EntryPoint<Patch>) {
    let cut = |columns| Patches::new(it, [ROWS, columns], [TILE_ROWS, MAX_TILE_COLUMNS]);
    let threads = operands.device.units;
    // The widest patches that leave no thread idle for long.
    let is_balanced = |it: &Patches| it.count().next_multiple_of(threads) * 9 <= it.count() * 10;
    let patches = [COLUMNS, 192, 128].map(cut).into_iter().find(is_balanced).unwrap_or(cut(BAND));
    let job = Patch { product: *it, dtype: problem.dtype, patches, scratch: operands.scratch };
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, patches.count()) }
}

struct Patch {
    product: Product,
    dtype: DType,
    patches: Patches,
    scratch: Scratch,
}

impl Job for Patch {
    fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        let ([rows, columns], depth) = (self.patches.get(task), self.product.depth as usize);
        // SAFETY: the room is this thread's, and has the three parts. The patch is this task's.
        unsafe {
            let room = self.scratch.room::<f32>(thread, ROOM_LEN).as_mut_ptr();
            let (right, left) = (room, room.add(DEPTH * BAND));
            let sums = Block::new(left.add(LEFT_LEN), COLUMNS + SKEW);
            for start in (0..depth).step_by(DEPTH) {
                let slab = start..depth.min(start + DEPTH);
                self.widen_left::<S, T>(simd, left, &rows, &slab);
                for first in (0..columns.len()).step_by(BAND) {
                    let band = columns.start + first..columns.end.min(columns.start + first + BAND);
                    self.widen_right::<S, T>(simd, right, &slab, &band);
                    let sizes = [rows.len(), band.len(), slab.len()];
                    self.multiply(simd, sums.from(0, first), [left, right], sizes, start > 0);
                }
            }
            self.finish(simd, sums, rows, columns);
        }
    }
}

/// In all of these, the ranges must be within the product and `T` its type, and the pointers must be
/// to their parts of a room. What pads a tile holds anything, and reaches no output.
impl Patch {
    /// As rows, or if `a` is transposed as panels of a tile's rows, with those of each step together.
    #[inline(always)]
    unsafe fn widen_left<S: Simd, T: Float>(
        &self,
        simd: S,
        to: *mut f32,
        rows: &Range<usize>,
        slab: &Range<usize>,
    ) {
        let a = &self.product.a;
        // SAFETY: the caller vouches for the ranges and the room.
        unsafe {
            if !a.is_transposed() {
                for (line, row) in rows.clone().enumerate() {
                    let from = a.rows.start::<T>(row).add(slab.start);
                    convert(simd, from, to.add(line * (DEPTH + SKEW)), slab.len(), 1.0);
                }
                return;
            }
            let mut line = [0.0; ROWS];
            for (step, k) in slab.clone().enumerate() {
                let from = a.rows.start::<T>(k).add(rows.start);
                convert(simd, from, line.as_mut_ptr(), rows.len(), 1.0);
                let parts = line.as_chunks::<TILE_ROWS>().0.iter();
                for (panel, part) in parts.take(rows.len().div_ceil(TILE_ROWS)).enumerate() {
                    let place = (panel * (DEPTH + SKEW) + step) * TILE_ROWS;
                    to.add(place).cast::<[f32; TILE_ROWS]>().write(*part);
                }
            }
        }
    }

    /// As panels of a tile's columns.
    #[inline(always)]
    unsafe fn widen_right<S: Simd, T: Float>(
        &self,
        simd: S,
        to: *mut f32,
        slab: &Range<usize>,
        band: &Range<usize>,
    ) {
        let (b, width) = (&self.product.b, tile_columns::<S>());
        // SAFETY: the caller vouches for the ranges and the room.
        unsafe {
            if !b.is_transposed() {
                for (step, k) in slab.clone().enumerate() {
                    let from = b.rows.start::<T>(k).add(band.start);
                    simd::prefetch(
                        b.rows.start::<T>(k + 8).wrapping_add(band.start).cast(),
                        BAND * size_of::<T>(),
                    );
                    for first in (0..band.len()).step_by(width) {
                        let (to, left) = (to.add(first * DEPTH + step * width), band.len() - first);
                        match left >= width {
                            true => convert(simd, from.add(first), to, width, 1.0),
                            false => convert(simd, from.add(first), to, left, 1.0),
                        }
                    }
                }
                return;
            }
            for at in (0..band.len()).step_by(S::LANES) {
                let row =
                    |lane: usize| b.rows.start::<T>((band.start + at + lane).min(band.end - 1));
                for next in band.start + at + S::LANES..band.start + at + 2 * S::LANES {
                    let start = b.rows.start::<T>(next).wrapping_add(slab.start);
                    simd::prefetch_far(start.cast(), slab.len() * size_of::<T>());
                }
                let to = to.add(at / width * width * DEPTH + at % width);
                transpose::<S, T>(
                    simd,
                    &from_fn(|lane| row(lane).cast_const().cast()),
                    slab.clone(),
                    to,
                    width,
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply<S: Simd>(
        &self,
        simd: S,
        sums: Block,
        [left, right]: [*mut f32; 2],
        [rows, columns, depth]: [usize; 3],
        adds: bool,
    ) {
        let (width, is_in_panels) = (tile_columns::<S>(), self.product.a.is_transposed());
        simd.apart(
            #[inline(always)]
            || {
                for column in (0..columns).step_by(width) {
                    let b = Block::new(right.wrapping_add(column * DEPTH), width);
                    for row in (0..rows).step_by(TILE_ROWS) {
                        let (sums, a) =
                            (sums.from(row, column), left.wrapping_add(row * (DEPTH + SKEW)));
                        // SAFETY: the room has whole tiles. Two calls give each constant steps.
                        unsafe {
                            if is_in_panels {
                                let a = Block::new(a, TILE_ROWS).transposed();
                                multiply_tile(simd, [sums, a, b], depth, adds);
                            } else {
                                let a = Block::new(a, DEPTH + SKEW);
                                multiply_tile(simd, [sums, a, b], depth, adds);
                            }
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(
        &self,
        simd: S,
        sums: Block,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let Product { bias, prior, out, depth, .. } = &self.product;
        for (line, row) in rows.enumerate() {
            let (addends, out) =
                ([bias.row(0), prior.row(row)], out.row(row).expect("it is wanted"));
            for column in columns.clone().step_by(S::LANES) {
                // SAFETY: the caller vouches for the ranges, and the sums are padded to vectors.
                unsafe {
                    let mut sum = match depth {
                        0 => simd.splat(0.0),
                        _ => simd.load(sums.at(line, column - columns.start)),
                    };
                    for addend in addends.iter().flatten() {
                        sum = sum + addend.load(simd, column, columns.end);
                    }
                    out.store(simd, column, columns.end, sum);
                }
            }
        }
    }
}
