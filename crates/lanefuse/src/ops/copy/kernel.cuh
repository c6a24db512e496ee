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
    u32 whole_spans;
    u32 first_block;
    u32 packs_per_thread;
    u32 lead;
    u32 y_size;
    FloatType y_type;
};

// Some columns of a row of each tensor, and the index of that row's first element.
struct Place {
    const u8* x;
    u8* y;
    u64 row_index;
    Extent extent;
};

// This thread's N columns in a span of THREADS packs. Beyond the end, the extent is empty.
template <u32 N>
LF_DEVICE Place place_in(const Params& p, u32 span) {
    const Call& call = p.call;
    const u64 pack = u64(span) * THREADS + thread_index();
    if (span > 0 && span < p.whole_spans) {
        return {call.x.address, call.y.address, 0, {i64(pack * N - p.lead), 0, N}};
    }
    const u32 row = smaller(pack / p.packs_per_row, call.rows - 1);
    return {call.x.start<u8>(row), call.y.start<u8>(row), row * call.columns,
            extent_of<N>(pack - row * p.packs_per_row, p.lead, call.columns)};
}

// E is the unsigned type of the elements' size.
template <class E, bool IN_VECTORS>
LF_DEVICE void write_bits(const Params& p) {
    constexpr u32 N = IN_VECTORS ? PER_VECTOR<E> : 1;
    const Call& call = p.call;
    const bool is_fill = !call.x.is_present();
    const u32 first_span = (p.first_block + block_index()) * p.packs_per_thread;
    LF_NO_UNROLL
    for (u32 span = 0; span < p.packs_per_thread; ++span) {
        const auto [x_row, y_row, row_index, extent] = place_in<N>(p, first_span + span);
        E* to = reinterpret_cast<E*>(y_row) + extent.start;
        const E* from = is_fill ? to : reinterpret_cast<const E*>(x_row) + extent.start;
        if (IN_VECTORS && extent.end - extent.begin == N && is_vector_aligned(to) &&
            is_vector_aligned(from)) {
            const u32 low = call.pattern, high = call.pattern >> 32;
            Bytes16 vector = {{low, high, low, high}};
            if (!is_fill) vector = *reinterpret_cast<const Bytes16*>(from);
            store_whole(reinterpret_cast<Bytes16*>(to), vector);
            continue;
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
    }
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
    const auto [x_row, y_row, row_index, extent] = place_in<N>(p, p.first_block + block_index());
    // Held as one address while the draws are made, which spares two registers.
    U* y = reinterpret_cast<U*>(y_row) + extent.start;
    const Extent own = {0, extent.begin, extent.end};
    const u64 index = call.offset + row_index + extent.start;
    const auto x = Pack<T, N>::load(x_row, extent);
    f32 values[N];
    if constexpr (sizeof(U) == 2) {
        if (call.is_stochastic) {
            const Noise noise = {call.seed, u64(call.step.get())};
            const Draws draws = noise.draw<N>(index);
            LF_UNROLL
            for (u32 at = 0; at < N; ++at) values[at] = x[at];
            return draws.round<U>(values).store(y, own);
        }
    }
    const f32 factor = call.factor.get();
    LF_UNROLL
    for (u32 at = 0; at < N; ++at) values[at] = rounded_product(x[at], factor);
    Pack<U, N>::of(values).store(y, own);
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
