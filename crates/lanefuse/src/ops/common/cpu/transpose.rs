//! Turns rows of floats into a vector for each column, as the right side of a product wants them.

use std::ops::Range;

use crate::backend::cpu::CACHE_LINE;
use crate::layout::DType;
use crate::simd::{Float, LaneRows, MAX_LANES, Simd, Words};

/// A whole number of the columns that [`transpose`] writes at once, for any type.
pub(crate) const COLUMNS_AT_ONCE: usize = CACHE_LINE / 2;

/// A cache line of each lane's row. Rows that are a power of two apart share a cache set, and would
/// evict each other if they were read in place, a few words at a time.
#[repr(align(64))]
struct Lines([[u8; CACHE_LINE]; MAX_LANES]);

/// Widens these columns of each lane's row, and writes them `step` elements apart.
///
/// # Safety
///
/// The rows must be of `T` and have these columns. `to` must have room for as many vectors, rounded up
/// to [`COLUMNS_AT_ONCE`].
#[inline(always)]
pub(crate) unsafe fn transpose<S: Simd, T: Float>(
    simd: S,
    rows: &LaneRows,
    columns: Range<usize>,
    mut to: *mut f32,
    step: usize,
) {
    let (mut lines, line_len) = (Lines([[0; CACHE_LINE]; MAX_LANES]), CACHE_LINE / size_of::<T>());
    for first in columns.clone().step_by(line_len) {
        let left = (columns.end - first) * size_of::<T>();
        // SAFETY: the caller vouches for the columns and the room, and a line has four fours of words.
        unsafe {
            let from = |lane: usize| rows[lane].add(first * size_of::<T>());
            let own = lines.0[..S::LANES].iter_mut().enumerate();
            match left >= CACHE_LINE {
                true => own.for_each(|(lane, line)| *line = from(lane).cast::<[u8; _]>().read()),
                false => own.for_each(|(lane, line)| from(lane).copy_to(line.as_mut_ptr(), left)),
            }
            let starts = std::array::from_fn(|lane| lines.0[lane].as_ptr());
            for offset in (0..CACHE_LINE).step_by(16) {
                for word in simd.load_transposed(&starts, offset) {
                    for column in widen::<S, T>(simd, word).into_iter().take(4 / size_of::<T>()) {
                        simd.store(to, column);
                        to = to.wrapping_add(step);
                    }
                }
            }
        }
    }
}

/// The one or two floats in each word.
#[inline(always)]
fn widen<S: Simd, T: Float>(simd: S, word: S::Words) -> [S::Vector; 2] {
    match T::DTYPE {
        DType::BF16 => [simd.reinterpret(word.left(16)), simd.reinterpret(word.and(0xffff << 16))],
        DType::F16 => [simd.widen_f16(word), simd.widen_f16(word.right(16))],
        _ => [simd.reinterpret(word); 2],
    }
}
