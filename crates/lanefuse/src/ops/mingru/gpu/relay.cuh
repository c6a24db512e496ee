// How a linear recurrence is handed along the segments of a tile, and along the chunks of a
// sequence, without any of them waiting for the one before it to finish.
#pragma once

#include "tile.cuh"

namespace lf::mingru {

// What a stretch of steps does to the value that enters it: `keep` times that, plus `gain`.
struct alignas(8) Effect {
    // The `keep` of a stretch with a reset. Zero would let a NaN through.
    static constexpr f32 CUT = -1;

    // Without initialisers: NVRTC 13.0 applies those only to the first row of an array of arrays.
    f32 keep;
    f32 gain;

    LF_DEVICE static Effect none() { return {1, 0}; }
    LF_DEVICE static Effect constant(f32 value) { return {CUT, value}; }

    LF_DEVICE Effect then(Effect next) const {
        if (next.keep < 0) return next;
        return {keep < 0 ? CUT : keep * next.keep, mul_add(next.keep, gain, next.gain)};
    }
};

template <u32 N>
LF_DEVICE void clear(Effect (&effects)[N]) {
    LF_UNROLL
    for (Effect& effect : effects) effect = Effect::none();
}

// Shared memory in which each segment tells the later ones its effect. A segment's `rank` is its
// place in the direction of the recurrence.
template <class Tile>
struct Relay {
    static constexpr u32 LAST = Tile::SEGMENTS - 1;
    using Effects = Effect[Tile::WIDTH];

    Effect slots[Tile::SEGMENTS][Tile::WIDTH][Tile::LANES];

    // No segment follows the last, so that one posts what enters the tile instead.
    LF_DEVICE void post(const Tile& tile, u32 rank, const Effects& own, const Effects& entering) {
        LF_UNROLL
        for (u32 i = 0; i < Tile::WIDTH; ++i) {
            slots[(rank + 1) % Tile::SEGMENTS][i][tile.lane] = {
                rank == LAST ? entering[i].keep : own[i].keep,
                rank == LAST ? entering[i].gain : own[i].gain};
        }
    }

    LF_DEVICE void post(const Tile& tile, u32 rank, const Effects& own,
                        const typename Tile::Values& entering) {
        Effects constants;
        LF_UNROLL
        for (u32 i = 0; i < Tile::WIDTH; ++i) constants[i] = Effect::constant(entering[i]);
        post(tile, rank, own, constants);
    }

    // After a barrier: all that comes before this segment.
    LF_DEVICE void collect(const Tile& tile, u32 rank, Effects& before) const {
        // Field by field, since copying the struct whole costs registers.
        const auto posted = [&](u32 slot, u32 i) {
            return Effect{slots[slot][i][tile.lane].keep, slots[slot][i][tile.lane].gain};
        };
        LF_UNROLL
        for (u32 i = 0; i < Tile::WIDTH; ++i) before[i] = posted(0, i);
        LF_NO_UNROLL
        for (u32 slot = 1; slot <= rank; ++slot) {
            LF_UNROLL
            for (u32 i = 0; i < Tile::WIDTH; ++i) before[i] = before[i].then(posted(slot, i));
        }
    }

    LF_DEVICE void collect(const Tile& tile, u32 rank, typename Tile::Values& entering) const {
        Effects before;
        collect(tile, rank, before);
        LF_UNROLL
        for (u32 i = 0; i < Tile::WIDTH; ++i) entering[i] = before[i].gain;
    }

    // Gives the last segment the effect of them all. The whole block calls it.
    LF_DEVICE void join(const Tile& tile, u32 rank, Effects& own) {
        Effects before;
        clear(before);
        post(tile, rank, own, before);
        block_sync();
        collect(tile, rank, before);
        LF_UNROLL
        for (u32 i = 0; i < Tile::WIDTH; ++i) own[i] = before[i].then(own[i]);
    }
};

// Global memory in which chunks do the same. Slot 0 has what enters the sequence, and each later
// slot the effect of a chunk.
template <class Tile>
struct Summaries {
    static constexpr u32 IN_FLIGHT = 16 / Tile::WIDTH;

    const Tile& tile;

    LF_DEVICE Effect* at(u32 slot) const {
        const u64 column = u64(slot) * tile.p.columns + tile.column;
        return reinterpret_cast<Effect*>(tile.p.summaries) + column * Tile::WIDTH;
    }

    // Gives the last segment what enters the chunk of this rank. Each segment folds a share of the
    // slots before it, which is quicker than a launch to scan them would be.
    LF_DEVICE void fold(Relay<Tile>& relay, u32 rank, u32 chunk_rank,
                        typename Tile::Values& entering) const {
        const u32 slots = tile.is_real ? chunk_rank + 1 : 0;
        const u32 share = divide_up(slots, Tile::SEGMENTS);
        const u32 end = smaller((rank + 1) * share, slots);
        Effect own[Tile::WIDTH];
        clear(own);
        LF_NO_UNROLL
        for (u32 first = rank * share; first < end; first += IN_FLIGHT) {
            Effect loaded[IN_FLIGHT][Tile::WIDTH];
            LF_UNROLL
            for (u32 n = 0; n < IN_FLIGHT * Tile::WIDTH; ++n) {
                const u32 slot = n / Tile::WIDTH, i = n % Tile::WIDTH;
                loaded[slot][i] = first + slot < end ? at(first + slot)[i] : Effect::none();
            }
            LF_UNROLL
            for (const auto& effects : loaded) {
                LF_UNROLL
                for (u32 i = 0; i < Tile::WIDTH; ++i) own[i] = own[i].then(effects[i]);
            }
        }
        relay.join(tile, rank, own);
        LF_UNROLL
        for (u32 i = 0; i < Tile::WIDTH; ++i) entering[i] = own[i].gain;
    }
};

}  // namespace lf::mingru
