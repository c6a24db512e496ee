// gemv for tiles of up to 128 slots, on the matrix units: a prompt.
//
// Each warp widens rows of its own in registers. They share x, which was staged in the order in
// which their lanes hold the weights, and whose next step is copied to shared memory during this
// one. Two blocks share a multiprocessor, so that one widens while the other multiplies.
#pragma once

#include "tensor.cuh"

namespace lf::gemv {

constexpr u32 WIDE_TILES = 2, WIDE_SLOTS = WIDE_TILES * matrix::SIDE;
constexpr u32 WIDE_PAIRS = matrix::THREADS / WAVE * WARP_PAIRS;

union WideRoom {
    // The padding spreads a pair's slots over the banks.
    static constexpr u32 STRIDE = WIDE_PAIRS + 2;

    // For two steps, each of up to two tiles' columns.
    matrix::Tile x[2][2][WIDE_TILES];
    PairSums sums[WIDE_SLOTS][STRIDE];
};

// Where a slot's tensors are.
struct SlotRows {
    const Bytes16* x;
    // Of y, or of its unfinished sums.
    u8* to;
    u8* residual;
};

// Leaves the sums of the first TILES tiles of slots in the room.
template <class Reader, class T, u32 TILES>
LF_DEVICE void multiply_slots(const Call& call, const Tile& tile, u32 first_pair,
                              const SlotRows* slots, WideRoom& room) {
    using Weights = Strip<Reader, T>;
    // The tiles across a step, and the eights in a warp's pairs.
    constexpr u32 DEPTH = Weights::VECTORS / 8, EIGHTS = WARP_PAIRS / 8;
    const u32 steps = Weights::steps(call, tile);
    Weights weights(call, tile.expert, first_pair + wave_index() * WARP_PAIRS);
    const auto copy_x = [&](u32 step) {
        constexpr u32 AT_ONCE = matrix::THREADS / 8, ROUNDS = TILES * matrix::SIDE / AT_ONCE;
        const u32 row = thread_index() / 8, vector = thread_index() % 8;
        // Between the copies, each of these loads would be waited for.
        const Bytes16* from[ROUNDS];
        LF_UNROLL
        for (u32 at = 0; at < ROUNDS; ++at)
            from[at] = slots[at * AT_ONCE + row].x + (step * Weights::VECTORS + vector);
        LF_UNROLL
        for (u32 at = 0; at < ROUNDS * DEPTH; ++at) {
            const u32 first = at / DEPTH * AT_ONCE, deep = at % DEPTH;
            // What the other places hold reaches only sums that are dropped.
            if (first + row >= tile.count) continue;
            start_copy(&room.x[step % 2][deep][first / matrix::SIDE].at(first % matrix::SIDE + row,
                                                                        vector),
                       from[at / DEPTH] + 8 * deep, true);
        }
    };

    matrix::Strip sums[EIGHTS][TILES] = {};
    if (steps > 0) copy_x(0), weights.fetch(0);
    LF_NO_UNROLL
    for (u32 step = 0; step < steps; ++step) {
        weights.take(step);
        matrix::await_tiles();
        if (step + 1 < steps) copy_x(step + 1);
        // Raw blocks are sorted as they arrive, so they are fetched once there is nothing else to
        // do.
        if constexpr (Reader::IS_RAW) {
            weights.prefetch(step + 2);
        } else {
            weights.fetch(step + 1);
        }
        LF_UNROLL
        for (u32 at = 0; at < EIGHTS * DEPTH; ++at) {
            const u32 eight = at / DEPTH, deep = at % DEPTH;
            matrix::Factor left;
            LF_UNROLL
            for (u32 word = 0; word < 16; ++word)
                left.words[word] =
                    weights.word(2 * eight + word % 2, 2 * deep + word / 8, word / 2 % 4);
            LF_UNROLL
            for (u32 own = 0; own < TILES; ++own)
                matrix::multiply<T>(sums[eight][own], left,
                                    matrix::Transposed{room.x[step % 2][deep][own]}, true);
            if (at > 0 && at + 1 < EIGHTS * DEPTH) matrix::await_all_but<TILES>();
        }

        LF_UNROLL
        for (u32 at = 0; at < EIGHTS * TILES; ++at)
            matrix::await_products(sums[at / TILES][at % TILES]);
        if constexpr (Reader::IS_RAW) weights.fetch(step + 1);
    }

    block_sync();
    PairSums* to = &room.sums[matrix::Strip::first_column()]
                             [wave_index() * WARP_PAIRS + lane_index() / LANES_PER_ROW];
    LF_UNROLL
    for (u32 at = 0; at < EIGHTS * TILES; ++at) {
        const matrix::Strip& strip = sums[at / TILES][at % TILES];
        LF_UNROLL
        for (u32 value = 0; value < matrix::Strip::VALUES; ++value) {
            const u32 place = at % TILES * matrix::SIDE + matrix::Strip::offset(value);
            if (matrix::Strip::own_row(value) == 0)
                to[place * WideRoom::STRIDE + at / TILES * 8] = {strip.at[value],
                                                                 strip.at[value + 2]};
        }
    }
}

// A thread takes one column through the slots. They all have one expert, and so one bias.
LF_DEVICE void write_slots(const Params& p, const Tile& tile, u32 first_pair, const SlotRows* slots,
                           const WideRoom& room) {
    constexpr u32 BATCH = 16;
    const Call& call = p.call;
    const u32 pair = thread_index() % WIDE_PAIRS, upper = thread_index() / WIDE_PAIRS;
    const auto sums_of = [&](u32 place, u32 half) {
        const PairSums both = room.sums[place][pair];
        return Sums{half == 0 ? both.first : both.second, both.second};
    };
    const u32 half = call.has_gate() ? 0 : upper, column = call.y_column(first_pair + pair, half);
    if (column >= call.rows) return;
    if (p.sums != nullptr) {
        const u32 at = call.has_gate() ? upper * call.rows + column : column;
        for (u32 place = 0; place < tile.count; ++place)
            FloatRow{slots[place].to}.elements<f32>()[at] = sums_of(place, upper).up;
        return;
    }

    const bool has_expert = tile.expert < call.experts;
    const auto bias_in = [&](const Floats& biases) {
        return has_expert ? biases.row_of_matrix(tile.expert).load(column) : 0;
    };
    const Sums biases = {bias_in(call.bias), bias_in(call.gate_bias)};
    // With a gate, two threads share the column.
    const u32 step = call.has_gate() ? 2 * BATCH : BATCH;
    LF_NO_UNROLL
    for (u32 first = call.has_gate() ? upper * BATCH : 0; first < tile.count; first += step) {
        const auto for_each_place = [&](auto visit) {
            LF_UNROLL
            for (u32 at = 0; at < BATCH; ++at) visit(at, slots[first + at]);
        };
        f32 values[BATCH], residuals[BATCH] = {};
        if (call.residual.rows.is_present()) {
            with_float_type(call.residual.type, [&](auto type) {
                for_each_place([&](u32 at, const SlotRows& slot) {
                    if (first + at < tile.count)
                        residuals[at] =
                            to_f32(FloatRow{slot.residual}.elements<decltype(type)>()[column]);
                });
            });
        }
        call.finish.with_activation([&](auto activate) {
            for_each_place([&](u32 at, const SlotRows&) {
                const Sums sums = sums_of(first + at, half);
                values[at] = activate(Sums{sums.up + biases.up, sums.gate + biases.gate});
            });
        });
        with_float_type(call.y.type, [&](auto type) {
            using Y = decltype(type);
            for_each_place([&](u32 at, const SlotRows& slot) {
                const f32 value =
                    mul_add(has_expert ? values[at] : 0, call.finish.scale, residuals[at]);
                if (first + at < tile.count)
                    FloatRow{slot.to}.elements<Y>()[column] = from_f32<Y>(value);
            });
        });
    }
}

// The block's columns of a slot, which `write_slots` would otherwise wait for batch after batch.
LF_DEVICE void prefetch_residual(const Call& call, const SlotRows& slot, u32 first_pair) {
    const FloatRow row = {slot.residual, call.residual.type};
    if (!row.is_present()) return;
    for (u32 half = 0; half < call.halves(); ++half) {
        LF_UNROLL
        for (u32 pair = 0; pair < WIDE_PAIRS; pair += 32)
            prefetch(row.at(call.y_column(first_pair + pair, half)));
    }
}

template <class Reader, class T>
LF_DEVICE void wide(const Params& p) {
    static_assert(WIDE_SLOTS == matrix::THREADS);
    LF_SHARED SlotRows slots[WIDE_SLOTS];
    WideRoom& room = matrix::room<WideRoom>();
    const Call& call = p.call;
    await_earlier_launches();
    const u32 block = p.first_block + block_index(), first_pair = block / p.tile_count * WIDE_PAIRS;
    const Tile tile = p.tile(block % p.tile_count);
    if (tile.count == 0) return;
    const u32 slot = p.slot(tile, thread_index());
    SlotRows& own = slots[thread_index()];
    own.x = reinterpret_cast<const Bytes16*>(p.staged_row(slot));
    if (p.sums != nullptr) {
        own.to = reinterpret_cast<u8*>(p.sums + slot * p.sums_step);
    } else {
        own.to = call.y.row(slot).start, own.residual = call.residual.row(slot).start;
    }
    if (p.sums == nullptr && thread_index() < tile.count) prefetch_residual(call, own, first_pair);
    block_sync();

    if (tile.count <= matrix::SIDE) {
        multiply_slots<Reader, T, 1>(call, tile, first_pair, slots, room);
    } else {
        multiply_slots<Reader, T, WIDE_TILES>(call, tile, first_pair, slots, room);
    }
    block_sync();
    write_slots(p, tile, first_pair, slots, room);
}

}  // namespace lf::gemv
