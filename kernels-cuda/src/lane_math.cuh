// Arithmetic and conversions within one lane.
#pragma once

namespace lf {

LF_DEVICE u32 to_bits(f32 x) { return __float_as_uint(x); }
LF_DEVICE f32 from_bits(u32 bits) { return __uint_as_float(bits); }

LF_DEVICE u32 count_ones(u32 bits) { return __popc(bits); }
LF_DEVICE u32 count_ones(u64 bits) { return __popcll(bits); }
// 32 for zero.
LF_DEVICE u32 leading_zeros(u32 bits) { return __clz(bits); }

LF_DEVICE f32 magnitude(f32 x) { return fabsf(x); }

// The larger, or the one that is not NaN.
LF_DEVICE f32 max_number(f32 a, f32 b) { return fmaxf(a, b); }
LF_DEVICE f32 min_number(f32 a, f32 b) { return fminf(a, b); }
LF_DEVICE f32 mul_add(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
// A product that is never fused with an addition.
LF_DEVICE f32 rounded_product(f32 a, f32 b) { return __fmul_rn(a, b); }
// Correctly rounded.
LF_DEVICE f32 square_root(f32 x) { return __fsqrt_rn(x); }

// The larger of the two absolute values, or NaN if either is NaN.
LF_DEVICE f32 max_magnitude(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(fabsf(a)), "f"(fabsf(b)));
    return a;
#else
    return from_bits(max(to_bits(a) & 0x7fffffff, to_bits(b) & 0x7fffffff));
#endif
}

// The nearest value within a positive `limit` of zero. NaN gives any value within it.
LF_DEVICE f32 clamp_magnitude(f32 x, f32 limit) {
#if __CUDA_ARCH__ >= 860
    asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
    return x;
#else
    return min_number(max_number(x, -limit), limit);
#endif
}

// The hardware's approximations, good to about 2^-22. Subnormal values may count as zero.
#define LF_APPROXIMATION(name, instruction)                            \
    LF_DEVICE f32 name(f32 x) {                                        \
        f32 y;                                                         \
        asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); \
        return y;                                                      \
    }
LF_APPROXIMATION(fast_exp2, "ex2")
LF_APPROXIMATION(fast_log2, "lg2")
LF_APPROXIMATION(fast_reciprocal, "rcp")
LF_APPROXIMATION(fast_rsqrt, "rsqrt")
#undef LF_APPROXIMATION

// `sum` plus the dot product of four signed bytes with four others.
LF_DEVICE i32 dot_bytes(u32 a, u32 b, i32 sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

// For each byte of `indices`, which is below 8, that byte of `low` and then `high`.
LF_DEVICE u32 look_up_bytes(u32 low, u32 high, u32 indices) {
    const u32 pairs = indices | indices >> 4;
    return __byte_perm(low, high, (pairs & 0xff) | (pairs >> 8 & 0xff00));
}

// The dot product of the low nibbles of `codes` with the signed bytes of `low`, plus that of its
// high nibbles with those of `high`.
LF_DEVICE i32 dot_nibbles(const Bytes16& codes, const Bytes16& low, const Bytes16& high) {
    i32 sum = 0;
    LF_UNROLL
    for (u32 at = 0; at < 4; ++at) {
        // As unsigned bytes the high nibbles need no shift, and their sum just one.
        asm("dp4a.u32.s32 %0, %1, %2, %0;"
            : "+r"(sum)
            : "r"(codes.words[at] & 0xf0f0f0f0), "r"(high.words[at]));
    }
    sum >>= 4;
    LF_UNROLL
    for (u32 at = 0; at < 4; ++at)
        sum = dot_bytes(codes.words[at] & 0x0f0f0f0f, low.words[at], sum);
    return sum;
}

LF_DEVICE f32 to_f32(f32 x) { return x; }
LF_DEVICE f32 to_f32(bf16 x) { return from_bits(u32(x.bits) << 16); }
LF_DEVICE f32 to_f32(f16 x) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

// Rounds to nearest even. NaN stays NaN.
template <class T>
LF_DEVICE T from_f32(f32 x);

template <>
LF_DEVICE f32 from_f32<f32>(f32 x) {
    return x;
}

template <>
LF_DEVICE f16 from_f32<f16>(f32 x) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
    return narrow;
}

template <>
LF_DEVICE bf16 from_f32<bf16>(f32 x) {
    bf16 narrow;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
#else
    const u32 bits = to_bits(x);
    narrow.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return narrow;
}

// Two values of the 16-bit type T in a word, the first in its low half, rounded as by from_f32.
template <class T>
LF_DEVICE u32 pair_from_f32(f32 low, f32 high) {
    return from_f32<T>(low).bits | u32(from_f32<T>(high).bits) << 16;
}

// max_number of each half of two such words.
template <class T>
LF_DEVICE u32 pair_max(u32 a, u32 b) {
    return pair_from_f32<T>(max_number(to_f32(T{u16(a)}), to_f32(T{u16(b)})),
                            max_number(to_f32(T{u16(a >> 16)}), to_f32(T{u16(b >> 16)})));
}

#if __CUDA_ARCH__ >= 800
#define LF_PAIR_INSTRUCTIONS(T)                                                    \
    template <>                                                                    \
    LF_DEVICE u32 pair_from_f32<T>(f32 low, f32 high) {                            \
        u32 pair;                                                                  \
        asm("cvt.rn." #T "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
        return pair;                                                               \
    }                                                                              \
    template <>                                                                    \
    LF_DEVICE u32 pair_max<T>(u32 a, u32 b) {                                      \
        u32 pair;                                                                  \
        asm("max." #T "x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));             \
        return pair;                                                               \
    }
LF_PAIR_INSTRUCTIONS(f16)
LF_PAIR_INSTRUCTIONS(bf16)
#undef LF_PAIR_INSTRUCTIONS
#endif

// The FP8 format that the hardware converts to, if any.
constexpr bool CONVERTS_TO_E4M3FN = __CUDA_ARCH__ >= 890;
constexpr bool CONVERTS_TO_E4M3FNUZ = false;

// Four values in that format, the first in the lowest byte, rounded to nearest even. They must be
// within its range.
LF_DEVICE u32 native_fp8(f32 a, f32 b, f32 c, f32 d) {
    u32 codes = 0;
#if __CUDA_ARCH__ >= 890
    asm("{ .reg .b16 low, high;\n"
        "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
        "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
        "mov.b32 %0, {low, high}; }"
        : "=r"(codes)
        : "f"(a), "f"(b), "f"(c), "f"(d));
#endif
    return codes;
}

}  // namespace lf
