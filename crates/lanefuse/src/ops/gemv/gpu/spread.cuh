// gemv for the matrices of floats that suit no other kernel: rows of any length and alignment, or a
// few very long ones. A block takes a part of the columns of some rows, an element a load, and
// `finish` adds up the parts.
#pragma once

#include "call.cuh"

namespace lf::gemv {

constexpr u32 SPREAD_THREADS = 256, SPREAD_ROWS = 8;

template <class T>
LF_DEVICE void spread(const Params& p) {
    constexpr u32 WAVES = SPREAD_THREADS / WAVE, LOADS = 16 / sizeof(T),
                  STEP = LOADS * SPREAD_THREADS;
    LF_SHARED f32 of_wave[SPREAD_ROWS][WAVES];
    const Call& call = p.call;
    // A slot's sums count through the weight's rows, and then the gate's.
    const u32 all = call.has_gate() ? 2 * call.rows : call.rows, runs = divide_up(all, SPREAD_ROWS);
    const u32 block = p.first_block + block_index(), part = block % p.parts;
    const u32 slot = block / p.parts / runs, first = block / p.parts % runs * SPREAD_ROWS;
    await_earlier_launches();
    const u32 expert = call.expert_of(slot);
    if (expert == call.experts) return;
    const FloatRow x = call.x.row(call.x_row(slot));
    const T* rows[SPREAD_ROWS];
    LF_UNROLL
    for (u32 at = 0; at < SPREAD_ROWS; ++at) {
        const u32 row = smaller(first + at, all - 1);
        rows[at] =
            reinterpret_cast<const T*>(row < call.rows ? call.weight.row(expert, row)
                                                       : call.gate.row(expert, row - call.rows));
    }

    f32 sums[SPREAD_ROWS] = {};
    const auto add_step = [&](u32 start, auto exists) {
        T weights[LOADS][SPREAD_ROWS] = {};
        u32 bits[LOADS] = {};
        LF_UNROLL
        for (u32 load = 0; load < LOADS; ++load) {
            if (!exists(start + load * SPREAD_THREADS)) continue;
            bits[load] = x.load_bits(start + load * SPREAD_THREADS);
            LF_UNROLL
            for (u32 at = 0; at < SPREAD_ROWS; ++at)
                weights[load][at] = (rows[at] + start)[load * SPREAD_THREADS];
        }
        LF_UNROLL
        for (u32 at = 0; at < LOADS * SPREAD_ROWS; ++at) {
            const u32 load = at / SPREAD_ROWS, row = at % SPREAD_ROWS;
            sums[row] = mul_add(to_f32(weights[load][row]), widen(x.type, bits[load]), sums[row]);
        }
    };
    u32 start = part * STEP;
    LF_NO_UNROLL
    for (; start + STEP <= call.columns; start += p.parts.value * STEP)
        add_step(start + thread_index(), [](u32) { return true; });
    if (start < call.columns)
        add_step(start + thread_index(), [&](u32 column) { return column < call.columns; });

    LF_UNROLL
    for (u32 at = 0; at < SPREAD_ROWS; ++at) {
        const f32 total = wave_sum(sums[at]);
        if (lane_index() == 0) of_wave[at][wave_index()] = total;
    }
    block_sync();
    if (const u32 row = thread_index(); row < SPREAD_ROWS && first + row < all) {
        f32 total = 0;
        LF_UNROLL
        for (const f32 term : of_wave[row]) total += term;
        LF_IN_GLOBAL(p.sums)[slot * p.sums_step + u64(part) * all + first + row] = total;
    }
}

}  // namespace lf::gemv
