// A setting that is an option, unless a tensor takes its place. The twins of the host's scalar.rs.
#pragma once

#include "basics.cuh"

namespace lf {

struct Number {
    const f32* address;
    f32 absent;

    LF_DEVICE f32 get() const { return address == nullptr ? absent : *address; }
};

struct Integer {
    u8* address;
    i64 absent;
    u32 size;
    u32 is_signed;

    LF_DEVICE i64 get(u32 at = 0) const {
        if (size == sizeof(i64)) return reinterpret_cast<const i64*>(address)[at];
        if (size == 0) return absent;
        const u32 bits = reinterpret_cast<const u32*>(address)[at];
        return is_signed ? i64(i32(bits)) : i64(bits);
    }

    LF_DEVICE void set(i64 value) const {
        if (size == sizeof(i64)) {
            *reinterpret_cast<i64*>(address) = value;
        } else {
            *reinterpret_cast<u32*>(address) = value;
        }
    }
};

}  // namespace lf
