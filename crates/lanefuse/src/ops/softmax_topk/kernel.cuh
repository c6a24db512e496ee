// softmax_topk. Three kernels, which differ in how a row is shared out:
//
// - stream: a block reads a row once, summing its mass and keeping its best as it goes. Memory
//   bandwidth bounds it, and for 16-bit logits also the one exponential that each costs.
// - split: each of several blocks does the same for a part of a row, and the last to finish merges
//   their results. Latency bounds it: a load, two rankings, and the hand-over between them.
// - baseline: a block reads its row once for each digit of a radix selection. It takes any k.
#pragma once

#include "mass.cuh"
#include "rows.cuh"
#include "sort.cuh"
#include "top_stream.cuh"

namespace lf::softmax_topk {

constexpr u32 THREADS = top_stream::THREADS;
constexpr u32 MAX_STREAMED_K = top_stream::MAX_K;
constexpr u32 MAX_PARTS = 32;
constexpr u32 MAX_MERGED = 2048;
constexpr u32 BASELINE_THREADS = 1024;
constexpr u32 MAX_SORTED_IN_SHARED = 2048;

enum class Output : u32 { PROBS, LOGPROBS, RENORMALIZED };

struct Params {
    Rows logits;
    Rows probs;
    Rows indices;
    Entry* scratch;
    u32* counters;
    u32 first_row;
    u32 rows;
    u32 columns;
    u32 k;
    u32 parts;
    Output output;
    u32 index_size;
    f32 temperature;
    f32 exponent_scale;
};

// The weight of the k best. Each wave adds it up for itself, which needs no barrier.
LF_DEVICE f32 selected_weight(const Params& p, const Entry* best, Mass mass) {
    CompensatedSum weight;
    for (u32 rank = lane_index(); rank < p.k; rank += WAVE) {
        weight.add(mass.weight(value_of(best[rank]), p.exponent_scale));
    }
    return wave_sum(weight.total);
}

template <u32 BLOCK>
LF_DEVICE void write_row(const Params& p, u32 row, const Entry* best, Mass mass) {
    if (wave_index() * WAVE >= p.k) return;
    f32 total = p.output == Output::RENORMALIZED ? selected_weight(p, best, mass) : mass.sum;
    if (!mass.is_distribution()) total = not_a_number();
    f32* probs = p.probs.start<f32>(row);
    u8* indices = p.indices.start<u8>(row);
    for (u32 rank = thread_index(); rank < p.k; rank += BLOCK) {
        const f32 logit = value_of(best[rank]);
        probs[rank] = p.output == Output::LOGPROBS
                          ? (logit - mass.peak) / p.temperature - LN_2 * fast_log2(total)
                          : mass.weight(logit, p.exponent_scale) * fast_reciprocal(total);
        write_index(indices, p.index_size, rank, index_of(best[rank]));
    }
}

struct Shared {
    union {
        top_stream::Stash stash;
        Entry merged[MAX_MERGED];
    };
    Ranking ranking;
    BlockMass<THREADS> mass;
    Entry best[MAX_STREAMED_K];
    bool is_last;
};

// Puts the k best of the columns from `begin` to `end` in `best`, and returns those columns' mass.
template <class T>
LF_DEVICE Mass scan(const Params& p, Shared& shared, u32 row, u32 begin, u32 end, Entry* best) {
    const Span<T> span(p.logits.start<const T>(row), begin, end);
    RunningMass mass{{}, p.exponent_scale};
    const u32 bound = top_stream::collect(shared.stash, shared.ranking, span, p.k, mass);
    shared.mass.offer(mass.mass, p.exponent_scale);
    top_stream::rank(shared.stash, shared.ranking, span, bound, p.k, best);
    return shared.mass.total(p.exponent_scale);
}

template <class T>
LF_DEVICE void stream(const Params& p) {
    LF_SHARED Shared shared;
    const u32 row = p.first_row + block_index();
    write_row<THREADS>(p, row, shared.best, scan<T>(p, shared, row, 0, p.columns, shared.best));
}

// Merges the parts of a row. Each is k entries, best first, and then a mass.
LF_DEVICE Mass merge_parts(const Params& p, Shared& shared, const Entry* parts) {
    static_assert(MAX_PARTS <= WAVE);
    const Entry* own_part = parts + lane_index() * (p.k + 1);
    const bool has_part = lane_index() < p.parts;

    // All loads are issued before any is used, since each takes a trip to the L2 cache.
    Mass mass;
    Entry at_fair_share = ~Entry{0}, at_k = ABSENT;
    if (has_part) {
        mass = Mass::unpack(own_part[p.k]);
        at_fair_share = own_part[(p.k - 1) / p.parts];
        at_k = own_part[p.k - 1];
    }
    const u32 count = p.parts * p.k;
    Entry entries[MAX_MERGED / THREADS];
    LF_UNROLL
    for (u32 turn = 0; turn < MAX_MERGED / THREADS; ++turn) {
        const u32 at = turn * THREADS + thread_index();
        if (at < count) entries[turn] = parts[at + at / p.k];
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
    rank_best<THREADS>(shared.ranking, count, entry_at, floor, p.k, shared.best);
    return wave_total(mass, p.exponent_scale);
}

template <class T>
LF_DEVICE void split(const Params& p) {
    LF_SHARED Shared shared;
    const u32 row = block_index() / p.parts, part = block_index() % p.parts;
    // Parts start at whole vectors of an aligned row, and the last takes what is left.
    const u32 width = round_up(divide_up(p.columns, p.parts), PER_VECTOR<T>);
    const u32 begin = part * width, end = smaller(begin + width, p.columns);

    Entry* parts = p.scratch + row * p.parts * (p.k + 1);
    Entry* own_part = parts + part * (p.k + 1);
    const Mass mass = scan<T>(p, shared, row, begin, end, own_part);
    if (thread_index() == 0) {
        own_part[p.k] = mass.pack();
        shared.is_last = atomic_arrive(&p.counters[row]) == p.parts - 1;
        if (shared.is_last) p.counters[row] = 0;
    }
    block_sync();
    if (shared.is_last) write_row<THREADS>(p, row, shared.best, merge_parts(p, shared, parts));
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    LF_SHARED BlockMass<BASELINE_THREADS> block_mass;
    LF_SHARED Selection selection;
    LF_SHARED Entry few[MAX_SORTED_IN_SHARED];
    Entry* best = p.k <= MAX_SORTED_IN_SHARED ? few : p.scratch + u64(block_index()) * p.k;

    for (u32 row = block_index(); row < p.rows; row += block_count()) {
        const T* logits = p.logits.start<const T>(row);
        const auto logit = [logits](u32 column) { return to_f32(logits[column]); };
        const Mass mass = block_mass.of(p.columns, logit, p.exponent_scale);
        const auto entry_at = [logit](u32 column) { return entry(logit(column), column); };
        select_best<BASELINE_THREADS>(selection, p.columns, entry_at, p.k, best);
        sort_best_first<BASELINE_THREADS>(best, p.k);
        write_row<BASELINE_THREADS>(p, row, best, mass);
    }
}

}  // namespace lf::softmax_topk
