// AMD's moves between lanes. A wave is made of rows of 16 lanes, and a row of four banks of four.
// DPP (data-parallel primitives) lets an instruction take an operand from another lane of its row
// at no extra cost. All lanes must be active.
#pragma once

namespace lf::dpp {

constexpr u32 ROW = 16;

// Controls: which lane each lane reads.
constexpr u32 SWAP_NEIGHBOURS = 0xb1;  // quad_perm:[1,0,3,2]
constexpr u32 SWAP_PAIRS = 0x4e;       // quad_perm:[2,3,0,1]
constexpr u32 SWAP_HALF_ROWS = 0x128;  // row_ror:8
constexpr u32 MIRROR_ROW = 0x140;
constexpr u32 MIRROR_HALF_ROW = 0x141;
constexpr u32 from_later(u32 distance) { return 0x100 + distance; }    // row_shl
constexpr u32 from_earlier(u32 distance) { return 0x110 + distance; }  // row_shr
#if LF_WAVE == 64
constexpr u32 END_OF_PREVIOUS_ROW = 0x142;  // row_bcast:15
constexpr u32 END_OF_FIRST_HALF = 0x143;    // row_bcast:31
#else
constexpr u32 from_xor(u32 mask) { return 0x160 + mask; }  // row_xmask
#endif

// Masks of the four rows of a wave, or the four banks of a row.
constexpr u32 ALL = 0xf;
constexpr u32 EVEN = 0x5;
constexpr u32 ODD = 0xa;
constexpr u32 LAST_TWO = 0xc;

// The value of the lane that CONTROL names, or zero where there is none. Lanes outside ROWS and
// BANKS get `otherwise`.
template <u32 CONTROL, u32 ROWS = ALL, u32 BANKS = ALL, class T>
LF_DEVICE T move(T value, T otherwise = T()) {
    const i32 moved =
        __builtin_amdgcn_update_dpp(__builtin_bit_cast(i32, otherwise),
                                    __builtin_bit_cast(i32, value), CONTROL, ROWS, BANKS, true);
    return __builtin_bit_cast(T, moved);
}

// The value of the lane whose index differs by MASK, which is below 32. Unlike DPP, it passes
// through the crossbar of shared memory.
template <u32 MASK, class T>
LF_DEVICE T swizzle_xor(T value) {
    constexpr u32 KEPT_BITS = 0x1f, PATTERN = MASK << 10 | KEPT_BITS;
    const i32 moved = __builtin_amdgcn_ds_swizzle(__builtin_bit_cast(i32, value), PATTERN);
    return __builtin_bit_cast(T, moved);
}

#if LF_WAVE == 32
// Selections for `other_row`: a hex digit for each lane of a row, the first lane's lowest.
constexpr u64 SAME_PLACE = 0xfedcba9876543210;
constexpr u64 LAST_PLACE = 0xffffffffffffffff;

// The value of a lane in the wave's other row.
template <u64 PLACES, class T>
LF_DEVICE T other_row(T value) {
    const u32 bits = __builtin_bit_cast(u32, value);
    const u32 moved =
        __builtin_amdgcn_permlanex16(bits, bits, u32(PLACES), u32(PLACES >> 32), false, false);
    return __builtin_bit_cast(T, moved);
}
#endif

}  // namespace lf::dpp
