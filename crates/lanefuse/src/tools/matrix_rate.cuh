// The most that the matrix units can do: products of tiles that never leave the multiprocessor.
#pragma once

#include "ceilings.cuh"
#include "strips.cuh"

namespace lf::ceilings {

constexpr u32 TURNS = 512;
constexpr u32 STRIPS = 4;

// A block makes TURNS * STRIPS products of 64 x 64 x 64. Random values draw the power that real
// ones do.
LF_DEVICE void multiply(const Params& p) {
    using namespace matrix;
    struct Room {
        Tile tiles[STRIPS];
    };
    Room& room = matrix::room<Room>();
    const Window noise = {(u8*)p.from, SIDE * sizeof(bf16), STRIPS * SIDE, SIDE};
    LF_UNROLL
    for (u32 at = 0; at < STRIPS; ++at) Feed::of(noise).from(at * SIDE, 0).start(room.tiles[at]);
    await_tiles();

    Strip sums[STRIPS] = {};
    LF_NO_UNROLL
    for (u32 turn = 0; turn < TURNS; ++turn) {
        const Factor left = rows_of(room.tiles[turn % STRIPS]);
        LF_UNROLL
        for (u32 at = 0; at < STRIPS; ++at)
            matrix::multiply<bf16>(sums[at], left, Transposed{room.tiles[at]}, true);
        LF_UNROLL
        for (Strip& strip : sums) await_products(strip);
    }
    f32 mixed = 0;
    LF_UNROLL
    for (u32 at = 0; at < STRIPS * Strip::VALUES; ++at) mixed += sums[at % STRIPS].at[at / STRIPS];
    // Almost never true, but the compiler must keep the products to find out.
    if (mixed == 1) atomic_add(p.to->words, 1u);
}

}  // namespace lf::ceilings
