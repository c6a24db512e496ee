// Tensors whose float type is only known at run time, for the edges of a kernel.
#pragma once

#include "rows.cuh"
#include "vectors.cuh"

namespace lf {

enum class FloatType : u32 { F32, F16, BF16 };

// Calls `work` with a value of the type, so that one kernel serves all three.
template <class Work>
LF_DEVICE void with_float_type(FloatType type, Work work) {
    if (type == FloatType::F32) {
        work(f32{});
    } else if (type == FloatType::F16) {
        work(f16{});
    } else {
        work(bf16{});
    }
}

LF_DEVICE f32 widen(FloatType type, u32 bits) {
    if (type == FloatType::F16) return to_f32(f16{u16(bits)});
    return from_bits(type == FloatType::BF16 ? bits << 16 : bits);
}

// From a vector, and for f32 from a `second()` too.
template <class Second>
LF_DEVICE void widen_eight(FloatType type, const Bytes16& first, Second second, f32 (&values)[8]) {
    if (type == FloatType::F32) {
        const Bytes16 rest = second();
        LF_UNROLL
        for (u32 at = 0; at < 8; ++at) values[at] = element<f32>(at < 4 ? first : rest, at % 4);
    } else if (u32(type) & u32(FloatType::F16)) {
        // Two tests for equality could become a table of jumps, which is a trip to memory.
        LF_UNROLL
        for (u32 at = 0; at < 8; ++at) values[at] = element<f16>(first, at);
    } else {
        LF_UNROLL
        for (u32 at = 0; at < 8; ++at) values[at] = element<bf16>(first, at);
    }
}

// Loading and widening are apart, so that loads can overlap. A row that is absent loads as zeros.
struct FloatRow {
    u8* start;
    FloatType type;

    LF_DEVICE bool is_present() const { return start != nullptr; }
    LF_DEVICE u32 element_size() const { return type == FloatType::F32 ? 4 : 2; }
    LF_DEVICE u8* at(u32 column) const { return LF_IN_GLOBAL(start) + column * element_size(); }

    // T is its type.
    template <class T>
    LF_DEVICE T* elements() const {
        return reinterpret_cast<T*>(LF_IN_GLOBAL(start));
    }

    LF_DEVICE u32 load_bits(u32 column) const {
        if (!is_present()) return 0;
        return type == FloatType::F32 ? *reinterpret_cast<const u32*>(at(column))
                                      : *reinterpret_cast<const u16*>(at(column));
    }

    LF_DEVICE f32 load(u32 column) const { return lf::widen(type, load_bits(column)); }

    LF_DEVICE void store(u32 column, f32 value) const {
        if (type == FloatType::F32) {
            *reinterpret_cast<f32*>(at(column)) = value;
        } else {
            *reinterpret_cast<u16*>(at(column)) =
                type == FloatType::F16 ? from_f32<f16>(value).bits : from_f32<bf16>(value).bits;
        }
    }

    // Eight elements are loaded in two steps. The first takes few registers, and brings the rest of
    // an f32's into the nearest cache.
    template <bool IS_ALIGNED = true>
    LF_DEVICE Bytes16 begin_eight(u32 column) const {
        return IS_ALIGNED ? *reinterpret_cast<const Bytes16*>(at(column))
                          : load_anywhere(at(column));
    }

    template <bool IS_ALIGNED = true>
    LF_DEVICE void end_eight(u32 column, const Bytes16& begun, f32 (&values)[8]) const {
        widen_eight(type, begun, [&] { return begin_eight<IS_ALIGNED>(column + 4); }, values);
    }

    LF_DEVICE void store_eight(u32 column, const f32 (&values)[8]) const {
        Bytes16* to = reinterpret_cast<Bytes16*>(at(column));
        if (type == FloatType::F32) {
            to[0] = vector_from<f32>({values[0], values[1], values[2], values[3]});
            to[1] = vector_from<f32>({values[4], values[5], values[6], values[7]});
        } else {
            *to = type == FloatType::F16 ? vector_from<f16>(values) : vector_from<bf16>(values);
        }
    }
};

// The twin of the host's Floats.
struct Floats {
    FloatType type;
    Rows rows;

    // An absent tensor has no steps, so all its rows are absent.
    LF_DEVICE FloatRow row(u32 row) const { return {rows.start<u8>(row), type}; }

    // The same with less code, for a tensor of at most two axes.
    LF_DEVICE FloatRow row_of_matrix(u32 row) const {
        return {rows.address + row * rows.outer_step, type};
    }
};

}  // namespace lf
