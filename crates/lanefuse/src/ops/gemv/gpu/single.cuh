// gemv for one row of y at a time, in one launch. Memory bounds it, or for small matrices latency.
//
// Each wave takes a run of its block's items, and always has some on their way into its registers:
// packed weights even before the launch ahead has ended, and others while the block stages x.
#pragma once

#include "share.cuh"

namespace lf::gemv {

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

template <class Reader>
constexpr u32 STRETCH = WAVE * DEPTH<Reader>;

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
        return sum_of_two(sums[0], sums[1]);
    }
};

// Walks through a wave's items.
template <class Reader>
struct Cursor {
    const Call& call;
    const Share& share;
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
        first_piece = (line - term * share.stretches) * STRETCH<Reader>;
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
LF_DEVICE void prefetch_items(const Call& call, const Share& share, u32 first, u32 end) {
    Cursor<Reader> cursor = {call, share, nullptr, first + lane_index() / 2};
    if (cursor.item >= end) return;
    cursor.seek();
    Reader::prefetch(lane_index() % 2 == 0 ? cursor.rows[0] : cursor.rows[1], cursor.first_piece,
                     smaller(STRETCH<Reader>, share.pieces - cursor.first_piece), share.pieces);
}

template <class Reader, class Form>
LF_DEVICE void single(const Params& p) {
    LF_SHARED Bytes16 shared[SHARED_BYTES / sizeof(Bytes16)];
    LF_SHARED Route routes[MAX_TERMS];
    LF_SHARED OutputRow y_row;
    u8* staged = reinterpret_cast<u8*>(shared);
    const auto item_sums = reinterpret_cast<ItemSums*>(staged + p.staged_step);
    const Call& call = p.call;
    const Share share(p, Reader::WEIGHTS, STRETCH<Reader>);
    const u32 x_rows = call.x_is_per_slot ? share.terms : 1;
    const auto first_item_of = [&](u32 wave) {
        return share.pairs * share.stretches * share.terms * wave / SHARE_WAVES;
    };
    const u32 first = first_item_of(wave_index()), end = first_item_of(wave_index() + 1);
    const FloatRow x = call.x.row(call.x_row(share.first_slot()));
    const u32 column = share.column_of(call, share.own_output());
    if (share.own_output() == 0) y_row = OutputRow::at(call, share.y_row);

    // Each kind of call waits for the launches ahead as late as it may.
    if (call.has_ids()) share.load_routes(call, routes);
    Cursor<Reader> cursor = {call, share, routes, first};
    if (first < end) cursor.seek();
    if (!call.has_ids() && !call.is_frozen) {
        prefetch_items<Reader>(call, share, first, smaller(end, first + PREFETCHED_ITEMS));
        await_earlier_launches();
    }
    Item<Reader> items[IN_FLIGHT<Reader>] = {};
    LF_UNROLL
    for (Item<Reader>& item : items) {
        if (cursor.item < end) cursor.fetch(item);
    }
    if (!call.has_ids() && call.is_frozen) {
        prefetch_parameters(call, column);
        await_earlier_launches();
    }

    stage<SHARE_THREADS, Form>(call, x, x_rows, staged);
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
    share.finish(p, item_sums, pending, column);
}

}  // namespace lf::gemv
