// softmax_topk. Five kernels, which differ in how a row is shared out:
//
// - stream: a block reads a row once, summing its mass and keeping its best as it goes. Memory
//   bandwidth bounds it, and for 16-bit logits also the one exponential that each costs.
// - split: each of several blocks does the same for a part of a row, and the last to finish merges
//   their results. Latency bounds it: a load, two rankings, and the hand-over between them.
// - sampled: for a larger k. One block or several list the logits that reach a floor from a sample
//   of the row, and the last selects among those and sorts. The sort bounds a large k.
// - short: a wave takes a row of up to 1024 logits, and draws out the best one by one.
// - baseline: a block reads its row once for each digit of a radix selection. It takes any k.
#pragma once

#include "rows.cuh"
#include "sort.cuh"
#include "top_many.cuh"
#include "top_short.cuh"

namespace lf::softmax_topk {

using top_mass::THREADS;
constexpr u32 BASELINE_THREADS = 1024;
constexpr u32 MAX_SORTED_IN_SHARED = 2048;

enum class Output : u32 { PROBS, LOGPROBS, RENORMALIZED };

struct Params {
    Rows logits;
    Rows probs;
    Rows indices;
    top_mass::Parts parts;
    u32 first_row;
    u32 rows;
    u32 columns;
    u32 k;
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

// By a TEAM of threads: a wave, or the block.
template <u32 TEAM>
LF_DEVICE void write_row(const Params& p, u32 row, const Entry* best, Mass mass) {
    const u32 member = TEAM == WAVE ? lane_index() : thread_index();
    if (member / WAVE * WAVE >= p.k) return;
    f32 total = p.output == Output::RENORMALIZED ? selected_weight(p, best, mass) : mass.sum;
    if (!mass.is_distribution()) total = not_a_number();
    f32* probs = p.probs.start<f32>(row);
    u8* indices = p.indices.start<u8>(row);
    for (u32 rank = member; rank < p.k; rank += TEAM) {
        const f32 logit = value_of(best[rank]);
        probs[rank] = p.output == Output::LOGPROBS
                          ? (logit - mass.peak) / p.temperature - LN_2 * fast_log2(total)
                          : mass.weight(logit, p.exponent_scale) * fast_reciprocal(total);
        write_index(indices, p.index_size, rank, index_of(best[rank]));
    }
}

template <class T>
LF_DEVICE void stream(const Params& p) {
    LF_SHARED top_mass::Shared shared;
    const u32 row = p.first_row + block_index();
    const Span<T> span(p.logits.start<const T>(row), 0, p.columns);
    const Mass mass = top_mass::scan(shared, span, p.k, p.exponent_scale, shared.best);
    write_row<THREADS>(p, row, shared.best, mass);
}

template <class T>
LF_DEVICE void split(const Params& p) {
    LF_SHARED top_mass::Shared shared;
    const T* logits = p.logits.start<const T>(p.parts.row());
    if (!top_mass::scan_part(shared, p.parts, logits, p.columns, p.k, p.exponent_scale, [] {}))
        return;
    const Mass mass = top_mass::merge_parts(shared, p.parts, p.k, p.exponent_scale);
    write_row<THREADS>(p, p.parts.row(), shared.best, mass);
}

template <class T>
LF_DEVICE void sampled(const Params& p) {
    LF_SHARED top_many::Shared shared;
    const u32 row = p.first_row + p.parts.row();
    const T* logits = p.logits.start<const T>(row);
    Mass mass;
    if (!top_many::scan(shared, p.parts, logits, p.columns, p.k, p.exponent_scale, mass)) return;
    sort_best_first<top_many::THREADS>(shared.chosen.entries, p.k);
    write_row<top_many::THREADS>(p, row, shared.chosen.entries, mass);
}

template <class T, class Shared>
LF_DEVICE void in_waves(const Params& p) {
    LF_SHARED Shared of_wave[top_short::WAVES];
    Shared& shared = of_wave[wave_index()];
    top_short::for_each_row(p.rows, [&](u32 row) {
        const Mass mass =
            top_short::scan(shared, p.logits.start<const T>(row), p.columns, p.k, p.exponent_scale);
        write_row<WAVE>(p, row, shared.best, mass);
    });
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    LF_SHARED BlockMass<BASELINE_THREADS> block_mass;
    LF_SHARED Selection selection;
    LF_SHARED Entry few[MAX_SORTED_IN_SHARED];
    Entry* best = p.k <= MAX_SORTED_IN_SHARED ? few : p.parts.scratch + u64(block_index()) * p.k;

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
