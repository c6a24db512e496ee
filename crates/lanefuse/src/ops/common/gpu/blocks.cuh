// GGUF's block formats, read in pieces of 32 weights.
//
// A packed row has the same bytes as a raw one, sorted into planes so that a wave's loads are wide,
// aligned and adjacent: each piece's low bits, then its high bits, then each block's scales.
// Reading a raw piece gives the same fields, so the two differ in nothing else.
#pragma once

#include "basics.cuh"

namespace lf {

// In the order of the host's WeightFormat.
enum Format : u32 { F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, MXFP4, Q4_K, Q5_K, Q6_K };

constexpr u32 PIECE_WEIGHTS = 32;
constexpr u32 EACH_BYTE = 0x01010101, NIBBLES = 0x0f * EACH_BYTE;

template <u32 NUMBER>
struct Constant {
    static constexpr u32 VALUE = NUMBER;
};

// Weight i is scale * code + offset, with byte i of the codes as a signed integer.
struct BlockPiece {
    u32 codes[8];
    f32 scales[2];  // Of each 16 weights.
    f32 offset;
    // The codes as they are stored, for the formats that have only four bits of them.
    Bytes16 nibbles;

    // The word that has weight `at`. Each is weighed by 0 or 1, since an index would need a stack.
    LF_DEVICE u32 word_of(u32 at) const {
        u32 word = 0;
        LF_UNROLL
        for (u32 other = 0; other < 8; ++other) word += codes[other] * (other == at / 4);
        return word;
    }

    LF_DEVICE f32 weight(u32 at) const {
        const f32 early = scales[0], late = scales[1];
        return mul_add(i32(word_of(at) << (24 - at % 4 * 8)) >> 24, at < 16 ? early : late, offset);
    }
};

template <Format FORMAT>
struct Blocks {
    static constexpr bool IS_K = FORMAT >= Q4_K;
    static constexpr bool HAS_TWO_SCALES = FORMAT == Q6_K;
    static constexpr bool HAS_OFFSET = FORMAT != Q8_0 && FORMAT != MXFP4 && FORMAT != Q6_K;
    static constexpr bool HAS_PLAIN_NIBBLES = FORMAT == Q4_0 || FORMAT == Q4_1 || FORMAT == Q4_K;
    static constexpr u32 WEIGHTS = PIECE_WEIGHTS, PIECES_PER_BLOCK = IS_K ? 8 : 1;
    static constexpr u32 HIGH_WORDS = FORMAT == Q8_0                                       ? 4
                                      : FORMAT == Q6_K                                     ? 2
                                      : FORMAT == Q5_0 || FORMAT == Q5_1 || FORMAT == Q5_K ? 1
                                                                                           : 0;
    static constexpr u32 SCALE_BYTES = FORMAT == Q6_K                     ? 18
                                       : IS_K                             ? 16
                                       : FORMAT == Q4_1 || FORMAT == Q5_1 ? 4
                                       : FORMAT == MXFP4                  ? 1
                                                                          : 2;
    static constexpr u32 CODE_BYTES = 16 + 4 * HIGH_WORDS;
    static constexpr u32 BLOCK_BYTES = PIECES_PER_BLOCK * CODE_BYTES + SCALE_BYTES;

    // Byte b of low[w] has the low bits of weights 4w + b and 4w + b + 16. Byte b of `high` has the
    // high bits of weights b, 4 + b, and so on. For q8_0 they are simply the two halves of the
    // codes.
    struct Held {
        u32 low[4];
        u32 high[4];
        u32 scales[4];
    };

    // Weights `at` and `at + 1`. A byte in the significand of 2^15 needs no conversion, and what
    // that adds costs a thousandth of the scale to take away.
    static LF_DEVICE u32 bf16_pair(const BlockPiece& piece, u32 at) {
        constexpr u32 BIAS = HAS_OFFSET ? 0 : 128;
        const u32 codes = piece.codes[at / 4] ^ BIAS * EACH_BYTE;
        const f32 scale = piece.scales[at / 16],
                  offset = mul_add(-f32(32768 + BIAS), scale, piece.offset);
        const auto weight = [&](u32 byte) {
            return mul_add(from_bits(look_up_bytes(codes, 0x47000000, 0x07040004 | byte << 8)),
                           scale, offset);
        };
        return pair_from_f32<bf16>(weight(at % 4), weight(at % 4 + 1));
    }

    static LF_DEVICE BlockPiece decode(const Held& held, u32 piece) {
        BlockPiece decoded;
        decoded.nibbles = {{held.low[0], held.low[1], held.low[2], held.low[3]}};
        LF_UNROLL
        for (u32 word = 0; word < 8; ++word) decoded.codes[word] = code_word(held, word);
        decode_scales(held.scales, piece % PIECES_PER_BLOCK, decoded);
        if constexpr (!HAS_TWO_SCALES) decoded.scales[1] = decoded.scales[0];
        return decoded;
    }

    static LF_DEVICE u32 code_word(const Held& held, u32 word) {
        if constexpr (FORMAT == Q8_0) return word < 4 ? held.low[word] : held.high[word % 4];
        const u32 low = held.low[word % 4] >> word / 4 * 4 & NIBBLES;
        if constexpr (FORMAT == MXFP4) {
            // Twice the values, which are then whole.
            const u32 index = low & 7 * EACH_BYTE, is_negative = (low >> 3 & EACH_BYTE) * 0xff;
            return (look_up_bytes(0x03020100, 0x0c080604, index) & ~is_negative) |
                   (look_up_bytes(0xfdfeff00, 0xf4f8fafc, index) & is_negative);
        } else if constexpr (FORMAT == Q6_K) {
            // At the top of a byte, flipping one bit subtracts 32. So these are four times the
            // codes.
            const u32 high = held.high[word / 4] << (6 - word % 4 * 2) & 0xc0 * EACH_BYTE;
            return (low << 2 | high) ^ 0x80 * EACH_BYTE;
        } else if constexpr (HIGH_WORDS == 1) {
            return low | (held.high[0] >> word & EACH_BYTE) << 4;
        }
        return low;
    }

    static LF_DEVICE void decode_scales(const u32 (&words)[4], u32 place, BlockPiece& piece) {
        const f32 first = to_f32(f16{u16(words[0])}), second = to_f32(f16{u16(words[0] >> 16)});
        piece.scales[0] = first;
        piece.offset = FORMAT == Q4_0 ? -8 * first : FORMAT == Q5_0 ? -16 * first : 0;
        if constexpr (FORMAT == Q4_1 || FORMAT == Q5_1) {
            piece.offset = second;
        } else if constexpr (FORMAT == MXFP4) {
            const u32 exponent = words[0];
            piece.scales[0] = from_bits(exponent < 2 ? 1 << 21 << exponent : (exponent - 1) << 23);
        } else if constexpr (FORMAT == Q6_K) {
            piece.scales[0] = first / 4 * f32(i32(words[1] << 24) >> 24);
            piece.scales[1] = first / 4 * f32(i32(words[1] << 16) >> 24);
        } else if constexpr (IS_K) {
            // The last four pieces have their low bits in the third word, and their top bits above
            // the first four's. The scale and the minimum each take half a word, and so are
            // subnormal f16s: 2^24 times too small.
            const u32 bytes = place % 4 * EACH_BYTE + 0x04040000, is_late = place / 4,
                      from_late = is_late * 0x000f000f;
            const u32 early = look_up_bytes(words[1], words[2], bytes) >> 2 * is_late,
                      late = look_up_bytes(words[3], words[3] >> 4, bytes);
            const u32 both = ((early & ~from_late) | (late & from_late)) & 0x003f003f;
            piece.scales[0] = first * 0x1p24f * to_f32(f16{u16(both)});
            piece.offset = second * -0x1p24f * to_f32(f16{u16(both >> 16)});
        }
    }
};

// BYTES bytes from a multiple of ALIGNMENT. It may read all of the word that has the first byte,
// but nothing after the last. An ALIGNMENT of 0 reads just those bytes, one by one.
template <u32 BYTES, u32 ALIGNMENT>
LF_DEVICE void load_words(const u8* from, u32* words) {
    constexpr u32 WORDS = BYTES / 4;
    if constexpr (ALIGNMENT == 0 || BYTES == 1) {
        LF_UNROLL
        for (u32 at = 0; at < BYTES; ++at) {
            words[at / 4] = (at % 4 == 0 ? 0 : words[at / 4]) | u32(from[at]) << at % 4 * 8;
        }
    } else if constexpr (BYTES == 2) {
        words[0] = *reinterpret_cast<const u16*>(from);
    } else if constexpr (ALIGNMENT >= 4) {
        constexpr u32 WIDTH = BYTES < ALIGNMENT ? BYTES : ALIGNMENT;
        struct alignas(WIDTH) Unit {
            u32 words[WIDTH / 4];
        };
        LF_UNROLL
        for (u32 at = 0; at < BYTES / WIDTH; ++at) {
            const Unit unit = reinterpret_cast<const Unit*>(from)[at];
            LF_UNROLL
            for (u32 word = 0; word < WIDTH / 4; ++word)
                words[at * WIDTH / 4 + word] = unit.words[word];
        }
    } else {
        const u32 skipped = reinterpret_cast<u64>(from) % 4;
        const u8* end = from + BYTES;
        u32 aligned[WORDS + 1];
        load_words<BYTES, 4>(from - skipped, aligned);
        aligned[WORDS] = ALIGNMENT == 2
                             ? *reinterpret_cast<const u16*>(end - 2)
                             : (end[-3] | end[-2] << 8 | end[-1] << 16) >> (24 - 8 * skipped);
        LF_UNROLL
        for (u32 at = 0; at < WORDS; ++at) {
            words[at] = (u64(aligned[at + 1]) << 32 | aligned[at]) >> 8 * skipped;
        }
    }
}

// Rows as a GGUF file has them. Unless IS_ALIGNED, they may start anywhere, and are read by bytes.
template <Format FORMAT, bool IS_ALIGNED = true>
struct Raw : Blocks<FORMAT> {
    using Base = Blocks<FORMAT>;
    using Held = typename Base::Held;
    static constexpr bool IS_RAW = true;
    // Whether a piece takes too many registers to load for a lane to take four at once.
    static constexpr bool IS_BULKY = FORMAT == Q5_K;
    static constexpr u32 ALIGNMENT = Base::BLOCK_BYTES % 16 == 0  ? 16
                                     : Base::BLOCK_BYTES % 4 == 0 ? 4
                                                                  : 2 - Base::BLOCK_BYTES % 2;

    template <u32 BYTES>
    static LF_DEVICE void load(const u8* from, u32* words) {
        load_words<BYTES, IS_ALIGNED ? ALIGNMENT : 0>(from, words);
    }

    static LF_DEVICE Held fetch(const u8* row, u32 piece, u32) {
        const u8* block = row + piece / Base::PIECES_PER_BLOCK * Base::BLOCK_BYTES;
        const u32 place = piece % Base::PIECES_PER_BLOCK;
        Held held = {};
        if constexpr (FORMAT == Q6_K) {
            const u32 half = place / 4, quarter = place % 4;
            load<2>(block + 208, &held.scales[0]);
            load<2>(block + 192 + 2 * place, &held.scales[1]);
            gather_low(block + 64 * half + 32 * (quarter % 2), quarter / 2, held);
            gather_high<2>(block + 128 + 32 * half, quarter, held);
        } else if constexpr (Base::IS_K) {
            load<16>(block, held.scales);
            gather_low(block + Base::BLOCK_BYTES - 128 + 32 * (place / 2), place % 2, held);
            if constexpr (FORMAT == Q5_K) gather_high<1>(block + 16, place, held);
        } else if constexpr (FORMAT == Q8_0) {
            u32 codes[8];
            load<2>(block, held.scales);
            load<32>(block + 2, codes);
            LF_UNROLL
            for (u32 at = 0; at < 4; ++at) held.low[at] = codes[at], held.high[at] = codes[at + 4];
        } else {
            load<Base::SCALE_BYTES>(block, held.scales);
            load<16>(block + Base::BLOCK_BYTES - 16, held.low);
            if constexpr (Base::HIGH_WORDS == 1) spread_high(block + Base::SCALE_BYTES, held);
        }
        return held;
    }

    // The same from a row in shared memory, for the piece that is some whole blocks `further`.
    static LF_DEVICE Held read(const u8* row, u32 piece, u32 further, u32) {
        return fetch(row + further / Base::PIECES_PER_BLOCK * Base::BLOCK_BYTES, piece, 0);
    }

    // Asks for some whole blocks' pieces.
    static LF_DEVICE void prefetch(const u8* row, u32 first, u32 count, u32) {
        const auto bytes = [](u32 pieces) {
            return pieces / Base::PIECES_PER_BLOCK * Base::BLOCK_BYTES;
        };
        prefetch_span(row + bytes(first), bytes(count));
    }

    // From one of the two nibbles in each of 32 bytes.
    static LF_DEVICE void gather_low(const u8* from, u32 nibble, Held& held) {
        u32 words[8];
        load<32>(from, words);
        LF_UNROLL
        for (u32 at = 0; at < 4; ++at) {
            held.low[at] =
                (words[at] >> 4 * nibble & NIBBLES) | (words[at + 4] >> 4 * nibble & NIBBLES) << 4;
        }
    }

    // From one of the fields of BITS bits in each of 32 bytes.
    template <u32 BITS>
    static LF_DEVICE void gather_high(const u8* from, u32 field, Held& held) {
        u32 words[8];
        load<32>(from, words);
        LF_UNROLL
        for (u32 at = 0; at < 8; ++at) {
            const u32 bits = words[at] >> BITS * field & ((1 << BITS) - 1) * EACH_BYTE;
            held.high[at * BITS / 8] |= bits << at * BITS % 8;
        }
    }

    // From 32 bits in the order of the weights. The product moves each of four bits to its own
    // byte.
    static LF_DEVICE void spread_high(const u8* from, Held& held) {
        u32 bits;
        load<4>(from, &bits);
        LF_UNROLL
        for (u32 at = 0; at < 8; ++at) {
            held.high[0] |= ((bits >> 4 * at & 15) * 0x00204081 & EACH_BYTE) << at;
        }
    }
};

// Rows in planes, each of which starts at a multiple of 16 bytes or of what is loaded from it.
template <Format FORMAT>
struct Packed : Blocks<FORMAT> {
    using Base = Blocks<FORMAT>;
    using Held = typename Base::Held;
    static constexpr bool IS_RAW = false;
    // Whether a piece takes more than eight registers to hold and decode.
    static constexpr bool IS_BULKY = FORMAT == Q8_0 || FORMAT == Q5_K || FORMAT == Q6_K;
    static constexpr u32 HIGH_BYTES = 4 * Base::HIGH_WORDS;

    // The piece that is some whole blocks `further`. Kept apart, a constant costs no instruction.
    struct Spot {
        u32 piece;
        u32 further = 0;
    };

    // Calls `visit(address, words, bytes)` for the piece's part of each plane.
    template <class Byte, class Visit>
    static LF_DEVICE void for_each_field(Held& held, Byte* row, Spot spot, u32 pieces,
                                         Visit visit) {
        constexpr u32 BLOCK = Base::PIECES_PER_BLOCK;
        const auto field = [&](u32 plane, u32 shared_by, u32* words, auto bytes) {
            constexpr u32 BYTES = decltype(bytes)::VALUE;
            const u32 offset = plane + spot.piece / shared_by * BYTES;
            visit(row + offset + spot.further / shared_by * BYTES, words, bytes);
        };
        const u32 scales = pieces * Base::CODE_BYTES;
        field(0, 1, held.low, Constant<16>{});
        if constexpr (HIGH_BYTES > 0) field(16 * pieces, 1, held.high, Constant<HIGH_BYTES>{});
        if constexpr (FORMAT == Q6_K) {
            field(scales, 1, &held.scales[1], Constant<2>{});
            field(scales + 2 * pieces, BLOCK, &held.scales[0], Constant<2>{});
        } else {
            field(scales, BLOCK, held.scales, Constant<Base::SCALE_BYTES>{});
        }
    }

    static LF_DEVICE Held fetch(const u8* row, u32 piece, u32 pieces) {
        Held held = {};
        fetch_fields(held, row, piece, pieces, [](const u32*) { return true; });
        return held;
    }

    // The same in two parts, for formats whose scales are one field.
    static LF_DEVICE Held fetch_codes(const u8* row, u32 piece, u32 pieces) {
        static_assert(!Base::HAS_TWO_SCALES);
        Held held = {};
        fetch_fields(held, row, piece, pieces, [&](const u32* it) { return it != held.scales; });
        return held;
    }

    static LF_DEVICE void fetch_scales(Held& held, const u8* row, u32 piece, u32 pieces) {
        fetch_fields(held, row, piece, pieces, [&](const u32* it) { return it == held.scales; });
    }

    template <class IsWanted>
    static LF_DEVICE void fetch_fields(Held& held, const u8* row, u32 piece, u32 pieces,
                                       IsWanted is_wanted) {
        for_each_field(held, row, {piece}, pieces, [&](const u8* at, u32* words, auto bytes) {
            if (!is_wanted(words)) return;
            if constexpr (decltype(bytes)::VALUE == 16) {
                const Bytes16 got = load_once(reinterpret_cast<const Bytes16*>(at));
                LF_UNROLL
                for (u32 word = 0; word < 4; ++word) words[word] = got.words[word];
            } else {
                load_words<decltype(bytes)::VALUE, 16>(at, words);
            }
        });
    }

    // The same from a row in shared memory.
    static LF_DEVICE Held read(const u8* row, u32 piece, u32 further, u32 pieces) {
        Held held = {};
        for_each_field(held, row, {piece, further}, pieces,
                       [&](const u8* at, u32* words, auto bytes) {
                           load_words<decltype(bytes)::VALUE, 16>(at, words);
                       });
        return held;
    }

    // Asks for some whole blocks' pieces. A row's scales are few, so the first piece asks for all.
    static LF_DEVICE void prefetch(const u8* row, u32 first, u32 count, u32 pieces) {
        prefetch_span(row + 16 * first, 16 * count);
        if constexpr (HIGH_BYTES > 0)
            prefetch_span(row + 16 * pieces + HIGH_BYTES * first, HIGH_BYTES * count);
        if (first == 0)
            prefetch_span(row + pieces * Base::CODE_BYTES,
                          pieces / Base::PIECES_PER_BLOCK * Base::SCALE_BYTES);
    }

    static LF_DEVICE void store(u8* row, u32 piece, u32 pieces, Held held) {
        for_each_field(held, row, {piece}, pieces, [&](u8* to, const u32* words, auto bytes) {
            // All pieces of a block have its scales, and would write the same bytes.
            LF_UNROLL
            for (u32 at = 0; at < decltype(bytes)::VALUE; ++at)
                to[at] = words[at / 4] >> at % 4 * 8;
        });
    }
};

// Calls `visit(Constant<format>)` for one of the block formats.
template <u32 FORMAT = Q4_0, class Visit>
LF_DEVICE void with_block_format(Format format, Visit visit) {
    if (format == FORMAT) {
        visit(Constant<FORMAT>{});
    } else if constexpr (FORMAT < Q6_K) {
        with_block_format<FORMAT + 1>(format, visit);
    }
}

}  // namespace lf
