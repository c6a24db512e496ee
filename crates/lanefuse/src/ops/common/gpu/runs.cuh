// Reductions over runs of lanes whose length is only known at run time.
#pragma once

#include "basics.cuh"

namespace lf {

// Combines values over each aligned run of 2^`lanes_log2` lanes, and at most MOST. In each step
// `combine(value, other)` may call `other(word)` to get that word of the lane that it joins.
template <u32 MOST, u32 STEP = 0, class T, class Combine>
LF_DEVICE T reduce_run(T value, u32 lanes_log2, Combine combine) {
    if constexpr (1 << STEP < MOST) {
        if (STEP < lanes_log2) {
            value = combine(value, [](auto word) { return shuffle_xor<1 << STEP>(word); });
            return reduce_run<MOST, STEP + 1>(value, lanes_log2, combine);
        }
    }
    return value;
}

}  // namespace lf
