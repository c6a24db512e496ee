// What the attention kernels share, and the baseline of both ops. All keep a running softmax: the
// highest score so far, and sums of weights and of weighted values that are relative to it. Scores
// are powers of two.
#pragma once

#include "heads.cuh"
#include "per_row.cuh"
#include "piece.cuh"

namespace lf::attention {

// The highest score before there is any. Unlike -inf, it can be subtracted from itself.
constexpr f32 NO_PEAK = -LARGEST_FINITE;

// The host's structs document the fields.
struct Params {
    Heads q;
    Heads k;
    Heads v;
    Heads out;
    Heads lse;
    PerRow lengths;
    u32 batch;
    u32 queries;
    u32 keys;
    u32 kv_heads;
    u32 group;
    u32 head_len;
    u32 is_causal;
    f32 scale_log2;
    u32 first_block;
    u32 section_heads;

    LF_DEVICE u32 heads() const { return kv_heads * group; }

    LF_DEVICE u32 length(u32 sequence) const {
        return clamp<i64>(lengths.integer(sequence, keys), 0, keys);
    }

    // Of a sequence with this many.
    LF_DEVICE u32 keys_seen(u32 token, u32 length) const {
        return is_causal ? length - smaller(length, queries - 1 - token) : length;
    }
};

// What turns weighted sums into means. With no weight, they are zeros and stay so.
LF_DEVICE f32 inverse(f32 total) { return total == 0 ? 0 : fast_reciprocal(total); }

LF_DEVICE f32 log_sum_exp(f32 peak, f32 total) { return (peak + fast_log2(total)) * LN_2; }

// A wave takes a query. Each lane scores a key, and then sums a few columns of all those keys'
// values. A head with more columns than that is gone through again for the rest.
template <class T>
LF_DEVICE void attend_plainly(const Params& p, u32 b, u32 t, u32 h) {
    constexpr u32 COLUMNS = 4;
    const u32 end = p.keys_seen(t, p.length(b)), kv_head = h / p.group;
    const T* q = p.q.at<const T>(b, t, h);
    const auto score = [&](u32 key) {
        const T* k = p.k.at<const T>(b, key, kv_head);
        f32 sum = 0;
        for (u32 at = 0; at < p.head_len; ++at) sum = mul_add(to_f32(q[at]), to_f32(k[at]), sum);
        return sum * p.scale_log2;
    };

    for (u32 first = 0; first < p.head_len; first += COLUMNS * WAVE) {
        const auto column = [&](u32 at) { return first + at * WAVE + lane_index(); };
        f32 peak = NO_PEAK, total = 0, sums[COLUMNS] = {};
        for (u32 start = 0; start < end; start += WAVE) {
            const u32 count = smaller(WAVE, end - start);
            const f32 own =
                lane_index() < count ? score(start + lane_index()) : negative_infinity();
            const f32 next = max_number(peak, wave_max(own));
            const f32 decay = fast_exp2(peak - next), weight = fast_exp2(own - next);
            f32 added[COLUMNS] = {};
            for (u32 key = 0; key < count; ++key) {
                const T* v = p.v.at<const T>(b, start + key, kv_head);
                const f32 its_weight = broadcast(weight, key);
                LF_UNROLL
                for (u32 at = 0; at < COLUMNS; ++at) {
                    if (column(at) < p.head_len) added[at] += its_weight * to_f32(v[column(at)]);
                }
            }
            LF_UNROLL
            for (u32 at = 0; at < COLUMNS; ++at) sums[at] = mul_add(sums[at], decay, added[at]);
            total = mul_add(total, decay, wave_sum(weight));
            peak = next;
        }
        T* out = p.out.at<T>(b, t, h);
        LF_UNROLL
        for (u32 at = 0; at < COLUMNS; ++at) {
            if (column(at) < p.head_len) out[column(at)] = from_f32<T>(sums[at] * inverse(total));
        }
        if (p.lse.is_present() && column(0) == 0)
            *p.lse.at<f32>(b, t, h) = log_sum_exp(peak, total);
    }
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    constexpr u32 WAVES = 128 / WAVE;
    const u32 heads = p.heads(), rows = p.batch * p.queries * heads;
    for (u32 row = block_index() * WAVES + wave_index(); row < rows; row += block_count() * WAVES)
        attend_plainly<T>(p, row / heads / p.queries, row / heads % p.queries, row % heads);
}

}  // namespace lf::attention
