// Arithmetic and conversions within one lane.
#pragma once

namespace lf {

LF_DEVICE u32 to_bits(f32 x) { return __builtin_bit_cast(u32, x); }
LF_DEVICE f32 from_bits(u32 bits) { return __builtin_bit_cast(f32, bits); }

LF_DEVICE u32 count_ones(u32 bits) { return __builtin_popcount(bits); }
LF_DEVICE u32 count_ones(u64 bits) { return __builtin_popcountll(bits); }
// 32 for zero.
LF_DEVICE u32 leading_zeros(u32 bits) { return bits == 0 ? 32 : __builtin_clz(bits); }

LF_DEVICE f32 magnitude(f32 x) { return __builtin_fabsf(x); }

// The larger, or the one that is not NaN.
LF_DEVICE f32 max_number(f32 a, f32 b) { return __builtin_fmaxf(a, b); }
LF_DEVICE f32 min_number(f32 a, f32 b) { return __builtin_fminf(a, b); }
LF_DEVICE f32 mul_add(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
// A product that is never fused with an addition.
LF_DEVICE f32 rounded_product(f32 a, f32 b) {
#pragma clang fp contract(off)
    return a * b;
}
// Correctly rounded.
LF_DEVICE f32 square_root(f32 x) { return __builtin_sqrtf(x); }

// The larger of the two absolute values, or NaN if either is NaN.
LF_DEVICE f32 max_magnitude(f32 a, f32 b) {
    return from_bits(__builtin_elementwise_max(to_bits(a) & 0x7fffffff, to_bits(b) & 0x7fffffff));
}

// The nearest value within a positive `limit` of zero. NaN gives any value within it.
LF_DEVICE f32 clamp_magnitude(f32 x, f32 limit) {
    return __builtin_amdgcn_fmed3f(x, -limit, limit);
}

// The hardware's approximations, good to about 2^-22. Subnormal values may count as zero.
LF_DEVICE f32 fast_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
LF_DEVICE f32 fast_log2(f32 x) { return __builtin_amdgcn_logf(x); }
LF_DEVICE f32 fast_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
LF_DEVICE f32 fast_rsqrt(f32 x) { return __builtin_amdgcn_rsqf(x); }

// `sum` plus the dot product of four signed bytes with four others.
LF_DEVICE i32 dot_bytes(u32 a, u32 b, i32 sum) {
#if __has_builtin(__builtin_amdgcn_sudot4)
    return __builtin_amdgcn_sudot4(/*signed=*/true, a, /*signed=*/true, b, sum, /*clamp=*/false);
#elif __has_builtin(__builtin_amdgcn_sdot4)
    return __builtin_amdgcn_sdot4(a, b, sum, /*clamp=*/false);
#else
    u32 total = sum;
    LF_UNROLL
    for (u32 shift = 0; shift < 32; shift += 8) {
        total += (i32(a << shift) >> 24) * (i32(b << shift) >> 24);
    }
    return total;
#endif
}

// For each byte of `indices`, which is below 8, that byte of `low` and then `high`.
LF_DEVICE u32 look_up_bytes(u32 low, u32 high, u32 indices) {
    return __builtin_amdgcn_perm(high, low, indices);
}

// The dot product of the low nibbles of `codes` with the signed bytes of `low`, plus that of its
// high nibbles with those of `high`.
LF_DEVICE i32 dot_nibbles(const Bytes16& codes, const Bytes16& low, const Bytes16& high) {
    i32 sum = 0;
    LF_UNROLL
    for (u32 at = 0; at < 4; ++at) {
        sum = dot_bytes(codes.words[at] & 0x0f0f0f0f, low.words[at], sum);
        sum = dot_bytes(codes.words[at] >> 4 & 0x0f0f0f0f, high.words[at], sum);
    }
    return sum;
}

LF_DEVICE f32 to_f32(f32 x) { return x; }
LF_DEVICE f32 to_f32(bf16 x) { return from_bits(u32(x.bits) << 16); }
LF_DEVICE f32 to_f32(f16 x) { return __builtin_bit_cast(_Float16, x.bits); }

// Rounds to nearest even. NaN stays NaN.
template <class T>
LF_DEVICE T from_f32(f32 x);

template <>
LF_DEVICE f32 from_f32<f32>(f32 x) {
    return x;
}

template <>
LF_DEVICE f16 from_f32<f16>(f32 x) {
    return {__builtin_bit_cast(u16, _Float16(x))};
}

template <>
LF_DEVICE bf16 from_f32<bf16>(f32 x) {
    const u32 bits = to_bits(x);
    return {u16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

// Two values of the 16-bit type T in a word, the first in its low half, rounded as by from_f32.
template <class T>
LF_DEVICE u32 pair_from_f32(f32 low, f32 high) {
    return from_f32<T>(low).bits | u32(from_f32<T>(high).bits) << 16;
}

// max_number of each half of two such words.
template <class T>
LF_DEVICE u32 pair_max(u32 a, u32 b);

template <>
LF_DEVICE u32 pair_max<f16>(u32 a, u32 b) {
    using Pair = _Float16 __attribute__((ext_vector_type(2)));
    const Pair larger =
        __builtin_elementwise_max(__builtin_bit_cast(Pair, a), __builtin_bit_cast(Pair, b));
    return __builtin_bit_cast(u32, larger);
}

// The larger of two bf16 values is one of them, so nothing needs rounding.
template <>
LF_DEVICE u32 pair_max<bf16>(u32 a, u32 b) {
    constexpr u32 HIGH = 0xffff0000;
    const f32 low = max_number(from_bits(a << 16), from_bits(b << 16));
    const f32 high = max_number(from_bits(a & HIGH), from_bits(b & HIGH));
    return to_bits(low) >> 16 | (to_bits(high) & HIGH);
}

// The FP8 format that the hardware converts to, if any. One instruction means either.
#if defined(__gfx942__)
constexpr bool CONVERTS_TO_E4M3FN = false, CONVERTS_TO_E4M3FNUZ = true;
#elif defined(__gfx950__) || defined(__gfx1200__) || defined(__gfx1201__)
constexpr bool CONVERTS_TO_E4M3FN = true, CONVERTS_TO_E4M3FNUZ = false;
#else
constexpr bool CONVERTS_TO_E4M3FN = false, CONVERTS_TO_E4M3FNUZ = false;
#endif

// Four values in that format, the first in the lowest byte, rounded to nearest even. They must be
// within its range.
LF_DEVICE u32 native_fp8(f32 a, f32 b, f32 c, f32 d) {
#if __has_builtin(__builtin_amdgcn_cvt_pk_fp8_f32)
    const u32 low = __builtin_amdgcn_cvt_pk_fp8_f32(a, b, 0, /*high half=*/false);
    return __builtin_amdgcn_cvt_pk_fp8_f32(c, d, low, /*high half=*/true);
#else
    return 0;
#endif
}

}  // namespace lf
