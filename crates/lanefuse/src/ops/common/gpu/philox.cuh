// Random bits from a counter and a key. The twin of the host's philox.rs.
#pragma once

#include "basics.cuh"

namespace lf {

// Philox4x32-10.
LF_DEVICE Bytes16 philox(u32 a, u32 b, u32 c, u32 d, u64 key) {
    u32 low_key = key, high_key = key >> 32;
    LF_UNROLL
    for (u32 round = 0; round < 10; ++round) {
        const u64 first = u64(a) * 0xd2511f53, second = u64(c) * 0xcd9e8d57;
        a = u32(second >> 32) ^ b ^ low_key;
        c = u32(first >> 32) ^ d ^ high_key;
        b = second;
        d = first;
        low_key += 0x9e3779b9;
        high_key += 0xbb67ae85;
    }
    return {{a, b, c, d}};
}

}  // namespace lf
