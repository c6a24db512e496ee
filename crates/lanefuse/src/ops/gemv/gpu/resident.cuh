// gemv for one row of y at a time, on one packed matrix of blocks: a dense decoder's step.
//
// Instructions bound `single` on such weights nearly as much as memory does. Here each wave keeps
// one stretch of x in registers, and walks down the rows. That saves a quarter of the loop, and
// half of what comes before and after it.
#pragma once

#include "share.cuh"

namespace lf::gemv {

// The pieces that a lane has of each row, and the pairs that it has in flight.
constexpr u32 LANE_PIECES = 2, PAIRS_IN_FLIGHT = 2;

// Stages x times the norm's weight, and returns the sum of this thread's squares. RMSNorm's factor
// is the same for all of x, so it can wait for the products, and staging needs no barrier.
LF_DEVICE f32 stage_unscaled(const Call& call, const FloatRow& x, u8* to) {
    constexpr u32 AHEAD = 4;
    const FloatRow weight = call.norm_weight.row_of_matrix(0);
    const u32 groups = call.columns / GROUP;
    const auto is_in_wave = [&](u32 group) { return group - lane_index() < groups; };
    const auto column_of = [&](u32 group) { return smaller(group, groups - 1) * GROUP; };
    Bytes16 of_x[AHEAD], of_weight = {};
    const auto begin = [&](u32 group) {
        if (weight.is_present()) of_weight = weight.begin_eight(column_of(group));
        if (group / SHARE_THREADS % AHEAD > 0) return;
        LF_UNROLL
        for (u32 at = 0; at < AHEAD; ++at)
            of_x[at] = x.begin_eight(column_of(group + at * SHARE_THREADS));
    };
    begin(thread_index() % SHARE_THREADS);

    f32 squares = 0;
    LF_NO_UNROLL
    for (u32 group = thread_index(); is_in_wave(group); group += SHARE_THREADS) {
        if (group >= SHARE_THREADS) begin(group);
        f32 values[GROUP], factors[GROUP];
        x.end_eight(column_of(group), of_x[0], values);
        LF_UNROLL
        for (u32 at = 1; at < AHEAD; ++at) of_x[at - 1] = of_x[at];
        if (weight.is_present()) {
            weight.end_eight(column_of(group), of_weight, factors);
            LF_UNROLL
            for (u32 at = 0; at < GROUP; ++at) {
                if (group < groups) squares = mul_add(values[at], values[at], squares);
                values[at] *= factors[at];
            }
        }
        ByteForm::store(to, group, groups, values);
    }
    return squares;
}

// A wave's walk. Those with the same stretch take the block's pairs in turn.
template <class Reader>
struct Walk {
    using Item = typename Reader::Held[LANE_PIECES][2];

    u32 pieces;
    u32 stretch;
    u32 piece;
    u32 first;
    u32 stride;
    // The block's first.
    const u8* rows[2];

    LF_DEVICE Walk(const Call& call, const Share& share) : pieces(share.pieces) {
        // Known to be the same in all lanes, it takes fewer registers.
        const u32 wave = broadcast(wave_index(), 0), turn = small_quotient(wave, share.stretches);
        stretch = wave - turn * share.stretches;
        piece = stretch * LANE_PIECES * WAVE + lane_index();
        stride = small_quotient(SHARE_WAVES, share.stretches);
        first = turn < stride ? turn : share.pairs;
        rows[0] = call.row_of_pair(0, share.first_pair, 0);
        rows[1] = call.row_of_pair(0, share.first_pair, 1);
    }

    LF_DEVICE bool has_piece(u32 at) const { return piece + at * WAVE < pieces; }

    LF_DEVICE void fetch(const Call& call, const Share& share, u32 pair, Item& to) const {
        const u32 skipped = pair * u32(call.weight.row_step);
        LF_UNROLL
        for (u32 at = 0; at < LANE_PIECES; ++at) {
            if (pair >= share.pairs || !has_piece(at)) continue;
            LF_UNROLL
            for (u32 half = 0; half < 2; ++half)
                to[at][half] =
                    Reader::fetch(LF_IN_GLOBAL(rows[half]), {piece, at * WAVE, skipped}, pieces);
        }
    }
};

// An `Output` without experts, in a fifth of the code: all of it is cold when its turn comes.
struct PlainOutput {
    u32 column;
    u32 bias = 0;
    u32 gate_bias = 0;
    u32 residual = 0;

    LF_DEVICE PlainOutput(const Call& call, const Share& share, u32 output)
        : column(share.column_of(call, output)) {
        if (column >= call.rows) return;
        bias = call.bias.row_of_matrix(0).load_bits(column);
        gate_bias = call.gate_bias.row_of_matrix(0).load_bits(column);
        residual = call.residual.row_of_matrix(share.y_row).load_bits(column);
    }

    LF_DEVICE void write(const Call& call, u32 y_row, const Sums& sums) const {
        const f32 value = activate(call, sums, bias, gate_bias);
        call.y.row_of_matrix(y_row).store(
            column, mul_add(value, call.scale, widen(call.residual.type, residual)));
    }
};

template <class Reader>
LF_DEVICE void resident(const Params& p) {
    LF_SHARED Bytes16 shared[SHARED_BYTES / sizeof(Bytes16)];
    LF_SHARED f32 squares_of_wave[SHARE_WAVES];
    u8* staged = reinterpret_cast<u8*>(shared);
    const auto item_sums = reinterpret_cast<ItemSums*>(staged + p.staged_step);
    const Call& call = p.call;
    const Share share(p, PIECE_WEIGHTS, LANE_PIECES * WAVE);
    const bool has_norm = call.norm != Norm::NONE;
    // Behind the matrix, the norm's weight would arrive microseconds later.
    if (has_norm && thread_index() == 0) {
        const FloatRow weight = call.norm_weight.row_of_matrix(0);
        prefetch_span(weight.start, call.columns * weight.element_size());
    }
    const Walk<Reader> walk(call, share);
    typename Walk<Reader>::Item items[PAIRS_IN_FLIGHT] = {};
    LF_UNROLL
    for (u32 at = 0; at < PAIRS_IN_FLIGHT; ++at)
        walk.fetch(call, share, walk.first + at * walk.stride, items[at]);
    await_earlier_launches();

    const f32 squares = stage_unscaled(call, call.x.row_of_matrix(share.y_row), staged);
    if (has_norm) {
        const f32 total = wave_sum(squares);
        if (lane_index() == 0) squares_of_wave[wave_index()] = total;
    }
    PlainOutput pending(call, share, share.own_output());
    block_sync();
    ByteForm::Codes x[LANE_PIECES] = {};
    LF_UNROLL
    for (u32 at = 0; at < LANE_PIECES; ++at) {
        if (walk.has_piece(at))
            x[at] = ByteForm::load<Reader>(staged, walk.piece + at * WAVE, walk.pieces);
    }

    ItemSums* of_stretch = item_sums + walk.stretch * share.pairs;
    LF_NO_UNROLL
    for (u32 pair = walk.first; pair < share.pairs;) {
        LF_UNROLL
        for (auto& item : items) {
            if (pair >= share.pairs) break;
            f32 sums[2] = {};
            LF_UNROLL
            for (u32 at = 0; at < 2 * LANE_PIECES; ++at) {
                // WAVE pieces are whole blocks, so a lane always has the same place in them.
                const auto weights = Reader::decode(item[at / 2][at % 2], lane_index());
                sums[at % 2] = ByteForm::add_product<Reader>(weights, x[at / 2], sums[at % 2]);
            }
            walk.fetch(call, share, pair + PAIRS_IN_FLIGHT * walk.stride, item);
            const f32 total = sum_of_two(sums[0], sums[1]);
            if (lane_index() < 2) of_stretch[pair][lane_index()] = total;
            pair += walk.stride;
        }
    }
    // Codes of eight bits leave no registers to hold it through the walk.
    if constexpr (Reader::CODE_BYTES == PIECE_WEIGHTS)
        pending = PlainOutput(call, share, share.own_output());
    block_sync();

    f32 factor = 1;
    if (has_norm) {
        const f32 total = wave_sum<SHARE_WAVES>(squares_of_wave[lane_index() % SHARE_WAVES]);
        factor = fast_rsqrt(mul_add(total, fast_reciprocal(call.columns), call.eps));
    }
    LF_NO_UNROLL
    for (u32 output = share.own_output(); pending.column < call.rows;) {
        const Sums sums = share.add_up(item_sums, output);
        pending.write(call, share.y_row, {sums.up * factor, sums.gate * factor});
        output += SHARE_THREADS;
        pending = PlainOutput(call, share, output);
    }
}

}  // namespace lf::gemv
