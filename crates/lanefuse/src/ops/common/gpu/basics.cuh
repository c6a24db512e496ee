// Small things that every kernel wants, and that no vendor does differently.
#pragma once

#include "lane.cuh"

namespace lf {

constexpr f32 LARGEST_FINITE = 3.402823466e+38f;
constexpr f32 LN_2 = 0.693147181f;
constexpr f32 LOG2_E = 1.44269504f;

LF_DEVICE f32 not_a_number() { return from_bits(0x7fc00000); }
LF_DEVICE f32 negative_infinity() { return from_bits(0xff800000); }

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

template <class T>
LF_DEVICE T clamp(T value, T least, T most) {
    return smaller(larger(value, least), most);
}

// The bits up to and including the highest one that is set.
LF_DEVICE u32 bit_length(u32 value) { return 32 - leading_zeros(value); }

// That part of `whole` which `fraction` is of 2^32, rounded down.
LF_DEVICE u32 share_of(u32 whole, u32 fraction) { return u64(whole) * fraction >> 32; }

LF_DEVICE f32 sigmoid(f32 x) { return fast_reciprocal(1 + fast_exp2(x * -LOG2_E)); }

// Combines over the lanes whose indices differ only in the bits from FROM up to TO.
template <u32 FROM, u32 TO, class Combine>
LF_DEVICE f32 across(f32 value, Combine combine) {
    if constexpr (FROM >= TO) {
        return value;
    } else {
        return across<2 * FROM, TO>(combine(value, shuffle_xor<FROM>(value)), combine);
    }
}

template <u32 FROM, u32 TO>
LF_DEVICE f32 sum_across(f32 value) {
    return across<FROM, TO>(value, [](f32 a, f32 b) { return a + b; });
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
