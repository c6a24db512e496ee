// A few consecutive elements in a thread's registers. They move in one access where they are whole
// and aligned, and one by one where they are not.
#pragma once

#include "floats.cuh"

namespace lf {

// The columns from `start + begin` up to `start + end`: what there is of a pack at `start`.
struct Extent {
    i64 start;
    u32 begin;
    u32 end;

    LF_DEVICE bool has(u32 at) const { return begin <= at && at < end; }
};

// Pack `number` of a row whose packs are counted from `lead` columns before its first.
LF_DEVICE Extent extent_of(u64 number, u32 width, u32 lead, u64 columns) {
    const i64 start = number * width - lead;
    return {start, number == 0 ? lead : 0, u32(clamp<i64>(columns - start, 0, width))};
}

template <class T, u32 N>
struct Pack {
    static constexpr u32 WORDS = (N * sizeof(T) + 3) / 4;
    static constexpr u32 ALIGNMENT = WORDS < 4 ? WORDS * 4 : sizeof(Bytes16);

    alignas(ALIGNMENT) u32 words[WORDS];

    // Rounds to nearest even.
    static LF_DEVICE Pack of(const f32 (&values)[N]) {
        Pack pack;
        LF_UNROLL
        for (u32 at = 0; at < WORDS; ++at) {
            if constexpr (sizeof(T) == 4) {
                pack.words[at] = to_bits(values[at]);
            } else {
                pack.words[at] = pair_from_f32<T>(values[2 * at], values[(2 * at + 1) % N]);
            }
        }
        return pack;
    }

    // With zeros outside the extent.
    static LF_DEVICE Pack load(const void* row, const Extent& extent) {
        const T* start = static_cast<const T*>(row) + extent.start;
        if (moves_whole(start, extent)) {
            if constexpr (WORDS == 4) {
                const Bytes16 vector = load_whole(reinterpret_cast<const Bytes16*>(start));
                return __builtin_bit_cast(Pack, vector);
            }
            return *reinterpret_cast<const Pack*>(start);
        }
        Pack pack = {};
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) {
            if constexpr (sizeof(T) == 4) {
                if (extent.has(at)) pack.words[at] = to_bits(start[at]);
            } else {
                pack.words[at / 2] |= (extent.has(at) ? u32(start[at].bits) : 0) << (at % 2 * 16);
            }
        }
        return pack;
    }

    LF_DEVICE void store(void* row, const Extent& extent) const {
        T* start = static_cast<T*>(row) + extent.start;
        if constexpr (WORDS == 4) {
            const Bytes16 vector = {{words[0], words[1], words[2], words[3]}};
            if (moves_whole(start, extent))
                return store_whole(reinterpret_cast<Bytes16*>(start), vector);
        } else if constexpr (WORDS == 2) {
            if (moves_whole(start, extent)) {
                *reinterpret_cast<u64*>(start) = u64(words[1]) << 32 | words[0];
                return;
            }
        }
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) {
            if (extent.has(at)) start[at] = raw(at);
        }
    }

    // For a whole pack that the caller knows to be aligned.
    static LF_DEVICE Pack load_aligned(const T* start) {
        if constexpr (N == 1) return load(start, {0, 0, 1});
        return *reinterpret_cast<const Pack*>(start);
    }

    LF_DEVICE void store_aligned(T* start) const {
        if constexpr (N == 1) {
            *start = raw(0);
        } else {
            *reinterpret_cast<Pack*>(start) = *this;
        }
    }

    // For a pack to stay in registers, `at` must be known at compile time.
    LF_DEVICE f32 operator[](u32 at) const { return to_f32(raw(at)); }

    LF_DEVICE T raw(u32 at) const {
        if constexpr (sizeof(T) == 4) {
            return from_bits(words[at]);
        } else {
            return {u16(words[at / 2] >> (at % 2 * 16))};
        }
    }

    static LF_DEVICE bool moves_whole(const T* start, const Extent& extent) {
        return N > 1 && extent.end - extent.begin == N &&
               reinterpret_cast<u64>(start) % ALIGNMENT == 0;
    }
};

}  // namespace lf
