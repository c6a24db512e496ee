// Small things that every kernel wants, and that no vendor does differently.
#pragma once

#include "lane.cuh"

namespace lf {

constexpr f32 LARGEST_FINITE = 3.402823466e+38f;
constexpr f32 LN_2 = 0.693147181f;

LF_DEVICE f32 not_a_number() { return from_bits(0x7fc00000); }

// For integers. Floats have max_number and min_number, which say what becomes of NaN.
template <class T>
LF_DEVICE T smaller(T a, T b) {
    return a < b ? a : b;
}

template <class T>
LF_DEVICE T larger(T a, T b) {
    return a > b ? a : b;
}

template <class T>
LF_DEVICE T divide_up(T amount, T unit) {
    return (amount + unit - 1) / unit;
}

template <class T>
LF_DEVICE T round_up(T amount, T unit) {
    return divide_up(amount, unit) * unit;
}

// Kahan's sum, whose error does not grow with the number of terms.
struct CompensatedSum {
    f32 total = 0;
    f32 excess = 0;

    LF_DEVICE void add(f32 term) {
        const f32 corrected = term - excess, next = total + corrected;
        excess = (next - total) - corrected;
        total = next;
    }
};

}  // namespace lf
