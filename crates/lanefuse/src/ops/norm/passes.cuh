// The norms on rows of any length and alignment. A block reads its elements for each sum and once
// more for y, the later times from the cache. Instructions bound it.
#pragma once

#include "norm.cuh"

namespace lf::norm {

// A block's columns of a row.
template <class T, u32 THREADS>
struct Stretch {
    static constexpr u32 LOADS = 8;

    const Params& p;
    const u32 row;
    const u32 begin;
    const u32 end;
    const T* const x = p.x.start<const T>(row);
    const T* const residual = p.residual.start<const T>(row);

    template <class Visit>
    LF_DEVICE void for_each_load(u32 first, Visit visit) const {
        for_each_column<LOADS, THREADS>(first, end, visit);
    }

    template <class Visit>
    LF_DEVICE void for_each_batch(Visit visit) const {
        LF_NO_UNROLL
        for (u32 first = begin + thread_index(); first < end; first += LOADS * THREADS) {
            T values[LOADS] = {}, added[LOADS] = {};
            for_each_load(first, [&](u32 load, u64 column) { values[load] = x[column]; });
            if (p.residual.is_present()) {
                for_each_load(first, [&](u32 load, u64 column) { added[load] = residual[column]; });
                LF_UNROLL
                for (u32 load = 0; load < LOADS; ++load)
                    values[load] = from_f32<T>(to_f32(values[load]) + to_f32(added[load]));
            }
            visit(first, values);
        }
    }

    template <class Sum>
    LF_DEVICE Moments measure(f32 inverse_count) const {
        Moments moments;
        moments.measure<Sum, THREADS>(p, inverse_count, [&](auto visit) {
            for_each_batch([&](u32 first, const T(&values)[LOADS]) {
                for_each_load(first, [&](u32 load, u64) {
                    f32 own = to_f32(values[load]);
                    visit(own);
                });
            });
        });
        return moments;
    }

    LF_DEVICE void write(const Statistics& statistics) const {
        const Outputs<T> outputs = Outputs<T>::at(p, row);
        T* sum = p.sum.start<T>(row);
        for_each_batch([&](u32 first, const T(&values)[LOADS]) {
            f32 weights[LOADS] = {}, biases[LOADS] = {};
            p.weight.load<T, THREADS>(first, end, weights);
            p.bias.load<T, THREADS>(first, end, biases);
            for_each_load(first, [&](u32 load, u64 column) {
                if (p.sum.is_present()) sum[column] = values[load];
                const f32 centred = to_f32(values[load]) - statistics.centre;
                outputs.y[column] =
                    from_f32<T>(statistics.normalize(centred, weights[load], biases[load]));
            });
        });
        if (begin + thread_index() == 0) outputs.store(statistics);
    }
};

template <class T, u32 THREADS, class Sum>
LF_DEVICE void passes(const Params& p) {
    const Stretch<T, THREADS> all = {p, p.first_row + block_index(), 0, p.columns};
    await_earlier_launches();
    all.write(Statistics::of(p, all.template measure<Sum>(p.inverse_columns)));
}

// The host's struct documents the fields.
struct SplitParams : Params {
    Moments* of_parts;
    u32 parts;
    u32 part_columns;
    u32 is_measured;

    LF_DEVICE u32 start(u32 part) const { return smaller(part * part_columns, columns); }
};

// A row's moments, from those of its parts. Each thread takes one.
template <u32 THREADS>
LF_DEVICE Moments merge_parts(const SplitParams& p, u32 row) {
    const u32 part = thread_index();
    const f32 count = p.start(part + 1) - p.start(part);
    Moments own = {}, all = {};
    if (part < p.parts) own = LF_IN_GLOBAL(p.of_parts)[row * p.parts + part];
    if (p.is_centred) {
        f32 centre[] = {own.centre * (count * p.inverse_columns)};
        Team<THREADS>::template total<0>(centre);
        all.centre = centre[0];
        const f32 shift = own.centre - all.centre, moved = mul_add(count, shift, own.first);
        own = {all.centre, moved, mul_add(shift, own.first + moved, own.second)};
    }
    all.add_up<THREADS>(own.first, own.second);
    return all;
}

// Blocks share a row. One launch measures its parts, and the next writes them.
template <class T, u32 THREADS>
LF_DEVICE void split(const SplitParams& p) {
    const u32 row = block_index() / p.parts, part = block_index() % p.parts;
    const Stretch<T, THREADS> own = {p, row, p.start(part), p.start(part + 1)};
    await_earlier_launches();
    if (p.is_measured) return own.write(Statistics::of(p, merge_parts<THREADS>(p, row)));
    const Moments moments = own.template measure<PlainSum>(fast_reciprocal(own.end - own.begin));
    if (thread_index() == 0) LF_IN_GLOBAL(p.of_parts)[block_index()] = moments;
}

}  // namespace lf::norm
