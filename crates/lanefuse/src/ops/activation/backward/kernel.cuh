// gelu_backward. The rows are dealt in turn into parts, and a thread takes one piece of each row of
// a part, so its columns' sums stay in its registers. Memory bandwidth bounds it. grad_x may be an
// input.
#pragma once

#include "activation.cuh"
#include "partials.cuh"
#include "piece.cuh"

namespace lf::gelu_backward {

constexpr u32 THREADS = 256;

struct Params {
    Rows x;
    Rows grad_y;
    Rows grad_x;
    Partials partials;
    GeluKind kind;
};

// The formula is chosen once for the piece, so that its elements' steps interleave.
template <class T, u32 WIDTH>
LF_DEVICE Piece<T, WIDTH> apply(GeluKind kind, Piece<T, WIDTH> x, Piece<T, WIDTH> grad_y,
                                f32 (&sums)[WIDTH]) {
    const auto map = [&](auto slope) {
        f32 grad_x[WIDTH];
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) sums[at] += grad_x[at] = grad_y[at] * slope(x[at]);
        return Piece<T, WIDTH>::of(grad_x);
    };
    return kind == GeluKind::TANH ? map([](f32 x) { return gelu_tanh_slope(x); })
                                  : map([](f32 x) { return gelu_exact_slope(x); });
}

template <class T, u32 WIDTH>
LF_DEVICE void down_column(const Params& p, u32 part, u64 column) {
    using Own = Piece<T, WIDTH>;
    f32 sums[WIDTH] = {};
    const u32 start = p.partials.first_row + part, end = p.partials.end_row;
    LF_NO_UNROLL
    for (u32 row = start; row < end; row += u32(p.partials.parts)) {
        const Own x = Own::load(p.x.start<const T>(row) + column);
        const Own grad_y = Own::load(p.grad_y.start<const T>(row) + column);
        apply(p.kind, x, grad_y, sums).store(p.grad_x.start<T>(row) + column);
    }
    if (!p.partials.is_wanted(0)) return;
    f32* of_part = p.partials.row(0, part) + column;
    if constexpr (WIDTH == 1) {
        *of_part = sums[0];
    } else {
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; at += 4)
            Piece<f32>::of({sums[at], sums[at + 1], sums[at + 2], sums[at + 3]})
                .store(of_part + at);
    }
}

template <class T, u32 WIDTH>
LF_DEVICE void pieces(const Params& p) {
    await_earlier_launches();
    const u64 per_row = p.partials.columns / WIDTH, all_threads = u64(block_count()) * THREADS;
    u64 piece = u64(block_index()) * THREADS + thread_index();
    LF_NO_UNROLL
    for (; piece < p.partials.parts * per_row; piece += all_threads) {
        const u32 part = piece / per_row;
        down_column<T, WIDTH>(p, part, (piece - part * per_row) * WIDTH);
    }
}

template <class T>
LF_DEVICE void vectors(const Params& p) {
    pieces<T, PER_VECTOR<T>>(p);
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    pieces<T, 1>(p);
}

}  // namespace lf::gelu_backward
