// The norms' gradients on rows of any alignment, and on those too long for registers. In one launch
// a block finds a row's terms. In the next it takes a band of columns down a part of the rows, so
// their sums stay in its registers. The instructions of loads by the element bound it.
#pragma once

#include "norm_backward.cuh"

namespace lf::norm::backward {

// The elements of each tensor that a thread has in flight.
constexpr u32 LOADS = 8;

template <class T, u32 THREADS>
struct Batch {
    T values[LOADS] = {};

    LF_DEVICE Batch(const T* row, u32 first, u32 end) {
        for_each_column<LOADS, THREADS>(first, end,
                                        [&](u32 at, u64 column) { values[at] = row[column]; });
    }

    LF_DEVICE f32 operator[](u32 at) const { return to_f32(values[at]); }
};

template <class T, u32 THREADS>
LF_DEVICE void along_rows(const Params& p) {
    const u32 row = block_index();
    const T *x_row = p.x.start<const T>(row), *grad_row = p.grad_y.start<const T>(row);
    await_earlier_launches();
    RowTerms terms = RowTerms::saved(p, row);
    terms.measure<PlainSum, THREADS>(p, [&](auto visit) {
        LF_NO_UNROLL
        for (u32 first = thread_index(); first < p.columns; first += LOADS * THREADS) {
            const Batch<T, THREADS> x(x_row, first, p.columns), grad_y(grad_row, first, p.columns);
            f32 weights[LOADS] = {};
            p.weight.load<T, THREADS>(first, p.columns, weights);
            for_each_column<LOADS, THREADS>(
                first, p.columns, [&](u32 at, u64) { visit(x[at], grad_y[at], weights[at]); });
        }
    });
    if (thread_index() == 0) LF_IN_GLOBAL(p.of_rows)[row] = terms;
}

template <class T, u32 THREADS>
LF_DEVICE void down_columns(const Params& p) {
    const u32 parts = p.partials.parts, part = block_index() % parts;
    const u32 first = block_index() / parts * LOADS * THREADS + thread_index();
    const auto for_each = [&](auto visit) {
        for_each_column<LOADS, THREADS>(first, p.columns, visit);
    };
    await_earlier_launches();
    f32 weights[LOADS] = {}, sums[LOADS][SUMS] = {};
    p.weight.load<T, THREADS>(first, p.columns, weights);
    LF_NO_UNROLL
    for (u32 row = p.partials.first_row + part; row < u32(p.partials.end_row); row += parts) {
        const auto load = [&](const Rows& rows) {
            return Batch<T, THREADS>(rows.start<const T>(row), first,
                                     rows.is_present() ? p.columns : 0);
        };
        const auto x = load(p.x), grad_y = load(p.grad_y), grad_sum = load(p.grad_sum);
        const RowTerms terms = LF_IN_GLOBAL(p.of_rows)[row];
        T* grad_x = p.grad_x.start<T>(row);
        for_each([&](u32 at, u64 column) {
            const f32 value = terms.apply(x[at], grad_y[at], weights[at], grad_sum[at], sums[at]);
            if (p.grad_x.is_present()) grad_x[column] = from_f32<T>(value);
        });
    }
    LF_UNROLL
    for (u32 sum = 0; sum < SUMS; ++sum) {
        if (!p.partials.is_wanted(sum)) continue;
        f32* of_part = p.partials.row(sum, part);
        for_each([&](u32 at, u64 column) { of_part[column] = sums[at][sum]; });
    }
}

}  // namespace lf::norm::backward
