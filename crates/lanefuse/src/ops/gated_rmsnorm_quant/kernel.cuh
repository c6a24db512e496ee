// gated_rmsnorm_quant. In the tuned kernels a run of lanes shares a group, sixteen elements to a
// lane, and keeps y in registers from finding the group's peak to storing its bytes. Memory
// bandwidth bounds them, but only while an element costs under some 25 instructions.
#pragma once

#include "fp8.cuh"
#include "rows.cuh"
#include "runs.cuh"
#include "vectors.cuh"

namespace lf::gated_rmsnorm_quant {

constexpr u32 THREADS = 128;
constexpr u32 WAVES = THREADS / WAVE;
constexpr u32 PER_LANE = 16;
constexpr u32 MAX_RUN = 32;

constexpr f32 LEAST_PEAK = 1e-10f;

// A tensor as tokens, each with evenly spaced items: heads, or their bytes, or groups' scales.
struct Grid {
    Rows tokens;
    u64 step;

    template <class T>
    LF_DEVICE T* at(u32 token, u64 item) const {
        return reinterpret_cast<T*>(tokens.start<u8>(token) + item * step);
    }
};

// The host's structs document the fields.
struct Params {
    Grid x;
    Grid z;
    Grid q;
    Grid scales;
    const void* weight;
    u32 tokens;
    u32 heads;
    u32 head_len;
    u32 group_len;
    u32 groups;
    u32 group_lanes_log2;
    u32 head_lanes_log2;
    u32 tokens_at_once;
    fp8::Format format;
    u32 has_f32_weight;
    u32 has_pow2_scales;
    u32 is_aligned;
    f32 eps;
    f32 inverse_head_len;
    f32 max;
    f32 inverse_max;
};

LF_DEVICE f32 inverse_rms(const Params& p, f32 sum_of_squares) {
    return fast_rsqrt(mul_add(sum_of_squares, p.inverse_head_len, p.eps));
}

LF_DEVICE f32 silu(f32 z) { return z * sigmoid(z); }

// How a group is quantised.
struct Scale {
    f32 value;
    f32 inverse;
    bool is_finite;

    LF_DEVICE Scale(const Params& p, f32 peak) : is_finite(peak <= LARGEST_FINITE) {
        // One correction makes this as exact as a division: a peak of `max` gives just 1.
        const f32 rough = peak * p.inverse_max;
        value = mul_add(mul_add(-rough, p.max, peak), p.inverse_max, rough);
        if (peak <= LEAST_PEAK) value = LEAST_PEAK;
        const u32 fraction = p.has_pow2_scales ? 0x7fffff : 0;
        value = is_finite ? from_bits((to_bits(value) + fraction) & ~fraction) : not_a_number();
        inverse = fast_reciprocal(value);
    }
};

// A lane's share of a group. The run's lanes take vectors in turn, so that each access is dense.
template <class T, bool IS_ALIGNED>
struct Share {
    static constexpr u32 WIDTH = PER_VECTOR<T>;
    static constexpr u32 VECTORS = PER_LANE / WIDTH;
    using Values = f32[PER_LANE];

    // Within the head. A lane with no share of its own repeats another's, and writes nothing.
    u32 group;
    u32 first_column;
    u32 stride;
    bool is_own;
    bool is_first;

    // `place` counts lanes from the start of the head.
    LF_DEVICE Share(const Params& p, u32 place) {
        const u32 run = place >> p.group_lanes_log2, lane = place - (run << p.group_lanes_log2);
        const u32 lanes = p.group_len / PER_LANE;
        is_own = run < p.groups && lane < lanes;
        is_first = lane == 0;
        group = smaller(run, p.groups - 1);
        first_column = group * p.group_len + smaller(lane, lanes - 1) * WIDTH;
        stride = lanes * WIDTH;
    }

    template <bool IS_LAST_USE, class E>
    LF_DEVICE void load(const E* head, Values& values) const {
        LF_UNROLL
        for (u32 at = 0; at < PER_LANE; at += PER_VECTOR<E>) {
            const E* from = head + (first_column + at / WIDTH * stride) + at % WIDTH;
            if constexpr (IS_ALIGNED) {
                const Bytes16* whole = reinterpret_cast<const Bytes16*>(from);
                const Bytes16 vector = IS_LAST_USE ? load_once(whole) : load_whole(whole);
                LF_UNROLL
                for (u32 i = 0; i < PER_VECTOR<E>; ++i) values[at + i] = element<E>(vector, i);
            } else {
                LF_UNROLL
                for (u32 i = 0; i < PER_VECTOR<E>; ++i) values[at + i] = to_f32(from[i]);
            }
        }
    }

    LF_DEVICE void load_weight(const Params& p, Values& weight) const {
        if (sizeof(T) == sizeof(f32) || p.has_f32_weight) {
            load<false>(static_cast<const f32*>(p.weight), weight);
        } else {
            load<false>(static_cast<const T*>(p.weight), weight);
        }
    }

    LF_DEVICE void store(u8* head, const u32 (&codes)[PER_LANE / 4]) const {
        LF_UNROLL
        for (u32 vector = 0; vector < VECTORS; ++vector) {
            u8* to = head + (first_column + vector * stride);
            const u32* words = codes + vector * (WIDTH / 4);
            if constexpr (!IS_ALIGNED) {
                LF_UNROLL
                for (u32 at = 0; at < WIDTH; ++at) to[at] = words[at / 4] >> (at % 4 * 8);
            } else if constexpr (WIDTH == sizeof(u64)) {
                *reinterpret_cast<u64*>(to) = words[0] | u64(words[1]) << 32;
            } else {
                *reinterpret_cast<u32*>(to) = words[0];
            }
        }
    }

    LF_DEVICE f32 sum_of_squares(const Values& x) const {
        f32 sum = 0;
        LF_UNROLL
        for (u32 at = 0; at < PER_LANE; ++at) sum = mul_add(x[at], x[at], sum);
        return is_own ? sum : 0;
    }

    // All that follows the norm. Every lane of the wave calls it, and those that `write` do so.
    LF_DEVICE void finish(const Params& p, u32 token, u32 head, bool write, const Values& x,
                          f32 norm, const Values& weight, const Values& z) const {
        f32 y[PER_LANE], peak = 0;
        LF_UNROLL
        for (u32 at = 0; at < PER_LANE; ++at) {
            y[at] = x[at] * norm * weight[at] * silu(z[at]);
            peak = max_magnitude(peak, y[at]);
        }
        // Magnitudes are ordered as their bits are, with NaN above all.
        const auto higher = [](u32 own, auto other) { return larger(own, other(own)); };
        const Scale scale(
            p, from_bits(reduce_run<MAX_RUN>(to_bits(peak), p.group_lanes_log2, higher)));
        if (!write) return;

        u32 codes[PER_LANE / 4] = {};
        if (scale.is_finite) {
            LF_UNROLL
            for (f32& value : y) value = clamp_magnitude(value * scale.inverse, p.max);
            fp8::encode(p.format, y, codes);
        }
        store(p.q.at<u8>(token, head), codes);
        if (is_first) *p.scales.at<f32>(token, u64(head) * p.groups + group) = scale.value;
    }
};

// A lane keeps its head, its columns and their weights from token to token.
template <class T, bool IS_ALIGNED>
LF_DEVICE void heads_in_lanes(const Params& p) {
    const u32 thread = block_index() * THREADS + thread_index();
    const u32 run = thread >> p.head_lanes_log2, head = run % p.heads, offset = run / p.heads;
    const Share<T, IS_ALIGNED> share(p, thread - (run << p.head_lanes_log2));
    const bool is_needed = share.is_own && offset < p.tokens_at_once;
    f32 weight[PER_LANE];
    share.load_weight(p, weight);

    LF_NO_UNROLL
    for (u32 first = 0; first < p.tokens; first += p.tokens_at_once) {
        const u32 token = smaller(first + offset, p.tokens - 1);
        const T *x_head = p.x.at<const T>(token, head), *z_head = p.z.at<const T>(token, head);
        f32 x[PER_LANE], z[PER_LANE];
        share.template load<true>(x_head, x);
        share.template load<true>(z_head, z);
        const auto plus = [](f32 own, auto other) { return own + other(own); };
        const f32 sum = reduce_run<MAX_RUN>(share.sum_of_squares(x), p.head_lanes_log2, plus);
        const bool write = is_needed && token == first + offset;
        share.finish(p, token, head, write, x, inverse_rms(p, sum), weight, z);
    }
}

template <class T>
LF_DEVICE void lanes(const Params& p) {
    p.is_aligned ? heads_in_lanes<T, true>(p) : heads_in_lanes<T, false>(p);
}

// The second look at x finds it in the cache.
template <class T, bool IS_ALIGNED>
LF_DEVICE void heads_in_blocks(const Params& p, f32 (&wave_sums)[WAVES]) {
    const u32 places = p.groups << p.group_lanes_log2;
    for (u32 row = block_index(); row < p.tokens * p.heads; row += block_count()) {
        const u32 token = row / p.heads, head = row % p.heads;
        const T *x_head = p.x.at<const T>(token, head), *z_head = p.z.at<const T>(token, head);
        f32 x[PER_LANE], z[PER_LANE], weight[PER_LANE], sum = 0;
        for (u32 place = thread_index(); place < places; place += THREADS) {
            const Share<T, IS_ALIGNED> share(p, place);
            share.template load<false>(x_head, x);
            sum += share.sum_of_squares(x);
        }
        sum = wave_sum(sum);
        if (lane_index() == 0) wave_sums[wave_index()] = sum;
        block_sync();
        const f32 norm = inverse_rms(p, wave_sum<WAVES>(wave_sums[lane_index() % WAVES]));
        block_sync();

        LF_NO_UNROLL
        for (u32 first = wave_index() * WAVE; first < places; first += THREADS) {
            const Share<T, IS_ALIGNED> share(p, first + lane_index());
            share.template load<true>(z_head, z);
            share.template load<false>(x_head, x);
            share.load_weight(p, weight);
            share.finish(p, token, head, share.is_own, x, norm, weight, z);
        }
    }
}

template <class T>
LF_DEVICE void block(const Params& p) {
    LF_SHARED f32 wave_sums[WAVES];
    p.is_aligned ? heads_in_blocks<T, true>(p, wave_sums) : heads_in_blocks<T, false>(p, wave_sums);
}

// In stretches, so that a long head's sum keeps its precision.
template <class T>
LF_DEVICE f32 wave_sum_of_squares(const T* x, u32 len) {
    constexpr u32 STRETCH = 64 * WAVE;
    f32 total = 0;
    for (u32 start = 0; start < len; start += STRETCH) {
        f32 sum = 0;
        for (u32 at = start + lane_index(); at < smaller(start + STRETCH, len); at += WAVE) {
            sum = mul_add(to_f32(x[at]), to_f32(x[at]), sum);
        }
        total += sum;
    }
    return wave_sum(total);
}

// A wave takes a head, and computes y once for each group's peak and again for its bytes.
template <class T>
LF_DEVICE void baseline(const Params& p) {
    u32 row = block_index() * WAVES + wave_index();
    for (; row < p.tokens * p.heads; row += block_count() * WAVES) {
        const u32 token = row / p.heads, head = row % p.heads;
        const T *x = p.x.at<const T>(token, head), *z = p.z.at<const T>(token, head);
        u8* q = p.q.at<u8>(token, head);
        const f32 norm = inverse_rms(p, wave_sum_of_squares(x, p.head_len));
        const auto y = [&](u32 at) {
            const f32 weight = p.has_f32_weight ? static_cast<const f32*>(p.weight)[at]
                                                : to_f32(static_cast<const T*>(p.weight)[at]);
            return to_f32(x[at]) * norm * weight * silu(to_f32(z[at]));
        };

        for (u32 group = 0; group < p.groups; ++group) {
            const u32 first = group * p.group_len + lane_index(), end = (group + 1) * p.group_len;
            f32 peak = 0;
            for (u32 at = first; at < end; at += WAVE) peak = max_magnitude(peak, y(at));
            const Scale scale(p, from_bits(wave_max(to_bits(peak))));
            for (u32 at = first; at < end; at += WAVE) {
                const f32 scaled = clamp_magnitude(y(at) * scale.inverse, p.max);
                q[at] = scale.is_finite ? fp8::encode(p.format, scaled) : 0;
            }
            if (lane_index() == 0) {
                *p.scales.at<f32>(token, u64(head) * p.groups + group) = scale.value;
            }
        }
    }
}

}  // namespace lf::gated_rmsnorm_quant
