// A weight matrix, and the ways to read its rows.
#pragma once

#include "blocks.cuh"
#include "floats.cuh"

namespace lf {

// The twin of the host's Matrix.
struct Matrix {
    const u8* address;
    u64 row_step;
    u64 expert_step;

    LF_DEVICE const u8* row(u32 expert, u32 row) const {
        return LF_IN_GLOBAL(address) + expert * expert_step + row * row_step;
    }
};

// The twin of the host's Storage.
struct Storage {
    Format format;
    u32 is_packed;

    LF_DEVICE bool has_blocks() const { return format >= Q4_0; }

    // Slow, but takes any row.
    LF_DEVICE BlockPiece piece(const u8* row, u32 piece, u32 pieces) const {
        BlockPiece decoded = {};
        with_block_format(format, [&](auto known) {
            constexpr Format FORMAT = Format(decltype(known)::VALUE);
            decoded =
                Blocks<FORMAT>::decode(is_packed ? Packed<FORMAT>::fetch(row, piece, pieces)
                                                 : Raw<FORMAT, false>::fetch(row, piece, pieces),
                                       piece);
        });
        return decoded;
    }
};

// Aligned rows of floats, read as Raw and Packed read blocks. A piece is a vector.
template <class T>
struct Plain {
    using Held = Bytes16;
    static constexpr bool IS_RAW = false, IS_BULKY = false;
    static constexpr u32 WEIGHTS = PER_VECTOR<T>;

    struct Values {
        f32 values[WEIGHTS];
    };

    static LF_DEVICE void prefetch(const u8* row, u32 first, u32 count, u32) {
        prefetch_span(row + first * sizeof(Held), count * sizeof(Held));
    }

    static LF_DEVICE Held fetch(const u8* row, u32 piece, u32) {
        return load_once_awaited(reinterpret_cast<const Bytes16*>(row) + piece);
    }

    static LF_DEVICE Held read(const u8* row, u32 piece, u32 further, u32) {
        return reinterpret_cast<const Bytes16*>(row)[piece + further];
    }

    static LF_DEVICE Values decode(const Held& held, u32) {
        Values decoded;
        LF_UNROLL
        for (u32 at = 0; at < WEIGHTS; ++at) decoded.values[at] = element<T>(held, at);
        return decoded;
    }
};

template <class Reader>
constexpr bool HAS_BLOCKS = Reader::WEIGHTS == PIECE_WEIGHTS;

}  // namespace lf
