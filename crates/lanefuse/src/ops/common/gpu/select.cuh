// A block picks the k best of any number of entries, by radix selection. Digits are cut from the
// range that the contenders really span, so one pass usually leaves few enough to rank by counting.
//
// `for_each(visit)` shows `visit` the calling thread's share of the entries, and is called again
// for each pass. Every thread of the block must call these functions together.
#pragma once

#include "order.cuh"
#include "scan.cuh"

namespace lf {

// The words from `low` to `low + span`: there are `available` of them, of which to take `wanted`.
struct Contenders {
    u32 low;
    u32 span;
    u32 available;
    u32 wanted;

    LF_DEVICE bool include(u32 word) const { return word - low <= span; }
};

// In shared memory.
struct Selection {
    static constexpr u32 DIGIT_BITS = 10;
    static constexpr u32 DIGITS = 1 << DIGIT_BITS;
    static constexpr u32 FEW = 64;

    // Each lane has one more, for what is not to be counted: that is cheaper than a branch.
    u32 counts[DIGITS + WAVE];
    u32 from_low_of_wave[MAX_WAVES];
    u32 from_high_of_wave[MAX_WAVES];
    BlockSum<u32> sum;
    Contenders contenders;
    Entry few[FEW];
    Entry floor;
    u32 few_count;
    u32 gathered;
};

// Cuts the range to the least and the greatest word in it, and clears the counts.
template <u32 THREADS, class ForEach>
LF_DEVICE Contenders tighten(Selection& shared, ForEach for_each_word, Contenders range) {
    // The words' distances from each end. Those outside wrap around, and so are never the nearest.
    u32 from_low = ~0u, from_high = ~0u;
    for_each_word([&](u32 word) {
        const u32 offset = word - range.low;
        from_low = smaller(from_low, offset);
        from_high = smaller(from_high, range.span - offset);
    });
    from_low = wave_min(from_low);
    from_high = wave_min(from_high);
    if (lane_index() == 0) {
        shared.from_low_of_wave[wave_index()] = from_low;
        shared.from_high_of_wave[wave_index()] = from_high;
    }
    LF_UNROLL
    for (u32 at = 0; at < Selection::DIGITS; at += THREADS) shared.counts[at + thread_index()] = 0;
    block_sync();
    const u32 wave = lane_index() % (THREADS / WAVE);
    from_low = wave_min(shared.from_low_of_wave[wave]);
    range.low += from_low;
    range.span -= from_low + wave_min(shared.from_high_of_wave[wave]);
    return range;
}

// The contenders with the digit at which those that are wanted run out.
template <u32 THREADS, class ForEach>
LF_DEVICE Contenders decide_digit(Selection& shared, ForEach for_each_word, Contenders range) {
    const u32 shift = bit_length(range.span >> Selection::DIGIT_BITS);
    for_each_word([&](u32 word) {
        const u32 digit = (word - range.low) >> shift;
        atomic_add(&shared.counts[range.include(word) ? digit : Selection::DIGITS + lane_index()],
                   1u);
    });
    block_sync();

    constexpr u32 PER_THREAD = Selection::DIGITS / THREADS;
    const u32 highest = Selection::DIGITS - 1 - thread_index() * PER_THREAD;
    u32 counts[PER_THREAD], own = 0;
    LF_UNROLL
    for (u32 step = 0; step < PER_THREAD; ++step)
        own += counts[step] = shared.counts[highest - step];
    u32 above = shared.sum.before(own);
    LF_UNROLL
    for (u32 step = 0; step < PER_THREAD; above += counts[step++]) {
        if (above >= range.wanted || above + counts[step] < range.wanted) continue;
        const u32 skipped = (highest - step) << shift;
        const u32 span = smaller(range.span - skipped, (1u << shift) - 1);
        shared.contenders = {range.low + skipped, span, counts[step], range.wanted - above};
    }
    block_sync();
    return shared.contenders;
}

// Goes on until all contenders are wanted, or they are few, or equal.
template <u32 THREADS, class ForEach>
LF_DEVICE Contenders narrow(Selection& shared, ForEach for_each_word, u32 wanted) {
    Contenders range{1, ~0u - 1, ~0u, wanted};
    do {
        range = tighten<THREADS>(shared, for_each_word, range);
        if (range.span == 0) {
            block_sync();  // All have read the waves' extremes before they are written again.
            break;
        }
        range = decide_digit<THREADS>(shared, for_each_word, range);
    } while (range.available > larger(range.wanted, Selection::FEW) && range.span > 0);
    return range;
}

// A floor that exactly k entries reach. At least k must be real, and the others
// have a key of 0.
template <u32 THREADS, class ForEach>
LF_DEVICE Entry exact_floor(Selection& shared, ForEach for_each, u32 k) {
    if (thread_index() == 0) shared.few_count = 0;
    const auto for_each_key = [&](auto visit) { for_each([&](Entry it) { visit(key_of(it)); }); };
    Contenders range = narrow<THREADS>(shared, for_each_key, k);
    Entry low = lowest_with(range.low), high = lowest_with(range.low + range.span) | ~0u;

    if (range.available > larger(range.wanted, Selection::FEW)) {
        // Many keys tie, so the entries' other halves decide.
        const auto for_each_tied = [&, tied = range.low](auto visit) {
            for_each([&](Entry it) { visit(key_of(it) == tied ? u32(it) : 0); });
        };
        range = narrow<THREADS>(shared, for_each_tied, range.wanted);
        low |= range.low;
        high = low + range.span;
    }
    if (range.available == range.wanted || low == high) return low;

    for_each([&](Entry it) {
        if (it >= low && it <= high) shared.few[atomic_add(&shared.few_count, 1u)] = it;
    });
    block_sync();
    // A team of lanes for each of them counts those that reach it.
    constexpr u32 TEAM = THREADS / Selection::FEW;
    if (wave_index() * (WAVE / TEAM) < range.available) {
        const u32 place = thread_index() / TEAM;
        const Entry own = shared.few[smaller(place, range.available - 1)];
        u32 reaching = 0;
        LF_NO_UNROLL
        for (u32 other = thread_index() % TEAM; other < range.available; other += TEAM) {
            reaching += shared.few[other] >= own;
        }
        const bool is_floor = wave_sum<TEAM>(reaching) == range.wanted;
        if (is_floor && place < range.available && thread_index() % TEAM == 0) shared.floor = own;
    }
    block_sync();
    return shared.floor;
}

// The `for_each` of the entries that `entry_at(i)` gives.
template <u32 THREADS, class EntryAt>
LF_DEVICE auto each_of(u32 count, EntryAt entry_at) {
    return [=](auto visit) {
        for (u32 at = thread_index(); at < count; at += THREADS) visit(entry_at(at));
    };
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
    const Entry floor = exact_floor<THREADS>(shared, each_of<THREADS>(count, entry_at), k);
    gather<THREADS>(shared, count, entry_at, floor,
                    [best](u32 place, u32, Entry entry) { best[place] = entry; });
}

}  // namespace lf
