// The least that a kernel can do: nothing at all, read memory, or copy it.
#pragma once

#include "lane.cuh"

namespace lf::ceilings {

constexpr u32 THREADS = 256;
constexpr u32 LOADS = 8;

struct Params {
    const Bytes16* from;
    Bytes16* to;
};

LF_DEVICE void idle(const Params&) {}

// A block reads THREADS * LOADS vectors.
LF_DEVICE void read(const Params& p) {
    const Bytes16* own = p.from + u64(block_index()) * THREADS * LOADS + thread_index();
    u32 mixed = 0;
    LF_UNROLL
    for (u32 load = 0; load < LOADS; ++load) {
        const Bytes16 got = load_once(own + load * THREADS);
        mixed += got.words[0] ^ got.words[1] ^ got.words[2] ^ got.words[3];
    }
    // Almost never true, but the compiler must keep the loads to find out.
    if (mixed == 1) atomic_add(p.to->words, 1u);
}

// A block copies THREADS vectors.
LF_DEVICE void copy(const Params& p) {
    const u64 own = u64(block_index()) * THREADS + thread_index();
    p.to[own] = load_once(p.from + own);
}

}  // namespace lf::ceilings
