// add. Threads take consecutive pieces of consecutive rows, so short rows fill a block as well as
// long ones. Memory bandwidth bounds it. `out` may be `a` or `b`: a thread reads before it writes.
#pragma once

#include "rows.cuh"
#include "vectors.cuh"

namespace lf::add {

constexpr u32 THREADS = 256, INTERLEAVED = 32;

struct Params {
    Rows a;
    Rows b;
    Rows out;
    u64 rows;
    u64 columns;
    u64 a_step;
    u64 b_step;
    f32 alpha;
};

// Calls `work(a, b, out, columns left in the row)` for this thread's pieces of WIDTH columns, which
// lie APART.
template <class T, u32 WIDTH, u32 APART = 1, class Work>
LF_DEVICE void for_each_piece(const Params& p, Work work) {
    const u64 per_row = divide_up<u64>(p.columns, WIDTH * APART) * APART,
              all_threads = u64(block_count()) * THREADS;
    u64 piece = u64(block_index()) * THREADS + thread_index();
    await_earlier_launches();
    for (; piece < p.rows * per_row; piece += all_threads) {
        const u32 row = p.rows == 1 ? 0 : piece / per_row;
        const u64 number = piece - row * per_row;
        const u64 column = number / APART * APART * WIDTH + number % APART;
        if (APART > 1 && column >= p.columns) continue;
        work(p.a.start<const T>(row) + column * p.a_step,
             p.b.start<const T>(row) + column * p.b_step, p.out.start<T>(row) + column,
             p.columns - column);
    }
}

template <class T>
LF_DEVICE T sum(T a, T b, f32 alpha) {
    return from_f32<T>(mul_add(alpha, to_f32(b), to_f32(a)));
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    const f32 alpha = p.alpha;
    for_each_piece<T, 1>(p,
                         [=](const T* a, const T* b, T* out, u64) { *out = sum(*a, *b, alpha); });
}

// For long, misaligned rows, along which neither term is broadcast. Neighbouring threads move
// neighbouring elements, which memory takes together.
template <class T>
LF_DEVICE void interleaved(const Params& p) {
    constexpr u32 WIDTH = PER_VECTOR<T>;
    const f32 alpha = p.alpha;
    for_each_piece<T, WIDTH, INTERLEAVED>(p, [=](const T* a, const T* b, T* out, u64 left) {
        const u32 count = divide_up<u32>(smaller<u64>(left, WIDTH * INTERLEAVED), INTERLEAVED);
        T of_a[WIDTH], of_b[WIDTH];
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) {
            if (at < count) of_a[at] = a[at * INTERLEAVED], of_b[at] = b[at * INTERLEAVED];
        }
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) {
            if (at < count) out[at * INTERLEAVED] = sum(of_a[at], of_b[at], alpha);
        }
    });
}

// A vector's worth of a term: in one load if that is possible.
template <class T>
LF_DEVICE Bytes16 load_piece(const T* start, u32 step) {
    if (step == 1 && is_vector_aligned(start))
        return load_whole(reinterpret_cast<const Bytes16*>(start));
    f32 values[PER_VECTOR<T>];
    LF_UNROLL
    for (u32 at = 0; at < PER_VECTOR<T>; ++at) values[at] = to_f32(start[at * step]);
    return vector_from<T>(values);
}

template <class T>
LF_DEVICE void store_piece(T* start, const f32 (&values)[PER_VECTOR<T>]) {
    if (is_vector_aligned(start)) {
        store_whole(reinterpret_cast<Bytes16*>(start), vector_from<T>(values));
        return;
    }
    LF_UNROLL
    for (u32 at = 0; at < PER_VECTOR<T>; ++at) start[at] = from_f32<T>(values[at]);
}

template <class T>
LF_DEVICE void vectors(const Params& p) {
    const f32 alpha = p.alpha;
    const u32 a_step = p.a_step, b_step = p.b_step;
    for_each_piece<T, PER_VECTOR<T>>(p, [=](const T* a, const T* b, T* out, u64 left) {
        if (left < PER_VECTOR<T>) {
            // All loads come before any store, or each would wait for the one before.
            T sums[PER_VECTOR<T>];
            LF_UNROLL
            for (u32 at = 0; at < PER_VECTOR<T> - 1; ++at) {
                const u32 column = smaller(at, u32(left) - 1);
                sums[at] = sum(a[column * a_step], b[column * b_step], alpha);
            }
            LF_UNROLL
            for (u32 at = 0; at < PER_VECTOR<T> - 1; ++at) {
                if (at < left) out[at] = sums[at];
            }
            return;
        }
        const Bytes16 a_piece = load_piece(a, a_step), b_piece = load_piece(b, b_step);
        f32 sums[PER_VECTOR<T>];
        LF_UNROLL
        for (u32 at = 0; at < PER_VECTOR<T>; ++at) {
            sums[at] = mul_add(alpha, element<T>(b_piece, at), element<T>(a_piece, at));
        }
        store_piece(out, sums);
    });
}

}  // namespace lf::add
