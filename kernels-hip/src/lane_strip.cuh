// Products of 64 x 64 tiles of f16 or bf16 on the matrix units of CDNA, from gfx90a on.
//
// A block is four waves. It multiplies a tile by a tile, and each of its waves holds a strip of 16
// rows of the sums. MFMA is given the two sides the other way round, so that a lane's sums lie
// along a row, just as a left side does. Each MFMA makes every fourth column. Then a lane has 16
// neighbouring sums, and whichever way a right side lies, it is read 8 or 16 bytes at a time.
#pragma once

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
namespace lf {

// Here a copy from global to shared memory is done when it returns.
LF_DEVICE void start_copy(Bytes16* to, const Bytes16* from, bool is_wanted) {
    // A choice between two structs would go through scratch memory.
    using Words = detail::FourWords;
    *reinterpret_cast<Words*>(to) = is_wanted ? *reinterpret_cast<const Words*>(from) : Words{};
}

LF_DEVICE void start_copy(u32* to, const u32* from, bool is_wanted) { *to = is_wanted ? *from : 0; }

}  // namespace lf

namespace lf::matrix {

constexpr u32 SIDE = 64;
constexpr u32 THREADS = 4 * WAVE;

// Whether `start_copy` returns before it is done.
constexpr bool COPIES_IN_BACKGROUND = false;

// In shared memory.
struct Tile {
    Bytes16 vectors[SIDE][8];

    // Each row's vectors are in another order, so that a vector of eight neighbouring rows lies in
    // different banks, and so does one of every fourth row. The orders repeat after 32 rows.
    static LF_DEVICE u32 place(u32 row, u32 vector) { return vector ^ (row / 4 ^ row * 2) % 8; }

    LF_DEVICE Bytes16& at(u32 row, u32 vector) { return vectors[row][place(row, vector)]; }
    LF_DEVICE const Bytes16& at(u32 row, u32 vector) const {
        return vectors[row][place(row, vector)];
    }
};

struct Transposed {
    const Tile& tile;
};

// A wave's 16 rows of sums. Four lanes share a row, and each lane has a part in `ROWS` of them.
struct Strip {
    static constexpr u32 ROWS = 1;
    static constexpr u32 VALUES = 16;
    f32 at[VALUES];

    // Which of the lane's rows a value is in, and where that row is in the tile.
    static LF_DEVICE constexpr u32 own_row(u32) { return 0; }
    static LF_DEVICE u32 row(u32) { return wave_index() * 16 + lane_index() % 16; }
    // Which of a row's four lanes this is.
    static LF_DEVICE u32 quarter() { return lane_index() / 16; }
    // A value's column is the sum of these. An even value and the next are neighbours.
    static LF_DEVICE u32 first_column() { return quarter() * VALUES; }
    static LF_DEVICE constexpr u32 offset(u32 value) { return value; }

    static LF_DEVICE f32 row_sum(f32 part) {
        part += shuffle_xor<16>(part);
        return part + shuffle_xor<32>(part);
    }

    static LF_DEVICE f32 row_max(f32 part) {
        part = max_number(part, shuffle_xor<16>(part));
        return max_number(part, shuffle_xor<32>(part));
    }
};

// A strip in 16 bits, as the left side of a product. Word i has the values 2i and 2i + 1.
struct Factor {
    u32 words[Strip::VALUES / 2];
};

namespace detail {

using Words = u32 __attribute__((ext_vector_type(2), may_alias));
using Sums = f32 __attribute__((ext_vector_type(4)));

// An MFMA takes four of a lane's 16 elements of each side, and makes four of its 16 sums.
constexpr u32 STEPS = 4, PHASES = 4;

LF_DEVICE Words four_of(const Factor& factor, u32 step) {
    return {factor.words[2 * step], factor.words[2 * step + 1]};
}

// The lane's quarter of a row.
LF_DEVICE Factor load_row(const Tile& tile, u32 row) {
    const Bytes16 halves[] = {tile.at(row, 2 * Strip::quarter()),
                              tile.at(row, 2 * Strip::quarter() + 1)};
    return __builtin_bit_cast(Factor, halves);
}

LF_DEVICE Factor load_column(const Tile& tile, u32 column) {
    using Half = u16 __attribute__((may_alias));
    Factor factor = {};
    LF_UNROLL
    for (u32 at = 0; at < Strip::VALUES; ++at) {
        const Bytes16& vector = tile.at(Strip::first_column() + at, column / 8);
        factor.words[at / 2] |= u32(reinterpret_cast<const Half*>(&vector)[column % 8])
                                << at % 2 * 16;
    }
    return factor;
}

// One step's elements of four neighbouring columns: a 4 x 4 block, turned over in registers.
LF_DEVICE void load_four_columns(const Tile& tile, u32 first, u32 step, Words (&columns)[PHASES]) {
    Words rows[4];
    LF_UNROLL
    for (u32 at = 0; at < 4; ++at) {
        const Bytes16& vector = tile.at(Strip::first_column() + 4 * step + at, first / 8);
        rows[at] = reinterpret_cast<const Words*>(&vector)[first / 4 % 2];
    }
    LF_UNROLL
    for (u32 at = 0; at < PHASES; ++at) {
        constexpr u32 LOW_HALVES = 0x05040100, HIGH_HALVES = 0x07060302;
        const u32 word = at / 2, halves = at % 2 == 0 ? LOW_HALVES : HIGH_HALVES;
        columns[at] = {look_up_bytes(rows[0][word], rows[1][word], halves),
                       look_up_bytes(rows[2][word], rows[3][word], halves)};
    }
}

LF_DEVICE Sums mfma(f16, Words a, Words b, Sums sums) {
    using Four = _Float16 __attribute__((ext_vector_type(4)));
    return __builtin_amdgcn_mfma_f32_16x16x16f16((Four)a, (Four)b, sums, 0, 0, 0);
}

LF_DEVICE Sums mfma(bf16, Words a, Words b, Sums sums) {
    using Four = short __attribute__((ext_vector_type(4)));
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k((Four)a, (Four)b, sums, 0, 0, 0);
}

// Adds one step's products to every fourth of the sums, from the one at `phase`.
template <class T>
LF_DEVICE void add_step(Strip& sums, u32 phase, Words left, Words right) {
    Sums four;
    LF_UNROLL
    for (u32 at = 0; at < 4; ++at) four[at] = sums.at[phase + PHASES * at];
    four = mfma(T{}, right, left, four);
    LF_UNROLL
    for (u32 at = 0; at < 4; ++at) sums.at[phase + PHASES * at] = four[at];
}

// The first of the four columns of a right side that this lane supplies, one for each phase.
LF_DEVICE u32 first_supplied() { return lane_index() % 16 * PHASES; }

template <class T>
LF_DEVICE void add_product(Strip& sums, const Factor& a, const Tile& b) {
    LF_UNROLL
    for (u32 step = 0; step < STEPS; ++step) {
        Words columns[PHASES];
        load_four_columns(b, first_supplied(), step, columns);
        LF_UNROLL
        for (u32 phase = 0; phase < PHASES; ++phase)
            add_step<T>(sums, phase, four_of(a, step), columns[phase]);
    }
}

template <class T>
LF_DEVICE void add_product(Strip& sums, const Factor& a, Transposed b) {
    LF_UNROLL
    for (u32 phase = 0; phase < PHASES; ++phase) {
        const Factor column = load_row(b.tile, first_supplied() + phase);
        LF_UNROLL
        for (u32 step = 0; step < STEPS; ++step)
            add_step<T>(sums, phase, four_of(a, step), four_of(column, step));
    }
}

}  // namespace detail

// The block's shared memory as an R.
template <class R>
LF_DEVICE R& room() {
    LF_SHARED R all;
    return all;
}

// Nothing runs in the background here.
LF_DEVICE void await_tiles() { block_sync(); }

template <u32 PENDING = 0>
LF_DEVICE void await_products(Strip&) {}

// The wave's rows of a tile.
LF_DEVICE const Factor& rows_of(const Factor& factor) { return factor; }
LF_DEVICE Factor rows_of(const Tile& tile) { return detail::load_row(tile, Strip::row(0)); }
LF_DEVICE Factor rows_of(Transposed it) { return detail::load_column(it.tile, Strip::row(0)); }

// Makes sums = a b, or adds that to them. `a` is a Factor or a Tile, and a tile on either side may
// be Transposed. The whole block calls it.
template <class T, class A, class B>
LF_DEVICE void multiply(Strip& sums, const A& a, const B& b, bool adds) {
    if (!adds) sums = {};
    detail::add_product<T>(sums, rows_of(a), b);
}

}  // namespace lf::matrix
#endif
