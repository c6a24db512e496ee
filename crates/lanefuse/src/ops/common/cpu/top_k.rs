//! Exact selection of the k first entries of a row that is streamed once.
//!
//! As tiles go by, only the maximum of each of their lanes is noted. The k-th largest of those is a
//! lower bound on the row's k-th largest value, so after each window of tiles only the few that reach
//! the bound are read again, from the cache. For a large k that bound is weak, so [`select`] starts
//! from a guess that a sample gives.

use super::tile;
use crate::backend::cpu::CACHE_LINE;
use crate::ops::common::order::{Entry, keep_best, keep_best_in_order};
use crate::simd::{Float, Simd, Vector};

/// The maxima of one window. It spans 32,768 columns, which any second-level cache holds.
const WINDOW_MAXIMA: usize = 2048;

/// The columns whose comparisons make one mask.
const SPAN: usize = u64::BITS as usize;

/// The entries that hold a window's maxima twice over, as they are and folded.
const MAXIMA_ROOM: usize = 2 * WINDOW_MAXIMA * size_of::<f32>() / size_of::<Entry>();

/// From this k on, a guess saves more than its sample costs.
const GUESSED_FROM_K: usize = 128;
/// How many samples lie above a guess, which then errs by an eighth or so.
const GUESS_RANK: usize = 64;

/// The entries of working memory that a selection needs. Whole cache lines, so that threads share
/// none.
pub(crate) const fn room_for(k: usize) -> usize {
    (2 * candidate_room(k) + MAXIMA_ROOM).next_multiple_of(CACHE_LINE / size_of::<Entry>())
}

const fn candidate_room(k: usize) -> usize {
    2 * k + SPAN
}

/// The `k` first entries by ascending index, at the start of the room. The arguments are those of
/// [`TopK::new`].
#[inline(always)]
pub(crate) fn select<'a, S: Simd, T: Float>(
    simd: S,
    values: &[T],
    first_index: usize,
    k: usize,
    room: &'a mut [Entry],
) -> &'a mut [Entry] {
    let mut least = guess(values, k, room);
    loop {
        let mut top = TopK::new(simd, values, first_index, k, room);
        top.candidates.least = least;
        for tile in values.chunks(tile::len::<S>()) {
            tile::prefetch_ahead(tile);
            top.see(tile::maxima(simd, tile));
        }
        top.close_window();
        if top.candidates.count >= k || least == f32::NEG_INFINITY {
            top.finish();
            return &mut room[..k];
        }
        least = f32::NEG_INFINITY;
    }
}

/// A value that probably one and a half times `k` others reach, or -inf.
fn guess<T: Float>(values: &[T], k: usize, room: &mut [Entry]) -> f32 {
    // An odd step does not fall in with a power of two in the row's structure.
    let step = (3 * k / (2 * GUESS_RANK)) | 1;
    let count = values.len() / step;
    if k < GUESSED_FROM_K || !(2 * GUESS_RANK..=room.len()).contains(&count) {
        return f32::NEG_INFINITY;
    }
    for (sample, run) in room.iter_mut().zip(values.chunks_exact(step)) {
        *sample = Entry::new(run[0].into(), 0);
    }
    keep_best(&mut room[..count], GUESS_RANK)[GUESS_RANK - 1].value().max(f32::NEG_INFINITY)
}

/// A selection under way. It must be shown the maxima of every tile, in order.
pub(crate) struct TopK<'a, S, T> {
    simd: S,
    values: &'a [T],
    /// The index of `values[0]`.
    first_index: usize,
    /// Where in `values` the current window starts.
    window_start: usize,
    maxima: &'a mut [f32],
    noted: usize,
    folded: &'a mut [f32],
    candidates: Candidates<'a>,
}

impl<'a, S: Simd, T: Float> TopK<'a, S, T> {
    /// There must be at least `k` values, and [`room_for`] that `k`.
    #[inline(always)]
    pub(crate) fn new(
        simd: S,
        values: &'a [T],
        first_index: usize,
        k: usize,
        room: &'a mut [Entry],
    ) -> Self {
        let (entries, rest) = room.split_at_mut(candidate_room(k));
        let (spare, maxima) = rest.split_at_mut(candidate_room(k));
        let (maxima, folded) = bytemuck::cast_slice_mut(maxima).split_at_mut(WINDOW_MAXIMA);
        let candidates = Candidates { entries, spare, count: 0, k, least: f32::NEG_INFINITY };
        Self { simd, values, first_index, window_start: 0, maxima, noted: 0, folded, candidates }
    }

    /// Takes the [`tile::maxima`] of the next tile.
    #[inline(always)]
    pub(crate) fn see(&mut self, maxima: S::Vector) {
        self.simd.write(&mut self.maxima[self.noted..], maxima);
        self.noted += S::LANES;
        if self.noted == WINDOW_MAXIMA {
            self.close_window();
        }
    }

    /// The k first entries by ascending index, which are at the start of the room.
    #[inline(always)]
    pub(crate) fn finish(mut self) -> &'a mut [Entry] {
        self.close_window();
        let mut candidates = self.candidates;
        // If too few were admitted then every number was, and the first NaNs make up the rest.
        let missing = candidates.k.saturating_sub(candidates.count);
        let values = self.values.iter().map(|&value| value.into()).zip(self.first_index..);
        for (nan, index) in values.filter(|(value, _)| f32::is_nan(*value)).take(missing) {
            candidates.push(nan, index);
        }
        if missing > 0 {
            candidates.entries[..candidates.k].sort_unstable_by_key(|entry| entry.index());
        }
        candidates.prune();
        &mut candidates.entries[..candidates.k]
    }

    #[inline(always)]
    fn close_window(&mut self) {
        self.raise_bound();
        let tiles = self.values[self.window_start..].chunks(tile::len::<S>());
        for (at, tile) in (0..self.noted / S::LANES).zip(tiles) {
            let maxima = self.simd.read(&self.maxima[at * S::LANES..]);
            if maxima.at_least(self.simd.splat(self.candidates.least)) != 0 {
                self.sift(tile, self.first_index + self.window_start);
            }
            self.window_start += tile.len();
        }
        self.noted = 0;
    }

    /// Folds the maxima down to a few times k, where their k-th largest is quick to find and still
    /// close. Each is a different column's value, or -inf, which bounds nothing.
    #[inline(always)]
    fn raise_bound(&mut self) {
        let (simd, k) = (self.simd, self.candidates.k);
        if self.noted < k {
            return;
        }
        let width = (3 * k).next_multiple_of(S::LANES).min(self.noted);
        let (first, rest) = self.maxima[..self.noted].split_at(width);
        let folded = &mut self.folded[..width];
        folded.copy_from_slice(first);
        for layer in rest.chunks(width) {
            for (into, from) in folded.chunks_exact_mut(S::LANES).zip(layer.chunks_exact(S::LANES))
            {
                simd.write(into, simd.read(from).max(simd.read(into)));
            }
        }
        let bound = *folded.select_nth_unstable_by(width - k, f32::total_cmp).1;
        self.candidates.least = self.candidates.least.max(bound);
    }

    /// Admits the values of a tile that may be among the k first.
    #[inline(always)]
    fn sift(&mut self, tile: &[T], first_index: usize) {
        for (at, span) in tile.chunks(SPAN).enumerate() {
            let mut admitted = match span.get(..SPAN) {
                Some(whole) => self.admitted(whole),
                None => self.admitted(span),
            };
            while admitted != 0 {
                let column = admitted.trailing_zeros() as usize;
                self.candidates.push(span[column].into(), first_index + at * SPAN + column);
                admitted &= admitted - 1;
            }
            if self.candidates.count >= 2 * self.candidates.k {
                self.candidates.prune();
            }
        }
    }

    #[inline(always)]
    fn admitted(&self, span: &[T]) -> u64 {
        let (least, mut mask) = (self.simd.splat(self.candidates.least), 0);
        self.simd.for_each(
            span,
            T::NAN,
            #[inline(always)]
            |column, values| mask |= u64::from(values.at_least(least)) << column,
        );
        mask
    }
}

/// Every number so far that may be among the k first.
struct Candidates<'a> {
    /// By ascending index.
    entries: &'a mut [Entry],
    spare: &'a mut [Entry],
    count: usize,
    k: usize,
    /// No later value below this can be among them. It is never NaN.
    least: f32,
}

impl Candidates<'_> {
    #[inline(always)]
    fn push(&mut self, value: f32, index: usize) {
        self.entries[self.count] = Entry::new(value, index as u32);
        self.count += 1;
    }

    fn prune(&mut self) {
        let last = keep_best_in_order(&mut self.entries[..self.count], self.k, self.spare);
        self.count = self.k;
        // A later value that only equals the last loses the tie, so ties cannot fill the buffer.
        self.least = self.least.max(last.value().next_up());
    }
}
