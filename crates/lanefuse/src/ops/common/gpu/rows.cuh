// A strided tensor as a list of rows.
#pragma once

#include "basics.cuh"

namespace lf {

// The twin of the host's Rows, which documents the fields.
struct Rows {
    struct Axis {
        u64 size;
        u64 step;
    };

    u8* address;
    u64 outer_step;
    u64 inner_count;
    Axis inner[4];

    // An optional tensor may not be.
    LF_DEVICE bool is_present() const { return address != nullptr; }

    // Rows are counted in 32 bits, since a 64-bit division is a subroutine that costs registers.
    template <class T>
    LF_DEVICE T* start(u32 row) const {
        u64 offset = 0;
        LF_NO_UNROLL
        for (u32 axis = 0; axis < u32(inner_count); ++axis) {
            offset += row % u32(inner[axis].size) * inner[axis].step;
            row /= u32(inner[axis].size);
        }
        return reinterpret_cast<T*>(LF_IN_GLOBAL(address) + offset + row * outer_step);
    }
};

// Writes element `at` of a row of indices that are `index_size` bytes each.
LF_DEVICE void write_index(u8* row, u32 index_size, u32 at, i32 index) {
    if (index_size == sizeof(i64)) {
        reinterpret_cast<i64*>(row)[at] = index;
    } else {
        reinterpret_cast<i32*>(row)[at] = index;
    }
}

}  // namespace lf
