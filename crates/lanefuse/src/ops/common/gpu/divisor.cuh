// Division by a number that the host knows: two products instead of some twenty dependent steps.
#pragma once

#include "basics.cuh"

namespace lf {

// The twin of the host's Divisor, which documents the fields.
struct Divisor {
    u32 value;
    u32 reciprocal[2];
};

LF_DEVICE u32 operator/(u32 number, const Divisor& by) {
    return (u64(number) * by.reciprocal[1] + share_of(number, by.reciprocal[0])) >> 31;
}

LF_DEVICE u32 operator%(u32 number, const Divisor& by) { return number - number / by * by.value; }

}  // namespace lf
