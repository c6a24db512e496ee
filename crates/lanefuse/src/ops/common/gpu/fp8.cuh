// Conversion to both E4M3 formats, with the same bytes on every GPU. A code in e4m3fnuz is worth
// half of what it is in e4m3fn, so hardware that has one format serves for the other too.
#pragma once

#include "basics.cuh"

namespace lf::fp8 {

// As on the host.
enum class Format : u32 { E4M3FN, E4M3FNUZ };

constexpr u32 EACH_BYTE = 0x01010101;
constexpr u32 SIGNS = 0x80 * EACH_BYTE;

// The code of a value's magnitude, with no special instruction.
template <Format FORMAT>
LF_DEVICE u32 magnitude_code(f32 value) {
    constexpr u32 LEAST_NORMAL = (FORMAT == Format::E4M3FN ? 127 - 6 : 127 - 7) << 23;
    constexpr u32 DROPPED_BITS = 20;
    const u32 magnitude = to_bits(value) & 0x7fffffff;
    const u32 binade = larger(magnitude & 0x7f800000, LEAST_NORMAL);
    // The last place of this is a step between codes, so the addition does the rounding.
    const u32 rounder = binade + (DROPPED_BITS << 23);
    const u32 steps = to_bits(from_bits(magnitude) + from_bits(rounder)) - rounder;
    return steps + ((binade - LEAST_NORMAL) >> DROPPED_BITS);
}

LF_DEVICE u32 signs(f32 a, f32 b, f32 c, f32 d) {
    const auto sign = [](f32 value) { return to_bits(value) & 0x80000000; };
    return sign(a) >> 24 | sign(b) >> 16 | sign(c) >> 8 | sign(d);
}

// The top bit of each byte says whether that code's magnitude is at least `least`.
LF_DEVICE u32 reaches(u32 codes, u32 least) {
    return ((codes & ~SIGNS) + (0x80 - least) * EACH_BYTE) & SIGNS;
}

// The code that is -0 in e4m3fn is NaN in e4m3fnuz.
LF_DEVICE u32 without_negative_zeros(u32 codes) { return codes & (reaches(codes, 1) | ~SIGNS); }

// Four values within the format's range, the first in the lowest byte, rounded to nearest even.
template <Format FORMAT>
LF_DEVICE u32 encode(f32 a, f32 b, f32 c, f32 d) {
    constexpr bool IS_FN = FORMAT == Format::E4M3FN;
    if constexpr (IS_FN ? CONVERTS_TO_E4M3FN : CONVERTS_TO_E4M3FNUZ) {
        return native_fp8(a, b, c, d);
    } else if constexpr (CONVERTS_TO_E4M3FNUZ) {
        return native_fp8(a / 2, b / 2, c / 2, d / 2) | signs(a, b, c, d);
    } else if constexpr (CONVERTS_TO_E4M3FN) {
        // Doubling reaches every code but the last, 240, which the values themselves tell apart.
        constexpr u32 E4M3FN_240 = 0x77;
        const auto twice = [](f32 value) { return clamp_magnitude(2 * value, 448); };
        const u32 is_last = reaches(native_fp8(a, b, c, d), E4M3FN_240) >> 7;
        return without_negative_zeros(native_fp8(twice(a), twice(b), twice(c), twice(d))) | is_last;
    } else {
        const u32 codes = magnitude_code<FORMAT>(a) | magnitude_code<FORMAT>(b) << 8 |
                          magnitude_code<FORMAT>(c) << 16 | magnitude_code<FORMAT>(d) << 24 |
                          signs(a, b, c, d);
        return IS_FN ? codes : without_negative_zeros(codes);
    }
}

// Four values to a word.
template <u32 WORDS>
LF_DEVICE void encode(Format format, const f32 (&values)[4 * WORDS], u32 (&codes)[WORDS]) {
    if (format == Format::E4M3FN) {
        LF_UNROLL
        for (u32 word = 0; word < WORDS; ++word) {
            const f32* four = values + 4 * word;
            codes[word] = encode<Format::E4M3FN>(four[0], four[1], four[2], four[3]);
        }
    } else {
        LF_UNROLL
        for (u32 word = 0; word < WORDS; ++word) {
            const f32* four = values + 4 * word;
            codes[word] = encode<Format::E4M3FNUZ>(four[0], four[1], four[2], four[3]);
        }
    }
}

LF_DEVICE u8 encode(Format format, f32 value) {
    u32 codes[1];
    encode(format, {value, 0, 0, 0}, codes);
    return codes[0];
}

}  // namespace lf::fp8
