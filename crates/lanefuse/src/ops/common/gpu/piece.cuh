// What one load or store moves: a vector, or a single element. Over it, one body is both a tuned
// kernel and a baseline for any alignment. A piece is widened only when it is used, so loading one
// waits for nothing.
#pragma once

#include "vectors.cuh"

namespace lf {

template <class T, u32 WIDTH = PER_VECTOR<T>>
struct Piece {
    static_assert(WIDTH == PER_VECTOR<T>);
    Bytes16 bits;

    static LF_DEVICE Piece load(const T* from) { return {*reinterpret_cast<const Bytes16*>(from)}; }
    static LF_DEVICE Piece of(const f32 (&values)[WIDTH]) { return {vector_from<T>(values)}; }
    LF_DEVICE void store(T* to) const { *reinterpret_cast<Bytes16*>(to) = bits; }
    LF_DEVICE f32 operator[](u32 at) const { return element<T>(bits, at); }
};

template <class T>
struct Piece<T, 1> {
    T value;

    static LF_DEVICE Piece load(const T* from) { return {*from}; }
    static LF_DEVICE Piece of(const f32 (&values)[1]) { return {from_f32<T>(values[0])}; }
    LF_DEVICE void store(T* to) const { *to = value; }
    LF_DEVICE f32 operator[](u32) const { return to_f32(value); }
};

}  // namespace lf
