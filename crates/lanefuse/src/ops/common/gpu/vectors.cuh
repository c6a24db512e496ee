// Sixteen bytes as a vector of f32, f16 or bf16.
#pragma once

#include "basics.cuh"

namespace lf {

template <class T>
constexpr u32 PER_VECTOR = sizeof(Bytes16) / sizeof(T);

LF_DEVICE bool is_vector_aligned(const void* address) {
    return reinterpret_cast<u64>(address) % sizeof(Bytes16) == 0;
}

// From any even address: in one access where it is aligned, and in eight where it is not.
LF_DEVICE Bytes16 load_anywhere(const void* address) {
    if (is_vector_aligned(address)) return load_whole(static_cast<const Bytes16*>(address));
    const u16* halves = static_cast<const u16*>(address);
    Bytes16 vector;
    LF_UNROLL
    for (u32 at = 0; at < 4; ++at) vector.words[at] = halves[2 * at] | halves[2 * at + 1] << 16;
    return vector;
}

// For a vector to stay in registers, `at` must be known at compile time.
template <class T>
LF_DEVICE f32 element(const Bytes16& vector, u32 at) {
    if constexpr (sizeof(T) == 4) {
        return from_bits(vector.words[at]);
    } else {
        return to_f32(T{u16(vector.words[at / 2] >> (at % 2 * 16))});
    }
}

template <class T>
LF_DEVICE Bytes16 vector_from(const f32 (&values)[PER_VECTOR<T>]) {
    Bytes16 vector;
    LF_UNROLL
    for (u32 word = 0; word < 4; ++word) {
        if constexpr (sizeof(T) == 4) {
            vector.words[word] = to_bits(values[word]);
        } else {
            vector.words[word] = pair_from_f32<T>(values[2 * word], values[2 * word + 1]);
        }
    }
    return vector;
}

// NaN only if every element is.
template <class T>
LF_DEVICE f32 vector_max(const Bytes16& vector) {
    if constexpr (sizeof(T) == 4) {
        return max_number(max_number(element<T>(vector, 0), element<T>(vector, 1)),
                          max_number(element<T>(vector, 2), element<T>(vector, 3)));
    } else {
        const u32 pair = pair_max<T>(pair_max<T>(vector.words[0], vector.words[1]),
                                     pair_max<T>(vector.words[2], vector.words[3]));
        return max_number(to_f32(T{u16(pair)}), to_f32(T{u16(pair >> 16)}));
    }
}

}  // namespace lf
