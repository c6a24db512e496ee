// Sorting networks for a lane's own keys. Every index is known at compile time, so the keys stay in
// registers.
#pragma once

#include "basics.cuh"

namespace lf::network {

LF_DEVICE void exchange(u32& first, u32& second) {
    const u32 greater = larger(first, second);
    second = smaller(first, second);
    first = greater;
}

// Batcher's odd-even merge of two sorted runs of RUN keys each, from its step at DISTANCE on.
template <u32 N, u32 RUN, u32 DISTANCE = RUN>
LF_DEVICE void merge_runs(u32* keys) {
    LF_UNROLL
    for (u32 at = 0; at + DISTANCE < N; ++at) {
        const bool leads = at / DISTANCE % 2 == (DISTANCE == RUN ? 0 : 1);
        if (leads && at / (2 * RUN) == (at + DISTANCE) / (2 * RUN)) {
            exchange(keys[at], keys[at + DISTANCE]);
        }
    }
    if constexpr (DISTANCE > 1) merge_runs<N, RUN, DISTANCE / 2>(keys);
}

// Greatest first, for any N.
template <u32 N, u32 RUN = 1>
LF_DEVICE void sort(u32* keys) {
    if constexpr (RUN < N) {
        merge_runs<N, RUN>(keys);
        sort<N, 2 * RUN>(keys);
    }
}

template <u32 N, u32 DISTANCE = N / 2>
LF_DEVICE void sort_bitonic(u32* keys) {
    LF_UNROLL
    for (u32 at = 0; at < N; ++at) {
        if (at / DISTANCE % 2 == 0) exchange(keys[at], keys[at + DISTANCE]);
    }
    if constexpr (DISTANCE > 1) sort_bitonic<N, DISTANCE / 2>(keys);
}

// The DEPTH greatest of N keys, greatest first. DEPTH is N, or a power of two that divides it.
template <u32 N, u32 DEPTH>
LF_DEVICE void sort_greatest(const u32 (&keys)[N], u32 (&greatest)[DEPTH]) {
    LF_UNROLL
    for (u32 start = 0; start < N; start += DEPTH) {
        u32 run[DEPTH];
        LF_UNROLL
        for (u32 at = 0; at < DEPTH; ++at) run[at] = keys[start + at];
        sort<DEPTH>(run);
        // Against a reversed run, the greater of each pair make up the greater half of both.
        LF_UNROLL
        for (u32 at = 0; at < DEPTH; ++at) {
            greatest[at] = start == 0 ? run[at] : larger(greatest[at], run[DEPTH - 1 - at]);
        }
        if constexpr (DEPTH < N) {
            if (start > 0) sort_bitonic<DEPTH>(greatest);
        }
    }
}

}  // namespace lf::network
