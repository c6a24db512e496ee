// Exchanges among the lanes of a wave, with no shared memory. Every lane of the wave must call them
// together. With a WIDTH, a power of two, each aligned run of that many lanes works on its own.
#pragma once

namespace lf {

#if LF_WAVE == 64
LF_DEVICE LaneMask ballot(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }
#else
LF_DEVICE LaneMask ballot(bool vote) { return __builtin_amdgcn_ballot_w32(vote); }
#endif

// How many lanes of the mask come before this one.
LF_DEVICE u32 lanes_before(LaneMask mask) {
    const u32 among_first_32 = __builtin_amdgcn_mbcnt_lo(u32(mask), 0);
    if constexpr (WAVE == 32) return among_first_32;
    return __builtin_amdgcn_mbcnt_hi(u32(u64(mask) >> 32), among_first_32);
}

// The lowest lane of a mask that is not empty.
LF_DEVICE u32 first_lane(LaneMask mask) { return __builtin_ctzll(mask); }

// The 32-bit `value` of the wave's lane `source`, which each lane chooses for itself.
template <class T>
LF_DEVICE T shuffle(T value, u32 source) {
    const i32 moved =
        __builtin_amdgcn_ds_bpermute(source * sizeof(T), __builtin_bit_cast(i32, value));
    return __builtin_bit_cast(T, moved);
}

// The same for a `source` on which all lanes agree, which some hardware does faster.
template <class T>
LF_DEVICE T broadcast(T value, u32 source) {
    const i32 moved = __builtin_amdgcn_readlane(__builtin_bit_cast(i32, value), source);
    return __builtin_bit_cast(T, moved);
}

// The 32-bit `value` of the lane whose index differs from this one's by the single bit DISTANCE.
template <u32 DISTANCE, class T>
LF_DEVICE T shuffle_xor(T value) {
    static_assert(sizeof(T) == 4 && DISTANCE < WAVE && (DISTANCE & (DISTANCE - 1)) == 0);
#if LF_WAVE == 64
    if constexpr (DISTANCE == 1) return dpp::move<dpp::SWAP_NEIGHBOURS>(value);
    if constexpr (DISTANCE == 2) return dpp::move<dpp::SWAP_PAIRS>(value);
    if constexpr (DISTANCE == 4) {
        const T for_even_banks = dpp::move<dpp::from_later(4)>(value);
        return dpp::move<dpp::from_earlier(4), dpp::ALL, dpp::ODD>(value, for_even_banks);
    }
    if constexpr (DISTANCE == 8) return dpp::move<dpp::SWAP_HALF_ROWS>(value);
    // No DPP control swaps rows. A swizzle does so within 32 lanes, and needs no address.
    if constexpr (DISTANCE == 16) return dpp::swizzle_xor<DISTANCE>(value);
    return shuffle(value, lane_index() ^ DISTANCE);
#else
    if constexpr (DISTANCE < dpp::ROW) return dpp::move<dpp::from_xor(DISTANCE)>(value);
    return dpp::other_row<dpp::SAME_PLACE>(value);
#endif
}

namespace detail {

template <u32 WIDTH>
constexpr bool IS_RUN = WIDTH >= 1 && WIDTH <= WAVE && (WIDTH & (WIDTH - 1)) == 0;

// Each step joins two runs whose lanes already agree, so a mirror serves as well as a swap, and
// floats are added in the order of a butterfly.
template <u32 WIDTH, class T, class Combine>
LF_DEVICE T reduce(T value, Combine combine) {
    static_assert(IS_RUN<WIDTH>);
    if constexpr (WIDTH >= 2) value = combine(value, dpp::move<dpp::SWAP_NEIGHBOURS>(value));
    if constexpr (WIDTH >= 4) value = combine(value, dpp::move<dpp::SWAP_PAIRS>(value));
    if constexpr (WIDTH >= 8) value = combine(value, dpp::move<dpp::MIRROR_HALF_ROW>(value));
    if constexpr (WIDTH >= 16) value = combine(value, dpp::move<dpp::MIRROR_ROW>(value));
    if constexpr (WIDTH <= dpp::ROW) return value;
#if LF_WAVE == 64
    // Rows pass values only forwards, so a run's result forms in its last lane.
    value = combine(value, dpp::move<dpp::END_OF_PREVIOUS_ROW>(value));
    if constexpr (WIDTH == 32) {
        const T first = broadcast(value, 31), second = broadcast(value, 63);
        return lane_index() < 32 ? first : second;
    }
    return broadcast(combine(value, dpp::move<dpp::END_OF_FIRST_HALF>(value)), 63);
#else
    return combine(value, dpp::other_row<dpp::SAME_PLACE>(value));
#endif
}

// The value DISTANCE lanes back within both the row and the run, or zero.
template <u32 DISTANCE, u32 WIDTH>
LF_DEVICE u32 earlier_in_row(u32 value) {
    if constexpr (DISTANCE >= WIDTH) return 0;
    const u32 earlier = dpp::move<dpp::from_earlier(DISTANCE)>(value);
    return WIDTH >= dpp::ROW || lane_index() % WIDTH >= DISTANCE ? earlier : 0;
}

}  // namespace detail

// Reductions give every lane of a run the same bits.
template <u32 WIDTH = WAVE>
LF_DEVICE f32 wave_sum(f32 value) {
    // Fusing the caller's product into the first addition would round each lane differently.
    return detail::reduce<WIDTH>(value, [](f32 a, f32 b) {
#pragma clang fp contract(off)
        return a + b;
    });
}

template <u32 WIDTH = WAVE>
LF_DEVICE u32 wave_sum(u32 value) {
    return detail::reduce<WIDTH>(value, [](u32 a, u32 b) { return a + b; });
}

// NaN only if every lane holds NaN.
template <u32 WIDTH = WAVE>
LF_DEVICE f32 wave_max(f32 value) {
    return detail::reduce<WIDTH>(value, [](f32 a, f32 b) { return max_number(a, b); });
}

template <u32 WIDTH = WAVE>
LF_DEVICE u32 wave_max(u32 value) {
    return detail::reduce<WIDTH>(value, [](u32 a, u32 b) { return a > b ? a : b; });
}

template <u32 WIDTH = WAVE>
LF_DEVICE u32 wave_min(u32 value) {
    return detail::reduce<WIDTH>(value, [](u32 a, u32 b) { return a < b ? a : b; });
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
    static_assert(detail::IS_RUN<WIDTH>);
    value += detail::earlier_in_row<1, WIDTH>(value);
    value += detail::earlier_in_row<2, WIDTH>(value);
    value += detail::earlier_in_row<4, WIDTH>(value);
    value += detail::earlier_in_row<8, WIDTH>(value);
#if LF_WAVE == 64
    if constexpr (WIDTH >= 32) value += dpp::move<dpp::END_OF_PREVIOUS_ROW, dpp::ODD>(value);
    if constexpr (WIDTH == 64) value += dpp::move<dpp::END_OF_FIRST_HALF, dpp::LAST_TWO>(value);
#else
    if constexpr (WIDTH == 32) {
        const u32 other_total = dpp::other_row<dpp::LAST_PLACE>(value);
        if (lane_index() >= dpp::ROW) value += other_total;
    }
#endif
    return value;
}

}  // namespace lf
