// Weights for NVIDIA's tensor cores, and 16-bit x. Block formats are widened to bf16 in registers.
//
// The sum may run in any order, as long as weights and x agree. So the four lanes that share a row
// of a tile each take a whole piece of it straight from global memory, and weights never pass
// through shared memory. A warp has 16 pairs of rows.
#pragma once

#include "call.cuh"

namespace lf::gemv {

constexpr u32 WARP_PAIRS = 16, TILE_SLOTS = 8, LANES_PER_ROW = 4;

// A warp's weights over one step of columns, as chunks of eight for each lane and row.
template <class Reader, class T>
struct Strip {
    static constexpr u32 ROWS = 4, CHUNKS = HAS_BLOCKS<Reader> ? 4 : 2,
                         VECTORS = CHUNKS * LANES_PER_ROW;
    static constexpr u32 LOADS = HAS_BLOCKS<Reader> ? 1 : CHUNKS;

    const u8* rows[ROWS];
    u32 pieces;
    typename Reader::Held held[ROWS][LOADS];
    decltype(Reader::decode(held[0][0], 0)) decoded[ROWS];
    Bytes16 floats[ROWS][LOADS];

    LF_DEVICE Strip(const Call& call, u32 expert, u32 first_pair)
        : pieces(call.columns / Reader::WEIGHTS) {
        LF_UNROLL
        for (u32 row = 0; row < ROWS; ++row) {
            rows[row] = call.row_of_pair(
                expert, first_pair + row / 2 * 8 + lane_index() / LANES_PER_ROW, row % 2);
        }
    }

    static LF_DEVICE u32 steps(const Call& call, const Tile& tile) {
        return tile.expert < call.experts ? divide_up(call.columns, 8 * VECTORS) : 0;
    }

    // Which of a step's vectors of x meets this chunk of a row's lane.
    static LF_DEVICE u32 x_vector(u32 lane, u32 chunk) {
        return HAS_BLOCKS<Reader> ? lane * CHUNKS + chunk : chunk * LANES_PER_ROW + lane;
    }

    static LF_DEVICE u32 piece(u32 step, u32 load) {
        return (step * LOADS + load) * LANES_PER_ROW + lane_index() % LANES_PER_ROW;
    }

    // Beyond a row's end it gives zeros.
    LF_DEVICE void fetch(u32 step) {
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            LF_UNROLL
            for (u32 row = 0; row < ROWS; ++row) held[row][load] = {};
            if (piece(step, load) >= pieces) continue;
            LF_UNROLL
            for (u32 row = 0; row < ROWS; ++row)
                held[row][load] = Reader::fetch(rows[row], piece(step, load), pieces);
        }
    }

    // Asks the cache for a step of raw blocks.
    LF_DEVICE void prefetch(u32 step) const {
        const u32 offset = piece(step, 0) * Reader::BLOCK_BYTES / Reader::PIECES_PER_BLOCK;
        LF_UNROLL
        for (const u8* row : rows) lf::prefetch(row + offset);
    }

    // Frees the registers that the next step is fetched into.
    LF_DEVICE void take(u32 step) {
        LF_UNROLL
        for (u32 row = 0; row < ROWS; ++row) {
            if constexpr (HAS_BLOCKS<Reader>) {
                decoded[row] = Reader::decode(held[row][0], piece(step, 0));
            } else {
                LF_UNROLL
                for (u32 load = 0; load < LOADS; ++load) floats[row][load] = held[row][load];
            }
        }
    }

    // Two weights.
    LF_DEVICE u32 word(u32 row, u32 chunk, u32 at) const {
        if constexpr (HAS_BLOCKS<Reader>) {
            return Reader::bf16_pair(decoded[row], 8 * chunk + 2 * at);
        } else {
            return floats[row][chunk].words[at];
        }
    }

    // Multiplies the step that was taken with `x_of(tile, chunk)` for the first USED tiles of
    // slots. A tile's sums have, for each eight pairs, the first row with two slots and then the
    // second.
    template <u32 USED, u32 TILES, class XOf>
    LF_DEVICE void multiply(XOf x_of, f32 (&sums)[TILES][2][4]) const {
        LF_UNROLL
        for (u32 chunk = 0; chunk < CHUNKS; ++chunk) {
            u32 weights[2][2][4];
            LF_UNROLL
            for (u32 at = 0; at < 4 * ROWS; ++at) {
                const u32 row = at / 4, place = at % 4;
                weights[place / 2][row / 2][place % 2 * 2 + row % 2] = word(row, chunk, place);
            }
            LF_UNROLL
            for (u32 tile = 0; tile < USED; ++tile) {
                const Bytes16 x = x_of(tile, chunk);
                LF_UNROLL
                for (u32 at = 0; at < 4; ++at) {
                    const u32 half = at / 2, eight = at % 2;
                    multiply_tiles(T{}, weights[half][eight],
                                   {x.words[2 * half], x.words[2 * half + 1]}, sums[tile][eight]);
                }
            }
        }
    }
};

struct alignas(8) PairSums {
    f32 first;
    f32 second;
};

}  // namespace lf::gemv
