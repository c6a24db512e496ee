// How tiles get to the matrix units and back: copies to shared memory that run ahead of their use,
// and strips of sums as factors and as rows in global memory.
#pragma once

#include "vectors.cuh"

namespace lf::matrix {

constexpr u32 ROW_VECTORS = 8, ROW_PAIRS = SIDE / 2;

// A part of a tensor of 16-bit values.
struct Window {
    u8* start;
    u64 row_step;
    // What there is from its corner on, which may be more than a tile, or nothing.
    i32 rows;
    i32 columns;
    // Whether its rows are anything but whole, aligned vectors. A kernel fixes this at compile
    // time.
    bool is_ragged = false;

    LF_DEVICE Window from(u32 row, u32 column) const {
        return {start + row * row_step + column * sizeof(u16), row_step, rows - i32(row),
                columns - i32(column), is_ragged};
    }

    LF_DEVICE bool has(u32 row, u32 column) const {
        return i32(row) < rows && i32(column) < columns;
    }

    // Whether its rows are at least whole, aligned pairs.
    LF_DEVICE bool is_in_pairs() const {
        return (reinterpret_cast<u64>(start) | row_step | columns * sizeof(u16)) % sizeof(u32) == 0;
    }

    template <class E>
    LF_DEVICE E* row_of(u32 row) const {
        return reinterpret_cast<E*>(start + row * row_step);
    }

    // These two give zeros for what the window lacks.
    LF_DEVICE u32 load_pair(u32 row, u32 column) const {
        const u32 low = has(row, column) ? row_of<u16>(row)[column] : 0;
        return low | (has(row, column + 1) ? row_of<u16>(row)[column + 1] : 0) << 16;
    }

    LF_DEVICE Bytes16 load_vector(u32 row, u32 vector) const {
        Bytes16 loaded = {};
        if (is_ragged) {
            LF_UNROLL
            for (u32 at = 0; at < 4; ++at) loaded.words[at] = load_pair(row, 8 * vector + 2 * at);
        } else if (has(row, 8 * vector)) {
            loaded = row_of<Bytes16>(row)[vector];
        }
        return loaded;
    }

    LF_DEVICE void store_pair(u32 row, u32 column, u32 pair) const {
        if (has(row, column)) row_of<u16>(row)[column] = pair;
        if (has(row, column + 1)) row_of<u16>(row)[column + 1] = pair >> 16;
    }
};

// A window as one thread of a block copies it: from that thread's first vector on, or in a ragged
// window from its first pair, so that a wave still reads neighbouring bytes.
struct Feed {
    Window own;

    static LF_DEVICE u32 row() { return thread_index() / ROW_VECTORS; }
    static LF_DEVICE u32 vector() { return thread_index() % ROW_VECTORS; }
    static LF_DEVICE u32 pair_row() { return thread_index() / ROW_PAIRS; }
    static LF_DEVICE u32 pair() { return thread_index() % ROW_PAIRS; }

    static LF_DEVICE Feed of(const Window& window) {
        if (window.is_ragged) return {window.from(pair_row(), pair() * 2)};
        return {window.from(row(), vector() * 8)};
    }

    LF_DEVICE Feed from(u32 row, u32 column) const { return {own.from(row, column)}; }

    // Starts to copy the first tile, with zeros for what the window lacks.
    LF_DEVICE void start(Tile& tile) const {
        if (own.is_ragged) return gather(tile);
        Bytes16* to = &tile.at(row(), vector());
        LF_UNROLL
        for (u32 down = 0; down < SIDE; down += THREADS / ROW_VECTORS)
            start_copy(to + down * ROW_VECTORS, own.row_of<Bytes16>(down), own.has(down, 0));
    }

    LF_DEVICE void gather(Tile& tile) const {
        constexpr u32 ABREAST = THREADS / ROW_PAIRS;
        const auto place = [&](u32 down) {
            return &tile.at(pair_row() + down, pair() / 4).words[pair() % 4];
        };
        const auto for_each_row = [&](auto visit) {
            Window rest = own;
            LF_UNROLL
            for (u32 down = 0; down < SIDE; down += ABREAST, rest = rest.from(ABREAST, 0)) {
                // Or the compiler would keep each row's offset in registers.
                rest.start = settled(rest.start);
                visit(down, rest);
            }
        };
        if (own.is_in_pairs()) {
            return for_each_row([&](u32 down, const Window& rest) {
                start_copy(place(down), rest.row_of<u32>(0), rest.has(0, 0));
            });
        }
        u32 pairs[SIDE / ABREAST];
        for_each_row(
            [&](u32 down, const Window& rest) { pairs[down / ABREAST] = rest.load_pair(0, 0); });
        LF_UNROLL
        for (u32 down = 0; down < SIDE; down += ABREAST) *place(down) = pairs[down / ABREAST];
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
    if (window.is_ragged) {
        LF_UNROLL
        for (u32 down = 0; down < 16; down += WAVE / ROW_PAIRS) {
            const u32 row = wave_index() * 16 + down + lane_index() / ROW_PAIRS,
                      pair = Feed::pair();
            window.store_pair(row, 2 * pair, tile.at(row, pair / 4).words[pair % 4]);
        }
        return;
    }
    LF_UNROLL
    for (u32 down = 0; down < 16; down += WAVE / ROW_VECTORS) {
        const u32 row = wave_index() * 16 + down + lane_index() / ROW_VECTORS;
        const u32 vector = lane_index() % ROW_VECTORS;
        if (window.has(row, 8 * vector)) window.row_of<Bytes16>(row)[vector] = tile.at(row, vector);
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
