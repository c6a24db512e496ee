// gemv for one row of y at a time, in one launch. Memory bounds it, or for small matrices latency.
//
// A block takes a run of pairs. Its work is cut into items of one pair, one slot and a stretch of
// columns, and each wave takes a run of those. So few long rows fill a block as well as many short
// ones. Waves ask for their first items before the launch ahead has ended, and while those arrive
// the block stages x in shared memory. Last, a thread for each element of y adds up its items.
#pragma once

#include "staging.cuh"

namespace lf::gemv {

constexpr u32 SINGLE_THREADS = 512, SINGLE_WAVES = SINGLE_THREADS / WAVE;
constexpr u32 MAX_STAGED_BYTES = 40 * 1024, MAX_ITEMS = 960, MAX_TERMS = 32;

// The pieces of each row that a lane has in flight.
template <class Reader>
constexpr u32 DEPTH = HAS_BLOCKS<Reader> ? 2 : 4;

// Adds up two values across the wave with the exchanges of one. Even lanes get the first total, and
// odd lanes the second.
template <u32 DISTANCE = 1>
LF_DEVICE f32 wave_sum_of_two(f32 first, f32 second) {
    if constexpr (DISTANCE == 1) {
        const bool is_odd = lane_index() % 2;
        first = (is_odd ? second : first) + shuffle_xor<1>(is_odd ? first : second);
    } else {
        first += shuffle_xor<DISTANCE>(first);
    }
    if constexpr (2 * DISTANCE < WAVE) return wave_sum_of_two<2 * DISTANCE>(first, 0);
    return first;
}

// A block's work. Items count through its pairs, then the stretches of a row, and then the slots.
template <class Reader>
struct Share {
    static constexpr u32 STRETCH = WAVE * DEPTH<Reader>;

    u32 y_row;
    u32 first_pair;
    u32 pairs;
    u32 pieces;
    u32 stretches;
    u32 terms;
    // This wave's.
    u32 first_item;
    u32 end_item;

    LF_DEVICE Share(const Params& p) {
        const u32 block = p.first_block + block_index(), part = block % p.parts;
        const u32 least = p.call.pairs() / p.parts, longer = p.call.pairs() % p.parts;
        y_row = block / p.parts;
        first_pair = part * least + smaller(part, longer);
        pairs = least + (part < longer);
        pieces = p.call.columns / Reader::WEIGHTS;
        stretches = divide_up(pieces, STRETCH);
        terms = p.call.is_summed() && p.sums == nullptr ? p.call.slots_per_token : 1;
        const u32 items = pairs * stretches * terms;
        first_item = items * wave_index() / SINGLE_WAVES;
        end_item = items * (wave_index() + 1) / SINGLE_WAVES;
    }

    // Two lanes ask for each of the wave's first items.
    LF_DEVICE void prefetch_items(const Params& p, const u32* experts) const {
        const u32 item = first_item + lane_index() / 2;
        if (item >= smaller(end_item, first_item + p.prefetched)) return;
        const u32 line = item / pairs, piece = line % stretches * STRETCH;
        const u32 expert = experts == nullptr ? 0 : experts[line / stretches];
        if (expert == p.call.experts) return;
        const u8* row = p.call.row_of_pair(expert, first_pair + item % pairs, lane_index() % 2);
        Reader::prefetch(row, piece, smaller(STRETCH, pieces - piece), pieces);
    }

    // The biases and the norm's weights are too small to stay cached from token to token.
    LF_DEVICE void prefetch_vectors(const Call& call) const {
        const auto ask = [](const Floats& tensor, u32 column, u32 len) {
            const FloatRow row = tensor.row_of_matrix(0);
            if (row.is_present() && column < len) prefetch(row.at(column));
        };
        constexpr u32 PER_SECTOR = 8;
        ask(call.bias,
            call.y_column(first_pair + smaller(thread_index() / 2 * PER_SECTOR, pairs - 1),
                          thread_index() % 2),
            call.rows);
        if (block_index() > 0) return;
        ask(call.norm_weight, thread_index() * PER_SECTOR, call.columns);
        ask(call.norm_bias, thread_index() * PER_SECTOR, call.columns);
    }
};

// Multiplies one stretch of some pairs with x, and writes two sums for each. `x_piece` is where
// this row of x starts among `x_pieces`.
template <class Reader, class Form>
LF_DEVICE void multiply_stretch(const Call& call, u32 expert, u32 first_pair, u32 pairs, u32 start,
                                const u8* x, u32 x_piece, u32 x_pieces, f32 (*sums_of_pair)[2]) {
    const u32 pieces = call.columns / Reader::WEIGHTS;
    const u8 *first = call.row_of_pair(expert, first_pair, 0),
             *second = call.row_of_pair(expert, first_pair, 1);
    const u8* last = call.row_of_pair(expert, first_pair + pairs - 1, 1);
    const u64 second_step = call.has_gate() ? call.gate.row_step : call.weight.row_step;
    LF_NO_UNROLL
    for (u32 pair = 0; pair < pairs; ++pair) {
        typename Reader::Held held[DEPTH<Reader>][2];
        LF_UNROLL
        for (u32 at = 0; at < DEPTH<Reader>; ++at) {
            const u32 piece = smaller(start + at * WAVE, pieces - 1);
            held[at][0] = Reader::fetch(first, piece, pieces);
            held[at][1] = Reader::fetch(second, piece, pieces);
        }
        first += call.weight.row_step;
        second += second == last ? 0 : second_step;
        f32 sums[2] = {};
        LF_UNROLL
        for (u32 at = 0; at < DEPTH<Reader>; ++at) {
            const u32 piece = smaller(start + at * WAVE, pieces - 1);
            const auto values = Form::template load<Reader>(x, x_piece + piece, x_pieces);
            LF_UNROLL
            for (u32 half = 0; half < 2; ++half) {
                // WAVE pieces are whole blocks, so a lane has one place in them, unless it is idle.
                const f32 more = Form::template add_product<Reader>(
                    Reader::decode(held[at][half], start), values, sums[half]);
                sums[half] = start + at * WAVE < pieces ? more : sums[half];
            }
        }
        const f32 total = wave_sum_of_two(sums[0], sums[1]);
        if (lane_index() < 2) sums_of_pair[pair][lane_index()] = total;
    }
}

template <class Reader, class Form>
LF_DEVICE void single(const Params& p) {
    LF_SHARED Bytes16 staged_vectors[MAX_STAGED_BYTES / sizeof(Bytes16)];
    LF_SHARED f32 item_sums[MAX_ITEMS][2];
    LF_SHARED u32 experts[MAX_TERMS];
    u8* staged = reinterpret_cast<u8*>(staged_vectors);
    const Call& call = p.call;
    const Share<Reader> share(p);
    const u32 first_slot = share.y_row * share.terms, x_rows = call.x_is_per_slot ? share.terms : 1;
    const bool has_ids = call.ids.size != 0;

    if (!has_ids) share.prefetch_items(p, nullptr), share.prefetch_vectors(call);
    await_earlier_launches();
    if (thread_index() < share.terms)
        experts[thread_index()] = call.expert_of(first_slot + thread_index());
    if (has_ids) block_sync(), share.prefetch_items(p, experts);
    stage<SINGLE_THREADS, Form>(call, call.x_row(first_slot), x_rows, staged);
    block_sync();

    for (u32 item = share.first_item; item < share.end_item;) {
        const u32 line = item / share.pairs, pair = item % share.pairs,
                  term = line / share.stretches;
        const u32 count = smaller(share.pairs - pair, share.end_item - item);
        if (experts[term] != call.experts) {
            multiply_stretch<Reader, Form>(call, experts[term], share.first_pair + pair, count,
                                           line % share.stretches * share.STRETCH + lane_index(),
                                           staged, x_rows > 1 ? term * share.pieces : 0,
                                           x_rows * share.pieces, item_sums + item);
        }
        item += count;
    }
    block_sync();

    LF_NO_UNROLL
    for (u32 output = thread_index(); output < share.pairs * call.halves();
         output += SINGLE_THREADS) {
        const u32 half = output >= share.pairs, pair = output - half * share.pairs,
                  column = call.y_column(share.first_pair + pair, half);
        const auto sums_of = [&](u32 slot, u32) {
            Sums sums = {};
            const u32 first_line = (slot - first_slot) * share.stretches;
            LF_NO_UNROLL
            for (u32 line = first_line; line < first_line + share.stretches; ++line) {
                sums.up += item_sums[line * share.pairs + pair][half];
                sums.gate += item_sums[line * share.pairs + pair][1];
            }
            return sums;
        };
        if (column >= call.rows) continue;
        if (p.sums == nullptr) {
            write_y(call, share.y_row, column, sums_of);
        } else {
            p.sums[share.y_row * p.sums_step + column] = sums_of(first_slot, 0).up;
        }
    }
}

}  // namespace lf::gemv
