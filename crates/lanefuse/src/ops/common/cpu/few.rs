//! Puts the few first of a short row in order, with hardly a branch that depends on the values.
//!
//! The row is folded to a few maxima, whose k-th largest rules out most of it. What is left is ranked
//! by counting.

use crate::ops::common::order::{Entry, select_plainly};
use crate::simd::{MAX_LANES, Simd, Vector};

/// Fills `order` with the columns of the first values, best first. `room` is twice as long.
pub(crate) fn rank_plainly(values: &[f32], order: &mut [u32], room: &mut [Entry]) {
    let best = select_plainly(values.iter().copied(), 0, order.len(), room);
    best.sort_unstable_by(|a, b| b.cmp(a));
    order.iter_mut().zip(best).for_each(|(column, entry)| *column = entry.index());
}

/// The same for the first `len` of `values`, which has room for a vector after them.
#[inline(always)]
pub(crate) fn rank<S: Simd>(
    simd: S,
    values: &mut [f32],
    len: usize,
    order: &mut [u32],
    room: &mut [Entry],
) {
    simd.write(&mut values[len..], simd.splat(f32::NAN));
    let padded = &values[..len.next_multiple_of(S::LANES)];
    let is_ranked = match order.len() {
        ..=8 => rank_among::<S, 16, 32>(simd, padded, order),
        9..=16 => rank_among::<S, 32, 64>(simd, padded, order),
        17..=32 => rank_among::<S, 64, 96>(simd, padded, order),
        _ => false,
    };
    if !is_ranked {
        rank_plainly(&values[..len], order, room);
    }
}

/// Gives up if ties leave too many candidates, or NaNs too few.
#[inline(always)]
fn rank_among<S: Simd, const MAXIMA: usize, const CANDIDATES: usize>(
    simd: S,
    values: &[f32],
    order: &mut [u32],
) -> bool {
    let least = match values.len() > MAXIMA {
        true => bound::<S, MAXIMA>(simd, values, order.len()),
        false => f32::NEG_INFINITY,
    };
    let (mut candidates, mut columns) = ([f32::NAN; CANDIDATES], [0; CANDIDATES]);
    let mut count = 0;
    for (span, first) in values.chunks(u64::BITS as usize).zip((0..).step_by(u64::BITS as usize)) {
        let mut admitted = 0;
        for (at, lanes) in span.chunks_exact(S::LANES).enumerate() {
            admitted |= u64::from(simd.read(lanes).at_least(simd.splat(least))) << (at * S::LANES);
        }
        while admitted != 0 {
            if count == CANDIDATES {
                return false;
            }
            let at = admitted.trailing_zeros();
            (candidates[count], columns[count]) = (span[at as usize], first + at);
            (count, admitted) = (count + 1, admitted & (admitted - 1));
        }
    }

    let mut reached = [0.0; CANDIDATES];
    for start in (0..count).step_by(MAX_LANES) {
        count_reaching(simd, &candidates[..count], &candidates[start..], &mut reached[start..]);
    }
    // Equal values are reached equally often, and take the places up to there from the last.
    let (mut taken, mut sorted) = ([0u8; CANDIDATES], [0; CANDIDATES]);
    for at in (0..count).rev() {
        // SAFETY: it is a count, and so a small whole number.
        let last = (unsafe { reached[at].to_int_unchecked::<i32>() } - 1) as usize;
        sorted[last - usize::from(taken[last])] = columns[at];
        taken[last] += 1;
    }
    order.copy_from_slice(&sorted[..order.len()]);
    count >= order.len()
}

/// A value that `k` of `values` reach, or -inf.
#[inline(always)]
fn bound<S: Simd, const MAXIMA: usize>(simd: S, values: &[f32], k: usize) -> f32 {
    let nothing = simd.splat(f32::NEG_INFINITY);
    let mut maxima = [0.0; MAXIMA];
    for start in (0..MAXIMA).step_by(S::LANES) {
        let mut largest = nothing;
        for layer in values[start..].chunks(MAXIMA) {
            largest = simd.read(layer).max(largest);
        }
        simd.write(&mut maxima[start..], largest);
    }
    let mut reached = [0.0; MAXIMA];
    for start in (0..MAXIMA).step_by(MAX_LANES) {
        count_reaching(simd, &maxima, &maxima[start..], &mut reached[start..]);
    }
    let mut bound = nothing;
    for start in (0..MAXIMA).step_by(S::LANES) {
        let penalty = simd.splat(k as f32 - 1.0).if_at_least(simd.read(&reached[start..]), nothing);
        bound = (simd.read(&maxima[start..]) + penalty).max(bound);
    }
    bound.reduce_max()
}

/// For the first [`MAX_LANES`] of `own`, how many of `all` are at least as large.
#[inline(always)]
fn count_reaching<S: Simd>(simd: S, all: &[f32], own: &[f32], reached: &mut [f32]) {
    const MOST_VECTORS: usize = 4;
    let (own, mut counts) = (&own[..MAX_LANES], [simd.splat(0.0); MOST_VECTORS]);
    for &other in all {
        for (count, own) in counts.iter_mut().zip(own.chunks_exact(S::LANES)) {
            *count = *count + simd.splat(other).if_at_least(simd.read(own), simd.splat(1.0));
        }
    }
    for (count, reached) in counts.into_iter().zip(reached[..MAX_LANES].chunks_exact_mut(S::LANES))
    {
        simd.write(reached, count);
    }
}
