// A block's part of one row of y, for the kernels that do all in one launch.
//
// A block takes a run of pairs. Its work is cut into items of a pair, a slot and a stretch of
// columns, so few long rows fill it as well as many short ones. Last, a thread for each element of
// y adds up its items.
#pragma once

#include "staging.cuh"

namespace lf::gemv {

constexpr u32 SHARE_THREADS = 512, SHARE_WAVES = SHARE_THREADS / WAVE;
constexpr u32 MAX_TERMS = 32;
// For x, and then the sums of items.
constexpr u32 SHARED_BYTES = 47 * 1024;

// The sums of an item's two rows. They count through the pairs, then the stretches of a row, and
// then the slots.
using ItemSums = f32[2];

// Adds up two values across a run of lanes with the exchanges of one. Even lanes get the first
// total, and odd lanes the second.
template <u32 DISTANCE = 1>
LF_DEVICE f32 sum_of_two(f32 first, f32 second, u32 lanes = WAVE) {
    if constexpr (DISTANCE == 1) {
        const bool is_odd = lane_index() % 2;
        first = (is_odd ? second : first) + shuffle_xor<1>(is_odd ? first : second);
    } else {
        const f32 other = shuffle_xor<DISTANCE>(first);
        if (DISTANCE < lanes) first += other;
    }
    if constexpr (2 * DISTANCE < WAVE) return sum_of_two<2 * DISTANCE>(first, 0, lanes);
    return first;
}

struct Share {
    u32 y_row;
    u32 first_pair;
    u32 pairs;
    u32 pieces;
    u32 stretches;
    u32 terms;

    LF_DEVICE Share(const Params& p, u32 piece_columns, u32 stretch_pieces) {
        const u32 block = p.first_block + block_index(), part = block % p.parts;
        const u32 least = p.call.pairs() / p.parts, longer = p.call.pairs() % p.parts;
        y_row = block / p.parts;
        first_pair = part * least + smaller(part, longer);
        pairs = least + (part < longer);
        pieces = p.call.columns / piece_columns;
        stretches = divide_up(pieces, stretch_pieces);
        terms = p.sums == nullptr ? p.call.terms() : 1;
    }

    LF_DEVICE u32 first_slot() const { return y_row * terms; }

    // The pair and the half of one of the block's elements of y.
    LF_DEVICE u32 half_of(u32 output) const { return output >= pairs; }
    LF_DEVICE u32 pair_of(u32 output) const { return output - half_of(output) * pairs; }

    // A thread's first. The last threads have the least of x to stage, so they take y.
    static LF_DEVICE u32 own_output() { return SHARE_THREADS - 1 - thread_index(); }

    LF_DEVICE u32 column_of(const Call& call, u32 output) const {
        return output < pairs * call.halves()
                   ? call.y_column(first_pair + pair_of(output), half_of(output))
                   : call.rows;
    }

    // Waits for the launches ahead, which may write the ids.
    LF_DEVICE void load_routes(const Call& call, Route (&routes)[MAX_TERMS]) const {
        await_earlier_launches();
        if (thread_index() < terms)
            routes[thread_index()] = call.route(first_slot() + thread_index());
        block_sync();
    }

    // From the items of one slot.
    LF_DEVICE Sums add_up(const ItemSums* items, u32 output) const {
        const ItemSums* item = items + pair_of(output);
        Sums sums = {};
        LF_NO_UNROLL
        for (u32 stretch = 0; stretch < stretches; ++stretch, item += pairs) {
            sums.up += (*item)[half_of(output)];
            sums.gate += (*item)[1];
        }
        return sums;
    }

    // Writes the block's elements of y. `pending` has loaded the thread's own, which is at
    // `column`.
    LF_DEVICE void finish(const Params& p, const ItemSums* items, Output& pending,
                          u32 column) const {
        const Call& call = p.call;
        u32 output = own_output();
        const auto sums_of = [&](u32 slot, u32) {
            return add_up(items + (slot - first_slot()) * stretches * pairs, output);
        };
        LF_NO_UNROLL
        for (; column < call.rows; output += SHARE_THREADS, column = column_of(call, output)) {
            if (p.sums != nullptr) {
                p.sums[y_row * p.sums_step + column] = sums_of(first_slot(), 0).up;
                continue;
            }
            if (output >= SHARE_THREADS) pending.load(column);
            pending.row.y.store(column, pending.finish(sums_of));
        }
    }
};

// Biases and a norm's weights are too small to stay cached from token to token.
LF_DEVICE void prefetch_parameters(const Call& call, u32 column) {
    const auto ask = [](const Floats& tensor, u32 column, u32 len) {
        const FloatRow row = tensor.row_of_matrix(0);
        if (row.is_present() && column < len) prefetch(row.at(column));
    };
    ask(call.bias, column, call.rows);
    const u32 of_norm = (block_index() * SHARE_THREADS + thread_index()) * GROUP;
    ask(call.norm_weight, of_norm, call.columns);
    ask(call.norm_bias, of_norm, call.columns);
}

}  // namespace lf::gemv
