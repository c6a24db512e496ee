//! A band of rows in a block format times x as bytes, with a row in each lane. One slot meets each
//! piece as it is read. Several pass a slab of pieces that were unpacked into the nearest cache. Both
//! do the same arithmetic, so a token's result does not depend on how many others there are.

use std::array::from_fn;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::TILE_SLOTS;
use super::band::Band;
use super::lanes::Lanes;
use super::staging::Quantized;
use crate::ops::common::cpu::product::Block;
use crate::ops::common::weights::WeightFormat;
use crate::ops::common::weights::blocks::{Blocks, Piece, zero_code};
use crate::simd::{MAX_LANES, Simd, Vector};

/// Whole blocks of any format.
const SLAB_PIECES: usize = 8;
/// The slots that pass a slab together. An integer product waits for the one before it in its sum, so
/// it takes many sums to keep a processor busy.
const ABREAST: usize = 4;

/// As for [`Band::multiply`], with weights of this format.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, const FORMAT: usize>(simd: S, band: &Band<'_>, sums: Block) {
    // SAFETY: the caller's promises are passed on.
    unsafe {
        match band.x {
            &[x] => by_one_slot::<S, FORMAT>(simd, band, x, sums),
            // Only the widest level has the registers for two vectors of rows.
            _ if S::LANES == MAX_LANES => by_slabs::<S, FORMAT, 2>(simd, band, sums),
            _ => by_slabs::<S, FORMAT, 1>(simd, band, sums),
        }
    }
}

#[inline(always)]
unsafe fn by_one_slot<S: Simd, const FORMAT: usize>(
    simd: S,
    band: &Band<'_>,
    x: *const u8,
    sums: Block,
) {
    for turn in 0..Lanes::<FORMAT>::turns::<S>(band) {
        let (lanes, mut total) = (Lanes::<FORMAT>::new::<S>(band, turn), [[simd.splat(0.0)]]);
        // SAFETY: the caller vouches for the rows, for as many pieces of x, and for the sums.
        unsafe {
            lanes.for_each_piece::<true, S>(
                simd,
                0..band.problem.columns / Blocks::<FORMAT>::FORMAT.block().0,
                #[inline(always)]
                |at, piece| {
                    add_products::<S, FORMAT, _, _>(simd, &[piece], [staged(x, at)], &mut total)
                },
            );
            lanes.store(simd, sums, total[0][0]);
        }
    }
}

#[inline(always)]
unsafe fn by_slabs<S: Simd, const FORMAT: usize, const VECTORS: usize>(
    simd: S,
    band: &Band<'_>,
    sums: Block,
) {
    let per_block = Blocks::<FORMAT>::PIECES;
    let blocks = band.problem.columns / Blocks::<FORMAT>::FORMAT.block().0;
    let mut slab = MaybeUninit::<[[Piece<S>; VECTORS]; SLAB_PIECES]>::uninit();
    let slab = slab.as_mut_ptr().cast::<[Piece<S>; VECTORS]>();
    let mut totals = [[simd.splat(0.0); VECTORS]; TILE_SLOTS];
    let (totals, turns) = (&mut totals[..band.x.len()], Lanes::<FORMAT>::turns::<S>(band));
    let apart = turns.div_ceil(VECTORS);
    for turn in 0..apart {
        // Where no rows are left for a second vector, it repeats some.
        let lanes: [_; VECTORS] =
            from_fn(|at| Lanes::<FORMAT>::new::<S>(band, (turn + at * apart).min(turns - 1)));
        // SAFETY: the caller vouches for the rows, for as many pieces of each x, and for the sums.
        // The pieces that are read from the slab were written just before.
        unsafe {
            for start in (0..blocks).step_by(SLAB_PIECES / per_block) {
                let blocks = start..blocks.min(start + SLAB_PIECES / per_block);
                let (first, len) = (start * per_block, blocks.len() * per_block);
                for (vector, lanes) in lanes.iter().enumerate() {
                    lanes.for_each_piece::<false, S>(
                        simd,
                        blocks.clone(),
                        #[inline(always)]
                        |at, piece| {
                            slab.add(at - first).cast::<Piece<S>>().add(vector).write(piece)
                        },
                    );
                }
                let slab = std::slice::from_raw_parts(slab, len);
                let ((x, last_x), (most, last)) = (band.x.as_chunks(), totals.as_chunks_mut());
                for (&x, totals) in x.iter().zip(most) {
                    pass::<S, FORMAT, VECTORS, ABREAST>(simd, slab, first, x, totals);
                }
                for (&x, totals) in last_x.iter().zip(last) {
                    pass::<S, FORMAT, VECTORS, 1>(
                        simd,
                        slab,
                        first,
                        [x],
                        std::array::from_mut(totals),
                    );
                }
            }
            for (slot, totals) in totals.iter_mut().enumerate() {
                for (lanes, total) in lanes.iter().zip(totals) {
                    lanes.store(simd, sums.from(slot, 0), *total);
                    *total = simd.splat(0.0);
                }
            }
        }
    }
}

/// Takes some slots past a slab, which starts with piece `first` of their rows.
#[inline(always)]
unsafe fn pass<S: Simd, const FORMAT: usize, const VECTORS: usize, const SLOTS: usize>(
    simd: S,
    slab: &[[Piece<S>; VECTORS]],
    first: usize,
    x: [*const u8; SLOTS],
    totals: &mut [[S::Vector; VECTORS]; SLOTS],
) {
    let mut in_registers = *totals;
    for (pieces, at) in slab.iter().zip(first..) {
        // SAFETY: the caller vouches for the slots' pieces.
        let x = from_fn(|slot| unsafe { staged(x[slot], at) });
        add_products::<S, FORMAT, VECTORS, SLOTS>(simd, pieces, x, &mut in_registers);
    }
    *totals = in_registers;
}

/// `x` must be a staged row with this piece.
#[inline(always)]
unsafe fn staged<'a>(x: *const u8, piece: usize) -> &'a Quantized {
    // SAFETY: the caller vouches for it.
    unsafe { &*x.cast::<Quantized>().add(piece) }
}

#[inline(always)]
fn add_products<S: Simd, const FORMAT: usize, const VECTORS: usize, const SLOTS: usize>(
    simd: S,
    pieces: &[Piece<S>; VECTORS],
    x: [&Quantized; SLOTS],
    totals: &mut [[S::Vector; VECTORS]; SLOTS],
) {
    let has_halves = Blocks::<FORMAT>::FORMAT == WeightFormat::Q6K;
    let mut products = match has_halves {
        true => dots::<S, FORMAT, _, _>(simd, pieces, x, 4..8),
        false => dots::<S, FORMAT, _, _>(simd, pieces, x, 0..8),
    };
    for products in &mut products {
        for (product, piece) in products.iter_mut().zip(pieces) {
            *product = *product * piece.scales[usize::from(has_halves)];
        }
    }
    let early = if has_halves { dots::<S, FORMAT, _, _>(simd, pieces, x, 0..4) } else { products };
    for slot in 0..SLOTS {
        for (vector, piece) in pieces.iter().enumerate() {
            let mut product = products[slot][vector];
            if has_halves {
                product = early[slot][vector].mul_add(piece.scales[0], product);
            } else if Blocks::<FORMAT>::HAS_OFFSET {
                product = simd.splat(x[slot].total).mul_add(piece.offset, product);
            }
            totals[slot][vector] = product.mul_add(simd.splat(x[slot].scale), totals[slot][vector]);
        }
    }
}

/// The exact products of these words' codes, less their zero, with those of x.
#[inline(always)]
fn dots<S: Simd, const FORMAT: usize, const VECTORS: usize, const SLOTS: usize>(
    simd: S,
    pieces: &[Piece<S>; VECTORS],
    x: [&Quantized; SLOTS],
    words: Range<usize>,
) -> [[S::Vector; VECTORS]; SLOTS] {
    use WeightFormat::*;
    let mut sums = [[simd.splat_word(0); VECTORS]; SLOTS];
    if const { zero_code::<S>(Blocks::<FORMAT>::FORMAT) != 0 } {
        for slot in 0..SLOTS {
            sums[slot] = [simd.splat_word(x[slot].corrections[words.start / 4] as u32); VECTORS];
        }
    }
    let at_once = S::DOT_WORDS.min(words.len());
    for turn in 0..words.len() / at_once {
        let first = words.start + turn * at_once;
        for slot in 0..SLOTS {
            let x = &x[slot].codes[first..][..at_once];
            for (sum, piece) in sums[slot].iter_mut().zip(pieces) {
                let codes = &piece.codes[first..][..at_once];
                *sum = match Blocks::<FORMAT>::FORMAT {
                    Q8_0 => simd.dot_signed(*sum, codes, x),
                    Q4_0 | Q4_1 | Q4K => simd.dot_small::<15>(*sum, codes, x),
                    Q6K => simd.dot_small::<63>(*sum, codes, x),
                    _ => simd.dot_small::<31>(*sum, codes, x),
                };
            }
        }
    }
    let mut dots = [[simd.splat(0.0); VECTORS]; SLOTS];
    for (dot, &sum) in dots.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
        *dot = simd.convert(sum);
    }
    dots
}
