// Products of 64 x 64 tiles of f16 or bf16 on the matrix units of CDNA, from gfx90a on.
//
// A block is four waves. It multiplies a tile by a tile, and each of its waves holds a strip of 16
// rows of the sums. MFMA is given the two sides the other way
// round, so that a lane's sums lie along a row, just as a left side does.
#pragma once

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
namespace lf {

// Here a copy from global to shared memory is done when it returns.
LF_DEVICE void start_copy(Bytes16* to, const Bytes16* from, bool is_wanted) {
    // A choice between two structs would go through scratch memory.
    using Words = u32 __attribute__((ext_vector_type(4), may_alias));
    *reinterpret_cast<Words*>(to) = is_wanted ? *reinterpret_cast<const Words*>(from) : Words{};
}

}  // namespace lf

namespace lf::matrix {

constexpr u32 SIDE = 64;
constexpr u32 THREADS = 4 * WAVE;

// Whether `start_copy` returns before it is done.
constexpr bool COPIES_IN_BACKGROUND = false;

// In shared memory. Each row's vectors are in another order, so that no column lies in one bank.
struct Tile {
    Bytes16 vectors[SIDE][8];

    LF_DEVICE Bytes16& at(u32 row, u32 vector) { return vectors[row][vector ^ row % 8]; }
    LF_DEVICE const Bytes16& at(u32 row, u32 vector) const {
        return vectors[row][vector ^ row % 8];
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
    static LF_DEVICE u32 first_column() { return quarter() * 4; }
    static LF_DEVICE constexpr u32 offset(u32 value) { return value / 4 * 16 + value % 4; }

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

// The lane's four elements of a line, from the step of 16 at `k`. A line is a row or a column.
template <bool IS_COLUMN>
LF_DEVICE Words load_four(const Tile& tile, u32 line, u32 k) {
    const u32 first = k + Strip::first_column();
    if constexpr (IS_COLUMN) {
        const auto element = [&](u32 at) -> u32 {
            using Half = u16 __attribute__((may_alias));
            return reinterpret_cast<const Half*>(&tile.at(first + at, line / 8))[line % 8];
        };
        return {element(0) | element(1) << 16, element(2) | element(3) << 16};
    } else {
        return reinterpret_cast<const Words*>(&tile.at(line, first / 8))[first / 4 % 2];
    }
}

template <bool IS_COLUMN>
LF_DEVICE Factor load_factor(const Tile& tile) {
    Factor factor;
    LF_UNROLL
    for (u32 k = 0; k < SIDE; k += 16) {
        const Words four = load_four<IS_COLUMN>(tile, Strip::row(0), k);
        factor.words[k / 8] = four.x;
        factor.words[k / 8 + 1] = four.y;
    }
    return factor;
}

LF_DEVICE Sums mfma(f16, Words a, Words b, Sums sums) {
    using Four = _Float16 __attribute__((ext_vector_type(4)));
    return __builtin_amdgcn_mfma_f32_16x16x16f16((Four)a, (Four)b, sums, 0, 0, 0);
}

LF_DEVICE Sums mfma(bf16, Words a, Words b, Sums sums) {
    using Four = short __attribute__((ext_vector_type(4)));
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k((Four)a, (Four)b, sums, 0, 0, 0);
}

template <class T, bool IS_TRANSPOSED>
LF_DEVICE void multiply(Strip& sums, const Factor& a, const Tile& b, bool adds) {
    if (!adds) sums = {};
    LF_UNROLL
    for (u32 column = 0; column < SIDE; column += 16) {
        f32* own = sums.at + column / 4;
        Sums four = {own[0], own[1], own[2], own[3]};
        LF_UNROLL
        for (u32 k = 0; k < SIDE; k += 16) {
            const Words right = load_four<!IS_TRANSPOSED>(b, column + lane_index() % 16, k);
            four = mfma(T{}, right, Words{a.words[k / 8], a.words[k / 8 + 1]}, four);
        }
        LF_UNROLL
        for (u32 at = 0; at < 4; ++at) own[at] = four[at];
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
LF_DEVICE Factor rows_of(const Tile& tile) { return detail::load_factor<false>(tile); }
LF_DEVICE Factor rows_of(Transposed it) { return detail::load_factor<true>(it.tile); }

// Makes sums = a b, or adds that to them. `a` is a Factor or a Tile. The whole block calls it.
template <class T, class A>
LF_DEVICE void multiply(Strip& sums, const A& a, const Tile& b, bool adds) {
    detail::multiply<T, false>(sums, rows_of(a), b, adds);
}

template <class T, class A>
LF_DEVICE void multiply(Strip& sums, const A& a, Transposed b, bool adds) {
    detail::multiply<T, true>(sums, rows_of(a), b.tile, adds);
}

}  // namespace lf::matrix
#endif
