// rms_norm and layer_norm. In the tuned kernels a team of threads holds a row in registers from
// load to store, so memory bandwidth bounds many rows, and one trip to memory a few. An output may
// be an input: a thread reads each of its elements before it writes that one.
#pragma once

#include "norm_parts.cuh"

namespace lf::norm {

// The host's structs document the fields.
struct Params {
    Rows x;
    Rows residual;
    Rows y;
    Rows sum;
    Rows rstd;
    Rows mean;
    Parameter weight;
    Parameter bias;
    u32 first_row;
    u32 rows;
    u32 columns;
    u32 is_centred;
    f32 inverse_columns;
    f32 eps;
    u32 rows_ahead;
};

// The sums of some elements' differences from a centre, and of their squares.
struct Moments {
    f32 centre = 0;
    f32 first;
    f32 second;

    // `for_each(visit)` hands `visit` this thread's elements, which lose the centre in the end.
    template <class Sum, u32 TEAM, class ForEach>
    LF_DEVICE void measure(const Params& p, f32 inverse_count, ForEach for_each) {
        Sum differences, squares;
        if (p.is_centred) {
            Sum plain;
            for_each([&](f32 x) { plain.add(x); });
            f32 total[] = {plain.total};
            Team<TEAM>::template total<0>(total);
            centre = rounded_product(total[0], inverse_count);
        }
        for_each([&](f32& x) {
            x -= centre;
            differences.add(x);
            squares.add(x * x);
        });
        add_up<TEAM>(differences.total, squares.total);
    }

    template <u32 TEAM>
    LF_DEVICE void add_up(f32 own_first, f32 own_second) {
        f32 totals[] = {own_first, own_second};
        Team<TEAM>::template total<1>(totals);
        first = totals[0], second = totals[1];
    }
};

// The mean is kept in two parts, since one f32 is too coarse where it dwarfs the spread.
struct Statistics {
    f32 centre;
    f32 drift;
    f32 rstd;

    static LF_DEVICE Statistics of(const Params& p, const Moments& of_row) {
        const f32 drift = p.is_centred ? of_row.first * p.inverse_columns : 0;
        const f32 variance = magnitude(of_row.second * p.inverse_columns - drift * drift);
        return {of_row.centre, drift, fast_rsqrt(variance + p.eps)};
    }

    template <class Sum, u32 TEAM, class ForEach>
    static LF_DEVICE Statistics measure(const Params& p, ForEach for_each) {
        Moments moments;
        moments.measure<Sum, TEAM>(p, p.inverse_columns, for_each);
        return of(p, moments);
    }

    LF_DEVICE f32 normalize(f32 centred, f32 weight, f32 bias) const {
        return mul_add(mul_add(centred, rstd, -drift * rstd), weight, bias);
    }
};

// Where a row's results go. The statistics may be absent.
template <class T>
struct Outputs {
    T* y;
    f32* rstd;
    f32* mean;

    static LF_DEVICE Outputs at(const Params& p, u32 row) {
        return {p.y.start<T>(row), p.rstd.is_present() ? p.rstd.start<f32>(row) : nullptr,
                p.mean.is_present() ? p.mean.start<f32>(row) : nullptr};
    }

    LF_DEVICE void store(const Statistics& statistics) const {
        if (rstd != nullptr) *LF_IN_GLOBAL(rstd) = statistics.rstd;
        if (mean != nullptr) *LF_IN_GLOBAL(mean) = statistics.centre + statistics.drift;
    }
};

// A piece's columns of a parameter, which if it `is_wide` is of f32 while T is not. Zeros if there
// is no such tensor.
template <class T>
struct ParameterPiece {
    Piece<T> first = {};
    Piece<f32> second = {};

    LF_DEVICE void load(const Parameter& from, bool is_wide, u32 column) {
        if (from.address == nullptr) return;
        const T* start = reinterpret_cast<const T*>(LF_IN_GLOBAL(from.address)) +
                         (is_wide ? 2 * column : column);
        first = Piece<T>::load(start);
        if (is_wide) second = Piece<f32>::load(reinterpret_cast<const f32*>(start) + 4);
    }

    LF_DEVICE f32 at(bool is_wide, u32 at) const {
        return !is_wide ? first[at] : at < 4 ? element<f32>(first.bits, at % 4) : second[at % 4];
    }
};

// Every row waits for the parameters, and a write of a few bytes for the rest of their cache line.
// Neither is likely to be in the cache.
LF_DEVICE void prefetch_small_tensors(const Params& p) {
    constexpr u32 MOST_ROWS = 1 << 18;
    const auto of_parameter = [&](const Parameter& it) {
        prefetch_span(it.address, p.columns * it.element_bytes);
    };
    const auto of_statistic = [&](const Rows& it) {
        if (it.inner_count == 0 && it.outer_step == sizeof(f32))
            prefetch_span(it.address, smaller(p.rows, MOST_ROWS) * sizeof(f32));
    };
    of_parameter(p.weight), of_parameter(p.bias);
    of_statistic(p.rstd), of_statistic(p.mean);
}

// Parameters that are loaded EARLY cost registers, but no second trip to memory.
template <class T, u32 THREADS, u32 TEAM, u32 PER_THREAD, bool EARLY>
LF_DEVICE void row_in_registers(const Params& p) {
    constexpr u32 WIDTH = PER_VECTOR<T>, PIECES = PER_THREAD / WIDTH;
    if (!EARLY && block_index() == 0 && thread_index() == 0) prefetch_small_tensors(p);
    const u32 wanted = p.first_row + block_index() * (THREADS / TEAM) + thread_index() / TEAM;
    // A team with no row has no columns, but still takes part in its wave's sums.
    const u32 row = smaller(wanted, p.rows - 1), columns = row == wanted ? p.columns : 0;
    const u32 member = thread_index() % TEAM;
    const auto for_each_piece = [&](auto visit) {
        LF_UNROLL
        for (u32 piece = 0; piece < PIECES; ++piece) {
            const u32 column = (piece * TEAM + member) * WIDTH;
            if (column < columns) visit(piece, column);
        }
    };

    // No team asks for the first rows ahead of time, so they come while the launch before ends.
    if (member == 0 && row < p.rows_ahead)
        prefetch_span(p.x.start<const T>(row), p.columns * sizeof(T));
    // Where few rows wait for one trip to memory, the outputs' places are found meanwhile too.
    const T* x_row = p.x.start<const T>(row);
    const T* early_residual = EARLY ? p.residual.start<const T>(row) : nullptr;
    T* early_sum = EARLY ? p.sum.start<T>(row) : nullptr;
    const Outputs<T> outputs = EARLY ? Outputs<T>::at(p, row) : Outputs<T>{};
    await_earlier_launches();
    Piece<T> x[PIECES] = {};
    for_each_piece([&](u32 piece, u32 column) { x[piece] = Piece<T>::load(x_row + column); });
    Piece<T> residual[PIECES] = {};
    const auto load_residual = [&](const T* from) {
        for_each_piece([&](u32 piece, u32 at) { residual[piece] = Piece<T>::load(from + at); });
    };
    if (EARLY && p.residual.is_present()) load_residual(early_residual);
    // This keeps memory busy while a team computes and stores.
    if (member == 0 && p.rows_ahead > 0 && row + p.rows_ahead < p.rows)
        prefetch_span(p.x.start<const T>(row + p.rows_ahead), p.columns * sizeof(T));
    const bool is_weight_wide = sizeof(T) < sizeof(f32) && p.weight.is_f32();
    const bool is_bias_wide = sizeof(T) < sizeof(f32) && p.bias.is_f32();
    ParameterPiece<T> weights[PIECES], biases[PIECES];
    if constexpr (EARLY) {
        for_each_piece([&](u32 piece, u32 column) {
            weights[piece].load(p.weight, is_weight_wide, column);
            biases[piece].load(p.bias, is_bias_wide, column);
        });
    }

    if (p.residual.is_present()) {
        if (!EARLY) load_residual(p.residual.start<const T>(row));
        T* sum_row = EARLY ? early_sum : p.sum.start<T>(row);
        for_each_piece([&](u32 piece, u32 column) {
            f32 sums[WIDTH];
            LF_UNROLL
            for (u32 at = 0; at < WIDTH; ++at) sums[at] = x[piece][at] + residual[piece][at];
            x[piece] = Piece<T>::of(sums);
            if (p.sum.is_present()) x[piece].store(sum_row + column);
        });
    }

    f32 values[PIECES][WIDTH];
    LF_UNROLL
    for (u32 at = 0; at < PER_THREAD; ++at)
        values[at / WIDTH][at % WIDTH] = x[at / WIDTH][at % WIDTH];
    const Statistics statistics = Statistics::measure<PlainSum, TEAM>(p, [&](auto visit) {
        for_each_piece([&](u32 piece, u32) {
            LF_UNROLL
            for (f32& value : values[piece]) visit(value);
        });
    });

    T* y_row = EARLY ? outputs.y : p.y.start<T>(row);
    const auto finish = [&](bool is_weight_wide, bool is_bias_wide) {
        for_each_piece([&](u32 piece, u32 column) {
            if constexpr (!EARLY) {
                weights[piece].load(p.weight, is_weight_wide, column);
                biases[piece].load(p.bias, is_bias_wide, column);
            }
            f32 y[WIDTH];
            LF_UNROLL
            for (u32 at = 0; at < WIDTH; ++at) {
                y[at] =
                    statistics.normalize(values[piece][at], weights[piece].at(is_weight_wide, at),
                                         biases[piece].at(is_bias_wide, at));
            }
            Piece<T>::of(y).store(y_row + column);
        });
    };
    // Choosing between the types for each element would slow the usual case.
    if (is_weight_wide || is_bias_wide) {
        finish(is_weight_wide, is_bias_wide);
    } else {
        finish(false, false);
    }
    if (member == 0 && row == wanted) (EARLY ? outputs : Outputs<T>::at(p, row)).store(statistics);
}

template <class T, u32 TEAM, u32 PER_THREAD>
LF_DEVICE void wave(const Params& p) {
    row_in_registers<T, /*THREADS=*/128, TEAM, PER_THREAD, /*EARLY=*/false>(p);
}

template <class T, u32 THREADS>
LF_DEVICE void block(const Params& p) {
    row_in_registers<T, THREADS, /*TEAM=*/THREADS, /*PER_THREAD=*/32, /*EARLY=*/false>(p);
}

template <class T, u32 THREADS, u32 PER_THREAD>
LF_DEVICE void few(const Params& p) {
    row_in_registers<T, THREADS, /*TEAM=*/THREADS, PER_THREAD, /*EARLY=*/true>(p);
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    constexpr u32 THREADS = 256;
    await_earlier_launches();
    const u32 row = p.first_row + block_index();
    const T *x = p.x.start<const T>(row), *residual = p.residual.start<const T>(row);
    const auto value = [&](u32 at) {
        return p.residual.is_present() ? from_f32<T>(to_f32(x[at]) + to_f32(residual[at])) : x[at];
    };

    const Statistics statistics = Statistics::measure<StagedSum, THREADS>(p, [&](auto visit) {
        for (u32 at = thread_index(); at < p.columns; at += THREADS) {
            f32 own = to_f32(value(at));
            visit(own);
        }
    });

    const Outputs<T> outputs = Outputs<T>::at(p, row);
    T *y = outputs.y, *sum = p.sum.start<T>(row);
    for (u32 at = thread_index(); at < p.columns; at += THREADS) {
        const T own = value(at);
        if (p.sum.is_present()) sum[at] = own;
        const f32 centred = to_f32(own) - statistics.centre;
        y[at] = from_f32<T>(statistics.normalize(centred, p.weight.at<T>(at), p.bias.at<T>(at)));
    }
    if (thread_index() == 0) outputs.store(statistics);
}

}  // namespace lf::norm
