// rms_norm_backward and layer_norm_backward. All blocks run at once, and take the rows in turn. A
// thread keeps its columns from row to row, so their sums stay in its registers. That leaves room
// for few rows at a time, so each team has its next row fetched into the cache meanwhile. Memory
// bandwidth bounds it. grad_x may be an input: a thread reads each element before it writes it.
// A launch takes one round of the rows: see partials.cuh.
#pragma once

#include "norm_parts.cuh"
#include "partials.cuh"

namespace lf::norm::backward {

// The order of the sums of columns.
constexpr u32 OF_WEIGHT = 0, OF_GRAD_X = 1, OF_BIAS = 2, SUMS = Partials::MAX_SUMS;

struct RowTerms;

// The host's structs document the fields.
struct Params {
    Rows x;
    Rows grad_y;
    Rows grad_sum;
    Rows grad_x;
    Rows rstd;
    Rows mean;
    Parameter weight;
    Partials partials;
    u32 columns;
    f32 inverse_columns;
    RowTerms* of_rows;
};

// What a row's elements share.
struct RowTerms {
    f32 rstd;
    f32 mean;
    f32 offset;
    f32 shift;
    f32 stretch;

    static LF_DEVICE RowTerms saved(const Params& p, u32 row) {
        return {*p.rstd.start<f32>(row), p.mean.is_present() ? *p.mean.start<f32>(row) : 0};
    }

    // `for_each(visit)` hands `visit` the x, grad_y and weight of this thread's elements.
    template <class Sum, u32 TEAM, class ForEach>
    LF_DEVICE void measure(const Params& p, ForEach for_each) {
        Sum centred, weighted, product;
        for_each([&](f32 x, f32 grad_y, f32 weight) {
            centred.add(x - mean);
            weighted.add(grad_y * weight);
            product.add((x - mean) * (grad_y * weight));
        });
        f32 totals[] = {centred.total, weighted.total, product.total};
        Team<TEAM>::template total<2>(totals);
        // The next row's sums use the same shared memory.
        if constexpr (TEAM > WAVE) block_sync();
        // The drift is what the saved mean lost in its rounding.
        const f32 drift = p.mean.is_present() ? totals[0] * p.inverse_columns : 0;
        const f32 level = p.mean.is_present() ? totals[1] * p.inverse_columns : 0;
        offset = -drift * rstd;
        shift = -level * rstd;
        stretch = -(totals[2] * p.inverse_columns - drift * level) * rstd * rstd;
    }

    // Returns an element of grad_x, and adds to its column's sums.
    LF_DEVICE f32 apply(f32 x, f32 grad_y, f32 weight, f32 grad_sum, f32 (&sums)[SUMS]) const {
        const f32 normalized = mul_add(x - mean, rstd, offset);
        const f32 grad_x =
            mul_add(grad_y * weight, rstd, mul_add(normalized, stretch, shift)) + grad_sum;
        sums[OF_WEIGHT] = mul_add(grad_y, normalized, sums[OF_WEIGHT]);
        sums[OF_GRAD_X] += grad_x;
        sums[OF_BIAS] += grad_y;
        return grad_x;
    }
};

// A row of f32 in shared memory, laid out so that a team reads its pieces with no bank conflict.
template <u32 TEAM, u32 PER_THREAD, u32 WIDTH>
struct SharedRow {
    Bytes16 vectors[PER_THREAD / 4][TEAM];

    LF_DEVICE Bytes16& of(u32 member, u32 piece, u32 at) {
        return vectors[(piece * WIDTH + at) / 4][member];
    }

    LF_DEVICE u32& operator[](u32 column) {
        return of(column / WIDTH % TEAM, column / WIDTH / TEAM, column % WIDTH).words[column % 4];
    }
};

// For rows that are evenly spaced. The general way would be a third of a row's instructions.
template <class T>
LF_DEVICE T* even_start(const Rows& rows, u32 row) {
    return reinterpret_cast<T*>(rows.address + row * rows.outer_step);
}

template <class T>
LF_DEVICE void prefetch_row(const Params& p, u32 row) {
    if (row >= u32(p.partials.end_row)) return;
    const u32 bytes = p.columns * sizeof(T);
    prefetch_span(even_start<T>(p.x, row), bytes);
    prefetch_span(even_start<T>(p.grad_y, row), bytes);
    if (p.grad_sum.is_present()) prefetch_span(even_start<T>(p.grad_sum, row), bytes);
    prefetch(even_start<f32>(p.rstd, row));
    if (p.mean.is_present()) prefetch(even_start<f32>(p.mean, row));
}

template <class T, u32 THREADS, u32 TEAM, u32 PER_THREAD>
LF_DEVICE void in_registers(const Params& p) {
    constexpr u32 WIDTH = PER_VECTOR<T>, PIECES = PER_THREAD / WIDTH, TEAMS = THREADS / TEAM;
    // The weights, and in the end each team's sums.
    LF_SHARED SharedRow<TEAM, PER_THREAD, WIDTH> shared[TEAMS];
    const u32 member = thread_index() % TEAM, team = thread_index() / TEAM;
    const u32 all_teams = block_count() * TEAMS;
    const u32 start = p.partials.first_row + block_index() * TEAMS, end = p.partials.end_row;
    if (member == 0) prefetch_row<T>(p, start + team);
    await_earlier_launches();
    for (u32 column = thread_index(); column < p.columns; column += THREADS)
        shared[0][column] = to_bits(p.weight.at<T>(column));
    block_sync();

    f32 sums[PIECES][WIDTH][SUMS] = {};
    LF_NO_UNROLL
    for (u32 first = start; first < end; first += all_teams) {
        // A team with no row has no columns, but still takes part in its wave's sums.
        const u32 row = smaller(first + team, end - 1);
        const u32 columns = row == first + team ? p.columns : 0;
        const auto for_each_piece = [&](auto visit) {
            LF_UNROLL
            for (u32 piece = 0; piece < PIECES; ++piece) {
                const u32 column = (piece * TEAM + member) * WIDTH;
                if (column < columns) visit(piece, column);
            }
        };
        const auto load = [&](const Rows& rows, Piece<T>(&pieces)[PIECES]) {
            const T* from = even_start<T>(rows, row);
            for_each_piece([&](u32 piece, u32 at) { pieces[piece] = Piece<T>::load(from + at); });
        };
        const auto weight = [&](u32 piece, u32 at) {
            return element<f32>(shared[0].of(member, piece, at), at % 4);
        };

        Piece<T> x[PIECES] = {}, grad_y[PIECES] = {}, grad_sum[PIECES] = {};
        load(p.x, x);
        load(p.grad_y, grad_y);
        if (p.grad_sum.is_present()) load(p.grad_sum, grad_sum);
        RowTerms terms = {*even_start<f32>(p.rstd, row),
                          p.mean.is_present() ? *even_start<f32>(p.mean, row) : 0};
        if (member == 0) prefetch_row<T>(p, row + all_teams);
        terms.measure<PlainSum, TEAM>(p, [&](auto visit) {
            for_each_piece([&](u32 piece, u32) {
                LF_UNROLL
                for (u32 at = 0; at < WIDTH; ++at)
                    visit(x[piece][at], grad_y[piece][at], weight(piece, at));
            });
        });

        T* grad_x = even_start<T>(p.grad_x, row);
        for_each_piece([&](u32 piece, u32 column) {
            f32 values[WIDTH];
            LF_UNROLL
            for (u32 at = 0; at < WIDTH; ++at) {
                values[at] = terms.apply(x[piece][at], grad_y[piece][at], weight(piece, at),
                                         grad_sum[piece][at], sums[piece][at]);
            }
            if (p.grad_x.is_present()) Piece<T>::of(values).store(grad_x + column);
        });
    }

    LF_UNROLL
    for (u32 sum = 0; sum < SUMS; ++sum) {
        if (!p.partials.is_wanted(sum)) continue;
        block_sync();
        LF_UNROLL
        for (u32 at = 0; at < PER_THREAD; ++at) {
            const u32 piece = at / WIDTH, place = at % WIDTH;
            shared[team].of(member, piece, place).words[at % 4] = to_bits(sums[piece][place][sum]);
        }
        block_sync();
        f32* of_block = p.partials.row(sum, block_index());
        for (u32 column = thread_index(); column < p.columns; column += THREADS) {
            f32 total = 0;
            LF_UNROLL
            for (u32 other = 0; other < TEAMS; ++other) total += from_bits(shared[other][column]);
            of_block[column] = total;
        }
    }
}

// The block's sums of columns stay in memory.
template <class T>
LF_DEVICE void baseline(const Params& p) {
    constexpr u32 THREADS = 256;
    const u32 start = p.partials.first_row + block_index(), end = p.partials.end_row;
    for (u32 row = start; row < end; row += block_count()) {
        const T *x = p.x.start<const T>(row), *grad_y = p.grad_y.start<const T>(row);
        RowTerms terms = RowTerms::saved(p, row);
        terms.measure<StagedSum, THREADS>(p, [&](auto visit) {
            for (u32 at = thread_index(); at < p.columns; at += THREADS)
                visit(to_f32(x[at]), to_f32(grad_y[at]), p.weight.at<T>(at));
        });

        const T* grad_sum = p.grad_sum.start<const T>(row);
        T* grad_x = p.grad_x.start<T>(row);
        for (u32 at = thread_index(); at < p.columns; at += THREADS) {
            f32 sums[SUMS] = {};
            const f32 added = p.grad_sum.is_present() ? to_f32(grad_sum[at]) : 0;
            const f32 value =
                terms.apply(to_f32(x[at]), to_f32(grad_y[at]), p.weight.at<T>(at), added, sums);
            if (p.grad_x.is_present()) grad_x[at] = from_f32<T>(value);
            LF_UNROLL
            for (u32 sum = 0; sum < SUMS; ++sum) {
                if (!p.partials.is_wanted(sum)) continue;
                f32& of_block = p.partials.row(sum, block_index())[at];
                of_block = (row == start ? 0 : of_block) + sums[sum];
            }
        }
    }
}

}  // namespace lf::norm::backward
