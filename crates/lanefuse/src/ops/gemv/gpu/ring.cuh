// gemv for one row of y at a time, with the weights in a ring of shared memory.
//
// Bulk copies fill the ring without registers, so a block takes only half of a multiprocessor. The
// next launch's block can move into the other half and fill its own ring. But nothing keeps two
// blocks of one launch apart, and in a decoder's step they come to share multiprocessors.
//
// A team of lanes shares a pair, and a batch is a pair for each of a wave's teams. The wave that
// ends the last stretch of a batch asks for the batch that takes its place.
#pragma once

#include "share.cuh"

namespace lf::gemv {

constexpr u32 MOST_PLACES = 64;
// Eight lanes read adjacent pieces, so many times in an item. A team is one or more such lines.
constexpr u32 LINE_LANES = 8;
template <class Reader>
constexpr u32 LINE_STEPS = HAS_BLOCKS<Reader> ? 4 : 8;

// The host's struct documents the fields.
struct RingParams : Params {
    u32 row_bytes;
    u32 team_log2;
    u32 ring_offset;
    Divisor places;
    Divisor stretches;
    Divisor term_batches;
};

struct Place {
    Arrival arrival;
    // Of all the batches that it has held.
    u32 ended_stretches;
};

struct Ring {
    const RingParams& p;
    const Share& share;
    const Route* routes;
    Place* places;

    const u32 batch_pairs = WAVE >> p.team_log2;
    const u32 batches = share.terms * p.term_batches.value;

    struct Batch {
        u32 term;
        // Within the share.
        u32 first_pair;
    };

    LF_DEVICE Batch batch(u32 index) const {
        return {index / p.term_batches, index % p.term_batches * batch_pairs};
    }

    // A place has the first rows of a batch's pairs, and then the second ones.
    LF_DEVICE u8* rows_at(u32 place, u32 half) const {
        return dynamic_shared() + p.ring_offset + (2 * place + half) * batch_pairs * p.row_bytes;
    }

    // Calls `visit(half, rows, bytes)` for each half of a batch that has any rows.
    template <class Visit>
    LF_DEVICE void for_each_half(u32 index, Visit visit) const {
        const Call& call = p.call;
        const auto [term, within] = batch(index);
        const u32 expert = call.has_ids() ? routes[term].expert : 0,
                  first = share.first_pair + within;
        const u32 pairs = expert == call.experts ? 0 : smaller(batch_pairs, share.pairs - within);
        // The last pair of an odd number of rows has no second.
        const u32 seconds = call.has_gate() ? pairs : smaller(pairs, call.rows / 2 - first);
        if (pairs > 0) visit(0, call.row_of_pair(expert, first, 0), pairs * p.row_bytes);
        if (seconds > 0) visit(1, call.row_of_pair(expert, first, 1), seconds * p.row_bytes);
    }

    LF_DEVICE void fetch(u32 index, u32 place) const {
        Arrival& arrival = places[place].arrival;
        u32 total = 0;
        for_each_half(index, [&](u32 half, const u8* rows, u32 bytes) {
            arrival.start_copy(rows_at(place, half), rows, bytes);
            total += bytes;
        });
        arrival.expect(total);
    }

    // Calls `visit(index)` for the batches that the ring holds at first, from one lane each.
    template <class Visit>
    LF_DEVICE void for_each_first(Visit visit) const {
        const u32 index = lane_index() * SHARE_WAVES + wave_index();
        if (index < smaller(p.places.value, batches)) visit(index);
    }

    LF_DEVICE void await(u32 place, u32 round) const {
        // An arrival cannot tell a round from the one two before it.
        const volatile u32& ended = places[place].ended_stretches;
        while (ended < round * p.stretches.value) {
        }
        places[place].arrival.await(round);
    }

    // One lane calls it, when the whole wave has read its stretch.
    LF_DEVICE void release(u32 index, u32 place, u32 round) const {
        if (index + p.places.value >= batches) return;
        if (count_reader(&places[place].ended_stretches) == (round + 1) * p.stretches.value)
            fetch(index + p.places.value, place);
    }
};

template <class Reader, class Form>
LF_DEVICE void multiply_batches(const Ring& ring, u32 x_rows, ItemSums* item_sums) {
    const RingParams& p = ring.p;
    const Share& share = ring.share;
    const u32 team = 1 << p.team_log2, member = lane_index() & (team - 1),
              own = lane_index() >> p.team_log2;
    const u32 in_stretch =
        member / LINE_LANES * LINE_LANES * LINE_STEPS<Reader> + member % LINE_LANES;
    LF_NO_UNROLL
    for (u32 item = wave_index(); item < ring.batches * p.stretches.value; item += SHARE_WAVES) {
        const u32 index = item / p.stretches, stretch = item % p.stretches;
        const u32 round = index / p.places, place = index % p.places;
        const auto [term, first_pair] = ring.batch(index);
        const u32 first = stretch * team * LINE_STEPS<Reader> + in_stretch;
        const u32 first_x = first + (x_rows > 1 ? term * share.pieces : 0);
        f32 sums[2] = {};
        ring.await(place, round);
        LF_UNROLL
        for (u32 step = 0; step < LINE_STEPS<Reader>; ++step) {
            if (first + step * LINE_LANES >= share.pieces) break;
            const auto x = Form::template load<Reader>(
                dynamic_shared(), first_x + step * LINE_LANES, x_rows * share.pieces);
            LF_UNROLL
            for (u32 half = 0; half < 2; ++half) {
                const u8* row = ring.rows_at(place, half) + own * p.row_bytes;
                const auto held = Reader::read(row, first, step * LINE_LANES, share.pieces);
                // A line's pieces are whole blocks, so a lane always has the same place in them.
                const auto weights = Reader::decode(held, lane_index());
                sums[half] = Form::template add_product<Reader>(weights, x, sums[half]);
            }
        }
        const f32 total = sum_of_two(sums[0], sums[1], team);
        if (const u32 pair = first_pair + own; member < 2 && pair < share.pairs)
            item_sums[(term * p.stretches.value + stretch) * share.pairs + pair][member] = total;
        wave_sync();
        if (lane_index() == 0) ring.release(index, place, round);
    }
}

template <class Reader, class Form>
LF_DEVICE void ring(const RingParams& p) {
    LF_SHARED Place places[MOST_PLACES];
    LF_SHARED Route routes[MAX_TERMS];
    LF_SHARED OutputRow y_row;
    const auto item_sums = reinterpret_cast<ItemSums*>(dynamic_shared() + p.staged_step);
    const Call& call = p.call;
    const Share share(p, Reader::WEIGHTS, LINE_STEPS<Reader> << p.team_log2);
    const Ring ring = {p, share, routes, places};
    const u32 x_rows = call.x_is_per_slot ? share.terms : 1;
    const FloatRow x = call.x.row(call.x_row(share.first_slot()));
    const u32 column = share.column_of(call, share.own_output());
    if (share.own_output() == 0) y_row = OutputRow::at(call, share.y_row);
    ring.for_each_first(
        [&](u32 place) { places[place].arrival.init(), places[place].ended_stretches = 0; });

    // Each kind of call waits for the launches ahead as late as it may.
    if (call.has_ids()) {
        share.load_routes(call, routes);
    } else if (!call.is_frozen) {
        ring.for_each_first([&](u32 index) {
            ring.for_each_half(index,
                               [](u32, const u8* rows, u32 bytes) { prefetch_span(rows, bytes); });
        });
        await_earlier_launches();
    }
    ring.for_each_first([&](u32 index) { ring.fetch(index, index); });
    if (!call.has_ids() && call.is_frozen) {
        prefetch_parameters(call, column);
        await_earlier_launches();
    }

    stage<SHARE_THREADS, Form>(call, x, x_rows, dynamic_shared());
    block_sync();
    multiply_batches<Reader, Form>(ring, x_rows, item_sums);
    // Only now, as the loop has no register to spare.
    Output pending = {call, y_row, routes};
    if (column < call.rows && p.sums == nullptr) pending.load(column);
    block_sync();
    share.finish(p, item_sums, pending, column);
}

}  // namespace lf::gemv
