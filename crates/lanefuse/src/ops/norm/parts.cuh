// What the norms and their gradients share: a parameter of either type, and the sums over a row.
#pragma once

#include "piece.cuh"
#include "rows.cuh"

namespace lf::norm {

// Visits a thread's next COUNT columns, which lie THREADS apart, as far as they are before `end`.
template <u32 COUNT, u32 THREADS, class Visit>
LF_DEVICE void for_each_column(u32 first, u32 end, Visit visit) {
    LF_UNROLL
    for (u32 at = 0; at < COUNT; ++at) {
        if (first + at * THREADS < end) visit(at, u64(first) + at * THREADS);
    }
}

struct Parameter {
    const u8* address;
    u64 element_bytes;

    LF_DEVICE bool is_f32() const { return element_bytes == sizeof(f32); }

    // Loads such columns, if there is such a tensor.
    template <class T, u32 THREADS, u32 COUNT>
    LF_DEVICE void load(u32 first, u32 end, f32 (&to)[COUNT]) const {
        const auto load_from = [&](const auto* from) {
            for_each_column<COUNT, THREADS>(
                first, end, [&](u32 at, u64 column) { to[at] = to_f32(from[column]); });
        };
        if (address == nullptr) return;
        if (is_f32()) return load_from(reinterpret_cast<const f32*>(LF_IN_GLOBAL(address)));
        load_from(reinterpret_cast<const T*>(LF_IN_GLOBAL(address)));
    }

    // Zero if there is no such tensor.
    template <class T>
    LF_DEVICE f32 at(u32 column) const {
        if (address == nullptr) return 0;
        const u8* start = LF_IN_GLOBAL(address);
        return is_f32() ? reinterpret_cast<const f32*>(start)[column]
                        : to_f32(reinterpret_cast<const T*>(start)[column]);
    }
};

// The threads that share a row: up to 32 lanes, or else the whole block.
template <u32 SIZE>
struct Team {
    static constexpr u32 WAVES = (SIZE + WAVE - 1) / WAVE;

    // Each SUM has its own shared memory, so one barrier is enough for each.
    template <u32 SUM, u32 COUNT>
    static LF_DEVICE void total(f32 (&terms)[COUNT]) {
        LF_UNROLL
        for (f32& term : terms) term = wave_sum<(SIZE < WAVE ? SIZE : WAVE)>(term);
        if constexpr (WAVES > 1) {
            LF_SHARED f32 of_waves[COUNT][WAVES];
            LF_UNROLL
            for (u32 at = 0; at < COUNT; ++at) {
                if (lane_index() == 0) of_waves[at][wave_index()] = terms[at];
            }
            block_sync();
            LF_UNROLL
            for (u32 at = 0; at < COUNT; ++at) {
                terms[at] = wave_sum<WAVES>(of_waves[at][lane_index() % WAVES]);
            }
        }
    }
};

struct PlainSum {
    f32 total = 0;

    LF_DEVICE void add(f32 term) { total += term; }
};

// Kahan's sum would turn an infinite term into NaN. Two levels keep a long row's precision too.
struct StagedSum {
    static constexpr u32 STRETCH = 64;
    f32 total = 0;
    f32 settled = 0;
    f32 recent = 0;
    u32 count = 0;

    LF_DEVICE void add(f32 term) {
        recent += term;
        total = settled + recent;
        if (++count % STRETCH == 0) settled = total, recent = 0;
    }
};

}  // namespace lf::norm
