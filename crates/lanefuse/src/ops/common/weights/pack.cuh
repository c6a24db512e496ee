// Sorts raw rows into planes, a thread a piece. It runs once for a matrix, so it is plain.
#pragma once

#include "weights.cuh"

namespace lf::pack {

constexpr u32 THREADS = 256;

struct Params {
    Rows raw;
    Rows packed;
    u64 rows;
    u32 pieces;
    Format format;
};

LF_DEVICE void planes(const Params& p) {
    u64 place = u64(block_index()) * THREADS + thread_index();
    for (; place < p.rows * p.pieces; place += u64(block_count()) * THREADS) {
        const u32 row = place / p.pieces, piece = place % p.pieces;
        with_block_format(p.format, [&](auto known) {
            constexpr Format FORMAT = Format(decltype(known)::VALUE);
            const auto held = Raw<FORMAT, false>::fetch(p.raw.start<u8>(row), piece, p.pieces);
            Packed<FORMAT>::store(p.packed.start<u8>(row), piece, p.pieces, held);
        });
    }
}

}  // namespace lf::pack
