// attention_decode with tiles of eight heads on the tensor cores. Multiply-adds fall behind memory
// once more than four heads share their keys, and these products do not.
//
// Weights are not rounded to the values' type. Eight heads fill half the rows of a product, so the
// other half takes what is left of each weight after its leading bits.
#pragma once

#include "attention_decode.cuh"

namespace lf::attention {

constexpr u32 GROUPED_HEADS = 8, GROUPED_THREADS = 256;

// A wave's running softmax for a tile, with STEPS times eight keys in flight. A quad of lanes looks
// after a head, and each of them after two keys of a step.
template <class T, u32 D>
struct GroupedScan {
    static constexpr u32 WAVES = GROUPED_THREADS / WAVE, STEPS = 256 / D;
    static constexpr u32 WIDTH = PER_VECTOR<T>, QUAD = 4, QUADS = WAVE / QUAD;
    static constexpr u32 WAVE_KEYS = QUADS * STEPS, ROUND = WAVES * WAVE_KEYS;
    static constexpr u32 COLUMNS = GROUPED_HEADS * D / GROUPED_THREADS;
    // A query or a key lies across the lanes of a quad, and a value across the quads.
    static constexpr u32 KEY_VECTORS = D / WIDTH / QUAD, VALUE_VECTORS = D / WIDTH / QUADS;
    using Key = Bytes16[KEY_VECTORS];
    using Value = Bytes16[VALUE_VECTORS];

    const u32 quad = lane_index() / QUAD, place = lane_index() % QUAD;
    f32 peak = NO_PEAK;
    f32 total = 0;
    // Of each eight vectors of the head's output, the two from `2 * place`.
    f32 sums[VALUE_VECTORS][2][WIDTH] = {};

    // Evenly spaced vectors of a head from the `first`, with zeros beyond it.
    template <u32 COUNT>
    static LF_DEVICE void load(Bytes16 (&vectors)[COUNT], const Params& p, const Bytes16* head,
                               u32 first, bool is_there) {
        LF_UNROLL
        for (u32 at = 0; at < COUNT; ++at) {
            const u32 vector = first + at * (D / WIDTH / COUNT);
            vectors[at] = {};
            if (is_there && vector * WIDTH < p.head_len)
                vectors[at] = load_once_awaited(head + vector);
        }
    }

    LF_DEVICE void run(const Params& p, const Task& task, u32 begin, u32 end) {
        u32 first = begin + broadcast(wave_index(), 0) * WAVE_KEYS;
        if (first >= end) return;
        Key q, k[STEPS];
        Value v[STEPS][2];
        const auto own_key = [&](u32 step, u32 of_two) {
            return first + step * QUADS + 2 * place + of_two;
        };
        const auto load_token = [&](auto& vectors, const Heads& cache, u32 key, u32 vector) {
            load(vectors, p, cache.at<const Bytes16>(task.sequence, key, task.kv_head), vector,
                 key < end);
        };
        const auto load_keys = [&] {
            LF_UNROLL
            for (u32 step = 0; step < STEPS; ++step)
                load_token(k[step], p.k, first + step * QUADS + quad, place);
        };
        const auto load_values = [&] {
            LF_UNROLL
            for (u32 at = 0; at < 2 * STEPS; ++at)
                load_token(v[at / 2][at % 2], p.v, own_key(at / 2, at % 2), quad);
        };
        load(q, p, p.q.at<const Bytes16>(task.sequence, 0, task.first_head + quad), place,
             quad < task.heads);
        load_keys();
        load_values();

        LF_NO_UNROLL
        do {
            f32 scores[STEPS][2];
            LF_UNROLL
            for (u32 step = 0; step < STEPS; ++step) {
                f32 dots[2];
                dot(q, k[step], dots);
                LF_UNROLL
                for (u32 at = 0; at < 2; ++at)
                    scores[step][at] =
                        own_key(step, at) < end ? dots[at] * p.scale_log2 : negative_infinity();
            }
            first += ROUND;
            if (first < end) load_keys();
            gather(scores, v);
            if (first < end) load_values();
        } while (first < end);
    }

    // The upper rows have the first half of each vector of q, and the lower rows the second.
    static LF_DEVICE void dot(const Key& q, const Key& k, f32 (&dots)[2]) {
        f32 upper[4] = {}, lower[4] = {};
        LF_UNROLL
        for (u32 at = 0; at < KEY_VECTORS; ++at) {
            const u32 *of_q = q[at].words, *of_k = k[at].words;
            const u32 rows[4] = {of_q[0], of_q[2], of_q[1], of_q[3]};
            multiply_tiles(T{}, rows, {of_k[0], of_k[1]}, upper);
            multiply_tiles(T{}, rows, {of_k[2], of_k[3]}, lower);
        }
        dots[0] = upper[0] + lower[2];
        dots[1] = upper[1] + lower[3];
    }

    LF_DEVICE void gather(const f32 (&scores)[STEPS][2], const Value (&v)[STEPS][2]) {
        f32 next = peak, weights[STEPS][4];
        LF_UNROLL
        for (const auto& two : scores) next = max_number(next, max_number(two[0], two[1]));
        next = wave_max<QUAD>(next);
        const f32 decay = fast_exp2(peak - next);
        peak = next;
        total *= decay;
        LF_UNROLL
        for (u32 at = 0; at < 2 * STEPS; ++at) {
            // Something is always left, since zero times an infinite value would be NaN.
            const f32 weight = fast_exp2(scores[at / 2][at % 2] - peak),
                      leading = from_bits(to_bits(weight * (1 - 0x1p-11f)) & TF32_BITS);
            weights[at / 2][at % 2 * 2] = leading;
            weights[at / 2][at % 2 * 2 + 1] = weight - leading;
            total += weight;
        }

        // Tensor cores round towards zero, so they are not given the running sums.
        LF_UNROLL
        for (u32 column = 0; column < VALUE_VECTORS * WIDTH; ++column) {
            const u32 vector = column / WIDTH, at = column % WIDTH;
            f32 added[4] = {};
            LF_UNROLL
            for (u32 step = 0; step < STEPS; ++step) {
                multiply_tiles(
                    weights[step],
                    {element<T>(v[step][0][vector], at), element<T>(v[step][1][vector], at)},
                    added);
            }
            LF_UNROLL
            for (u32 of_two = 0; of_two < 2; ++of_two) {
                f32& sum = sums[vector][of_two][at];
                sum = mul_add(sum, decay, added[of_two] + added[of_two + 2]);
            }
        }
    }

    LF_DEVICE void store(Partial<D>* partials) const {
        Partial<D>& partial = partials[quad];
        const f32 wave_total = wave_sum<QUAD>(total);
        if (place == 0) partial.peak = peak, partial.total = wave_total;
        LF_UNROLL
        for (u32 at = 0; at < VALUE_VECTORS * 2 * WIDTH; ++at) {
            const u32 vector = at / (2 * WIDTH), further = at % (2 * WIDTH);
            partial.sums[(vector * QUADS + 2 * place) * WIDTH + further] =
                sums[vector][further / WIDTH][at % WIDTH];
        }
    }
};

template <class T, u32 D>
LF_DEVICE void decode_grouped(const DecodeParams& p) {
    decode_in_tiles<T, D, GROUPED_THREADS, Bytes16, GROUPED_HEADS, GroupedScan<T, D>>(p);
}

}  // namespace lf::attention
