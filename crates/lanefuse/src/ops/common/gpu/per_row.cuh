// A tensor with one value for each row of another, or one for all of them: lengths and settings.
#pragma once

#include "rows.cuh"

namespace lf {

// The twin of the host's PerRow.
struct PerRow {
    Rows values;
    u32 size;
    u32 is_signed;

    // A row's value in a tensor of any index type, or `absent` if there is no tensor.
    LF_DEVICE i64 integer(u32 row, i64 absent) const {
        if (size == 0) return absent;
        const u8* at = values.start<const u8>(row);
        if (size == sizeof(i64)) return *reinterpret_cast<const i64*>(at);
        const u32 bits = *reinterpret_cast<const u32*>(at);
        return is_signed ? i64(i32(bits)) : i64(bits);
    }

    // The same in two steps, of which the second has no branch to keep other loads behind it.
    LF_DEVICE const u32* place(u32 row) const { return values.start<const u32>(row); }

    LF_DEVICE i64 integer_at(const u32* place, i64 absent) const {
        const u32 low = size > 0 ? place[0] : 0, high = size == sizeof(i64) ? place[1] : 0;
        const i64 narrow = is_signed ? i64(i32(low)) : i64(low);
        return size == 0 ? absent : size == sizeof(i64) ? i64(u64(high) << 32 | low) : narrow;
    }

    // A row's value in a tensor of f32.
    LF_DEVICE f32 number(u32 row, f32 absent) const {
        return size == 0 ? absent : *values.start<const f32>(row);
    }
};

}  // namespace lf
