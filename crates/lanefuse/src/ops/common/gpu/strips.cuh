// How tiles get to the matrix units and back: copies to shared memory that run ahead of their use,
// and strips of sums as factors and as rows in global memory.
#pragma once

#include "vectors.cuh"

namespace lf::matrix {

constexpr u32 ROW_VECTORS = 8;

// A part of a tensor of 16-bit values, whose rows are whole aligned vectors.
struct Window {
    u8* start;
    u64 row_step;
    // What there is from its corner on, which may be more than a tile, or nothing.
    i32 rows;
    i32 columns;

    LF_DEVICE Window from(u32 row, u32 column) const {
        return {start + row * row_step + column * sizeof(u16), row_step, rows - i32(row),
                columns - i32(column)};
    }

    LF_DEVICE bool has(u32 row, u32 vector) const {
        return i32(row) < rows && i32(vector * 8) < columns;
    }

    LF_DEVICE Bytes16* at(u32 row, u32 vector) const {
        return reinterpret_cast<Bytes16*>(start + row * row_step) + vector;
    }
};

// A window as one thread of a block copies it: from that thread's first vector on.
struct Feed {
    Window own;

    static LF_DEVICE u32 row() { return thread_index() / ROW_VECTORS; }
    static LF_DEVICE u32 vector() { return thread_index() % ROW_VECTORS; }
    static LF_DEVICE Feed of(const Window& window) { return {window.from(row(), vector() * 8)}; }

    LF_DEVICE Feed from(u32 row, u32 column) const { return {own.from(row, column)}; }

    // Starts to copy the first tile, with zeros for what the window lacks.
    LF_DEVICE void start(Tile& tile) const {
        Bytes16* to = &tile.at(row(), vector());
        LF_UNROLL
        for (u32 down = 0; down < SIDE; down += THREADS / ROW_VECTORS)
            start_copy(to + down * ROW_VECTORS, own.at(down, 0), own.has(down, 0));
    }
};

template <class T>
LF_DEVICE Factor rounded(const Strip& strip) {
    Factor factor;
    LF_UNROLL
    for (u32 at = 0; at < Strip::VALUES; at += 2)
        factor.words[at / 2] = pair_from_f32<T>(strip.at[at], strip.at[at + 1]);
    return factor;
}

// Writes a wave's rows to a window. They pass through the same rows of `tile`, to leave as vectors.
LF_DEVICE void store_rows(const Window& window, const Factor& factor, Tile& tile) {
    wave_sync();
    LF_UNROLL
    for (u32 at = 0; at < Strip::VALUES; at += 2) {
        const u32 column = Strip::first_column() + Strip::offset(at);
        tile.at(Strip::row(Strip::own_row(at)), column / 8).words[column / 2 % 4] =
            factor.words[at / 2];
    }
    wave_sync();
    LF_UNROLL
    for (u32 down = 0; down < 16; down += WAVE / ROW_VECTORS) {
        const u32 row = wave_index() * 16 + down + lane_index() / ROW_VECTORS;
        const u32 vector = lane_index() % ROW_VECTORS;
        if (window.has(row, vector)) *window.at(row, vector) = tile.at(row, vector);
    }
}

// With copies in the background, one stage is filled while the other is in use.
constexpr u32 STAGES = COPIES_IN_BACKGROUND ? 2 : 1;

// Takes a block through its steps. `fill(stage)` starts the copies of the next step that has none.
template <class Stage, class Fill>
struct Ring {
    Stage (&stages)[STAGES];
    Fill fill;
    u32 unfilled;
    u32 current = STAGES - 1;

    // Each step calls this, and then `refill` once its first products are under way.
    LF_DEVICE const Stage& next() {
        if constexpr (STAGES == 1) {
            block_sync();
            fill(stages[0]);
        }
        await_tiles();
        current = STAGES - 1 - current;
        return stages[current];
    }

    LF_DEVICE void refill() {
        if (STAGES == 1 || unfilled == 0) return;
        --unfilled;
        fill(stages[STAGES - 1 - current]);
    }
};

template <class Stage, class Fill>
LF_DEVICE Ring<Stage, Fill> begin_ring(Stage (&stages)[STAGES], u32 steps, Fill fill) {
    Ring<Stage, Fill> ring = {stages, fill, steps};
    ring.refill();
    return ring;
}

}  // namespace lf::matrix
