// One pass of a stable radix sort, in two launches of the same shape. Each block has a share of the
// items. First it counts their digits; then, from all the counts, it knows where each item goes.
#pragma once

#include "scan.cuh"

namespace lf::radix {

constexpr u32 DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;
// A thread keeps the books of one digit.
constexpr u32 THREADS = DIGITS, WAVES = THREADS / WAVE;

// Calls `visit(place, is_item)` on all threads alike, for the block's share of the items in order.
template <class Visit>
LF_DEVICE void for_each_round(u32 count, Visit visit) {
    const u32 share = round_up(divide_up(count, block_count()), THREADS);
    const u32 begin = block_index() * share, end = smaller(begin + share, count);
    for (u32 first = begin; first < end; first += THREADS)
        visit(first + thread_index(), first + thread_index() < end);
}

// Fills the block's row of `counts`, which is [blocks][DIGITS].
template <class DigitAt>
LF_DEVICE void count_digits(u32 count, u32* counts, DigitAt digit_at) {
    LF_SHARED u32 own[DIGITS];
    own[thread_index()] = 0;
    block_sync();
    for_each_round(count, [&](u32 place, bool is_item) {
        if (is_item) atomic_add(&own[digit_at(place)], 1u);
    });
    block_sync();
    counts[block_index() * DIGITS + thread_index()] = own[thread_index()];
}

// Where the block's first item with this thread's digit goes.
LF_DEVICE u32 first_place(const u32* counts) {
    constexpr u32 IN_FLIGHT = 32;
    LF_SHARED BlockSum<u32> sum;
    u32 of_all = 0, of_earlier = 0;
    for (u32 first = 0; first < block_count(); first += IN_FLIGHT) {
        LF_UNROLL
        for (u32 block = first; block < first + IN_FLIGHT; ++block) {
            const u32 count = block < block_count() ? counts[block * DIGITS + thread_index()] : 0;
            of_all += count;
            of_earlier += block < block_index() ? count : 0;
        }
    }
    return sum.before(of_all) + of_earlier;
}

// The lanes with an item of this lane's digit.
LF_DEVICE LaneMask lanes_alike(u32 digit, bool is_item) {
    LaneMask alike = ballot(is_item);
    LF_UNROLL
    for (u32 bit = 0; bit < DIGIT_BITS; ++bit) {
        const LaneMask set = ballot(digit >> bit & 1);
        alike &= digit >> bit & 1 ? set : ~set;
    }
    return alike;
}

template <class Item, class DigitOf>
LF_DEVICE void scatter(u32 count, const u32* counts, const Item* from, Item* to, DigitOf digit_of) {
    // First how many items of each digit a wave has, and then where they go.
    LF_SHARED u32 of_wave[WAVES][DIGITS];
    u32 next = first_place(counts);
    for_each_round(count, [&](u32 place, bool is_item) {
        const Item item = is_item ? from[place] : Item{};
        LF_UNROLL
        for (u32 wave = 0; wave < WAVES; ++wave) of_wave[wave][thread_index()] = 0;
        block_sync();
        const u32 digit = digit_of(item);
        const LaneMask alike = lanes_alike(digit, is_item);
        const u32 rank = lanes_before(alike);
        if (is_item && rank == 0) of_wave[wave_index()][digit] = count_ones(alike);
        block_sync();
        LF_UNROLL
        for (u32 wave = 0; wave < WAVES; ++wave) {
            const u32 items = of_wave[wave][thread_index()];
            of_wave[wave][thread_index()] = next;
            next += items;
        }
        block_sync();
        if (is_item) to[of_wave[wave_index()][digit] + rank] = item;
        block_sync();
    });
}

}  // namespace lf::radix
