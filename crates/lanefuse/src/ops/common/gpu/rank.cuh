// A block puts a few best entries in order, given a floor that rules out most of the others.
#pragma once

#include "select.cuh"

namespace lf {

// In shared memory.
struct Ranking {
    static constexpr u32 CAPACITY = 256;

    Entry finalists[CAPACITY];
    Selection selection;
};

// An entry's rank is the number of greater ones. Up to a few hundred, counting them beats sorting.
template <u32 THREADS>
LF_DEVICE void rank_by_counting(const Entry* entries, u32 count, u32 k, Entry* best) {
    constexpr u32 TEAM = 4;  // Lanes that share an entry.
    for (u32 first = wave_index() * (WAVE / TEAM); first < count; first += THREADS / TEAM) {
        const u32 own = first + lane_index() / TEAM, member = lane_index() % TEAM;
        const Entry entry = own < count ? entries[own] : ABSENT;
        u32 greater = 0;
        for (u32 other = member; other < count; other += TEAM) greater += entries[other] > entry;
        const u32 rank = wave_sum<TEAM>(greater);
        if (member == 0 && rank < k) best[rank] = entry;
    }
}

// Ties, or a poor floor, let too many through. This is kept out of line, away from the usual path.
template <u32 THREADS, class EntryAt>
LF_COLD void select_finalists(Ranking& shared, u32 count, EntryAt entry_at, u32 k) {
    select_best<THREADS>(shared.selection, count, entry_at, k, shared.finalists);
}

// Puts the k best of `count` entries in `best`, best first. At least k must reach `floor`. There is
// a barrier before the first entry is read, and another after `best` is written.
template <u32 THREADS, class EntryAt>
LF_DEVICE void rank_best(Ranking& shared, u32 count, EntryAt entry_at, Entry floor, u32 k,
                         Entry* best) {
    const auto keep = [&shared](u32 place, u32, Entry entry) {
        if (place < Ranking::CAPACITY) shared.finalists[place] = entry;
    };
    u32 finalists = gather<THREADS>(shared.selection, count, entry_at, floor, keep);
    if (finalists > Ranking::CAPACITY) {
        select_finalists<THREADS>(shared, count, entry_at, k);
        finalists = k;
    }
    rank_by_counting<THREADS>(shared.finalists, finalists, k, best);
    block_sync();
}

}  // namespace lf
