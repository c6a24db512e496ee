// gelu and glu. Threads take consecutive pieces of consecutive rows. Memory bandwidth bounds them,
// with the two special functions of each element close behind. `y` may be an input.
#pragma once

#include "activation.cuh"
#include "packs.cuh"
#include "piece.cuh"

namespace lf::activation {

constexpr u32 THREADS = 256;

struct Params {
    Rows gate;
    Rows up;
    Rows y;
    u64 rows;
    u64 columns;
    u32 is_gated;
    GeluKind gelu;
    Gating gating;
    u32 most_lead;
};

// The formula is chosen once for the piece, so that its elements' steps interleave.
template <class T, u32 WIDTH>
LF_DEVICE Piece<T, WIDTH> apply(const Params& p, Piece<T, WIDTH> gate, Piece<T, WIDTH> up) {
    const auto map = [&](auto function) {
        f32 y[WIDTH];
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) y[at] = function(gate[at], up[at]);
        return Piece<T, WIDTH>::of(y);
    };
    const auto gated = [&](GluKind kind) {
        const Gating gating = {kind, p.gating.alpha, p.gating.limit};
        return map([=](f32 gate, f32 up) { return gating.apply(gate, up); });
    };
    if (!p.is_gated) {
        return p.gelu == GeluKind::TANH ? map([](f32 x, f32) { return gelu_tanh(x); })
                                        : map([](f32 x, f32) { return gelu_exact(x); });
    }
    if (p.gating.kind == GluKind::SWIGLU) return gated(GluKind::SWIGLU);
    return p.gating.kind == GluKind::GEGLU ? gated(GluKind::GEGLU) : gated(GluKind::SWIGLU_OAI);
}

template <class T, u32 WIDTH>
LF_DEVICE void pieces(const Params& p) {
    using Own = Piece<T, WIDTH>;
    await_earlier_launches();
    const u64 per_row = p.columns / WIDTH, all_threads = u64(block_count()) * THREADS;
    u64 piece = u64(block_index()) * THREADS + thread_index();
    LF_NO_UNROLL
    for (; piece < p.rows * per_row; piece += all_threads) {
        const u32 row = p.rows == 1 ? 0 : piece / per_row;
        const u64 column = (piece - row * per_row) * WIDTH;
        const Own gate = Own::load(p.gate.start<const T>(row) + column);
        Own up = {};
        if (p.is_gated) up = Own::load(p.up.start<const T>(row) + column);
        apply(p, gate, up).store(p.y.start<T>(row) + column);
    }
}

template <class T>
LF_DEVICE void vectors(const Params& p) {
    pieces<T, PER_VECTOR<T>>(p);
}

// For rows of any length and alignment. Packs are counted from the vector of `y` in which a row
// starts, so all but its first and last are stored whole.
template <class T>
LF_DEVICE void ragged(const Params& p) {
    constexpr u32 WIDTH = PER_VECTOR<T>;
    using Own = Pack<T, WIDTH>;
    await_earlier_launches();
    const u64 per_row = (p.most_lead + p.columns + WIDTH - 1) / WIDTH;
    u64 pack = u64(block_index()) * THREADS + thread_index();
    LF_NO_UNROLL
    for (; pack < p.rows * per_row; pack += u64(block_count()) * THREADS) {
        const u32 row = p.rows == 1 ? 0 : pack / per_row;
        T* y = p.y.start<T>(row);
        const u32 lead = reinterpret_cast<u64>(y) / sizeof(T) % WIDTH;
        const Extent extent = extent_of(pack - row * per_row, WIDTH, lead, p.columns);
        const auto load = [&](const Rows& rows) {
            return __builtin_bit_cast(Piece<T>, Own::load(rows.start<const T>(row), extent));
        };
        const Piece<T> gate = load(p.gate);
        Piece<T> up = {};
        if (p.is_gated) up = load(p.up);
        __builtin_bit_cast(Own, apply(p, gate, up)).store(y, extent);
    }
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    pieces<T, 1>(p);
}

}  // namespace lf::activation
