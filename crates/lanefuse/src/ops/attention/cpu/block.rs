//! A block of keys and values, and a few queries of their group that pass it side by side, so that each
//! element is widened once for them all.

use crate::ops::common::cpu::columns::Columns;
use crate::ops::common::heads::Heads;
use crate::simd::{self, Float, MAX_LANES, Simd, Vector};

/// The most keys in a block.
pub(super) const KEYS: usize = 2 * MAX_LANES;
/// How many keys are scored side by side, and how many vectors of a value are summed so.
const ABREAST: usize = 4;

/// One query's running softmax.
pub(super) struct Partial<'a> {
    pub(super) peak: &'a mut f32,
    pub(super) total: &'a mut f32,
    pub(super) sums: &'a mut [f32],
}

/// Evenly spaced heads of a cache.
#[derive(Clone, Copy)]
pub(super) struct Lines<T> {
    first: *const T,
    /// In bytes.
    step: usize,
}

impl<T> Lines<T> {
    #[inline(always)]
    pub(super) fn new(cache: &Heads, sequence: usize, key: usize, kv_head: usize) -> Self {
        Self { first: cache.at(sequence, key, kv_head), step: cache.token_step() }
    }

    #[inline(always)]
    fn at(&self, key: usize) -> *const T {
        self.first.wrapping_byte_add(key * self.step)
    }
}

/// Up to [`KEYS`] keys and their values, which must be valid for its methods.
pub(super) struct Block<S, T> {
    pub(super) simd: S,
    pub(super) head_len: usize,
    pub(super) len: usize,
    pub(super) k: Lines<T>,
    pub(super) v: Lines<T>,
    /// Whether this pass asks for the next block.
    pub(super) prefetches: bool,
}

impl<S: Simd, T: Float> Block<S, T> {
    /// Takes the block into each query's running softmax. The queries must be whole heads.
    #[inline(always)]
    pub(super) unsafe fn pass<const QUERIES: usize>(
        &self,
        q: [*const T; QUERIES],
        scale: f32,
        mut partials: [Partial<'_>; QUERIES],
    ) {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            let (mut weights, mut decays) = (self.score(q), [0.0; QUERIES]);
            for query in 0..QUERIES {
                decays[query] = self.weigh(&mut weights[query], scale, &mut partials[query]);
            }
            self.gather(&weights, decays, partials.map(|it| it.sums.as_mut_ptr()));
        }
    }

    #[inline(always)]
    fn prefetch_next(&self, lines: &Lines<T>, key: usize, first: usize, len: usize) {
        if self.prefetches {
            simd::prefetch_far(
                lines.at(key + KEYS).wrapping_add(first).cast(),
                len * size_of::<T>(),
            );
        }
    }

    #[inline(always)]
    unsafe fn score<const QUERIES: usize>(&self, q: [*const T; QUERIES]) -> [[f32; KEYS]; QUERIES] {
        let Self { simd, head_len, len, ref k, .. } = *self;
        let mut scores = [[0.0; KEYS]; QUERIES];
        for first in (0..len).step_by(ABREAST) {
            let mut lines = [k.first; ABREAST];
            for (line, key) in lines.iter_mut().zip(first..) {
                *line = k.at(key.min(len - 1));
                self.prefetch_next(k, key, 0, head_len);
            }
            let mut sums = [[simd.splat(0.0); ABREAST]; QUERIES];
            Columns::for_each(
                simd,
                head_len,
                #[inline(always)]
                // SAFETY: the queries and the lines are whole heads.
                |at| unsafe {
                    let keys = [
                        at.load(lines[0]),
                        at.load(lines[1]),
                        at.load(lines[2]),
                        at.load(lines[3]),
                    ];
                    for query in 0..QUERIES {
                        let q = at.load(q[query]);
                        for key in 0..ABREAST {
                            sums[query][key] = keys[key].mul_add(q, sums[query][key]);
                        }
                    }
                },
            );
            for query in 0..QUERIES {
                scores[query][first..][..ABREAST]
                    .copy_from_slice(&Vector::reduce_sums(sums[query]));
            }
        }
        scores
    }

    /// Turns scores into weights, and returns what the earlier sums must be multiplied by.
    #[inline(always)]
    fn weigh(&self, weights: &mut [f32; KEYS], scale: f32, partial: &mut Partial<'_>) -> f32 {
        let simd = self.simd;
        weights.iter_mut().for_each(|score| *score *= scale);
        weights[self.len..].fill(f32::NEG_INFINITY);
        let (mut peaks, mut totals) = (simd.splat(*partial.peak), simd.splat(0.0));
        for scores in weights.chunks_exact(S::LANES) {
            peaks = simd.read(scores).max(peaks);
        }
        let peak = peaks.reduce_max();
        for scores in weights.chunks_exact_mut(S::LANES) {
            let [own] = simd::exp2(simd, [simd.read(scores) - simd.splat(peak)]);
            simd.write(scores, own);
            totals = totals + own;
        }
        let decay = if peak == *partial.peak { 1.0 } else { (*partial.peak - peak).exp2() };
        (*partial.peak, *partial.total) = (peak, *partial.total * decay + totals.reduce_sum());
        decay
    }

    /// Adds the weighted values to each query's `earlier` sums.
    #[inline(always)]
    unsafe fn gather<const QUERIES: usize>(
        &self,
        weights: &[[f32; KEYS]; QUERIES],
        decays: [f32; QUERIES],
        earlier: [*mut f32; QUERIES],
    ) {
        let Self { simd, head_len, len, ref v, .. } = *self;
        let (width, len) = (ABREAST * S::LANES, len.min(KEYS));
        let whole = head_len / width * width;
        // SAFETY: the columns are within each value and the sums.
        unsafe {
            for first in (0..whole).step_by(width) {
                let mut sums = [[simd.splat(0.0); ABREAST]; QUERIES];
                for key in 0..len {
                    self.prefetch_next(v, key, first, width);
                    for at in 0..ABREAST {
                        let value = simd.load(v.at(key).add(first + at * S::LANES));
                        for (sums, weights) in sums.iter_mut().zip(weights) {
                            sums[at] = value.mul_add(simd.splat(weights[key]), sums[at]);
                        }
                    }
                }
                for query in 0..QUERIES {
                    for (at, &sum) in sums[query].iter().enumerate() {
                        let to = earlier[query].add(first + at * S::LANES);
                        simd.store(to, simd.load(to).mul_add(simd.splat(decays[query]), sum));
                    }
                }
            }
            (0..len).for_each(|key| self.prefetch_next(v, key, whole, head_len - whole));
            Columns::for_each_in(
                simd,
                whole..head_len,
                #[inline(always)]
                |at| {
                    let mut sums = [simd.splat(0.0); QUERIES];
                    for key in 0..len {
                        let value = at.load(v.at(key));
                        for (sum, weights) in sums.iter_mut().zip(weights) {
                            *sum = value.mul_add(simd.splat(weights[key]), *sum);
                        }
                    }
                    for ((to, decay), sum) in earlier.into_iter().zip(decays).zip(sums) {
                        at.store(to, at.load(to).mul_add(simd.splat(decay), sum));
                    }
                },
            );
        }
    }
}
