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

    LF_DEVICE u32 part(u32 out_row) const { return parts == 1 ? 0 : out_row % parts; }

    // The bytes to the terms of a row of the output.
    LF_DEVICE u64 offset(u32 out_row) const {
        return reinterpret_cast<u64>(offsets.start<u8>(parts == 1 ? out_row : out_row / parts));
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
    u32 first_block;
    u32 lanes_log2;
    u32 tiles;
    Divisor row_lanes;
};

struct Total {
    f32 sum;

    LF_DEVICE void add(f32 term) { sum += term; }
    LF_DEVICE void merge(const Total& other) { sum += other.sum; }
};

template <bool IN_VECTORS, u32 BLOCK = THREADS>
LF_DEVICE void along_rows(const Params& p) {
    LF_SHARED BlockSum<f32> block_sum;
    const Pass& pass = p.pass;
    const u32 lanes = 1 << p.lanes_log2, lane = thread_index() & (lanes - 1);
    const u32 out_row = (p.first_block + block_index()) * (BLOCK >> p.lanes_log2) +
                        (thread_index() >> p.lanes_log2);
    const bool has_terms = out_row < pass.groups * pass.parts;
    const Readers team = {pass.part(out_row) * lanes + lane, pass.parts * lanes, p.row_lanes};
    const u64 offset = pass.offset(out_row);
    await_earlier_launches();

    f32 sum = has_terms ? share_of_terms<Total, IN_VECTORS>(pass.terms, offset, team).sum : 0;
    if (lanes == BLOCK) {
        sum = block_sum.total<BLOCK>(sum);
    } else {
        const auto add = [](f32 own, auto other) { return own + other(own); };
        sum = reduce_run<MAX_RUN>(sum, p.lanes_log2, add);
    }
    if (lane == 0 && has_terms) pass.write(out_row, 0, sum);
}

// Adds a pack of each `step`th row from `row` on. Each batch is summed alone first, for accuracy.
template <class T, u32 N>
LF_DEVICE void add_rows(f32 (&sums)[N], const Terms& terms, u64 offset, const Extent& extent,
                        u32 row, u32 step) {
    const Rows& x = terms.x.rows;
    const u8* first = x.address + offset + extent.start * sizeof(T);
    const bool has_even_vectors = N > 1 && extent.end == N && x.inner_count == 0 &&
                                  is_vector_aligned(first) && x.outer_step % sizeof(Bytes16) == 0;
    LF_NO_UNROLL
    for (; row < u32(terms.rows); row += Terms::LOADS * step) {
        f32 batch[N] = {};
        if (has_even_vectors) {
            Bytes16 loaded[Terms::LOADS] = {};
            LF_UNROLL
            for (u32 load = 0; load < Terms::LOADS; ++load) {
                const u32 own = row + load * step;
                const auto* at = reinterpret_cast<const Bytes16*>(first + own * x.outer_step);
                if (own < u32(terms.rows)) loaded[load] = load_once_awaited(at);
            }
            LF_UNROLL
            for (u32 at = 0; at < Terms::LOADS * N; ++at) {
                batch[at % N] += element<T>(loaded[at / N], at % N);
            }
        } else {
            const u32 end = smaller<u32>(row + Terms::LOADS * step, terms.rows);
            LF_NO_UNROLL
            for (u32 own = row; own < end; own += step) {
                const auto pack = Pack<T, N>::load(x.start<u8>(own) + offset, extent);
                LF_UNROLL
                for (u32 at = 0; at < N; ++at) batch[at] += pack[at];
            }
        }
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) sums[at] += batch[at];
    }
}

template <bool IN_VECTORS>
LF_DEVICE void down_columns(const Params& p) {
    LF_SHARED Pack<f32, PER_VECTOR<bf16>> room[THREADS];
    const Pass& pass = p.pass;
    const u32 block = p.first_block + block_index(), out_row = block / p.tiles;
    const u32 lanes = 1 << p.lanes_log2, depth = THREADS >> p.lanes_log2;
    const u64 first_pack = u64(block % p.tiles) * lanes, columns = pass.terms.columns;
    const u32 first_row = pass.part(out_row) * depth + (thread_index() >> p.lanes_log2);
    const u64 offset = pass.offset(out_row);
    await_earlier_launches();

    u32 per_pack;
    with_float_type(pass.terms.x.type, [&](auto tag) {
        using T = decltype(tag);
        constexpr u32 N = IN_VECTORS ? PER_VECTOR<T> : 1;
        const Extent extent = extent_of(first_pack + (thread_index() & (lanes - 1)), N, 0, columns);
        f32 sums[N] = {};
        if (extent.end > 0)
            add_rows<T>(sums, pass.terms, offset, extent, first_row, pass.parts * depth);
        reinterpret_cast<Pack<f32, N>*>(room)[thread_index()] = Pack<f32, N>::of(sums);
        per_pack = N;
    });

    // The block's rows of sums are folded in halves, until a thread can soon add what is left.
    constexpr u32 FEW_ROWS = 8;
    f32* sums = reinterpret_cast<f32*>(room);
    const u32 width = lanes * per_pack;
    u32 rows = depth;
    for (block_sync(); rows > FEW_ROWS; block_sync()) {
        rows /= 2;
        LF_NO_UNROLL
        for (u32 at = thread_index(); at < rows * width; at += THREADS)
            sums[at] += sums[rows * width + at];
    }
    const u64 start = first_pack * per_pack;
    LF_NO_UNROLL
    for (u32 at = thread_index(); at < width && start + at < columns; at += THREADS) {
        f32 sum = 0;
        LF_UNROLL
        for (u32 row = 0; row < FEW_ROWS; ++row) sum += row < rows ? sums[row * width + at] : 0;
        pass.write(out_row, start + at, sum);
    }
}

}  // namespace lf::sum
