// Some columns of a row as aligned vectors, and the few loose elements before and after them.
#pragma once

#include "vectors.cuh"

namespace lf {

template <class T>
struct Span {
    const Bytes16* vectors;
    u32 first_column;  // Of the vectors.
    u32 vector_count;
    u32 head_count;
    u32 loose_count;

    LF_DEVICE Span(const T* row, u32 begin, u32 end) {
        const u32 to_alignment = -reinterpret_cast<u64>(row + begin) % sizeof(Bytes16) / sizeof(T);
        head_count = smaller(to_alignment, end - begin);
        first_column = begin + head_count;
        vectors = reinterpret_cast<const Bytes16*>(row + first_column);
        vector_count = (end - first_column) / PER_VECTOR<T>;
        loose_count = end - begin - vector_count * PER_VECTOR<T>;
    }

    // Counted from the first vector's start, so negative in the head.
    LF_DEVICE i32 loose_offset(u32 loose) const {
        return loose - head_count + (loose < head_count ? 0 : vector_count * PER_VECTOR<T>);
    }

    LF_DEVICE u32 loose_column(u32 loose) const { return first_column + loose_offset(loose); }

    LF_DEVICE T load_loose(u32 loose) const {
        return reinterpret_cast<const T*>(vectors)[loose_offset(loose)];
    }
};

}  // namespace lf
