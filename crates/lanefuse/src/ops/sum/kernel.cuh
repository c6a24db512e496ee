// sum. Memory bandwidth bounds it, so each thread has several loads in flight. Along rows, a run of
// lanes or a block reads a part of a group. Down columns, a block is some lanes wide and as deep as
// that leaves it, and adds its rows in shared memory. The host's pass.rs tells of groups and parts.
#pragma once

#include "runs.cuh"
#include "scalar.cuh"
#include "scan.cuh"
#include "terms.cuh"

namespace lf::sum {

constexpr u32 THREADS = 256;
constexpr u32 MAX_RUN = 32;

// The twin of the host's Pass.
struct Pass {
    Terms terms;
    Rows offsets;
    Floats prior;
    Floats out;
    Number scale;
    u32 groups;
    u32 parts;

    // The bytes to the terms of a row of the output.
    LF_DEVICE u64 offset(u32 out_row) const {
        return reinterpret_cast<u64>(offsets.start<u8>(out_row / parts));
    }

    LF_DEVICE void write(u32 out_row, u64 column, f32 sum) const {
        const auto place = [=](const Floats& floats) {
            const FloatRow row = floats.row(out_row);
            return FloatRow{row.start + column * row.element_size(), row.type};
        };
        const f32 scaled = rounded_product(sum, scale.get());
        place(out).store(0, prior.rows.is_present() ? place(prior).load(0) + scaled : scaled);
    }
};

struct Params {
    Pass pass;
    u32 lanes_log2;
    u32 row_lanes;
};

struct Total {
    f32 sum;

    LF_DEVICE void add(f32 term) { sum += term; }
    LF_DEVICE void merge(const Total& other) { sum += other.sum; }
};

template <bool IN_VECTORS>
LF_DEVICE void along_rows(const Params& p) {
    LF_SHARED BlockSum<f32> block_sum;
    await_earlier_launches();
    const Pass& pass = p.pass;
    const u32 lanes = 1 << p.lanes_log2, lane = thread_index() & (lanes - 1);
    const u32 out_rows = pass.groups * pass.parts, at_once = THREADS >> p.lanes_log2;
    for (u32 first = block_index() * at_once; first < out_rows; first += block_count() * at_once) {
        const u32 out_row = first + (thread_index() >> p.lanes_log2);
        f32 sum = 0;
        if (out_row < out_rows) {
            const Readers team = {out_row % pass.parts * lanes + lane, pass.parts * lanes,
                                  p.row_lanes};
            sum = share_of_terms<Total, IN_VECTORS>(pass.terms, pass.offset(out_row), team).sum;
        }
        if (lanes == THREADS) {
            sum = block_sum.total<THREADS>(sum);
            block_sync();
        } else {
            const auto add = [](f32 own, auto other) { return own + other(own); };
            sum = reduce_run<MAX_RUN>(sum, p.lanes_log2, add);
        }
        if (lane == 0 && out_row < out_rows) pass.write(out_row, 0, sum);
    }
}

// Adds a pack of each `step`th row from `row` on. Each batch is summed alone first, for accuracy.
template <class T, u32 N>
LF_DEVICE void add_rows(f32 (&sums)[N], const Terms& terms, u64 offset, const Extent& extent,
                        u32 row, u32 step) {
    for (; row < u32(terms.rows); row += Terms::LOADS * step) {
        Pack<T, N> packs[Terms::LOADS] = {};
        LF_UNROLL
        for (u32 load = 0; load < Terms::LOADS; ++load) {
            const u32 own = row + load * step;
            if (own >= u32(terms.rows)) continue;
            packs[load] = Pack<T, N>::load(terms.x.rows.start<u8>(own) + offset, extent);
        }
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) {
            f32 batch = packs[0][at];
            LF_UNROLL
            for (u32 load = 1; load < Terms::LOADS; ++load) batch += packs[load][at];
            sums[at] += batch;
        }
    }
}

template <class T, u32 N>
LF_DEVICE void sum_tiles(const Params& p, f32* of_threads) {
    const Pass& pass = p.pass;
    const u32 width = N << p.lanes_log2, depth = THREADS >> p.lanes_log2;
    const u32 lane = thread_index() & ((1 << p.lanes_log2) - 1);
    const u64 columns = pass.terms.columns, tiles = divide_up<u64>(columns, width);
    for (u64 piece = block_index(); piece < tiles * pass.groups * pass.parts;
         piece += block_count()) {
        const u32 out_row = piece / tiles;
        const u64 start = (piece - out_row * tiles) * width;
        const u32 first_row = out_row % pass.parts * depth + (thread_index() >> p.lanes_log2);
        f32 sums[N] = {};
        add_rows<T>(sums, pass.terms, pass.offset(out_row),
                    extent_of<N>(start / N + lane, 0, columns), first_row, pass.parts * depth);
        reinterpret_cast<Pack<f32, N>*>(of_threads)[thread_index()] = Pack<f32, N>::of(sums);
        block_sync();
        for (u32 at = thread_index(); at < width && start + at < columns; at += THREADS) {
            f32 halves[2] = {};
            for (u32 row = 0; row < depth; row += 2) {
                halves[0] += of_threads[row * width + at];
                halves[1] += depth > 1 ? of_threads[(row + 1) * width + at] : 0;
            }
            pass.write(out_row, start + at, halves[0] + halves[1]);
        }
        block_sync();
    }
}

template <bool IN_VECTORS>
LF_DEVICE void down_columns(const Params& p) {
    LF_SHARED Pack<f32, PER_VECTOR<bf16>> of_threads[THREADS];
    await_earlier_launches();
    with_float_type(p.pass.terms.x.type, [&](auto tag) {
        using T = decltype(tag);
        sum_tiles<T, IN_VECTORS ? PER_VECTOR<T> : 1>(p, reinterpret_cast<f32*>(of_threads));
    });
}

}  // namespace lf::sum
