// Stochastic rounding to 16 bits. The twin of the host's rounding.rs, which explains it. They agree
// to the bit.
#pragma once

#include "packs.cuh"
#include "philox.cuh"

namespace lf {

// In both types.
constexpr u32 NAN_CODE = 0x7fff;

LF_DEVICE u32 drawn_code(bf16, f32 value, u32 draw) {
    return value != value ? NAN_CODE : (to_bits(value) + draw) >> 16;
}

LF_DEVICE u32 drawn_code(f16, f32 value, u32 draw) {
    constexpr u32 LEAST_NORMAL = (127 - 14) << 23, BEYOND = (127 + 16) << 23;
    constexpr u32 REBIAS = (127 - 15) << 23;
    const u32 size = smaller(to_bits(magnitude(value)), BEYOND);
    const u32 fixed = size < LEAST_NORMAL ? u32(from_bits(size) * 0x1p40f) : (size - REBIAS) << 3;
    return value != value ? NAN_CODE : (fixed + draw) >> 16 | (to_bits(value) >> 16 & 0x8000);
}

// The random bits of up to eight consecutive elements.
struct Draws {
    Bytes16 bits;

    template <class T, u32 N>
    LF_DEVICE Pack<T, N> round(const f32 (&values)[N]) const {
        Pack<T, N> pack = {};
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) {
            const u32 shift = at % 2 * 16, draw = u16(bits.words[at / 2] >> shift);
            pack.words[at / 2] |= drawn_code(T{}, values[at], draw) << shift;
        }
        return pack;
    }
};

struct Noise {
    static constexpr u32 DRAWS_PER_COUNTER = 8;

    u64 seed;
    u64 step;

    LF_DEVICE Bytes16 around(u64 index) const {
        const u64 counter = index / DRAWS_PER_COUNTER;
        return philox(counter, counter >> 32, step, step >> 32, seed);
    }

    // For N elements from `index` on. It needs no values, so it can run while they are loaded.
    template <u32 N>
    LF_DEVICE Draws draw(u64 index) const {
        const u32 skipped = index % DRAWS_PER_COUNTER;
        Bytes16 first = around(index), second = {};
        if (skipped == 0) return {first};
        if (skipped + N > DRAWS_PER_COUNTER) second = around(index + DRAWS_PER_COUNTER);
        // Each bit of `skipped` moves the draws down, so that all indices are constants.
        u32 words[8];
        LF_UNROLL
        for (u32 at = 0; at < 4; ++at)
            words[at] = first.words[at], words[4 + at] = second.words[at];
        LF_UNROLL
        for (u32 at = 0; at < 6; ++at) words[at] = skipped & 4 ? words[at + 2] : words[at];
        LF_UNROLL
        for (u32 at = 0; at < 5; ++at) words[at] = skipped & 2 ? words[at + 1] : words[at];
        LF_UNROLL
        for (u32 at = 0; at < 4; ++at) {
            first.words[at] = (u64(words[at + 1]) << 32 | words[at]) >> (skipped % 2 * 16);
        }
        return {first};
    }
};

}  // namespace lf
