// From the candidates that blocks have listed to the k best: the hand-over of several blocks' lists
// to one, and that block's selection in its registers.
#pragma once

#include "top_sampled.cuh"

namespace lf::top_sampled {

// Elements in flight for each thread: many to stream a row, fewer to be through a part quickly.
template <class T>
constexpr u32 ROW_ELEMENTS = sizeof(T) == 4 ? 32 : 16;
constexpr u32 PART_ELEMENTS = 16;
constexpr u32 ABREAST = 2;

struct Shared {
    union {
        List list;
        struct {
            Entry entries[MAX_K];
            u32 by_bucket[MAX_K];
        } chosen;
    };
    Selection selection;
    u32 chosen_count;
    // From one thread to others.
    u32 handed;
};

// Replaces the candidates with the k best of them, in no fixed order.
LF_DEVICE void choose(Shared& shared, u32 count, u32 k) {
    // With a branch for each entry, a thread would wait for one before it began the next.
    const auto for_each_turn = [count](auto take) {
        LF_UNROLL
        for (u32 turn = 0; turn < CAPACITY / THREADS; ++turn) {
            if (turn % ABREAST == 0 && turn * THREADS >= count) break;
            take(turn);
        }
    };
    Entry entries[CAPACITY / THREADS];
    for_each_turn([&](u32 turn) {
        const u32 at = turn * THREADS + thread_index(), if_listed = -u32(at < count);
        const Candidate candidate = shared.list.candidates[at];
        entries[turn] = lowest_with(key_of(candidate.value) & if_listed) | ~candidate.column;
    });
    const auto for_each = [&](auto visit) {
        for_each_turn([&](u32 turn) { visit(entries[turn]); });
    };
    if (thread_index() == 0) shared.chosen_count = 0;
    const Entry floor = exact_floor<THREADS>(shared.selection, for_each, k);

    u32 own = 0;
    for_each([&](Entry it) { own += it >= floor; });
    u32 place = take_places(shared.chosen_count, own);
    for_each([&](Entry it) {
        if (it >= floor) shared.chosen.entries[place++] = it;
    });
    LF_UNROLL
    for (u32 at = 0; at < Selection::DIGITS; at += THREADS)
        shared.selection.counts[at + thread_index()] = 0;
    block_sync();
}

LF_DEVICE void copy(Candidate* to, const Candidate* from, u32 count) {
    LF_UNROLL
    for (u32 turn = 0; turn < CAPACITY; turn += THREADS) {
        if (turn >= count) break;
        if (turn + thread_index() < count) to[turn + thread_index()] = from[turn + thread_index()];
    }
}

// Gives all threads what the first gets from `ask`, which runs once all have come this far.
template <class Ask>
LF_DEVICE u32 ask_once(Shared& shared, Ask ask) {
    block_sync();
    if (thread_index() == 0) shared.handed = ask();
    block_sync();
    return shared.handed;
}

// Adds this block's `own` candidates to its row's in global memory. The last of `parts` blocks to
// do so takes them all into its list, and is told so. The row's two counters end as zeros.
LF_DEVICE bool hand_over(Shared& shared, u32 own, Candidate* merged, u32* counters, u32 parts) {
    u32 *listed = counters, *arrived = counters + 1;
    const u32 before = ask_once(shared, [=] { return atomic_add(listed, own); });
    if (before + own <= CAPACITY) copy(merged + before, shared.list.candidates, own);

    // Only the last block to arrive gets a count, which is never zero.
    const u32 count = ask_once(shared, [&] {
        if (atomic_arrive(arrived) != parts - 1) return 0u;
        *arrived = 0;
        return shared.list.count = atomic_min(listed, 0u);
    });
    if (count <= CAPACITY) copy(shared.list.candidates, merged, count);
    block_sync();
    return count != 0;
}

}  // namespace lf::top_sampled
