// Brings rows of x into the form that products read: normalised if asked, and then as floats of one
// type, or for block formats as bytes with a scale for each 32.
#pragma once

#include "call.cuh"

namespace lf::gemv {

// The columns that a thread stages at a time.
constexpr u32 GROUP = 8;

// For numbers of up to a few thousand, in a fifth of the instructions.
LF_DEVICE u32 small_quotient(u32 number, u32 by) { return (number + 0.5f) * fast_reciprocal(by); }

template <class T>
struct FloatForm {
    static LF_DEVICE void store(u8* to, u32 group, u32 groups, const f32 (&values)[GROUP]) {
        constexpr u32 VECTORS = GROUP / PER_VECTOR<T>;
        if (group >= groups) return;
        LF_UNROLL
        for (u32 vector = 0; vector < VECTORS; ++vector) {
            f32 part[PER_VECTOR<T>];
            LF_UNROLL
            for (u32 at = 0; at < PER_VECTOR<T>; ++at)
                part[at] = values[vector * PER_VECTOR<T> + at];
            reinterpret_cast<Bytes16*>(to)[group * VECTORS + vector] = vector_from<T>(part);
        }
    }

    template <class Reader>
    static LF_DEVICE typename Reader::Values load(const u8* from, u32 piece, u32) {
        constexpr u32 VECTORS = Reader::WEIGHTS / PER_VECTOR<T>;
        typename Reader::Values x;
        LF_UNROLL
        for (u32 vector = 0; vector < VECTORS; ++vector) {
            const Bytes16 got = reinterpret_cast<const Bytes16*>(from)[piece * VECTORS + vector];
            LF_UNROLL
            for (u32 at = 0; at < PER_VECTOR<T>; ++at)
                x.values[vector * PER_VECTOR<T> + at] = element<T>(got, at);
        }
        return x;
    }

    template <class Reader, bool IS_REUSED = false, class Values>
    static LF_DEVICE f32 add_product(const Values& weights, const Values& x, f32 sum) {
        LF_UNROLL
        for (u32 at = 0; at < Reader::WEIGHTS; ++at)
            sum = mul_add(weights.values[at], x.values[at], sum);
        return sum;
    }
};

// For `wide`, where four lanes share a row of weights, and each holds RUN adjacent vectors of it.
// A vector here has one word for each of those lanes. Zeros pad a row to a multiple of 128 columns.
template <class T, u32 RUN>
struct WovenForm {
    static LF_DEVICE void store(u8* to, u32 group, u32 groups, const f32 (&values)[GROUP]) {
        if (group >= round_up(groups, 128 / GROUP)) return;
        const Bytes16 vector = group < groups ? vector_from<T>(values) : Bytes16{};
        Bytes16* four =
            reinterpret_cast<Bytes16*>(to) + group / (4 * RUN) * (4 * RUN) + group % RUN * 4;
        LF_UNROLL
        for (u32 at = 0; at < 4; ++at) four[at].words[group / RUN % 4] = vector.words[at];
    }
};

// Three planes: each piece's first 16 codes, its last 16, and its scale and total.
struct ByteForm {
    struct alignas(8) Summary {
        f32 scale;
        f32 total;  // Of the rounded values, so that a weight's offset adds no error of its own.
    };

    struct Codes {
        Bytes16 halves[2];
        Summary summary;
    };

    // All lanes call it.
    static LF_DEVICE void store(u8* to, u32 group, u32 groups, const f32 (&values)[GROUP]) {
        constexpr u32 LANES = PIECE_WEIGHTS / GROUP;
        // Adding this leaves the nearest integer in the lowest bits.
        constexpr f32 ROUNDER = 3 << 22;
        f32 largest = 0;
        LF_UNROLL
        for (u32 at = 0; at < GROUP; ++at) largest = max_magnitude(largest, values[at]);
        // As integers, so that a NaN wins and spoils the piece.
        const f32 scale = from_bits(wave_max<LANES>(to_bits(largest) & 0x7fffffff)) * (1.0f / 127);
        const f32 inverse = scale > 1e-37f ? fast_reciprocal(scale) : 0;
        struct alignas(8) {
            u32 words[2];
        } codes = {};
        LF_UNROLL
        for (u32 at = 0; at < GROUP; ++at) {
            codes.words[at / 4] |= (to_bits(mul_add(values[at], inverse, ROUNDER)) & 0xff)
                                   << at % 4 * 8;
        }
        const i32 own =
            dot_bytes(codes.words[0], EACH_BYTE, dot_bytes(codes.words[1], EACH_BYTE, 0));
        const i32 total = wave_sum<LANES>(u32(own));
        if (group >= groups) return;
        const u32 piece = group / LANES, pieces = groups / LANES, half = group % LANES / 2;
        reinterpret_cast<decltype(codes)*>(to)[2 * (half * pieces + piece) + group % 2] = codes;
        if (group % LANES == 0)
            reinterpret_cast<Summary*>(to + 32 * pieces)[piece] = {scale, scale * total};
    }

    template <class Reader>
    static LF_DEVICE Codes load(const u8* from, u32 piece, u32 pieces) {
        const Bytes16* vectors = reinterpret_cast<const Bytes16*>(from);
        return {{vectors[piece], vectors[pieces + piece]},
                reinterpret_cast<const Summary*>(vectors + 2 * pieces)[piece]};
    }

    struct Dots {
        i32 of_scale[2];
    };

    // Weights that are reused pay for being unpacked.
    template <class Reader, bool IS_REUSED = false>
    static LF_DEVICE Dots dots(const BlockPiece& weights, const Codes& x) {
        Dots dots = {};
        if constexpr (Reader::HAS_PLAIN_NIBBLES && !IS_REUSED) {
            dots.of_scale[0] = dot_nibbles(weights.nibbles, x.halves[0], x.halves[1]);
        } else {
            LF_UNROLL
            for (u32 word = 0; word < 8; ++word) {
                i32& dot = dots.of_scale[Reader::HAS_TWO_SCALES ? word / 4 : 0];
                dot = dot_bytes(weights.codes[word], x.halves[word / 4].words[word % 4], dot);
            }
        }
        return dots;
    }

    template <class Reader>
    static LF_DEVICE f32 add_scaled(const BlockPiece& weights, Dots dots, Summary x, f32 sum) {
        f32 product = weights.scales[0] * dots.of_scale[0];
        if constexpr (Reader::HAS_TWO_SCALES)
            product = mul_add(weights.scales[1], dots.of_scale[1], product);
        if constexpr (Reader::HAS_OFFSET) sum = mul_add(weights.offset, x.total, sum);
        return mul_add(product, x.scale, sum);
    }

    template <class Reader, bool IS_REUSED = false>
    static LF_DEVICE f32 add_product(const BlockPiece& weights, const Codes& x, f32 sum) {
        return add_scaled<Reader>(weights, dots<Reader, IS_REUSED>(weights, x), x.summary, sum);
    }
};

// Adds up each of N values across the wave. Each exchange halves those that a lane keeps, until
// lane i has the total of value i % N.
template <u32 N, u32 COUNT = N>
LF_DEVICE f32 wave_sum_of_each(f32 (&values)[N]) {
    if constexpr (COUNT == 1) {
        return sum_across<N, WAVE>(values[0]);
    } else {
        const bool is_upper = lane_index() & COUNT / 2;
        LF_UNROLL
        for (u32 at = 0; at < COUNT / 2; ++at) {
            const f32 lower = values[at], upper = values[at + COUNT / 2];
            values[at] =
                (is_upper ? upper : lower) + shuffle_xor<COUNT / 2>(is_upper ? lower : upper);
        }
        return wave_sum_of_each<N, COUNT / 2>(values);
    }
}

// It has one barrier, so two sums in a row need two `of_wave`.
template <u32 THREADS>
LF_DEVICE f32 block_total(f32 own, f32 (&of_wave)[THREADS / WAVE]) {
    constexpr u32 WAVES = THREADS / WAVE;
    own = wave_sum(own);
    if (lane_index() == 0) of_wave[wave_index()] = own;
    block_sync();
    return wave_sum<WAVES>(of_wave[lane_index() % WAVES]);
}

// Stages the rows of some slots of a token as one, with a team of whole waves. With a norm, there
// is only one, and the team is the block. The norm's tensors are aligned, and x need not be.
//
// Every later step waits for this one, so loads leave before they are needed. But most registers
// hold weights meanwhile.
template <u32 THREADS, class Form>
LF_DEVICE void stage(const Call& call, FloatRow x, u32 rows, u8* to, u32 team = THREADS) {
    const u32 member = thread_index() & (team - 1);
    LF_SHARED f32 of_wave[2][THREADS / WAVE];
    const FloatRow weight = call.norm_weight.row_of_matrix(0),
                   bias = call.norm_bias.row_of_matrix(0);
    const u32 per_row = call.columns / GROUP, groups = rows * per_row;
    const auto column_of = [&](u32 group) { return smaller(group, groups - 1) * GROUP; };
    const auto x_from = [&](u32 group) {
        const u32 row = rows > 1 ? small_quotient(smaller(group, groups - 1), per_row) : 0;
        return FloatRow{x.at(column_of(group) - row * call.columns) + row * call.x_slot_step,
                        x.type};
    };
    const auto begin_x = [&](u32 group) { return x_from(group).template begin_eight<false>(0); };
    const auto begin = [&](const FloatRow& vector, u32 group) {
        return vector.is_present() ? vector.begin_eight(column_of(group)) : Bytes16{};
    };
    Bytes16 of_x = begin_x(member), of_weight = begin(weight, member),
            of_bias = begin(bias, member);

    // The mean, and then the mean square about it. Values count from the first, so that a mean
    // which dwarfs their spread costs no precision.
    const f32 origin = call.norm == Norm::LAYER ? x.load(0) : 0;
    f32 mean = 0, variance = 0, values[GROUP];
    LF_NO_UNROLL
    for (u32 pass = 2 - u32(call.norm); pass < 2; ++pass) {
        f32 sum = 0;
        LF_NO_UNROLL
        for (u32 group = thread_index(); group < groups; group += THREADS) {
            x.end_eight<false>(group * GROUP,
                               group < THREADS ? of_x : x.begin_eight<false>(group * GROUP),
                               values);
            LF_UNROLL
            for (const f32 value : values) {
                const f32 distance = value - origin - mean;
                sum = mul_add(distance, pass == 0 ? 1 : distance, sum);
            }
        }
        variance = block_total<THREADS>(sum, of_wave[pass]) * fast_reciprocal(call.columns);
        mean = pass == 0 ? variance : mean;
    }
    const f32 factor = fast_rsqrt(variance + call.eps);

    LF_NO_UNROLL
    for (u32 group = member; group - lane_index() < groups; group += team) {
        f32 terms[GROUP];
        x_from(group).template end_eight<false>(0, of_x, values);
        if (weight.is_present()) {
            weight.end_eight(column_of(group), of_weight, terms);
            LF_UNROLL
            for (u32 at = 0; at < GROUP; ++at)
                values[at] = (values[at] - origin - mean) * factor * terms[at];
        }
        if (bias.is_present()) {
            bias.end_eight(column_of(group), of_bias, terms);
            LF_UNROLL
            for (u32 at = 0; at < GROUP; ++at) values[at] += terms[at];
        }
        if (const u32 next = group + team; next - lane_index() < groups) {
            of_x = begin_x(next), of_weight = begin(weight, next), of_bias = begin(bias, next);
        }
        Form::store(to, group, groups, values);
    }
}

}  // namespace lf::gemv
