//! The one order of selection, as integers. `order.cuh` is its twin.
//!
//! The larger value comes first, and among equals the lower index. -0 equals +0, and NaN of either
//! sign ranks below -inf.

const SIGN: u32 = 1 << 31;

/// Just below the key of -inf.
pub(crate) const NAN_KEY: u32 = !f32::NEG_INFINITY.to_bits() - 1;

/// An integer that orders as `value` does.
#[inline(always)]
pub(crate) fn key_of(value: f32) -> u32 {
    // Adding zero turns -0 into +0.
    let bits = (value + 0.0).to_bits();
    match value.is_nan() {
        true => NAN_KEY,
        false => bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | SIGN),
    }
}

/// A value and its index. The greater entry comes first in the order, and no two of a row are equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Entry(u64);

impl Entry {
    /// Below every real entry.
    pub(crate) const ABSENT: Self = Self(0);

    #[inline(always)]
    pub(crate) fn new(value: f32, index: u32) -> Self {
        Self(u64::from(key_of(value)) << 32 | u64::from(!index))
    }

    #[inline(always)]
    pub(crate) fn value(self) -> f32 {
        let key = (self.0 >> 32) as u32;
        f32::from_bits(if key & SIGN == 0 { !key } else { key ^ SIGN })
    }

    #[inline(always)]
    pub(crate) fn index(self) -> u32 {
        !(self.0 as u32)
    }
}

// SAFETY: an entry is a transparent `u64`, and any bits make one.
unsafe impl bytemuck::Zeroable for Entry {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Entry {}

/// Moves the `k` first of `entries` to the front and returns them. Only the last is in its place.
pub(crate) fn keep_best(entries: &mut [Entry], k: usize) -> &mut [Entry] {
    entries.select_nth_unstable_by(k - 1, |a, b| b.cmp(a));
    &mut entries[..k]
}

/// Moves the `k` first of `entries` to the front, in the sequence that they had, and returns the
/// least of them. `spare` is at least as long.
pub(crate) fn keep_best_in_order(entries: &mut [Entry], k: usize, spare: &mut [Entry]) -> Entry {
    let spare = &mut spare[..entries.len()];
    spare.copy_from_slice(entries);
    let (least, mut kept) = (keep_best(spare, k)[k - 1], 0);
    for at in 0..entries.len() {
        // No branch, since it could not be predicted.
        let entry = entries[at];
        entries[kept] = entry;
        kept += usize::from(entry >= least);
    }
    least
}

/// The `k` first of at least that many values, in no particular order, at the start of a room of
/// more than `k` entries. No vectors are used.
pub(crate) fn select_plainly(
    values: impl Iterator<Item = f32>,
    first_index: usize,
    k: usize,
    room: &mut [Entry],
) -> &mut [Entry] {
    let (mut count, mut floor) = (0, Entry::ABSENT);
    for (value, index) in values.zip(first_index..) {
        let entry = Entry::new(value, index as u32);
        if entry > floor {
            room[count] = entry;
            count += 1;
            if count == room.len() {
                floor = keep_best(room, k)[k - 1];
                count = k;
            }
        }
    }
    keep_best(&mut room[..count], k)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_values_keep_the_order() {
        let tiny = f32::from_bits(1);
        let rising =
            [f32::NAN, -f32::INFINITY, f32::MIN, -tiny, 0.0, tiny, f32::MAX, f32::INFINITY];
        assert!(rising.is_sorted_by(|&a, &b| Entry::new(a, 0) < Entry::new(b, 1)));
        assert!(Entry::new(-0.0, 0) > Entry::new(0.0, 1));
        assert!(Entry::new(-f32::NAN, 0) > Entry::new(f32::NAN, 1));
        assert!(Entry::new(f32::NAN, u32::MAX) > Entry::ABSENT);
    }

    #[test]
    fn an_entry_gives_back_its_value_and_index() {
        for bits in (0..=u32::MAX).step_by(65_521) {
            let value = f32::from_bits(bits);
            let entry = Entry::new(value, bits);
            assert!(entry.value() == value || entry.value().is_nan() && value.is_nan());
            assert_eq!(entry.index(), bits);
        }
    }
}
