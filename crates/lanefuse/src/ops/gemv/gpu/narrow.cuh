// gemv for tiles of up to 16 slots, on tensor cores. All warps of a block have the same rows, and
// take the steps in turn, so that even a matrix of few rows keeps memory busy. Widening the blocks
// bounds it, or else memory.
#pragma once

#include "tensor.cuh"

namespace lf::gemv {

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
    const Bytes16* x_rows[NARROW_TILES];
    LF_UNROLL
    for (u32 at = 0; at < NARROW_TILES; ++at) {
        const u32 slot = p.slot(tile, at * TILE_SLOTS + lane_index() / LANES_PER_ROW);
        x_rows[at] = reinterpret_cast<const Bytes16*>(p.staged_row(slot));
    }
    f32 sums[NARROW_TILES][2][4] = {};
    const auto walk = [&](auto used) {
        constexpr u32 USED = decltype(used)::VALUE;
        // Large pieces leave no registers for the next step of two tiles.
        constexpr bool IS_AHEAD = USED == 1 || !Reader::IS_BULKY;
        // Loaded after the next weights, x would wait for them.
        struct {
            Bytes16 at[USED][Weights::CHUNKS];
        } next;
        const auto fetch = [&](u32 step) {
            weights.fetch(step);
            LF_UNROLL
            for (u32 at = 0; at < USED * Weights::CHUNKS; ++at) {
                const u32 own = at / Weights::CHUNKS, chunk = at % Weights::CHUNKS;
                const u32 vector = step * Weights::VECTORS +
                                   Weights::x_vector(lane_index() % LANES_PER_ROW, chunk);
                next.at[own][chunk] = vector < call.columns / 8 ? x_rows[own][vector] : Bytes16{};
            }
        };
        if (IS_AHEAD && steps > 0) fetch(wave_index());
        LF_NO_UNROLL
        for (u32 step = wave_index(); step < steps; step += WARPS) {
            if (!IS_AHEAD) fetch(step);
            weights.take(step);
            const auto x = next;
            if (IS_AHEAD) fetch(step + WARPS);
            weights.template multiply<USED>([&](u32 own, u32 chunk) { return x.at[own][chunk]; },
                                            sums);
        }
    };
    if (tile.count <= TILE_SLOTS) {
        walk(Constant<1>{});
    } else {
        walk(Constant<2>{});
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

}  // namespace lf::gemv
