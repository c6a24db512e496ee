//! Products of `f32` matrices that are in the caches already, a tile of twelve registers at a time.

use crate::simd::{MAX_LANES, Simd, Vector};

/// A tile's rows, and the vectors in each. With the two of `b` and a number of `a`, they all but
/// fill AVX2's sixteen registers.
pub(crate) const TILE_ROWS: usize = 6;
const VECTORS: usize = 2;
/// A multiple of a tile's columns at every level.
pub(crate) const MAX_TILE_COLUMNS: usize = VECTORS * MAX_LANES;

pub(crate) const fn tile_columns<S: Simd>() -> usize {
    VECTORS * S::LANES
}

/// A matrix of any layout.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    start: *mut f32,
    /// The elements from one row to the next, and from one column to the next.
    steps: [usize; 2],
}

impl Block {
    #[inline(always)]
    pub(crate) fn new(start: *mut f32, row_step: usize) -> Self {
        Self { start, steps: [row_step, 1] }
    }

    #[inline(always)]
    pub(crate) fn transposed(self) -> Self {
        Self { steps: [self.steps[1], self.steps[0]], ..self }
    }

    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.steps[0] + column * self.steps[1])
    }

    /// What is left from this element on.
    #[inline(always)]
    pub(crate) fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }
}

/// Writes `a · b` to a tile of `sums`, or adds it to what is there.
///
/// # Safety
///
/// The blocks must be valid for a whole tile and `depth`. The rows of `sums` and `b` are contiguous.
#[inline(always)]
pub(crate) unsafe fn multiply_tile<S: Simd>(
    simd: S,
    [sums, a, b]: [Block; 3],
    depth: usize,
    adds: bool,
) {
    // SAFETY: the caller's promises are passed on.
    unsafe {
        let a = |row, k| a.at(row, k).read();
        multiply_rows::<S, TILE_ROWS>(simd, Plain, sums, a, b, depth, adds)
    }
}

/// How a lane of each factor adds to a lane of sums.
pub(crate) trait Terms<V>: Copy {
    fn add(self, left: V, right: V, sums: V) -> V;
}

/// A lane is one `f32`.
#[derive(Clone, Copy)]
pub(crate) struct Plain;

impl<V: Vector> Terms<V> for Plain {
    #[inline(always)]
    fn add(self, left: V, right: V, sums: V) -> V {
        left.mul_add(right, sums)
    }
}

/// As [`multiply_tile`], for fewer rows, other terms, or an `a` whose rows may lie anywhere.
///
/// # Safety
///
/// As for [`multiply_tile`].
#[inline(always)]
pub(crate) unsafe fn multiply_rows<S: Simd, const ROWS: usize>(
    simd: S,
    terms: impl Terms<S::Vector>,
    sums: Block,
    a: impl Fn(usize, usize) -> f32,
    b: Block,
    depth: usize,
    adds: bool,
) {
    let mut tile = [[simd.splat(0.0); VECTORS]; ROWS];
    // SAFETY: the caller vouches for the blocks.
    unsafe {
        for k in 0..depth {
            let right = [simd.load(b.at(k, 0)), simd.load(b.at(k, 0).add(S::LANES))];
            for (row, own) in tile.iter_mut().enumerate() {
                let left = simd.splat(a(row, k));
                for at in 0..VECTORS {
                    own[at] = terms.add(left, right[at], own[at]);
                }
            }
        }
        for (row, own) in tile.into_iter().enumerate() {
            for (at, sum) in own.into_iter().enumerate() {
                let to = sums.at(row, 0).add(at * S::LANES);
                simd.store(to, if adds { simd.load(to) + sum } else { sum });
            }
        }
    }
}

/// The same for as many tiles as cover `rows` and `columns`.
///
/// # Safety
///
/// As for [`multiply_tile`], with each of those tiles.
#[inline(always)]
pub(crate) unsafe fn multiply<S: Simd>(
    simd: S,
    [sums, a, b]: [Block; 3],
    [rows, columns, depth]: [usize; 3],
    adds: bool,
) {
    simd.apart(
        #[inline(always)]
        || {
            for column in (0..columns).step_by(tile_columns::<S>()) {
                for row in (0..rows).step_by(TILE_ROWS) {
                    let blocks = [sums.from(row, column), a.from(row, 0), b.from(0, column)];
                    // SAFETY: the caller vouches for the tile.
                    unsafe { multiply_tile(simd, blocks, depth, adds) };
                }
            }
        },
    );
}
