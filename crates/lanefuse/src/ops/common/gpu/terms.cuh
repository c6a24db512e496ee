// The elements that go into one sum, and how a team of threads reads them: each row as aligned
// vectors, several in flight a thread, and then the few loose elements at its ends.
#pragma once

#include "divisor.cuh"
#include "packs.cuh"

namespace lf {

// The twin of the host's Terms.
struct Terms {
    static constexpr u32 LOADS = 4;

    Floats x;
    u64 rows;
    u64 columns;
};

// This thread is number `own` of `size`, of which `row_lanes` share a row.
struct Readers {
    u32 own;
    u32 size;
    Divisor row_lanes;
};

// Adds one lane's share of a row to `total`. Each batch is summed alone first, for accuracy.
template <class T, u32 N, class Total>
LF_DEVICE void add_row(Total& total, const T* row, u64 columns, u32 lane, u32 lanes) {
    const u32 head = smaller<u64>(-reinterpret_cast<u64>(row) / sizeof(T) % N, columns);
    const u64 packs = (columns - head) / N;
    LF_NO_UNROLL
    for (u64 first = lane; first < packs; first += Terms::LOADS * lanes) {
        Bytes16 loaded[Terms::LOADS] = {};
        LF_UNROLL
        for (u32 load = 0; load < Terms::LOADS; ++load) {
            const u64 at = first + load * lanes;
            if (at >= packs) continue;
            if constexpr (N == 1) {
                loaded[load].words[0] = Pack<T, 1>::load(row + at, {0, 0, 1}).words[0];
            } else {
                loaded[load] = load_once_awaited(reinterpret_cast<const Bytes16*>(row + head) + at);
            }
        }
        Total batch = {};
        LF_UNROLL
        for (u32 at = 0; at < Terms::LOADS * N; ++at) batch.add(element<T>(loaded[at / N], at % N));
        total.merge(batch);
    }
    LF_NO_UNROLL
    for (u32 loose = lane; loose < u32(columns - packs * N); loose += lanes) {
        total.add(to_f32(row[loose < head ? loose : packs * N + loose]));
    }
}

// This thread's share of the terms, moved on by `offset` bytes. A Total starts as zeros, can `add`
// a term and `merge` another Total, and is not changed by terms of zero.
template <class Total, bool IN_VECTORS>
LF_DEVICE Total share_of_terms(const Terms& terms, u64 offset, const Readers& team) {
    const u32 first_row = team.own / team.row_lanes, rows_at_once = team.size / team.row_lanes;
    Total total = {};
    if (first_row >= rows_at_once) return total;
    with_float_type(terms.x.type, [&](auto tag) {
        using T = decltype(tag);
        LF_NO_UNROLL
        for (u32 row = first_row; row < u32(terms.rows); row += rows_at_once) {
            const T* start = reinterpret_cast<const T*>(terms.x.rows.start<u8>(row) + offset);
            add_row<T, IN_VECTORS ? PER_VECTOR<T> : 1>(
                total, start, terms.columns, team.own % team.row_lanes, team.row_lanes.value);
        }
    });
    return total;
}

}  // namespace lf
