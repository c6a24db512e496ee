//! Ranks the experts of several tokens at once, with a token in each lane and no branch.
//!
//! A key becomes an integer whose lowest bits give way to its column, so that keeping the best is
//! only maxima and minima. Where those bits could have mattered, the token is left to the caller.

use crate::simd::{LaneRows, MAX_LANES, Simd, Words};

/// Rows with more keys than this for each lane are ranked sooner alone.
pub(super) const MAX_LEN_PER_LANE: usize = 16;
pub(super) const MAX_K: usize = 8;
/// The one after the k-th shows a near tie.
const PLACES: usize = MAX_K + 1;
/// What must follow a row's keys, up to a multiple of [`MAX_K`]. It ranks below everything.
pub(super) const PADDING: f32 = f32::from_bits(u32::MAX);

/// Leaves the greater of each pair at its first place. As a loop, it would keep the keys in memory.
macro_rules! exchange {
    ($keys:ident: $($first:literal $second:literal),*) => {$(
        ($keys[$first], $keys[$second]) =
            ($keys[$first].max_signed($keys[$second]), $keys[$first].min_signed($keys[$second]));
    )*};
}

pub(super) struct Leaders {
    /// For each place, each token's integer, as the bits of a float.
    places: [[f32; MAX_LANES]; PLACES],
    /// The bits that hold a column. An earlier column has the larger number there.
    column_bits: u32,
}

impl Leaders {
    /// # Safety
    ///
    /// Each lane's row must have `len` keys and their padding.
    #[inline(always)]
    pub(super) unsafe fn of<S: Simd>(simd: S, rows: &LaneRows, len: usize) -> Self {
        let column_bits = len.next_power_of_two().max(MAX_K) as u32 - 1;
        let lowest = simd.splat_word(i32::MIN.cast_unsigned());
        let (mut best, mut next) = ([lowest; MAX_K], lowest);
        for first in (0..len).step_by(MAX_K) {
            let (early, late) = (first * size_of::<f32>(), (first + 4) * size_of::<f32>());
            // SAFETY: the caller vouches for the rows.
            let ([a, b, c, d], [e, f, g, h]) =
                unsafe { (simd.load_transposed(rows, early), simd.load_transposed(rows, late)) };
            let mut run = [a, b, c, d, e, f, g, h];
            for (at, bits) in run.iter_mut().enumerate() {
                // The magnitude with its sign, under which -0 is +0.
                let sign = bits.right_signed(31);
                let ordered = bits.and(i32::MAX.cast_unsigned()).xor(sign).minus(sign);
                let column = simd.splat_word(column_bits - (first + at) as u32);
                *bits = ordered.and(!column_bits).or(column);
            }
            // Batcher's network.
            exchange!(run: 0 1, 2 3, 4 5, 6 7, 0 2, 1 3, 4 6, 5 7, 1 2, 5 6);
            exchange!(run: 0 4, 1 5, 2 6, 3 7, 2 4, 3 5, 1 2, 3 4, 5 6);
            // Against a reversed run, the greater of each pair make up the greater half of both.
            for (at, kept) in best.iter_mut().enumerate() {
                let other = run[MAX_K - 1 - at];
                (*kept, next) = (kept.max_signed(other), next.max_signed(kept.min_signed(other)));
            }
            exchange!(best: 0 4, 1 5, 2 6, 3 7, 0 2, 1 3, 4 6, 5 7, 0 1, 2 3, 4 5, 6 7);
        }
        let mut places = [[0.0; MAX_LANES]; PLACES];
        for (place, kept) in places.iter_mut().zip(best) {
            simd.write(place, simd.reinterpret(kept));
        }
        simd.write(&mut places[MAX_K], simd.reinterpret(next));
        Self { places, column_bits }
    }

    /// Fills `order` with a token's first columns, and tells whether they are sure to be right.
    /// Keys that `are_short` came from 16 bits, and have lost nothing.
    #[inline(always)]
    pub(super) fn order(&self, lane: usize, order: &mut [u32], are_short: bool) -> bool {
        const INFINITY: i32 = f32::INFINITY.to_bits().cast_signed();
        let entry = |place: usize| self.places[place][lane].to_bits();
        let key = |place| (entry(place) & !self.column_bits).cast_signed();
        let mut are_apart = true;
        for (place, column) in order.iter_mut().enumerate() {
            *column = !entry(place) & self.column_bits;
            are_apart &= key(place) != key(place + 1);
        }
        // NaN lies beyond either infinity.
        (are_apart || are_short) && key(0) < INFINITY && key(order.len() - 1) > -INFINITY
    }
}
