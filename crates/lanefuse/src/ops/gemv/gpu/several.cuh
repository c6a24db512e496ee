// gemv for tiles of up to eight slots, on any GPU. A wave takes two pairs of rows, reads each piece
// once, and multiplies it with every slot's x, which the caches hold. Loading x bounds it.
#pragma once

#include "staging.cuh"

namespace lf::gemv {

constexpr u32 SEVERAL_THREADS = 128, SEVERAL_SLOTS = 8, SEVERAL_ROWS = 4;

template <class Reader, class Form>
LF_DEVICE void several(const Params& p) {
    // A wave of 64 leaves the block with half as many, so that each takes two turns.
    constexpr u32 PAIRS = SEVERAL_ROWS / 2, TURNS = WAVE / 32;
    LF_SHARED const u8* x_rows[SEVERAL_SLOTS];
    const Call& call = p.call;
    const u32 block = p.first_block + block_index(), pieces = call.columns / Reader::WEIGHTS;
    constexpr u32 BLOCK_PAIRS = SEVERAL_THREADS / 32 * PAIRS;
    await_earlier_launches();
    const Tile tile = p.tile(block % p.tile_count);
    if (tile.count == 0) return;
    if (thread_index() < SEVERAL_SLOTS)
        x_rows[thread_index()] = p.staged_row(p.slot(tile, thread_index()));
    block_sync();

    // In a loop, what `deliver` needs would be loaded ahead, and hold registers throughout.
    LF_UNROLL
    for (u32 turn = 0; turn < TURNS; ++turn) {
        const u32 first_pair =
            block / p.tile_count * BLOCK_PAIRS + (wave_index() * TURNS + turn) * PAIRS;
        f32 sums[SEVERAL_SLOTS * SEVERAL_ROWS] = {};
        const u32 end = tile.expert < call.experts ? pieces : 0;
        typename Reader::Held held[SEVERAL_ROWS] = {};
        const auto fetch = [&](u32 piece) {
            if (piece >= end) return;
            LF_UNROLL
            for (u32 row = 0; row < SEVERAL_ROWS; ++row) {
                held[row] = Reader::fetch(
                    call.row_of_pair(tile.expert, first_pair + row / 2, row % 2), piece, pieces);
            }
        };
        fetch(lane_index());
        for (u32 piece = lane_index(); piece < end; piece += WAVE) {
            decltype(Reader::decode(held[0], 0)) weights[SEVERAL_ROWS];
            LF_UNROLL
            for (u32 row = 0; row < SEVERAL_ROWS; ++row)
                weights[row] = Reader::decode(held[row], piece);
            fetch(piece + WAVE);
            LF_UNROLL
            for (u32 place = 0; place < SEVERAL_SLOTS; ++place) {
                if (place >= tile.count) continue;
                const auto x =
                    Form::template load<Reader>(LF_IN_GLOBAL(x_rows[place]), piece, pieces);
                LF_UNROLL
                for (u32 row = 0; row < SEVERAL_ROWS; ++row) {
                    f32& sum = sums[place * SEVERAL_ROWS + row];
                    sum = Form::template add_product<Reader, /*IS_REUSED=*/true>(weights[row], x,
                                                                                 sum);
                }
            }
        }

        const f32 own = wave_sum_of_each(sums), other = shuffle_xor<1>(own);
        const u32 place = lane_index() / SEVERAL_ROWS, row = lane_index() % SEVERAL_ROWS,
                  half = row % 2;
        if (place < tile.count && half < call.halves()) {
            deliver(p, p.slot(tile, place), first_pair + row / 2, half, half == 0 ? own : other,
                    half == 0 ? other : own);
        }
    }
}

}  // namespace lf::gemv
