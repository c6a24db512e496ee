// The one order of selection, as integers: the larger value first, and among equals the lower
// index. -0 equals +0, and NaN of either sign ranks below -inf. The twin of the host's order.rs.
#pragma once

#include "basics.cuh"

namespace lf {

constexpr u32 SIGN_BIT = 0x80000000;
// Just below the key of -inf.
constexpr u32 NAN_KEY = 0x007ffffe;

LF_DEVICE u32 key_of_number(f32 value) {
    const u32 bits = to_bits(value + 0.0f);  // Adding zero turns -0 into +0.
    return bits ^ (u32(i32(bits) >> 31) | SIGN_BIT);
}

// An integer that orders as `value` does.
LF_DEVICE u32 key_of(f32 value) { return value != value ? NAN_KEY : key_of_number(value); }

LF_DEVICE f32 value_of_key(u32 key) { return from_bits(key & SIGN_BIT ? key ^ SIGN_BIT : ~key); }

// A key above the complement of an index. The greater comes first, and no two of a row are equal.
using Entry = u64;
// Below every real entry.
constexpr Entry ABSENT = 0;

LF_DEVICE Entry lowest_with(u32 key) { return Entry(key) << 32; }
LF_DEVICE Entry entry(f32 value, u32 index) { return lowest_with(key_of(value)) | ~index; }
LF_DEVICE u32 key_of(Entry entry) { return entry >> 32; }
LF_DEVICE u32 index_of(Entry entry) { return ~u32(entry); }
LF_DEVICE f32 value_of(Entry entry) { return value_of_key(key_of(entry)); }

// The greatest of the lanes' entries.
LF_DEVICE Entry wave_best(Entry own) {
    const ArgMax best = wave_arg_max(key_of(own), index_of(own));
    return lowest_with(best.key) | ~best.index;
}

}  // namespace lf
