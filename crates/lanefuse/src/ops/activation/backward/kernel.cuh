// gelu_backward. A launch takes one round of the rows (see partials.cuh), and deals them in turn
// into parts. A thread takes the same few columns of each row of a part, so their sums stay in its
// registers. Memory bandwidth bounds it. grad_x may be an input.
#pragma once

#include "activation.cuh"
#include "partials.cuh"
#include "piece.cuh"

namespace lf::gelu_backward {

constexpr u32 THREADS = 256, INTERLEAVED = 32;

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

// A thread's columns, side by side and aligned.
template <u32 COUNT>
struct Adjacent {
    static constexpr u32 WIDTH = COUNT;
    u64 first;

    static LF_DEVICE u64 per_row(u64 columns) { return columns / WIDTH; }
    LF_DEVICE Adjacent(u64 place, u64) : first(place * WIDTH) {}

    template <class T>
    LF_DEVICE Piece<T, WIDTH> load(const T* row) const {
        return Piece<T, WIDTH>::load(row + first);
    }

    template <class T>
    LF_DEVICE void store(T* row, Piece<T, WIDTH> piece) const {
        piece.store(row + first);
    }

    LF_DEVICE void store_sums(f32* row, const f32 (&sums)[WIDTH]) const {
        if constexpr (WIDTH == 1) {
            row[first] = sums[0];
        } else {
            LF_UNROLL
            for (u32 at = 0; at < WIDTH; at += 4)
                Piece<f32>::of({sums[at], sums[at + 1], sums[at + 2], sums[at + 3]})
                    .store(row + first + at);
        }
    }
};

// A thread's columns at any alignment. INTERLEAVED threads share a run of the row, and take its
// columns in turn, so each of their loads is of neighbouring elements.
template <u32 COUNT>
struct Interleaved {
    static constexpr u32 WIDTH = COUNT, RUN = WIDTH * INTERLEAVED;
    u64 first;
    // Fewer than WIDTH where the row ends within the run.
    u32 count;

    template <class T>
    struct Elements {
        T values[WIDTH];
    };

    static LF_DEVICE u64 per_row(u64 columns) { return divide_up<u64>(columns, RUN) * INTERLEAVED; }

    LF_DEVICE Interleaved(u64 place, u64 columns)
        : first(place / INTERLEAVED * RUN + place % INTERLEAVED),
          count(first < columns ? divide_up<u32>(smaller<u64>(columns - first, RUN), INTERLEAVED)
                                : 0) {}

    template <class T>
    LF_DEVICE Piece<T> load(const T* row) const {
        Elements<T> loaded = {};
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) {
            if (at < count) loaded.values[at] = row[first + at * INTERLEAVED];
        }
        return __builtin_bit_cast(Piece<T>, loaded);
    }

    template <class T>
    LF_DEVICE void store(T* row, Piece<T> piece) const {
        store_each(row, __builtin_bit_cast(Elements<T>, piece).values);
    }

    LF_DEVICE void store_sums(f32* row, const f32 (&sums)[WIDTH]) const { store_each(row, sums); }

    template <class T>
    LF_DEVICE void store_each(T* row, const T (&values)[WIDTH]) const {
        LF_UNROLL
        for (u32 at = 0; at < WIDTH; ++at) {
            if (at < count) row[first + at * INTERLEAVED] = values[at];
        }
    }
};

template <class T, class Columns>
LF_DEVICE void down_columns(const Params& p, u32 part, Columns own) {
    f32 sums[Columns::WIDTH] = {};
    const u32 start = p.partials.first_row + part, end = p.partials.end_row;
    LF_NO_UNROLL
    for (u32 row = start; row < end; row += u32(p.partials.parts)) {
        const auto x = own.load(p.x.start<const T>(row));
        const auto grad_y = own.load(p.grad_y.start<const T>(row));
        own.store(p.grad_x.start<T>(row), apply(p.kind, x, grad_y, sums));
    }
    if (p.partials.is_wanted(0)) own.store_sums(p.partials.row(0, part), sums);
}

template <class T, class Columns>
LF_DEVICE void pieces(const Params& p) {
    await_earlier_launches();
    const u64 per_row = Columns::per_row(p.partials.columns);
    u64 piece = u64(block_index()) * THREADS + thread_index();
    LF_NO_UNROLL
    for (; piece < p.partials.parts * per_row; piece += u64(block_count()) * THREADS) {
        const u32 part = piece / per_row;
        down_columns<T>(p, part, Columns(piece - part * per_row, p.partials.columns));
    }
}

template <class T>
LF_DEVICE void vectors(const Params& p) {
    pieces<T, Adjacent<PER_VECTOR<T>>>(p);
}

template <class T>
LF_DEVICE void interleaved(const Params& p) {
    pieces<T, Interleaved<PER_VECTOR<T>>>(p);
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    pieces<T, Adjacent<1>>(p);
}

}  // namespace lf::gelu_backward
