// gemv on NVIDIA's tensor cores, for 16-bit x. Block formats are widened to bf16 in registers.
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

// Writes a warp's sums to `to[slot * stride + pair]`.
template <u32 TILES>
LF_DEVICE void spill(const f32 (&sums)[TILES][2][4], PairSums* to, u32 stride) {
    to += lane_index() % LANES_PER_ROW * 2 * stride + lane_index() / LANES_PER_ROW;
    LF_UNROLL
    for (u32 at = 0; at < TILES * 4; ++at) {
        const u32 tile = at / 4, eight = at / 2 % 2, odd = at % 2;
        to[(tile * TILE_SLOTS + odd) * stride + eight * 8] = {sums[tile][eight][odd],
                                                              sums[tile][eight][2 + odd]};
    }
}

constexpr u32 NARROW_THREADS = 128, NARROW_TILES = 2;

// For up to 16 slots. All warps of a block have the same rows, and take the steps in turn, so that
// even a matrix of few rows keeps memory busy. Widening the blocks bounds it, or else memory.
template <class Reader, class T>
LF_DEVICE void narrow(const Params& p) {
    using Weights = Strip<Reader, T>;
    constexpr u32 WARPS = NARROW_THREADS / WAVE, SLOTS = NARROW_TILES * TILE_SLOTS,
                  STRIDE = WARP_PAIRS + 2;
    LF_SHARED PairSums of_warp[WARPS][SLOTS * STRIDE];
    const Call& call = p.call;
    const u32 block = p.first_block + block_index(), first_pair = block / p.tile_count * WARP_PAIRS;
    await_earlier_launches();
    const Tile tile = p.tile(block % p.tile_count);
    if (tile.count == 0) return;

    const u32 steps = Weights::steps(call, tile);
    Weights weights(call, tile.expert, first_pair);
    if (steps > 0) weights.fetch(wave_index());
    const Bytes16* x_rows[NARROW_TILES];
    LF_UNROLL
    for (u32 at = 0; at < NARROW_TILES; ++at) {
        const u32 slot = p.slot(tile, at * TILE_SLOTS + lane_index() / LANES_PER_ROW);
        x_rows[at] = reinterpret_cast<const Bytes16*>(p.staged_row(slot));
    }
    f32 sums[NARROW_TILES][2][4] = {};
    for (u32 step = wave_index(); step < steps; step += WARPS) {
        const auto load_x = [&](u32 tile, u32 chunk) {
            const u32 vector =
                step * Weights::VECTORS + Weights::x_vector(lane_index() % LANES_PER_ROW, chunk);
            return vector < call.columns / 8 ? x_rows[tile][vector] : Bytes16{};
        };
        Bytes16 early[Weights::CHUNKS];
        LF_UNROLL
        for (u32 chunk = 0; chunk < Weights::CHUNKS; ++chunk) early[chunk] = load_x(0, chunk);
        const auto x_of = [&](u32 tile, u32 chunk) {
            return tile == 0 ? early[chunk] : load_x(tile, chunk);
        };
        weights.take(step);
        weights.fetch(step + WARPS);
        if (tile.count <= TILE_SLOTS) {
            weights.template multiply<1>(x_of, sums);
        } else {
            weights.template multiply<2>(x_of, sums);
        }
    }

    spill(sums, of_warp[wave_index()], STRIDE);
    block_sync();
    for (u32 at = thread_index(); at < tile.count * call.halves() * WARP_PAIRS;
         at += NARROW_THREADS) {
        const u32 pair = at % WARP_PAIRS, line = at / WARP_PAIRS, half = line >= tile.count,
                  place = line - half * tile.count;
        PairSums total = {};
        LF_UNROLL
        for (u32 warp = 0; warp < WARPS; ++warp) {
            total.first += of_warp[warp][place * STRIDE + pair].first;
            total.second += of_warp[warp][place * STRIDE + pair].second;
        }
        deliver(p, p.slot(tile, place), first_pair + pair, half, total.first, total.second);
    }
}

constexpr u32 WIDE_THREADS = 128, WIDE_TILES = 8;

// For up to 64 slots. Each warp has rows of its own, and they share x, whose next step is copied to
// shared memory during this one. The tensor cores and shared memory bound it.
template <class Reader, class T>
LF_DEVICE void wide(const Params& p) {
    using Weights = Strip<Reader, T>;
    constexpr u32 SLOTS = WIDE_TILES * TILE_SLOTS, PAIRS = WIDE_THREADS / WAVE * WARP_PAIRS,
                  STRIDE = PAIRS + 2;
    constexpr u32 CHUNKS = Weights::CHUNKS, SLOTS_AT_ONCE = WIDE_THREADS / Weights::VECTORS;
    // The padding spreads the copies of one slot over the banks.
    LF_SHARED union {
        Bytes16 x[2][CHUNKS][SLOTS * LANES_PER_ROW + 8 / CHUNKS];
        PairSums sums[SLOTS * STRIDE];
    } shared;
    LF_SHARED const Bytes16* x_rows[SLOTS];
    const Call& call = p.call;
    await_earlier_launches();
    const u32 block = p.first_block + block_index(), first_pair = block / p.tile_count * PAIRS;
    const Tile tile = p.tile(block % p.tile_count);
    if (tile.count == 0) return;
    if (thread_index() < SLOTS) {
        x_rows[thread_index()] =
            reinterpret_cast<const Bytes16*>(p.staged_row(p.slot(tile, thread_index())));
    }
    block_sync();

    const u32 steps = Weights::steps(call, tile);
    Weights weights(call, tile.expert, first_pair + wave_index() * WARP_PAIRS);
    const auto fetch = [&](u32 step) {
        if (step >= steps) return;
        const u32 lane = thread_index() % LANES_PER_ROW,
                  chunk = thread_index() / LANES_PER_ROW % CHUNKS;
        const u32 vector = step * Weights::VECTORS + Weights::x_vector(lane, chunk);
        LF_UNROLL
        for (u32 first = 0; first < SLOTS; first += SLOTS_AT_ONCE) {
            const u32 place = first + thread_index() / Weights::VECTORS;
            const bool is_wanted = vector < call.columns / 8 && place < tile.count;
            start_copy(&shared.x[step % 2][chunk][place * LANES_PER_ROW + lane],
                       x_rows[place] + (is_wanted ? vector : 0), is_wanted);
        }
        weights.fetch(step);
    };
    f32 sums[WIDE_TILES][2][4] = {};
    fetch(0);
    for (u32 step = 0; step < steps; ++step) {
        weights.take(step);
        await_copies();
        block_sync();
        fetch(step + 1);
        const auto x_of = [&](u32 tile, u32 chunk) {
            return shared.x[step % 2][chunk][tile * WAVE + lane_index()];
        };
        if (tile.count <= SLOTS / 2) {
            weights.template multiply<WIDE_TILES / 2>(x_of, sums);
        } else {
            weights.template multiply<WIDE_TILES>(x_of, sums);
        }
    }

    block_sync();
    spill(sums, shared.sums + wave_index() * WARP_PAIRS, STRIDE);
    block_sync();
    for (u32 at = thread_index(); at < tile.count * call.halves() * PAIRS; at += WIDE_THREADS) {
        const u32 pair = at % PAIRS, line = at / PAIRS, half = line >= tile.count,
                  place = line - half * tile.count;
        const PairSums total = shared.sums[place * STRIDE + pair];
        deliver(p, p.slot(tile, place), first_pair + pair, half, total.first, total.second);
    }
}

}  // namespace lf::gemv
