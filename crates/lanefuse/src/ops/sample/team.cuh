// The waves that share a row, each a segment of it: those of one block, or of a cluster.
#pragma once

#include "scan.cuh"
#include "span.cuh"

namespace lf::sample {

struct Columns {
    u32 begin;
    u32 end;

    // One of so many parts of a row, in whole vectors.
    static LF_DEVICE Columns part(u32 columns, u32 part, u32 parts) {
        const u32 width = round_up(divide_up(columns, parts), PER_VECTOR<bf16>);
        return {smaller(part * width, columns), smaller((part + 1) * width, columns)};
    }
};

// A row, of which a wave reads any columns: `visit(logit, column)` sees each of them, unless
// `wants(largest)` is false for a few neighbours. With LOADS vectors in flight a lane, or singly.
template <class T, u32 LOADS>
struct Row {
    const T* logits;
    u32 columns;

    template <class Wants, class Visit>
    LF_DEVICE void read(Columns part, Wants wants, Visit visit) const {
        const auto visit_singly = [&](u32 column) {
            if (const f32 logit = to_f32(logits[column]); wants(logit)) visit(logit, column);
        };
        if constexpr (LOADS == 0) {
            for (u32 at = part.begin + lane_index(); at < part.end; at += WAVE) visit_singly(at);
        } else {
            const Span<T> span(logits, part.begin, part.end);
            LF_NO_UNROLL
            for (u32 first = lane_index(); first < span.vector_count; first += LOADS * WAVE) {
                Bytes16 vectors[LOADS];
                LF_UNROLL
                for (u32 load = 0; load < LOADS; ++load) {
                    vectors[load] =
                        span.vectors[smaller(first + load * WAVE, span.vector_count - 1)];
                }
                LF_UNROLL
                for (u32 load = 0; load < LOADS; ++load) {
                    const u32 position = first + load * WAVE;
                    if (position >= span.vector_count || !wants(vector_max<T>(vectors[load])))
                        continue;
                    const u32 column = span.first_column + position * PER_VECTOR<T>;
                    LF_UNROLL
                    for (u32 at = 0; at < PER_VECTOR<T>; ++at) {
                        visit(element<T>(vectors[load], at), column + at);
                    }
                }
            }
            if (lane_index() < span.loose_count) visit_singly(span.loose_column(lane_index()));
        }
    }
};

template <u32 BLOCK_THREADS, u32 BLOCKS>
struct Team {
    static constexpr u32 THREADS = BLOCK_THREADS;
    static constexpr u32 SEGMENTS = BLOCKS * THREADS / WAVE;
    static constexpr u32 PER_LANE = (SEGMENTS + WAVE - 1) / WAVE;

    // A word from each segment, in consecutive lanes. Zeros follow the last.
    struct Words {
        u64 of_lane[PER_LANE];
    };

    // In shared memory. With two sets of slots, one barrier is enough for an exchange.
    using Slots = u64[2][SEGMENTS];

    Slots& slots;
    u32 turn = 0;

    static LF_DEVICE u32 segment() {
        return block_index() % BLOCKS * (THREADS / WAVE) + wave_index();
    }

    // Every wave gives a word, and gets all of them.
    LF_DEVICE Words exchange(u64 own) {
        u64* all = slots[turn++ % 2];
        if constexpr (BLOCKS == 1) {
            if (lane_index() == 0) all[segment()] = own;
            block_sync();
        } else {
#ifdef LF_CLUSTER
            if (turn == 1) cluster_await();
            if (lane_index() < BLOCKS) *in_block(all + segment(), lane_index()) = own;
            cluster_sync();
#endif
        }
        Words words;
        LF_UNROLL
        for (u32 at = 0; at < PER_LANE; ++at) {
            words.of_lane[at] =
                lane_index() * PER_LANE < SEGMENTS ? all[lane_index() * PER_LANE + at] : 0;
        }
        return words;
    }
};

}  // namespace lf::sample
