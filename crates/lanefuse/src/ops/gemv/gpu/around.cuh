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

// With experts, the first block sorts the slots. Each other block stages `parts` rows of x, in the
// form that the products read.
LF_DEVICE void prepare(const Params& p) {
    await_earlier_launches();
    const u32 block = p.first_block + block_index(), sorters = p.tiles != nullptr;
    if (block < sorters) return sort_slots(p);
    const u32 row =
        (block - sorters) * p.parts.value + thread_index() * p.parts.value / PREPARE_THREADS;
    if (row >= p.call.tokens * (p.call.x_is_per_slot ? p.call.slots_per_token : 1)) return;
    const FloatRow x = p.call.x.row(row);
    u8* to = p.staged + row * p.staged_step;
    const auto stage_as = [&](auto form) {
        stage<PREPARE_THREADS, decltype(form)>(p.call, x, 1, to, PREPARE_THREADS / p.parts);
    };
    switch (p.form) {
        case Form::F32:
            return stage_as(FloatForm<f32>{});
        case Form::F16:
            return stage_as(FloatForm<f16>{});
        case Form::BF16:
            return stage_as(FloatForm<bf16>{});
        case Form::BYTES:
            return stage_as(ByteForm{});
        case Form::WOVEN_F16:
            return stage_as(WovenForm<f16, 1>{});
        case Form::WOVEN_BF16:
            return stage_as(WovenForm<bf16, 1>{});
        case Form::WOVEN_FOR_BLOCKS:
            return stage_as(WovenForm<bf16, PIECE_WEIGHTS / GROUP>{});
    }
}

LF_DEVICE u64 y_elements(const Call& call) {
    return u64(call.tokens) * (call.is_summed() ? 1 : call.slots_per_token) * call.rows;
}

// Makes y from unfinished sums. A block takes a stretch of a row at a time.
LF_DEVICE void finish(const Params& p) {
    constexpr u32 COLUMNS = 4;
    const Call& call = p.call;
    const u32 block = p.first_block + block_index();
    const u32 stretches = divide_up(call.rows, COLUMNS * FINISH_THREADS);
    const u32 first = block % stretches * COLUMNS * FINISH_THREADS + thread_index();
    const auto for_each_column = [&](auto visit) {
        LF_UNROLL
        for (u32 at = 0; at < COLUMNS; ++at)
            visit(at, smaller(first + at * FINISH_THREADS, call.rows - 1));
    };
    const OutputRow row = OutputRow::at(call, block / stretches);
    await_earlier_launches();
    if (first >= call.rows) return;

    f32 totals[COLUMNS] = {};
    LF_NO_UNROLL
    for (u32 slot = row.first_slot; slot < row.first_slot + call.terms(); ++slot) {
        const Route route = call.route(slot);
        if (route.expert == call.experts) continue;
        Sums sums[COLUMNS] = {};
        const f32* part = LF_IN_GLOBAL(p.sums) + slot * p.sums_step;
        LF_NO_UNROLL
        for (u32 parts = 0; parts < p.parts.value;
             ++parts, part += call.has_gate() ? 2 * call.rows : call.rows) {
            for_each_column([&](u32 at, u32 column) {
                sums[at].up += part[column];
                if (call.has_gate()) sums[at].gate += part[call.rows + column];
            });
        }
        if (call.bias.rows.is_present() || call.gate_bias.rows.is_present()) {
            for_each_column([&](u32 at, u32 column) {
                sums[at].up += call.bias.row_of_matrix(route.expert).load(column);
                sums[at].gate += call.gate_bias.row_of_matrix(route.expert).load(column);
            });
        }
        call.finish.with_activation([&](auto activate) {
            for_each_column([&](u32 at, u32) { totals[at] += route.share * activate(sums[at]); });
        });
    }
    LF_UNROLL
    for (u32 at = 0; at < COLUMNS; ++at) {
        if (const u32 column = first + at * FINISH_THREADS; column < call.rows)
            row.y.store(column, mul_add(totals[at], call.finish.scale, row.residuals.load(column)));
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
