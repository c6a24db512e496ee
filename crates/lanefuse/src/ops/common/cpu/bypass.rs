//! Writes that go past the caches. An ordinary store first reads its line from memory, which for an
//! output that no cache will keep is a third or a half of the traffic.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::backend::cpu::CACHE_LINE;

/// The bytes of an output and its inputs together from which the output is taken to be evicted unread.
const FROM_BYTES: usize = 64 << 20;
/// Short, so that reads and writes stay in flight together.
const STRETCH_BYTES: usize = 2 * CACHE_LINE;

#[repr(align(64))]
struct Stretch(MaybeUninit<[u8; STRETCH_BYTES]>);

/// Whether it pays for an op that moves so many bytes, into rows of `row_bytes`.
pub(crate) fn pays(moved_bytes: usize, row_bytes: usize) -> bool {
    cfg!(target_arch = "x86_64") && moved_bytes >= FROM_BYTES && row_bytes >= 8 * STRETCH_BYTES
}

/// One task's writes. When it is dropped, they are visible as ordinary ones are.
pub(crate) struct Writer {
    bypasses: bool,
}

impl Writer {
    #[inline(always)]
    pub(crate) fn new(bypasses: bool) -> Self {
        Self { bypasses }
    }

    /// Fills these columns of a row. `fill(columns, to)` must write their elements from `to` on.
    ///
    /// # Safety
    ///
    /// The columns must be valid for writing, and nothing else may touch them while the writer lives.
    #[inline(always)]
    pub(crate) unsafe fn write<T>(
        &self,
        row: *mut T,
        Range { mut start, end }: Range<usize>,
        mut fill: impl FnMut(Range<usize>, *mut T),
    ) {
        let (mut stretch, len) = (Stretch(MaybeUninit::uninit()), STRETCH_BYTES / size_of::<T>());
        let stretch = stretch.0.as_mut_ptr().cast::<T>();
        while start < end {
            let to = row.wrapping_add(start);
            let unaligned = to.addr().wrapping_neg() % CACHE_LINE;
            let (count, goes_past) = match end - start {
                left if !self.bypasses || left < len => (left, false),
                _ if unaligned > 0 => (unaligned.div_ceil(size_of::<T>()), false),
                _ => (len, true),
            };
            fill(start..start + count, if goes_past { stretch } else { to });
            if goes_past {
                // SAFETY: the stretch was just filled, and the caller vouches for its aligned place.
                unsafe { copy_past_caches(stretch.cast(), to.cast()) };
            }
            start += count;
        }
    }
}

impl Drop for Writer {
    #[inline(always)]
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        if self.bypasses {
            // SAFETY: every x86-64 processor has the instruction.
            unsafe { std::arch::x86_64::_mm_sfence() }
        }
    }
}

/// Both must be whole, aligned stretches.
#[inline(always)]
unsafe fn copy_past_caches(from: *const u8, to: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..STRETCH_BYTES).step_by(16) {
        use std::arch::x86_64::{__m128i, _mm_stream_si128};
        // SAFETY: the caller vouches for the memory, and the writer fences.
        unsafe { _mm_stream_si128(to.add(at).cast(), from.add(at).cast::<__m128i>().read()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller vouches for the memory.
    unsafe {
        to.copy_from_nonoverlapping(from, STRETCH_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_column_is_written_once_at_any_alignment() {
        for (start, len) in
            (0..40).flat_map(|start| [0, 1, 63, 64, 65, 96, 1000].map(|len| (start, len)))
        {
            let (mut row, mut written) = ([u16::MAX; 1100], 0);
            let fill = |columns: Range<usize>, to: *mut u16| {
                written += columns.len();
                // SAFETY: the writer gives room for these columns.
                columns.enumerate().for_each(|(at, it)| unsafe { to.add(at).write(it as u16) });
            };
            // SAFETY: the row has these columns.
            unsafe { Writer::new(true).write(row.as_mut_ptr(), start..start + len, fill) };
            let own = |at| if (start..start + len).contains(&at) { at as u16 } else { u16::MAX };
            assert_eq!((row, written), (std::array::from_fn(own), len));
        }
    }
}
