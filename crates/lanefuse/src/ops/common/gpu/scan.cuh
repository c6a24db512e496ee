// Integer sums along a block's threads.
#pragma once

#include "basics.cuh"

namespace lf {

// Adds 64-bit values with a wave primitive for 32-bit ones, in pieces that cannot overflow.
template <class Sum>
LF_DEVICE u64 sum_in_pieces(u64 value, Sum sum) {
    constexpr u32 BITS = 26, MASK = (1 << BITS) - 1;
    const u64 low = sum(u32(value) & MASK), middle = sum(u32(value >> BITS) & MASK);
    return low + (middle << BITS) + (u64(sum(u32(value >> 2 * BITS))) << 2 * BITS);
}

LF_DEVICE u64 wave_sum(u64 value) {
    return sum_in_pieces(value, [](u32 piece) { return wave_sum(piece); });
}

LF_DEVICE u64 wave_prefix_sum(u64 value) {
    return sum_in_pieces(value, [](u32 piece) { return wave_prefix_sum(piece); });
}

// Takes `count` consecutive places from a shared counter, with one atomic for the whole wave, and
// returns the first.
LF_DEVICE u32 take_places(u32& counter, u32 count) {
    const u32 through = wave_prefix_sum(count);
    const u32 first = lane_index() == WAVE - 1 ? atomic_add(&counter, through) : 0;
    return broadcast(first, WAVE - 1) + through - count;
}

constexpr u32 MAX_WAVES = 1024 / WAVE;

// In shared memory. Each sum has a barrier in it, and needs another before the next.
template <class T>
struct BlockSum {
    T of_wave[MAX_WAVES];

    // Of the earlier threads' values.
    LF_DEVICE T before(T own) {
        const T through = wave_prefix_sum(own);
        if (lane_index() == WAVE - 1) of_wave[wave_index()] = through;
        block_sync();
        return of_first_waves(wave_index()) + through - own;
    }

    template <u32 THREADS>
    LF_DEVICE T total(T own) {
        const T sum = wave_sum(own);
        if (lane_index() == 0) of_wave[wave_index()] = sum;
        block_sync();
        return of_first_waves(THREADS / WAVE);
    }

    // After either of the above.
    LF_DEVICE T of_first_waves(u32 waves) const {
        return wave_sum(lane_index() < waves ? of_wave[lane_index()] : T{0});
    }
};

}  // namespace lf
