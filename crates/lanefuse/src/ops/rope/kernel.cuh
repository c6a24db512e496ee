// rope and cache_write. A thread takes two pieces of a head, which hold whole pairs, and then the
// same pieces of some more heads of its token, with the same angles. Memory bandwidth bounds many
// tokens. For one, all loads leave together, so it takes a single trip to memory.
#pragma once

#include "divisor.cuh"
#include "heads.cuh"
#include "per_row.cuh"
#include "piece.cuh"

namespace lf::rope {

constexpr u32 THREADS = 128;

struct Move {
    Heads from;
    Heads to;
};

// The host's structs document the fields.
struct Params {
    Move q;
    Move k;
    Move v;
    PerRow positions;
    const f32* inv_freq;
    u32 batch;
    u32 tokens;
    u32 q_heads;
    u32 kv_heads;
    u32 head_len;
    u32 capacity;
    u32 per_sequence;
    u32 per_token;
    u32 advance;
    u32 pairs;
    u32 is_adjacent;
    f32 scale;
    u32 first_token;
    Divisor token_divisor;
    Divisor head_threads;
    Divisor heads_at_once;
};

struct Angle {
    f32 cos;
    f32 sin;

    // Whole turns are dropped in f64, since a long position times a frequency outgrows f32. Half of
    // the rest is within a quarter turn, where short Taylor series do.
    static LF_DEVICE Angle of(i64 position, f32 frequency, f32 scale) {
        constexpr double PI = 3.14159265358979323846;
        // Adding this rounds to a whole number.
        constexpr double ROUNDER = 3ull << 51;
        constexpr u32 TERMS = 6;

        const double turns = position * (0.5 / PI) * frequency;
        const f32 half_angle = f32(PI) * f32(turns - ((turns + ROUNDER) - ROUNDER));
        const f32 square = half_angle * half_angle;
        f32 cos = 1, sin = 1;
        LF_UNROLL
        for (u32 power = 2 * TERMS; power > 0; power -= 2) {
            cos = mul_add(cos, square * (-1.0f / (power * (power - 1))), 1);
            sin = mul_add(sin, square * (-1.0f / (power * (power + 1))), 1);
        }
        sin *= half_angle;
        return {mul_add(-2 * sin, sin, 1) * scale, 2 * sin * cos * scale};
    }

    LF_DEVICE void turn(f32& a, f32& b) const {
        const f32 turned = mul_add(a, cos, -b * sin);
        b = mul_add(a, sin, b * cos);
        a = turned;
    }
};

// Where a head is, and where it goes but for its position in a cache.
template <class T>
struct Route {
    const T* from;
    u8* to;
    u64 position_step;

    LF_DEVICE Route(const Move& move, u32 sequence, u32 token, u32 head, bool is_cached)
        : from(move.from.at<const T>(sequence, token, head)),
          to(move.to.at<u8>(sequence, is_cached ? 0 : token, head)),
          position_step(is_cached ? move.to.token_step : 0) {}

    LF_DEVICE T* target(u32 position) const {
        return reinterpret_cast<T*>(LF_IN_GLOBAL(to) + position * position_step);
    }
};

// A thread's share of a head.
template <class T, u32 WIDTH>
struct Share {
    Piece<T, WIDTH> first;
    Piece<T, WIDTH> second;

    LF_DEVICE void turn(const Angle (&angles)[WIDTH], bool is_adjacent) {
        f32 x[2][WIDTH];
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) x[0][at] = first[at], x[1][at] = second[at];
        if (is_adjacent) {
            LF_UNROLL
            for (u32 at = 0; at < 2 * WIDTH; at += 2) {
                angles[at / 2].turn(x[at / WIDTH][at % WIDTH],
                                    x[(at + 1) / WIDTH][(at + 1) % WIDTH]);
            }
        } else {
            LF_UNROLL
            for (u32 at = 0; at < WIDTH; ++at) angles[at].turn(x[0][at], x[1][at]);
        }
        first = Piece<T, WIDTH>::of(x[0]);
        second = Piece<T, WIDTH>::of(x[1]);
    }
};

template <class T, u32 WIDTH>
LF_DEVICE void move_heads(const Params& p) {
    let_next_launch_start();
    const u32 thread = block_index() * THREADS + thread_index(), run = thread / p.head_threads;
    const u32 token = p.first_token + run / p.heads_at_once, b = token / p.token_divisor;
    if (b >= p.batch) return await_earlier_launches();
    const u32 t = token % p.token_divisor, pair = thread % p.head_threads * WIDTH;
    const bool turns = pair < p.pairs, is_split = turns && !p.is_adjacent;
    // The last thread of an odd head has its one element twice.
    const u32 first = is_split ? pair : 2 * pair;
    const u32 second = smaller(first + (is_split ? p.pairs : WIDTH), p.head_len - WIDTH);

    // A token's heads are counted through its queries, its keys and its values.
    const u32 keys = p.q_heads, values = keys + p.kv_heads, end = values + p.kv_heads;
    const auto route_of = [&](u32 head) {
        return head < keys     ? Route<T>(p.q, b, t, head, false)
               : head < values ? Route<T>(p.k, b, t, head - keys, true)
                               : Route<T>(p.v, b, t, head - values, true);
    };
    const auto load = [&](const T* from) {
        return Share<T, WIDTH>{Piece<T, WIDTH>::load(from + first),
                               Piece<T, WIDTH>::load(from + second)};
    };
    u32 head = run % p.heads_at_once;
    Route<T> next_route = route_of(head);
    next_route.from = settled(next_route.from), next_route.to = settled(next_route.to);
    const u32* of_position = settled(p.positions.place(b * p.per_sequence + t * p.per_token));
    await_earlier_launches();

    Share<T, WIDTH> next = load(next_route.from);
    f32 frequencies[WIDTH];
    LF_UNROLL
    for (u32 at = 0; at < WIDTH; ++at) frequencies[at] = turns ? p.inv_freq[pair + at] : 0;
    const u64 position = u64(p.positions.integer_at(of_position, 0)) + t * p.advance;
    Angle angles[WIDTH] = {};
    if (turns && head < values) {
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at)
            angles[at] = Angle::of(position, frequencies[at], p.scale);
    }

    // A negative position is beyond the caches too.
    const u32 last = position < p.capacity ? end : keys, step = p.heads_at_once.value;
    LF_NO_UNROLL
    for (; head < last; head += step) {
        Share<T, WIDTH> share = next;
        T* to = next_route.target(position);
        if (head + step < last) next_route = route_of(head + step), next = load(next_route.from);
        if (turns && head < values) share.turn(angles, p.is_adjacent);
        share.first.store(to + first);
        share.second.store(to + second);
    }
}

template <class T>
LF_DEVICE void vectors(const Params& p) {
    move_heads<T, PER_VECTOR<T>>(p);
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    move_heads<T, 1>(p);
}

}  // namespace lf::rope
