// Kernels whose threads work together through memory.
#include "lane.cuh"

using namespace lf;

constexpr u32 THREADS = 128;

struct Params {
    const u32* input;
    u32* output;
    u32 count;
};

LF_KERNEL(1024, 2) void locate(Params p) {
    const u32 threads = p.input[0];
    u32* place = p.output + 5 * (block_index() * threads + thread_index());
    place[0] = thread_index();
    place[1] = lane_index();
    place[2] = wave_index();
    place[3] = block_index();
    place[4] = block_count();
}

struct Tray {
    u32 words[THREADS];
};

LF_COLD u32 from_mirror_thread(u32 word) {
    LF_SHARED Tray tray;
    tray.words[thread_index()] = word;
    block_sync();
    return tray.words[THREADS - 1 - thread_index()];
}

// Mirrors the block through static shared memory, then each wave through dynamic.
LF_KERNEL(THREADS, 1) void mirror(Params p) {
    const u32 at = block_index() * THREADS + thread_index();
    u32* words = reinterpret_cast<u32*>(dynamic_shared());
    words[thread_index()] = from_mirror_thread(p.input[at]);
    wave_sync();
    p.output[at] = words[thread_index() ^ (WAVE - 1)];
}

// A thread that has returned does not hold up a barrier.
LF_KERNEL(THREADS, 1) void leave_early(Params p) {
    LF_SHARED u32 words[THREADS];
    if (thread_index() >= p.count) return;
    words[thread_index()] = p.input[thread_index()];
    wave_sync();
    block_sync();
    p.output[thread_index()] = words[p.count - 1 - thread_index()];
}

struct Totals {
    u64 sum;
    u32 most;
    u32 least_inverted;
    u32 arrivals;
    u32 sum_seen_by_last_block;
};

LF_KERNEL(THREADS, 1) void tally(Params p) {
    LF_SHARED u32 count, least;
    Totals* totals = reinterpret_cast<Totals*>(p.output);
    if (thread_index() == 0) count = 0, least = ~0u;
    block_sync();
    const u32 word = p.input[block_index() * THREADS + thread_index()];
    atomic_add(&totals->sum, u64(word));
    atomic_max(&totals->most, word);
    atomic_min(&least, word);
    const bool is_last = atomic_add(&count, 1) == THREADS - 1;
    block_sync();
    if (!is_last) return;
    atomic_max(&totals->least_inverted, ~least);
    if (atomic_arrive(&totals->arrivals) == block_count() - 1) {
        totals->sum_seen_by_last_block = u32(totals->sum);
    }
}

LF_KERNEL(THREADS, 1) void copy(Params p) {
    const Bytes16* from = reinterpret_cast<const Bytes16*>(p.input);
    reinterpret_cast<Bytes16*>(p.output)[thread_index()] = load_once(from + thread_index());
}
