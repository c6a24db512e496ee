// copy, fill and scale. Threads take consecutive packs of consecutive rows, each of which makes
// sixteen bytes of `y`. Memory bandwidth bounds it. `y` may be `x`: a thread reads before it
// writes.
#pragma once

#include "rounding.cuh"
#include "scalar.cuh"

namespace lf::copy {

constexpr u32 THREADS = 256;

// The twin of the host's Call.
struct Call {
    Rows x;
    Rows y;
    u64 rows;
    u64 columns;
    u64 pattern;
    Number factor;
    Integer step;
    u64 seed;
    u64 offset;
    u32 is_stochastic;
};

struct Params {
    Call call;
    u64 packs_per_row;
    u32 lead;
    u32 y_size;
    FloatType y_type;
};

// Calls `work(row, extent)` for this thread's packs of N columns.
template <u32 N, class Work>
LF_DEVICE void for_each_pack(const Params& p, Work work) {
    u64 pack = u64(block_index()) * THREADS + thread_index();
    LF_NO_UNROLL
    for (; pack < p.call.rows * p.packs_per_row; pack += block_count() * THREADS) {
        const u32 row = p.call.rows == 1 ? 0 : pack / p.packs_per_row;
        work(row, extent_of<N>(pack - row * p.packs_per_row, p.lead, p.call.columns));
    }
}

// E is the unsigned type of the elements' size.
template <class E, bool IN_VECTORS>
LF_DEVICE void write_bits(const Params& p) {
    constexpr u32 N = IN_VECTORS ? PER_VECTOR<E> : 1;
    const Call& call = p.call;
    const bool is_fill = !call.x.is_present();
    for_each_pack<N>(p, [&](u32 row, const Extent& extent) {
        E* to = call.y.start<E>(row) + extent.start;
        const E* from = is_fill ? to : call.x.start<const E>(row) + extent.start;
        if (IN_VECTORS && extent.end - extent.begin == N && is_vector_aligned(to) &&
            is_vector_aligned(from)) {
            const u32 low = call.pattern, high = call.pattern >> 32;
            Bytes16 vector = {{low, high, low, high}};
            if (!is_fill) vector = *reinterpret_cast<const Bytes16*>(from);
            *reinterpret_cast<Bytes16*>(to) = vector;
            return;
        }
        // All loads come before any store, or each would wait for the one before.
        E elements[N];
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) {
            elements[at] = !is_fill && extent.has(at) ? from[at] : E(call.pattern);
        }
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) {
            if (extent.has(at)) to[at] = elements[at];
        }
    });
}

template <bool IN_VECTORS>
LF_DEVICE void bits(const Params& p) {
    await_earlier_launches();
    if (p.y_size == 4) {
        write_bits<u32, IN_VECTORS>(p);
    } else if (p.y_size == 2) {
        write_bits<u16, IN_VECTORS>(p);
    } else if (p.y_size == 1) {
        write_bits<u8, IN_VECTORS>(p);
    } else {
        write_bits<u64, IN_VECTORS>(p);
    }
}

template <class T, class U, u32 N>
LF_DEVICE void convert(const Params& p) {
    const Call& call = p.call;
    for_each_pack<N>(p, [&](u32 row, const Extent& extent) {
        const auto x = Pack<T, N>::load(call.x.start<const T>(row), extent);
        const f32 factor = call.factor.get();
        f32 values[N];
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) values[at] = rounded_product(x[at], factor);
        auto y = Pack<U, N>::of(values);
        if constexpr (sizeof(U) == 2) {
            if (call.is_stochastic) {
                const Noise noise = {call.seed, u64(call.step.get())};
                y = noise.round<U>(call.offset + row * call.columns + extent.start, values);
            }
        }
        y.store(call.y.start<U>(row), extent);
    });
}

template <class T, bool IN_VECTORS>
LF_DEVICE void floats(const Params& p) {
    await_earlier_launches();
    with_float_type(p.y_type, [&](auto tag) {
        using U = decltype(tag);
        convert<T, U, IN_VECTORS ? PER_VECTOR<U> : 1>(p);
    });
}

}  // namespace lf::copy
