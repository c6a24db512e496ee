// Our own product on the matrix units, for where the vendor's library is missing or would round
// twice. A block takes 128 x 128 outputs through slabs of 64. The cache's bandwidth bounds it.
#pragma once

#include "matmul.cuh"
#include "strips.cuh"

namespace lf::matmul {

namespace strips {

using matrix::SIDE;
using matrix::Strip;

// The tiles along each side of a patch.
constexpr u32 TILES = 2;
// Blocks go down this many patches before they go across, so that those that run together share
// more.
constexpr u32 BAND = 8;

// One factor's tiles of a slab. IS_DEEP says that the tensor's rows run along the sum.
template <bool IS_DEEP>
struct Side {
    matrix::Feed feed;

    LF_DEVICE Side(const Rows& tensor, u32 first, u32 end, u32 depth) {
        const matrix::Window all = {tensor.address, tensor.outer_step, i32(IS_DEEP ? end : depth),
                                    i32(IS_DEEP ? depth : end)};
        feed = moved(matrix::Feed::of(all), first, 0);
    }

    static LF_DEVICE matrix::Feed moved(const matrix::Feed& feed, u32 across, u32 along) {
        return IS_DEEP ? feed.from(across, along) : feed.from(along, across);
    }

    LF_DEVICE void start_next(matrix::Tile (&tiles)[TILES]) {
        LF_UNROLL
        for (u32 at = 0; at < TILES; ++at) moved(feed, at * SIDE, 0).start(tiles[at]);
        feed = moved(feed, 0, SIDE);
    }
};

template <bool IS_TRANSPOSED>
LF_DEVICE decltype(auto) oriented(const matrix::Tile& tile) {
    if constexpr (IS_TRANSPOSED) {
        return matrix::Transposed{tile};
    } else {
        return tile;
    }
}

// Sums on their way out. The padding spreads a column over the banks.
struct Staging {
    f32 at[SIDE][SIDE + 8];
};

LF_DEVICE void add_eight(f32 (&sums)[8], const FloatRow& row, u32 column) {
    if (!row.is_present()) return;
    f32 values[8];
    row.end_eight(column, row.begin_eight(column), values);
    LF_UNROLL
    for (u32 at = 0; at < 8; ++at) sums[at] += values[at];
}

// Writes a wave's strip of the tile at (top, first), eight columns to a lane.
LF_DEVICE void finish(const Params& p, const Strip& strip, Staging& staging, u32 top, u32 first) {
    wave_sync();
    LF_UNROLL
    for (u32 at = 0; at < Strip::VALUES; ++at)
        staging.at[Strip::row(Strip::own_row(at))][Strip::first_column() + Strip::offset(at)] =
            strip.at[at];
    wave_sync();
    const u32 place = lane_index() % 8 * 8, column = first + place;
    LF_NO_UNROLL
    for (u32 down = lane_index() / 8; down < 16; down += WAVE / 8) {
        const u32 line = wave_index() * 16 + down, row = top + line;
        if (row >= p.rows || column >= p.columns) continue;
        f32 sums[8];
        LF_UNROLL
        for (u32 at = 0; at < 8; ++at) sums[at] = staging.at[line][place + at];
        add_eight(sums, p.bias.row_of_matrix(0), column);
        add_eight(sums, p.prior.row(row), column);
        p.out.row(row).store_eight(column, sums);
    }
}

}  // namespace strips

template <class T, bool TRANSPOSES_A, bool TRANSPOSES_B>
LF_DEVICE void in_strips(const Params& p) {
    using namespace strips;
    struct Stage {
        matrix::Tile a[TILES];
        matrix::Tile b[TILES];
    };
    union Room {
        Stage stages[matrix::STAGES];
        Staging staging;
    };
    Room& room = matrix::room<Room>();
    const u32 down = divide_up(p.rows, TILES * SIDE), across = divide_up(p.columns, TILES * SIDE);
    const u32 above = block_index() / (BAND * across) * BAND, band = smaller(BAND, down - above);
    const u32 place = block_index() - above * across;
    const u32 top = (above + place % band) * TILES * SIDE, first = place / band * TILES * SIDE;

    Side<!TRANSPOSES_A> a(p.a.rows, top, p.rows, p.depth);
    Side<TRANSPOSES_B> b(p.b.rows, first, p.columns, p.depth);
    auto ring = matrix::begin_ring(room.stages, divide_up(p.depth, SIDE), [&](Stage& stage) {
        a.start_next(stage.a);
        b.start_next(stage.b);
    });
    Strip sums[TILES * TILES] = {};
    for (u32 start = 0; start < p.depth; start += SIDE) {
        const Stage& stage = ring.next();
        ring.refill();
        const matrix::Factor left[] = {rows_of(oriented<TRANSPOSES_A>(stage.a[0])),
                                       rows_of(oriented<TRANSPOSES_A>(stage.a[1]))};
        LF_UNROLL
        for (u32 at = 0; at < TILES * TILES; ++at)
            matrix::multiply<T>(sums[at], left[at / TILES],
                                oriented<TRANSPOSES_B>(stage.b[at % TILES]), true);
        LF_UNROLL
        for (Strip& strip : sums) await_products(strip);
    }
    block_sync();
    LF_UNROLL
    for (u32 at = 0; at < TILES * TILES; ++at)
        finish(p, sums[at], room.staging, top + at / TILES * SIDE, first + at % TILES * SIDE);
}

}  // namespace lf::matmul
