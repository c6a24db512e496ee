// Each kernel has one bug, which hardware might well let pass.
#include "lane.cuh"

using namespace lf;

constexpr u32 THREADS = 128;

struct Params {
    const u32* input;
    u32* output;
    u32 count;
};

#define BUG(name) LF_KERNEL(THREADS, 1) void name(Params p)

// The first thread tells the others, with no barrier between.
BUG(no_block_barrier) {
    LF_SHARED u32 news[2];
    if (thread_index() == 0) news[p.count % 2] = 7;
    wave_sync();
    p.output[thread_index()] = news[p.count % 2];
}

BUG(no_wave_barrier) {
    LF_SHARED u32 words[THREADS];
    words[thread_index()] = 7;
    p.output[thread_index()] = words[thread_index() & ~1];
}

BUG(blocks_in_order) {
    if (thread_index() == 0) p.output[block_index()] = block_index() == 0 ? 7 : p.output[0];
}

BUG(read_past_the_end) { p.output[thread_index()] = p.input[thread_index() + 1]; }

BUG(write_past_the_end) {
    if (thread_index() <= p.count) p.output[thread_index()] = 0;
}

BUG(misaligned_vector) {
    using Floats = f32 __attribute__((ext_vector_type(4)));
    *reinterpret_cast<Floats*>(p.output) = *reinterpret_cast<const Floats*>(p.input + 1);
}

BUG(static_lds_overrun) {
    LF_SHARED u32 words[THREADS];
    words[thread_index() + p.count] = 0;
    block_sync();
    p.output[thread_index()] = words[thread_index()];
}

BUG(dynamic_lds_overrun) { dynamic_shared()[thread_index()] = 0; }

// Only the first block writes what each block reads.
BUG(stale_lds) {
    LF_SHARED u32 words[THREADS];
    if (block_index() == 0) words[thread_index()] = p.input[thread_index()];
    block_sync();
    p.output[thread_index()] = words[thread_index()];
}

BUG(some_lanes_skip) {
    if (lane_index() < 20) p.output[thread_index()] = wave_sum(p.input[thread_index()]);
}

BUG(lanes_take_two_paths) {
    const u32 word = p.input[thread_index()];
    p.output[thread_index()] = lane_index() % 2 ? wave_sum(word) : ballot(word > 3);
}

BUG(broadcast_from_many) {
    p.output[thread_index()] = broadcast(p.input[thread_index()], lane_index());
}

BUG(assumes_64_lanes) { p.output[thread_index()] = broadcast(p.input[thread_index()], 63); }

BUG(assumes_32_lanes) {
    const u32 sum = wave_sum(p.input[thread_index()]);
    if (thread_index() % 32 == 0) atomic_add(p.output, sum);
}

BUG(divides_by_zero) { p.output[thread_index()] = p.count / p.input[thread_index()]; }

BUG(unmodelled) { p.output[thread_index()] = __builtin_amdgcn_s_getpc(); }
