// gemv for one row of y at a time, in one launch. Memory bounds it, or for small matrices latency.
//
// A block takes a run of pairs. Its work is cut into items of one pair, one slot and a stretch of
// columns, and each wave takes a run of those. So few long rows fill a block as well as many short
// ones. A wave always has some items on their way into its registers: packed weights even before
// the launch ahead has ended, and others while the block stages x in shared memory. Last, a thread
// for each element of y adds up its items.
#pragma once

#include "staging.cuh"

namespace lf::gemv {

constexpr u32 SINGLE_THREADS = 512, SINGLE_WAVES = SINGLE_THREADS / WAVE;
constexpr u32 SHARED_BYTES = 47 * 1024, MAX_TERMS = 32;

// How a lane spends about 64 registers on weights: the pieces that it has of each of an item's
// rows, and the items in flight. Reading a raw piece waits for its bytes, so those are prefetched
// instead.
template <class Reader>
constexpr u32 DEPTH = !HAS_BLOCKS<Reader> ? 4
                      : Reader::IS_BULKY  ? 1
                                          : 2;
template <class Reader>
constexpr u32 IN_FLIGHT = Reader::IS_RAW       ? 1
                          : DEPTH<Reader> == 1 ? 3
                                               : 2;
constexpr u32 RAW_PAIRS_AHEAD = 2;
// Of weights that an earlier launch may still be writing.
constexpr u32 PREFETCHED_ITEMS = 2;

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

    LF_DEVICE Share(const Params& p) {
        const u32 block = p.first_block + block_index(), part = block % p.parts;
        const u32 least = p.call.pairs() / p.parts, longer = p.call.pairs() % p.parts;
        y_row = block / p.parts;
        first_pair = part * least + smaller(part, longer);
        pairs = least + (part < longer);
        pieces = p.call.columns / Reader::WEIGHTS;
        stretches = divide_up(pieces, STRETCH);
        terms = p.sums == nullptr ? p.call.terms() : 1;
    }

    LF_DEVICE u32 first_item_of(u32 wave) const {
        return pairs * stretches * terms * wave / SINGLE_WAVES;
    }

    // The pair and the half of one of the block's elements of y.
    LF_DEVICE u32 half_of(u32 output) const { return output >= pairs; }
    LF_DEVICE u32 pair_of(u32 output) const { return output - half_of(output) * pairs; }

    LF_DEVICE u32 column_of(const Call& call, u32 output) const {
        return output < pairs * call.halves()
                   ? call.y_column(first_pair + pair_of(output), half_of(output))
                   : call.rows;
    }
};

// A lane's part of an item.
template <class Reader>
struct Item {
    typename Reader::Held held[DEPTH<Reader>][2];
    // In one register, since there is none to spare.
    u32 piece : 24;
    u32 term : 8;

    // Even lanes get the sum of the pair's first row, and odd lanes that of its second.
    template <class Form>
    LF_DEVICE f32 multiply(const u8* x, u32 pieces, u32 x_rows) const {
        f32 sums[2] = {};
        LF_UNROLL
        for (u32 at = 0; at < DEPTH<Reader>; ++at) {
            const u32 own = smaller(piece + at * WAVE, pieces - 1);
            const auto values = Form::template load<Reader>(
                x, (x_rows > 1 ? term * pieces : 0) + own, x_rows * pieces);
            LF_UNROLL
            for (u32 half = 0; half < 2; ++half) {
                // WAVE pieces are whole blocks, so a lane always has the same place in them.
                const auto weights = Reader::decode(held[at][half], lane_index());
                const f32 more = Form::template add_product<Reader>(weights, values, sums[half]);
                sums[half] = piece + at * WAVE < pieces ? more : sums[half];
            }
        }
        return wave_sum_of_two(sums[0], sums[1]);
    }
};

// Walks through a wave's items.
template <class Reader>
struct Cursor {
    const Call& call;
    const Share<Reader>& share;
    // Of each term, if there are ids.
    const Route* routes;
    u32 item;

    const u8* rows[2];
    u32 pair;
    u32 first_piece;
    u32 term;
    bool has_expert;

    LF_DEVICE void seek() {
        const u32 line = small_quotient(item, share.pairs);
        term = small_quotient(line, share.stretches);
        pair = item - line * share.pairs;
        first_piece = (line - term * share.stretches) * share.STRETCH;
        const u32 expert = call.has_ids() ? routes[term].expert : 0;
        has_expert = expert != call.experts;
        rows[0] = call.row_of_pair(expert, share.first_pair + pair, 0);
        rows[1] = call.row_of_pair(expert, share.first_pair + pair, 1);
    }

    // Starts to load the next item.
    LF_DEVICE void fetch(Item<Reader>& to) {
        if (pair == share.pairs) seek();
        to.piece = first_piece + lane_index();
        to.term = term;
        if (has_expert) {
            if constexpr (Reader::IS_RAW) {
                const u32 offset = (first_piece + DEPTH<Reader> * lane_index()) *
                                   Reader::BLOCK_BYTES / Reader::PIECES_PER_BLOCK;
                prefetch(rows[0] + RAW_PAIRS_AHEAD * call.weight.row_step + offset);
                prefetch(rows[1] + RAW_PAIRS_AHEAD * call.second_step() + offset);
            }
            LF_UNROLL
            for (u32 at = 0; at < 2 * DEPTH<Reader>; ++at) {
                const u32 piece = smaller(to.piece + at / 2 * WAVE, share.pieces - 1);
                to.held[at / 2][at % 2] =
                    Reader::fetch(LF_IN_GLOBAL(rows[at % 2]), piece, share.pieces);
            }
        }
        ++item, ++pair;
        rows[0] += call.weight.row_step;
        // The last pair of an odd number of rows has no second.
        if (call.has_gate() || share.first_pair + pair < call.rows / 2)
            rows[1] += call.second_step();
    }
};

// Asks for up to 16 items, with two lanes for each.
template <class Reader>
LF_DEVICE void prefetch_items(const Call& call, const Share<Reader>& share, u32 first, u32 end) {
    Cursor<Reader> cursor = {call, share, nullptr, first + lane_index() / 2};
    if (cursor.item >= end) return;
    cursor.seek();
    Reader::prefetch(lane_index() % 2 == 0 ? cursor.rows[0] : cursor.rows[1], cursor.first_piece,
                     smaller(share.STRETCH, share.pieces - cursor.first_piece), share.pieces);
}

// Biases and a norm's weights are too small to stay cached from token to token.
LF_DEVICE void prefetch_vectors(const Call& call, u32 column) {
    const auto ask = [](const Floats& tensor, u32 column, u32 len) {
        const FloatRow row = tensor.row_of_matrix(0);
        if (row.is_present() && column < len) prefetch(row.at(column));
    };
    ask(call.bias, column, call.rows);
    const u32 of_norm = (block_index() * SINGLE_THREADS + thread_index()) * GROUP;
    ask(call.norm_weight, of_norm, call.columns);
    ask(call.norm_bias, of_norm, call.columns);
}

template <class Reader, class Form>
LF_DEVICE void single(const Params& p) {
    LF_SHARED Bytes16 shared[SHARED_BYTES / sizeof(Bytes16)];
    LF_SHARED Route routes[MAX_TERMS];
    LF_SHARED OutputRow y_row;
    u8* staged = reinterpret_cast<u8*>(shared);
    const auto item_sums = reinterpret_cast<f32(*)[2]>(staged + p.staged_step);
    const Call& call = p.call;
    const Share<Reader> share(p);
    const u32 first_slot = share.y_row * share.terms, x_rows = call.x_is_per_slot ? share.terms : 1;
    const u32 first = share.first_item_of(wave_index()),
              end = share.first_item_of(wave_index() + 1);
    const FloatRow x = call.x.row(call.x_row(first_slot));
    // The last threads have the least of x to stage, so they take y.
    u32 output = SINGLE_THREADS - 1 - thread_index(), column = share.column_of(call, output);
    if (output == 0) y_row = OutputRow::at(call, share.y_row);

    // Each kind of call waits for the launches ahead as late as it may.
    if (call.has_ids()) {
        await_earlier_launches();
        if (thread_index() < share.terms)
            routes[thread_index()] = call.route(first_slot + thread_index());
        block_sync();
    }
    Cursor<Reader> cursor = {call, share, routes, first};
    if (first < end) cursor.seek();
    if (!call.has_ids() && !call.is_frozen) {
        prefetch_items(call, share, first, smaller(end, first + PREFETCHED_ITEMS));
        await_earlier_launches();
    }
    Item<Reader> items[IN_FLIGHT<Reader>] = {};
    LF_UNROLL
    for (Item<Reader>& item : items) {
        if (cursor.item < end) cursor.fetch(item);
    }
    if (!call.has_ids() && call.is_frozen) {
        prefetch_vectors(call, column);
        await_earlier_launches();
    }

    stage<SINGLE_THREADS, Form>(call, x, x_rows, staged);
    block_sync();
    Output pending = {call, y_row, routes};
    if (column < call.rows && p.sums == nullptr) pending.load(column);

    LF_NO_UNROLL
    for (u32 next = first; next < end; next += IN_FLIGHT<Reader>) {
        LF_UNROLL
        for (u32 at = 0; at < IN_FLIGHT<Reader>; ++at) {
            if (next + at >= end) break;
            const f32 total = items[at].template multiply<Form>(staged, share.pieces, x_rows);
            if (cursor.item < end) cursor.fetch(items[at]);
            if (lane_index() < 2) item_sums[next + at][lane_index()] = total;
        }
    }
    block_sync();

    const auto sums_of = [&](u32 slot, u32) {
        const f32(*of_item)[2] =
            item_sums + (slot - first_slot) * share.stretches * share.pairs + share.pair_of(output);
        Sums sums = {};
        LF_NO_UNROLL
        for (u32 stretch = 0; stretch < share.stretches; ++stretch, of_item += share.pairs) {
            sums.up += (*of_item)[share.half_of(output)];
            sums.gate += (*of_item)[1];
        }
        return sums;
    };
    LF_NO_UNROLL
    for (; column < call.rows; output += SINGLE_THREADS, column = share.column_of(call, output)) {
        if (p.sums != nullptr) {
            p.sums[share.y_row * p.sums_step + column] = sums_of(first_slot, 0).up;
            continue;
        }
        if (output >= SINGLE_THREADS) pending.load(column);
        y_row.y.store(column, pending.finish(sums_of));
    }
}

}  // namespace lf::gemv
