// Exchanges among the lanes of a wave, with no shared memory. Every lane of the wave must call them
// together. With a WIDTH, a power of two, each aligned run of that many lanes works on its own.
#pragma once

namespace lf {

namespace detail {

constexpr LaneMask ALL_LANES = 0xffffffff;

// One instruction reduces a whole warp's integers from sm_80 on.
template <u32 WIDTH>
constexpr bool HAS_REDUX = __CUDA_ARCH__ >= 800 && WIDTH == WAVE;

template <u32 WIDTH, class T, class Combine>
LF_DEVICE T butterfly(T value, Combine combine) {
    static_assert(WIDTH >= 1 && WIDTH <= WAVE && (WIDTH & (WIDTH - 1)) == 0);
    LF_UNROLL
    for (u32 distance = 1; distance < WIDTH; distance *= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

#define LF_REDUX(name, instruction)                                                       \
    LF_DEVICE u32 name(u32 value) {                                                       \
        asm volatile("redux.sync." instruction ".u32 %0, %0, 0xffffffff;" : "+r"(value)); \
        return value;                                                                     \
    }
LF_REDUX(redux_add, "add")
LF_REDUX(redux_max, "max")
LF_REDUX(redux_min, "min")
#undef LF_REDUX

}  // namespace detail

LF_DEVICE LaneMask ballot(bool vote) { return __ballot_sync(detail::ALL_LANES, vote); }

// How many lanes of the mask come before this one.
LF_DEVICE u32 lanes_before(LaneMask mask) { return count_ones(mask & ((1u << lane_index()) - 1)); }

// The lowest lane of a mask that is not empty.
LF_DEVICE u32 first_lane(LaneMask mask) { return __ffs(mask) - 1; }

// The 32-bit `value` of the wave's lane `source`, which each lane chooses for itself.
template <class T>
LF_DEVICE T shuffle(T value, u32 source) {
    static_assert(sizeof(T) == 4);
    return __shfl_sync(detail::ALL_LANES, value, source);
}

// The same for a `source` on which all lanes agree, which some hardware does faster.
template <class T>
LF_DEVICE T broadcast(T value, u32 source) {
    return shuffle(value, source);
}

// The 32-bit `value` of the lane whose index differs from this one's by the single bit DISTANCE.
template <u32 DISTANCE, class T>
LF_DEVICE T shuffle_xor(T value) {
    static_assert(sizeof(T) == 4 && DISTANCE < WAVE && (DISTANCE & (DISTANCE - 1)) == 0);
    return __shfl_xor_sync(detail::ALL_LANES, value, DISTANCE);
}

// Reductions give every lane of a run the same bits.
template <u32 WIDTH = WAVE>
LF_DEVICE f32 wave_sum(f32 value) {
    return detail::butterfly<WIDTH>(value, [](f32 a, f32 b) { return a + b; });
}

template <u32 WIDTH = WAVE>
LF_DEVICE u32 wave_sum(u32 value) {
    if constexpr (detail::HAS_REDUX<WIDTH>) return detail::redux_add(value);
    return detail::butterfly<WIDTH>(value, [](u32 a, u32 b) { return a + b; });
}

// NaN only if every lane holds NaN.
template <u32 WIDTH = WAVE>
LF_DEVICE f32 wave_max(f32 value) {
    return detail::butterfly<WIDTH>(value, [](f32 a, f32 b) { return max_number(a, b); });
}

template <u32 WIDTH = WAVE>
LF_DEVICE u32 wave_max(u32 value) {
    if constexpr (detail::HAS_REDUX<WIDTH>) return detail::redux_max(value);
    return detail::butterfly<WIDTH>(value, [](u32 a, u32 b) { return a > b ? a : b; });
}

template <u32 WIDTH = WAVE>
LF_DEVICE u32 wave_min(u32 value) {
    if constexpr (detail::HAS_REDUX<WIDTH>) return detail::redux_min(value);
    return detail::butterfly<WIDTH>(value, [](u32 a, u32 b) { return a < b ? a : b; });
}

struct ArgMax {
    u32 key;
    u32 index;
};

// The largest key, and the lowest index that comes with it.
template <u32 WIDTH = WAVE>
LF_DEVICE ArgMax wave_arg_max(u32 key, u32 index) {
    const u32 largest = wave_max<WIDTH>(key);
    return {largest, wave_min<WIDTH>(key == largest ? index : 0xffffffff)};
}

// The sum over this lane and those before it in its run.
template <u32 WIDTH = WAVE>
LF_DEVICE u32 wave_prefix_sum(u32 value) {
    LF_UNROLL
    for (u32 distance = 1; distance < WIDTH; distance *= 2) {
        const u32 earlier = __shfl_up_sync(detail::ALL_LANES, value, distance, WIDTH);
        if (lane_index() % WIDTH >= distance) value += earlier;
    }
    return value;
}

}  // namespace lf
