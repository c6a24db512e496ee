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
    u32 width;
    u32 lead;
    u32 y_size;
    FloatType y_type;
};

// A pack's place in each tensor, which of its elements exist, and the index of its first.
struct Place {
    const u8* x;
    u8* y;
    u64 index;
    Extent extent;
};

// Of this thread's pack in a span of THREADS. Beyond the end, the extent is empty.
LF_DEVICE Place place_in(const Params& p, u32 span, u32 x_size) {
    const Call& call = p.call;
    const u64 pack = u64(span) * THREADS + thread_index();
    const u8* x = call.x.address;
    u8* y = call.y.address;
    u64 index = call.offset;
    Extent extent = {i64(pack * p.width - p.lead), 0, p.width};
    if (span == 0 || span >= p.whole_spans) {
        const u32 row = smaller(pack / p.packs_per_row, call.rows - 1);
        x = call.x.start<u8>(row);
        y = call.y.start<u8>(row);
        index += row * call.columns;
        const u32 lead = u32(u64(y) % sizeof(Bytes16)) * p.width / sizeof(Bytes16);
        extent = extent_of(pack - row * p.packs_per_row, p.width, lead, call.columns);
    }
    const i64 start = extent.start;
    return {x + start * x_size, y + start * p.y_size, index + start, {0, extent.begin, extent.end}};
}

// E is the unsigned type of the elements' size.
template <class E, bool IN_VECTORS>
LF_DEVICE void write_elements(const Place& place, bool is_fill, u64 pattern) {
    constexpr u32 N = IN_VECTORS ? PER_VECTOR<E> : 1;
    // All loads come before any store, or each would wait for the one before.
    struct {
        E elements[N];
    } pack;
    LF_UNROLL
    for (u32 at = 0; at < N; ++at) {
        const bool is_loaded = !is_fill && place.extent.has(at);
        pack.elements[at] = is_loaded ? reinterpret_cast<const E*>(place.x)[at] : E(pattern);
    }
    if constexpr (IN_VECTORS && sizeof(E) > 1) {
        // Only a row's first and last packs can be partial, and the others are aligned in `y`.
        if (place.extent.end - place.extent.begin == N)
            return store_whole(reinterpret_cast<Bytes16*>(place.y),
                               __builtin_bit_cast(Bytes16, pack));
    }
    LF_UNROLL
    for (u32 at = 0; at < N; ++at) {
        if (place.extent.has(at)) reinterpret_cast<E*>(place.y)[at] = pack.elements[at];
    }
}

template <bool IN_VECTORS>
LF_DEVICE void bits(const Params& p) {
    const bool is_fill = !p.call.x.is_present();
    const u64 pattern = p.call.pattern;
    const u32 first_span = (p.first_block + block_index()) * p.packs_per_thread;
    await_earlier_launches();
    LF_NO_UNROLL
    for (u32 span = 0; span < p.packs_per_thread; ++span) {
        const Place place = place_in(p, first_span + span, is_fill ? 0 : p.y_size);
        const bool is_whole = place.extent.end - place.extent.begin == p.width;
        if (IN_VECTORS && is_whole && is_vector_aligned(place.x) && is_vector_aligned(place.y)) {
            const u32 low = pattern, high = pattern >> 32;
            Bytes16 vector = {{low, high, low, high}};
            if (!is_fill) vector = *reinterpret_cast<const Bytes16*>(place.x);
            store_whole(reinterpret_cast<Bytes16*>(place.y), vector);
        } else if (p.y_size == 4) {
            write_elements<u32, IN_VECTORS>(place, is_fill, pattern);
        } else if (p.y_size == 2) {
            write_elements<u16, IN_VECTORS>(place, is_fill, pattern);
        } else if (p.y_size == 1) {
            write_elements<u8, IN_VECTORS>(place, is_fill, pattern);
        } else {
            write_elements<u64, IN_VECTORS>(place, is_fill, pattern);
        }
    }
}

template <class T, class U, u32 N>
LF_DEVICE void convert(const Call& call, const Place& place, f32 factor, const Noise& noise) {
    const auto x = Pack<T, N>::load(reinterpret_cast<const T*>(place.x), place.extent);
    U* y = reinterpret_cast<U*>(place.y);
    f32 values[N];
    if constexpr (sizeof(U) == 2) {
        if (call.is_stochastic) {
            const Draws draws = noise.draw<N>(place.index);
            LF_UNROLL
            for (u32 at = 0; at < N; ++at) values[at] = x[at];
            return draws.round<U>(values).store(y, place.extent);
        }
    }
    LF_UNROLL
    for (u32 at = 0; at < N; ++at) values[at] = rounded_product(x[at], factor);
    Pack<U, N>::of(values).store(y, place.extent);
}

template <class T, bool IN_VECTORS>
LF_DEVICE void floats(const Params& p) {
    const Place place = place_in(p, p.first_block + block_index(), sizeof(T));
    await_earlier_launches();
    const f32 factor = p.call.factor.get();
    const Noise noise = {p.call.seed, u64(p.call.step.get())};
    with_float_type(p.y_type, [&](auto tag) {
        using U = decltype(tag);
        convert<T, U, IN_VECTORS ? PER_VECTOR<U> : 1>(p.call, place, factor, noise);
    });
}

}  // namespace lf::copy
