// One pass over a row gives its k best and its mass: by one block, or by several whose last merges.
#pragma once

#include "mass.cuh"
#include "top_stream.cuh"

namespace lf::top_mass {

constexpr u32 THREADS = top_stream::THREADS;
constexpr u32 MAX_PARTS = 32;
constexpr u32 MAX_MERGED = 2048;

struct Shared {
    union {
        top_stream::Stash stash;
        Entry merged[MAX_MERGED];
    };
    Ranking ranking;
    BlockMass<THREADS> mass;
    Entry best[top_stream::MAX_K];
    bool is_last;
};

// Puts the k best of the span in `best`, best first, and returns its mass.
template <class T>
LF_DEVICE Mass scan(Shared& shared, const Span<T>& span, u32 k, f32 scale, Entry* best) {
    RunningMass mass{{}, scale};
    const u32 bound = top_stream::collect(shared.stash, shared.ranking, span, k, mass);
    shared.mass.offer(mass.mass, scale);
    top_stream::rank(shared.stash, shared.ranking, span, bound, k, best);
    return shared.mass.total(scale);
}

// The twin of the host's Parts. In the scratch, each part leaves k entries and then a mass.
struct Parts {
    Entry* scratch;
    u32* counters;
    u32 count;
    u32 max_k;

    LF_DEVICE u32 row() const { return block_index() / count; }
    LF_DEVICE Entry* of_row() const { return scratch + row() * count * (max_k + 1); }
};

// Scans this block's part of its row, and tells whether it was the last to do so. While one
// thread finds that out, another runs `meanwhile`.
template <class T, class Meanwhile>
LF_DEVICE bool scan_part(Shared& shared, const Parts& parts, const T* row, u32 columns, u32 k,
                         f32 scale, Meanwhile meanwhile) {
    // Parts start at whole vectors of an aligned row, and the last takes what is left.
    const u32 width = round_up(divide_up(columns, parts.count), PER_VECTOR<T>);
    const u32 part = block_index() % parts.count, begin = part * width;
    Entry* own = parts.of_row() + part * (k + 1);
    const Mass mass =
        scan(shared, Span<T>(row, begin, smaller(begin + width, columns)), k, scale, own);
    if (thread_index() == 0) {
        own[k] = mass.pack();
        shared.is_last = atomic_arrive(&parts.counters[parts.row()]) == parts.count - 1;
        if (shared.is_last) parts.counters[parts.row()] = 0;
    }
    if (thread_index() == WAVE) meanwhile();
    block_sync();
    return shared.is_last;
}

// Puts the row's k best in `shared.best`, and returns its mass.
LF_DEVICE Mass merge_parts(Shared& shared, const Parts& parts, u32 k, f32 scale) {
    static_assert(MAX_PARTS <= WAVE);
    const Entry *all = parts.of_row(), *own = all + lane_index() * (k + 1);

    // All loads are issued before any is used, since each takes a trip to the L2 cache.
    Mass mass;
    Entry at_fair_share = ~Entry{0}, at_k = ABSENT;
    if (lane_index() < parts.count) {
        mass = Mass::unpack(own[k]);
        at_fair_share = own[(k - 1) / parts.count];
        at_k = own[k - 1];
    }
    const u32 count = parts.count * k;
    Entry entries[MAX_MERGED / THREADS];
    LF_UNROLL
    for (u32 turn = 0; turn < MAX_MERGED / THREADS; ++turn) {
        const u32 at = turn * THREADS + thread_index();
        if (at < count) entries[turn] = all[at + at / k];
    }
    LF_UNROLL
    for (u32 turn = 0; turn < MAX_MERGED / THREADS; ++turn) {
        const u32 at = turn * THREADS + thread_index();
        if (at < count) shared.merged[at] = entries[turn];
    }

    // Two entries that k others are known to reach. The first is close when the parts are alike,
    // and the second when one part holds all the best.
    const Entry floor = larger(lowest_with(wave_min(key_of(at_fair_share))), wave_best(at_k));
    const auto entry_at = [&shared](u32 at) { return shared.merged[at]; };
    rank_best<THREADS>(shared.ranking, count, entry_at, floor, k, shared.best);
    return wave_total(mass, scale);
}

}  // namespace lf::top_mass
