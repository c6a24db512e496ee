// Lists of a row's candidates that keep the order of their columns, and may be of any length.
#pragma once

#include "packs.cuh"
#include "top_sampled.cuh"

namespace lf::topk_per_row {

using namespace top_sampled;

// The floor that every real entry reaches.
constexpr Entry NO_FLOOR = ABSENT + 1;

// Adds the threads' entries that reach the floor to the `count` that a list has, in the threads'
// order and as far as there is room. It returns the new count, after a barrier.
template <u32 COUNT>
LF_DEVICE u32 append(BlockSum<u32>& sum, const Entry (&entries)[COUNT], Entry floor, Entry* list,
                     u32 count, u32 room) {
    u32 own = 0;
    LF_UNROLL
    for (const Entry it : entries) own += it >= floor;
    u32 place = count + sum.before(own);
    count += sum.of_first_waves(THREADS / WAVE);
    LF_UNROLL
    for (const Entry it : entries) {
        if (it >= floor && count <= room) list[place++] = it;
    }
    block_sync();
    return count;
}

// Lists the entries that reach the floor in the order of their columns, and counts them.
template <class T>
LF_DEVICE u32 list_in_order(BlockSum<u32>& sum, const Window<T>& window, Entry floor, Entry* list,
                            u32 room) {
    constexpr u32 WIDTH = PER_VECTOR<T>;
    const T* start = window.row + window.begin;
    const u32 lead = reinterpret_cast<u64>(start) / sizeof(T) % WIDTH;
    const auto extent_at = [&](u32 first) {
        return extent_of(first + thread_index(), WIDTH, lead, window.len());
    };
    auto next = Pack<T, WIDTH>::load(start, extent_at(0));
    u32 count = 0;
    LF_NO_UNROLL
    for (u32 first = 0; first * WIDTH < lead + window.len(); first += THREADS) {
        const Extent extent = extent_at(first);
        Entry entries[WIDTH];
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at)
            entries[at] =
                extent.has(at) ? entry(next[at], window.begin + extent.start + at) : ABSENT;
        next = Pack<T, WIDTH>::load(start, extent_at(first + THREADS));
        count = append(sum, entries, floor, list, count, room);
    }
    return count;
}

// Lists from k candidates up to the room. If the sample misleads, it lists just the k.
template <class T>
LF_DEVICE u32 list_many(Selection& selection, const Window<T>& window, u32 k, Entry* list,
                        u32 room) {
    // About so many samples are among the k.
    constexpr u32 HITS = 128;
    Entry floor = NO_FLOOR;
    if (window.len() > room) {
        const Sample sample(window, clamp(k / HITS, Sample::SPARSITY, 1u << 20));
        floor = sample.floor(selection, aim(k, window.len(), room));
        block_sync();
    }
    for (;;) {
        const u32 count = list_in_order(selection.sum, window, floor, list, room);
        if (count >= k && count <= room) return count;
        const auto entry_at = [window](u32 offset) { return window.at(offset); };
        floor = exact_floor<THREADS>(selection, each_of<THREADS>(window.len(), entry_at), k);
        block_sync();
    }
}

// Moves the k of a list that reach the floor to `best`, which may be the list.
LF_DEVICE void keep(BlockSum<u32>& sum, const Entry* list, u32 count, Entry floor, Entry* best,
                    u32 k) {
    const auto listed = [=](u32 at) { return at < count ? list[at] : ABSENT; };
    for (u32 first = 0, kept = 0; first < count; first += 2 * THREADS) {
        const u32 at = first + 2 * thread_index();
        kept = append(sum, {listed(at), listed(at + 1)}, floor, best, kept, k);
    }
}

}  // namespace lf::topk_per_row
