// What the kernels of attention's gradients share, and their baseline.
//
// A gradient of a query is a sum over keys, and one of a key is a sum over queries. To keep each
// sum in one block and in a fixed order, there are two launches, and both recompute the scores. The
// first takes the queries, and leaves two numbers for each that the second needs.
#pragma once

#include "attention.cuh"

namespace lf::attention {

// What the gradients of the scores need, for a run of one head's queries.
struct alignas(16) Summaries {
    static constexpr u32 QUERIES = 64;
    f32 lse_log2[QUERIES];
    // The weighted mean of the weights' gradients, which is grad_out times out.
    f32 mean[QUERIES];

    LF_DEVICE void set(u32 at, f32 its_lse_log2, f32 its_mean) {
        lse_log2[at] = its_lse_log2;
        mean[at] = its_mean;
    }
};

// A query that sees no key has an lse of -inf. With a number instead, its weights are zeros.
LF_DEVICE f32 as_power_of_two(f32 lse) { return lse == negative_infinity() ? 0 : lse * LOG2_E; }

// The host's struct documents the fields.
struct BackwardParams : Params {
    Heads grad_out;
    Heads grad_q;
    Heads grad_k;
    Heads grad_v;
    Summaries* summaries;
    f32 scale;

    // Those that a query is among.
    LF_DEVICE Summaries* summaries_of(u32 sequence, u32 head, u32 query) const {
        const u32 runs = divide_up(queries, Summaries::QUERIES);
        return summaries + (u64(sequence) * heads() + head) * runs + query / Summaries::QUERIES;
    }

    // The first query that sees a key.
    LF_DEVICE u32 first_to_see(u32 key) const {
        return is_causal ? queries - smaller(queries, keys - key) : 0;
    }
};

namespace plain {

constexpr u32 THREADS = 128;
// The tokens in a tile, and the columns of their heads that are in shared memory at once.
constexpr u32 TOKENS = 32;
constexpr u32 COLUMNS = 64;
// A thread has two rows of every result, and every eighth column or run of four columns.
constexpr u32 ACROSS = 8;

// The padding spreads a column over the banks.
template <u32 WIDTH>
struct alignas(16) Slab {
    f32 at[TOKENS][WIDTH + 4];
};

// Some tokens of one head.
struct Place {
    u32 sequence;
    u32 head;
    u32 first;
    u32 end;
};

template <class T>
LF_DEVICE void load(Slab<COLUMNS>& slab, const Heads& tensor, Place place, u32 start,
                    u32 head_len) {
    for (u32 index = thread_index(); index < TOKENS * COLUMNS; index += THREADS) {
        const u32 token = place.first + index / COLUMNS, column = start + index % COLUMNS;
        slab.at[index / COLUMNS][index % COLUMNS] =
            token < place.end && column < head_len
                ? to_f32(tensor.at<const T>(place.sequence, token, place.head)[column])
                : 0;
    }
}

LF_DEVICE u32 own_row(u32 i) { return thread_index() / ACROSS * 2 + i; }
LF_DEVICE u32 own_token(u32 j) { return thread_index() % ACROSS + ACROSS * j; }
LF_DEVICE u32 own_column(u32 j) { return own_token(j / 4) * 4 + j % 4; }

using Scores = f32[2][TOKENS / ACROSS];
using Sums = f32[2][COLUMNS / ACROSS];

// Adds a times the transpose of b.
LF_DEVICE void score(Scores& scores, const Slab<COLUMNS>& a, const Slab<COLUMNS>& b) {
    for (u32 first = 0; first < COLUMNS; first += 4) {
        LF_UNROLL
        for (u32 at = 0; at < 4 * 2 * TOKENS / ACROSS; ++at) {
            const u32 k = first + at % 4, i = at / 4 % 2, j = at / 8;
            scores[i][j] = mul_add(a.at[own_row(i)][k], b.at[own_token(j)][k], scores[i][j]);
        }
    }
}

// Adds a times b.
LF_DEVICE void gather(Sums& sums, const Slab<TOKENS>& a, const Slab<COLUMNS>& b) {
    for (u32 first = 0; first < TOKENS; first += 4) {
        LF_UNROLL
        for (u32 at = 0; at < 4 * 2 * COLUMNS / ACROSS; ++at) {
            const u32 k = first + at / 16, i = at / 8 % 2, j = at % 8;
            sums[i][j] = mul_add(a.at[own_row(i)][k], b.at[k][own_column(j)], sums[i][j]);
        }
    }
}

template <class T>
LF_DEVICE void store(const Sums& sums, f32 factor, const Heads& tensor, Place place, u32 start,
                     u32 head_len) {
    LF_UNROLL
    for (u32 at = 0; at < 2 * COLUMNS / ACROSS; ++at) {
        const u32 i = at / 8, j = at % 8;
        const u32 token = place.first + own_row(i), column = start + own_column(j);
        if (tensor.is_present() && token < place.end && column < head_len)
            tensor.at<T>(place.sequence, token, place.head)[column] =
                from_f32<T>(sums[i][j] * factor);
    }
}

template <class T>
LF_DEVICE void summarise(const BackwardParams& p, Place place) {
    for (u32 token = place.first + wave_index(); token < smaller(place.first + TOKENS, place.end);
         token += THREADS / WAVE) {
        const T* out = p.out.at<const T>(place.sequence, token, place.head);
        const T* grad = p.grad_out.at<const T>(place.sequence, token, place.head);
        f32 mean = 0;
        for (u32 at = lane_index(); at < p.head_len; at += WAVE)
            mean = mul_add(to_f32(out[at]), to_f32(grad[at]), mean);
        mean = wave_sum(mean);
        const f32 lse_log2 = as_power_of_two(*p.lse.at<f32>(place.sequence, token, place.head));
        Summaries* summaries = p.summaries_of(place.sequence, place.head, token);
        if (lane_index() == 0) summaries->set(token % Summaries::QUERIES, lse_log2, mean);
    }
}

// A block takes 32 queries through tiles of keys, or 32 keys through tiles of queries, in f32
// multiply-adds. A head of more than 64 columns is gone through again for each 64 of the gradient.
template <class T, bool OF_KEYS>
LF_DEVICE void backward(const BackwardParams& p) {
    LF_SHARED Slab<COLUMNS> q, grad_out, k, v;
    LF_SHARED Slab<TOKENS> weights, grad_scores;
    const u32 own_heads = OF_KEYS ? p.kv_heads : p.heads(), own_end = OF_KEYS ? p.keys : p.queries;
    const u32 block = p.first_block + block_index(), tiles = divide_up(own_end, TOKENS);
    const Place own = {block / tiles / own_heads, block / tiles % own_heads, block % tiles * TOKENS,
                       own_end};
    const u32 from = OF_KEYS ? p.first_to_see(own.first) : 0;
    const u32 to =
        OF_KEYS ? p.queries : p.keys_seen(smaller(own.first + TOKENS, own.end) - 1, p.keys);
    const u32 steps = divide_up(to - from, TOKENS);
    if (!OF_KEYS) summarise<T>(p, own);

    for (u32 start = 0; start < p.head_len; start += COLUMNS) {
        Sums sums = {}, value_sums = {};
        for (u32 step = 0; step < steps * (OF_KEYS ? p.group : 1); ++step) {
            const u32 head = OF_KEYS ? own.head * p.group + step / steps : own.head / p.group;
            const Place other = {own.sequence, head, from + step % steps * TOKENS, to};
            const Place queries = OF_KEYS ? other : own, keys = OF_KEYS ? own : other;
            Scores scores = {}, grad_weights = {};
            // The columns from `start` come last, and so stay in shared memory.
            const u32 width = round_up(p.head_len, COLUMNS);
            for (u32 turn = COLUMNS; turn <= width; turn += COLUMNS) {
                const u32 column = (start + turn) % width;
                const bool has_own = step > 0 && width == COLUMNS;
                block_sync();
                if (OF_KEYS || !has_own) {
                    load<T>(q, p.q, queries, column, p.head_len);
                    load<T>(grad_out, p.grad_out, queries, column, p.head_len);
                }
                if (!OF_KEYS || !has_own) {
                    load<T>(k, p.k, keys, column, p.head_len);
                    load<T>(v, p.v, keys, column, p.head_len);
                }
                block_sync();
                score(scores, OF_KEYS ? k : q, OF_KEYS ? q : k);
                score(grad_weights, OF_KEYS ? v : grad_out, OF_KEYS ? grad_out : v);
            }
            LF_UNROLL
            for (u32 at = 0; at < 2 * TOKENS / ACROSS; ++at) {
                const u32 i = at % 2, j = at / 2;
                const u32 query = queries.first + (OF_KEYS ? own_token(j) : own_row(i));
                const u32 key = keys.first + (OF_KEYS ? own_row(i) : own_token(j));
                f32 weight = 0, grad_score = 0;
                if (query < p.queries && key < p.keys_seen(query, p.keys)) {
                    const Summaries* all = p.summaries_of(own.sequence, queries.head, query);
                    const u32 place = query % Summaries::QUERIES;
                    weight = fast_exp2(mul_add(scores[i][j], p.scale_log2, -all->lse_log2[place]));
                    grad_score = weight * (grad_weights[i][j] - all->mean[place]);
                }
                weights.at[own_row(i)][own_token(j)] = weight;
                grad_scores.at[own_row(i)][own_token(j)] = grad_score;
            }
            block_sync();
            gather(sums, grad_scores, OF_KEYS ? q : k);
            if (OF_KEYS) gather(value_sums, weights, grad_out);
        }
        store<T>(sums, p.scale, OF_KEYS ? p.grad_k : p.grad_q, own, start, p.head_len);
        if (OF_KEYS) store<T>(value_sums, 1, p.grad_v, own, start, p.head_len);
    }
}

}  // namespace plain

}  // namespace lf::attention
