// A block picks the k best of any number of entries, by radix selection. `entry_at(i)` gives entry
// i, and is called again in each pass. Every thread of the block must call these functions
// together.
#pragma once

#include "order.cuh"

namespace lf {

// In shared memory.
struct Selection {
    static constexpr u32 DIGIT_BITS = 8;
    static constexpr u32 DIGITS = 1 << DIGIT_BITS;

    u32 counts[DIGITS];
    // The digit in which the k-th best lies, how many entries have it, and how many of those to
    // take.
    u32 digit;
    u32 available;
    u32 wanted;
    u32 gathered;
};

// One wave walks the counts from the highest digit down, to the one where `wanted` runs out.
LF_DEVICE void find_digit(Selection& shared, u32 wanted) {
    constexpr u32 PER_LANE = Selection::DIGITS / WAVE;
    const u32 highest = Selection::DIGITS - 1 - lane_index() * PER_LANE;
    u32 own = 0;
    LF_UNROLL
    for (u32 step = 0; step < PER_LANE; ++step) own += shared.counts[highest - step];
    u32 above = wave_prefix_sum(own) - own;
    if (above >= wanted || above + own < wanted) return;
    u32 digit = highest;
    while (above + shared.counts[digit] < wanted) above += shared.counts[digit--];
    shared.digit = digit;
    shared.available = shared.counts[digit];
    shared.wanted = wanted - above;
}

// A floor that exactly k entries reach. At least k of the `count` must be real.
template <u32 THREADS, class EntryAt>
LF_DEVICE Entry exact_floor(Selection& shared, u32 count, EntryAt entry_at, u32 k) {
    Entry floor = 0;
    u32 wanted = k;
    // Entries are distinct, so the last digit settles it if no earlier one has.
    for (u32 shift = 64 - Selection::DIGIT_BITS;; shift -= Selection::DIGIT_BITS) {
        for (u32 at = thread_index(); at < Selection::DIGITS; at += THREADS) shared.counts[at] = 0;
        block_sync();
        for (u32 at = thread_index(); at < count; at += THREADS) {
            const u64 digit = (entry_at(at) ^ floor) >> shift;
            if (digit < Selection::DIGITS) atomic_add(&shared.counts[digit], 1u);
        }
        block_sync();
        if (wave_index() == 0) find_digit(shared, wanted);
        block_sync();
        floor |= Entry(shared.digit) << shift;
        wanted = shared.wanted;
        if (shared.available == wanted) return floor;
    }
}

// Counts the entries that reach `floor`, and calls `keep(place, i, entry)` for each of them, with
// places from 0 in no fixed order. It starts and ends with a barrier.
template <u32 THREADS, class EntryAt, class Keep>
LF_DEVICE u32 gather(Selection& shared, u32 count, EntryAt entry_at, Entry floor, Keep keep) {
    if (thread_index() == 0) shared.gathered = 0;
    block_sync();
    for (u32 at = thread_index(); at < count; at += THREADS) {
        const Entry entry = entry_at(at);
        if (entry >= floor) keep(atomic_add(&shared.gathered, 1u), at, entry);
    }
    block_sync();
    return shared.gathered;
}

// Puts the k best in `best`, in no fixed order.
template <u32 THREADS, class EntryAt>
LF_DEVICE void select_best(Selection& shared, u32 count, EntryAt entry_at, u32 k, Entry* best) {
    const Entry floor = exact_floor<THREADS>(shared, count, entry_at, k);
    gather<THREADS>(shared, count, entry_at, floor,
                    [best](u32 place, u32, Entry entry) { best[place] = entry; });
}

}  // namespace lf
