// The launches before and after gemv's products, and the baseline, which needs neither.
#pragma once

#include "scan.cuh"
#include "staging.cuh"

namespace lf::gemv {

constexpr u32 PREPARE_THREADS = 512, FINISH_THREADS = 256, BASELINE_THREADS = 256;
constexpr u32 MAX_SORTED_EXPERTS = 4096;

// Sorts the slots by expert, and cuts each expert's into tiles. Their order within an expert is the
// atomics', and changes no result. Slots of no expert come last, and unused tiles are empty.
LF_DEVICE void sort_slots(const Params& p) {
    LF_SHARED u32 places[MAX_SORTED_EXPERTS + 1];
    LF_SHARED BlockSum<u64> scan;
    const u32 slots = p.call.tokens * p.call.slots_per_token, kinds = p.call.experts + 1;
    for (u32 at = thread_index(); at < kinds; at += PREPARE_THREADS) places[at] = 0;
    block_sync();
    for (u32 slot = thread_index(); slot < slots; slot += PREPARE_THREADS) {
        atomic_add(&places[p.call.expert_of(slot)], 1u);
    }

    // Tiles in the upper half, and slots in the lower.
    u64 earlier = 0;
    for (u32 start = 0; start < kinds; start += PREPARE_THREADS) {
        block_sync();
        const u32 expert = start + thread_index(), count = expert < kinds ? places[expert] : 0;
        const u32 tiles = divide_up(count, p.tile_slots);
        const u64 before = earlier + scan.before(u64(tiles) << 32 | count);
        earlier += scan.of_first_waves(PREPARE_THREADS / WAVE);
        if (expert < kinds) places[expert] = u32(before);
        for (u32 at = 0; at < tiles; ++at) {
            const u32 done = at * p.tile_slots;
            p.tiles[(before >> 32) + at] = {expert, u32(before) + done,
                                            smaller(p.tile_slots, count - done)};
        }
    }
    for (u32 at = (earlier >> 32) + thread_index(); at < p.tile_count; at += PREPARE_THREADS)
        p.tiles[at] = {};
    block_sync();
    for (u32 slot = thread_index(); slot < slots; slot += PREPARE_THREADS) {
        p.order[atomic_add(&places[p.call.expert_of(slot)], 1u)] = slot;
    }
}

// With experts, the first block sorts the slots. Each other block stages a row of x, in the form
// whose FloatType is `form`, or else as bytes.
LF_DEVICE void prepare(const Params& p) {
    await_earlier_launches();
    const u32 block = p.first_block + block_index(), sorters = p.tiles != nullptr;
    if (block < sorters) return sort_slots(p);
    const u32 row = block - sorters;
    const FloatRow x = p.call.x.row(row);
    u8* to = p.staged + row * p.staged_step;
    switch (FloatType(p.form)) {
        case FloatType::F32:
            return stage<PREPARE_THREADS, FloatForm<f32>>(p.call, x, 1, to);
        case FloatType::F16:
            return stage<PREPARE_THREADS, FloatForm<f16>>(p.call, x, 1, to);
        case FloatType::BF16:
            return stage<PREPARE_THREADS, FloatForm<bf16>>(p.call, x, 1, to);
        default:
            return stage<PREPARE_THREADS, ByteForm>(p.call, x, 1, to);
    }
}

LF_DEVICE u64 y_elements(const Call& call) {
    return u64(call.tokens) * (call.is_summed() ? 1 : call.slots_per_token) * call.rows;
}

// Makes y from unfinished sums, a thread an element.
LF_DEVICE void finish(const Params& p) {
    await_earlier_launches();
    const Call& call = p.call;
    u64 place = u64(block_index()) * FINISH_THREADS + thread_index();
    for (; place < y_elements(call); place += u64(block_count()) * FINISH_THREADS) {
        const u32 row = place / call.rows, column = place - u64(row) * call.rows;
        write_y(call, row, column, [&](u32 slot, u32) {
            const f32* sums = LF_IN_GLOBAL(p.sums) + slot * p.sums_step + column;
            return Sums{sums[0], call.has_gate() ? sums[call.rows] : 0};
        });
    }
}

// One row's product with a row of x, by a whole wave.
LF_DEVICE f32 plain_product(const Call& call, const u8* weights, FloatRow row) {
    const f32 origin = call.norm == Norm::LAYER && call.columns > 0 ? row.load(0) : 0;
    const auto mean_of = [&](auto term) {
        f32 sum = 0;
        for (u32 column = lane_index(); column < call.columns; column += WAVE)
            sum += term(row.load(column) - origin);
        return wave_sum(sum) / call.columns;
    };
    const f32 mean = call.norm == Norm::LAYER ? mean_of([](f32 x) { return x; }) : 0;
    const f32 variance =
        call.norm == Norm::NONE ? 1 : mean_of([=](f32 x) { return (x - mean) * (x - mean); });
    const auto x = [&](u32 column) {
        const f32 value = row.load(column) - origin;
        if (call.norm == Norm::NONE) return value;
        return (value - mean) * fast_rsqrt(variance + call.eps) *
                   call.norm_weight.row_of_matrix(0).load(column) +
               call.norm_bias.row_of_matrix(0).load(column);
    };

    f32 sum = 0;
    if (call.storage.has_blocks()) {
        const u32 pieces = call.columns / PIECE_WEIGHTS;
        for (u32 piece = lane_index(); piece < pieces; piece += WAVE) {
            const BlockPiece decoded = call.storage.piece(weights, piece, pieces);
            LF_NO_UNROLL
            for (u32 at = 0; at < PIECE_WEIGHTS; ++at)
                sum += decoded.weight(at) * x(piece * PIECE_WEIGHTS + at);
        }
    } else {
        // Weights come from far, so several are on their way at a time.
        constexpr u32 LOADS = 8;
        const FloatRow floats = {const_cast<u8*>(weights), FloatType(call.storage.format)};
        for (u32 first = lane_index(); first < call.columns; first += LOADS * WAVE) {
            u32 bits[LOADS];
            LF_UNROLL
            for (u32 at = 0; at < LOADS; ++at)
                bits[at] = floats.load_bits(smaller(first + at * WAVE, call.columns - 1));
            LF_UNROLL
            for (u32 at = 0; at < LOADS; ++at) {
                if (const u32 column = first + at * WAVE; column < call.columns)
                    sum += widen(floats.type, bits[at]) * x(column);
            }
        }
    }
    return wave_sum(sum);
}

// A wave an element of y.
LF_DEVICE void baseline(const Params& p) {
    constexpr u32 WAVES = BASELINE_THREADS / WAVE;
    const Call& call = p.call;
    u64 place = u64(block_index()) * WAVES + wave_index();
    for (; place < y_elements(call); place += u64(block_count()) * WAVES) {
        const u32 row = place / call.rows, column = place - u64(row) * call.rows;
        const auto sums_of = [&](u32 slot, u32 expert) {
            Sums sums = {};
            LF_NO_UNROLL
            for (u32 half = 0; half < 1 + call.has_gate(); ++half) {
                const f32 sum =
                    plain_product(call, (half == 0 ? call.weight : call.gate).row(expert, column),
                                  call.x.row(call.x_row(slot)));
                sums = half == 0 ? Sums{sum} : Sums{sums.up, sum};
            }
            return sums;
        };
        write_y(call, row, column, sums_of, lane_index() == 0);
    }
}

}  // namespace lf::gemv
