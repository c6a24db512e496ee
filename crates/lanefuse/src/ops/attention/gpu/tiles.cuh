// attention, on plain multiply-adds. A block takes 32 queries that share their keys through tiles
// of 64 keys, which pass through shared memory as f32, 64 columns at a time. A thread has 4
// queries, with 4 keys of the scores and 4 of every 64 columns of the sums. So it makes 64
// multiply-adds for 8 loads from shared memory, and those two bound it.
#pragma once

#include "attention.cuh"

namespace lf::attention {

constexpr u32 TILE_THREADS = 128;
constexpr u32 TILE_ROWS = 32;
// Of keys in a tile, and of columns in a slab.
constexpr u32 SIDE = 64;
constexpr u32 QUAD = 4;
// The lanes that share four queries.
constexpr u32 RUN = SIDE / QUAD;

struct alignas(16) Quad {
    f32 at[QUAD];
};

// The padding puts neighbouring rows on different banks.
template <u32 ROWS>
using Slab = Quad[ROWS][RUN + 1];

// Fills a slab with 64 columns of heads, times `factor`. Rows from `count` on, and columns that the
// heads lack, are zeros.
template <class T, u32 ROWS, class HeadAt>
LF_DEVICE void fill(const Params& p, Slab<ROWS>& slab, u32 first_column, u32 count, f32 factor,
                    HeadAt head_at) {
    constexpr u32 WIDTH = PER_VECTOR<T>, PER_ROW = SIDE / WIDTH, AT_ONCE = TILE_THREADS / PER_ROW;
    const u32 first_row = thread_index() / PER_ROW, column = thread_index() % PER_ROW * WIDTH;
    Piece<T> pieces[ROWS / AT_ONCE] = {};
    LF_UNROLL
    for (u32 turn = 0; turn < ROWS / AT_ONCE; ++turn) {
        const u32 row = first_row + turn * AT_ONCE;
        if (row < count && first_column + column < p.head_len) {
            pieces[turn] = {load_anywhere(head_at(row) + first_column + column)};
        }
    }
    // The loads are on their way while others finish with the slab.
    block_sync();
    LF_UNROLL
    for (u32 turn = 0; turn < ROWS / AT_ONCE; ++turn) {
        LF_UNROLL
        for (u32 quad = 0; quad < WIDTH / QUAD; ++quad) {
            Quad values;
            LF_UNROLL
            for (u32 i = 0; i < QUAD; ++i) values.at[i] = pieces[turn][quad * QUAD + i] * factor;
            slab[first_row + turn * AT_ONCE][column / QUAD + quad] = values;
        }
    }
    block_sync();
}

// A thread's four queries.
template <u32 SLABS>
struct Queries {
    const u32 first = thread_index() / RUN * QUAD;
    const u32 lane = thread_index() % RUN;
    // How many keys each sees.
    u32 ends[QUAD];
    f32 peaks[QUAD];
    // Over this lane's keys only.
    f32 totals[QUAD];
    Quad sums[SLABS][QUAD];

    // This lane's keys are every sixteenth of the tile.
    LF_DEVICE void score(const Slab<TILE_ROWS>& q, const Slab<SIDE>& k,
                         Quad (&scores)[QUAD]) const {
        LF_NO_UNROLL
        for (u32 quad = 0; quad < RUN; ++quad) {
            Quad keys[QUAD];
            LF_UNROLL
            for (u32 key = 0; key < QUAD; ++key) keys[key] = k[key * RUN + lane][quad];
            LF_UNROLL
            for (u32 row = 0; row < QUAD; ++row) {
                const Quad query = q[first + row][quad];
                LF_UNROLL
                for (u32 i = 0; i < QUAD * QUAD; ++i) {
                    f32& score = scores[row].at[i % QUAD];
                    score = mul_add(query.at[i / QUAD], keys[i % QUAD].at[i / QUAD], score);
                }
            }
        }
    }

    // Leaves the weights in the same order: a quad for each lane.
    LF_DEVICE void weigh(u32 start, Quad (&scores)[QUAD], Slab<TILE_ROWS>& weights) {
        LF_UNROLL
        for (u32 row = 0; row < QUAD; ++row) {
            f32 peak = peaks[row];
            LF_UNROLL
            for (u32 key = 0; key < QUAD; ++key) {
                f32& score = scores[row].at[key];
                if (start + key * RUN + lane >= ends[row]) score = negative_infinity();
                peak = max_number(peak, score);
            }
            peak = wave_max<RUN>(peak);
            const f32 decay = fast_exp2(peaks[row] - peak);
            f32 total = 0;
            LF_UNROLL
            for (f32& score : scores[row].at) total += score = fast_exp2(score - peak);
            weights[first + row][lane] = scores[row];
            peaks[row] = peak;
            totals[row] = mul_add(totals[row], decay, total);
            LF_UNROLL
            for (u32 i = 0; i < SLABS * QUAD; ++i) sums[i / QUAD][row].at[i % QUAD] *= decay;
        }
    }

    // Where some keys are HIDDEN, a weight of zero would not keep their NaNs out.
    template <bool HIDDEN>
    LF_DEVICE void gather(u32 start, const Slab<TILE_ROWS>& weights, const Slab<SIDE>& v,
                          Quad (&into)[QUAD]) const {
        Quad added[QUAD] = {};
        LF_NO_UNROLL
        for (u32 quad = 0; quad < RUN; ++quad) {
            Quad values[QUAD];
            LF_UNROLL
            for (u32 key = 0; key < QUAD; ++key) values[key] = v[key * RUN + quad][lane];
            LF_UNROLL
            for (u32 row = 0; row < QUAD; ++row) {
                const Quad own = weights[first + row][quad];
                LF_UNROLL
                for (u32 i = 0; i < QUAD * QUAD; ++i) {
                    const u32 key = i / QUAD;
                    f32& sum = added[row].at[i % QUAD];
                    if (!HIDDEN || start + key * RUN + quad < ends[row]) {
                        sum = mul_add(own.at[key], values[key].at[i % QUAD], sum);
                    }
                }
            }
        }
        LF_UNROLL
        for (u32 i = 0; i < QUAD * QUAD; ++i)
            into[i / QUAD].at[i % QUAD] += added[i / QUAD].at[i % QUAD];
    }
};

template <class T, u32 D>
LF_DEVICE void tiles(const Params& p) {
    constexpr u32 SLABS = D / SIDE;
    LF_SHARED Slab<TILE_ROWS> q[SLABS], weights;
    LF_SHARED Slab<SIDE> slab;

    // A group's queries are counted by token, and then by head.
    const u32 rows = p.queries * p.group, groups = p.batch * p.kv_heads;
    const u32 tiles = divide_up(rows, TILE_ROWS);
    for (u32 task = block_index(); task < groups * tiles; task += block_count()) {
        // Late queries see the most keys, so they start first.
        const u32 first_row = (tiles - 1 - task / groups) * TILE_ROWS;
        const u32 b = task % groups / p.kv_heads, kv_head = task % p.kv_heads;
        const u32 count = smaller(TILE_ROWS, rows - first_row);
        const auto token = [&](u32 row) { return (first_row + smaller(row, count - 1)) / p.group; };
        const auto head = [&](u32 row) { return kv_head * p.group + (first_row + row) % p.group; };

        Queries<SLABS> own;
        LF_UNROLL
        for (u32 row = 0; row < QUAD; ++row) {
            own.ends[row] = p.keys_seen(token(own.first + row), p.keys);
            own.peaks[row] = NO_PEAK;
            own.totals[row] = 0;
            LF_UNROLL
            for (u32 at = 0; at < SLABS; ++at) own.sums[at][row] = {};
        }
        LF_NO_UNROLL
        for (u32 at = 0; at < SLABS; ++at) {
            fill<T, TILE_ROWS>(p, q[at], at * SIDE, count, p.scale_log2,
                               [&](u32 row) { return p.q.at<const T>(b, token(row), head(row)); });
        }

        const u32 seen_by_all = p.keys_seen(token(0), p.keys);
        const u32 end = p.keys_seen(token(count - 1), p.keys);
        LF_NO_UNROLL
        for (u32 start = 0; start < end; start += SIDE) {
            const auto fill_slab = [&](const Heads& tensor, u32 at) {
                fill<T, SIDE>(p, slab, at * SIDE, end - start, 1,
                              [&](u32 key) { return tensor.at<const T>(b, start + key, kv_head); });
            };
            Quad scores[QUAD] = {};
            LF_NO_UNROLL
            for (u32 at = 0; at < SLABS; ++at) {
                fill_slab(p.k, at);
                own.score(q[at], slab, scores);
            }
            own.weigh(start, scores, weights);
            LF_UNROLL
            for (u32 at = 0; at < SLABS; ++at) {
                fill_slab(p.v, at);
                if (smaller(start + SIDE, end) <= seen_by_all) {
                    own.template gather<false>(start, weights, slab, own.sums[at]);
                } else {
                    own.template gather<true>(start, weights, slab, own.sums[at]);
                }
            }
        }

        LF_UNROLL
        for (u32 row = 0; row < QUAD; ++row) {
            const f32 total = wave_sum<RUN>(own.totals[row]);
            if (own.first + row >= count) continue;
            const u32 t = token(own.first + row), h = head(own.first + row);
            LF_UNROLL
            for (u32 i = 0; i < SLABS * QUAD; ++i) {
                const u32 column = i / QUAD * SIDE + own.lane * QUAD + i % QUAD;
                const f32 mean = own.sums[i / QUAD][row].at[i % QUAD] * inverse(total);
                if (column < p.head_len) p.out.at<T>(b, t, h)[column] = from_f32<T>(mean);
            }
            if (p.lse.is_present() && own.lane == 0) {
                *p.lse.at<f32>(b, t, h) = log_sum_exp(own.peaks[row], total);
            }
        }
    }
}

}  // namespace lf::attention
