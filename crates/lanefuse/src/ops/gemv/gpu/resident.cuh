// gemv for one row of y at a time, on one packed matrix of blocks: a dense decoder's step.
//
// Such a launch lasts a few microseconds, and in each of those a block's waves get through only
// some 500 instructions. So the host works out all that it can, and little comes before the first
// load or after the last. Each wave keeps one stretch of x in registers, and walks down the rows.
#pragma once

#include "share.cuh"

namespace lf::gemv {

// The pieces that a lane has of each row, and the pairs that it has in flight.
constexpr u32 LANE_PIECES = 2, PAIRS_IN_FLIGHT = 2;

// The host's structs document the fields.
struct EvenRows {
    u8* start;
    u64 step;
    FloatType type;

    LF_DEVICE FloatRow row(u32 row) const { return {start + row * step, type}; }
    LF_DEVICE FloatRow only_row() const { return {start, type}; }
};

struct ResidentParams {
    const u8* halves[2];
    u32 row_step;
    u32 pieces;
    u32 first_block;
    Divisor parts;
    u32 least_pairs;
    u32 longer_parts;
    Divisor stretches[2];
    u32 prefetched_pairs;
    EvenRows x;
    EvenRows norm_weight;
    EvenRows bias;
    EvenRows gate_bias;
    EvenRows residual;
    EvenRows y;
    u32 second_column;
    u32 x_bytes;
    f32 inverse_columns;
    f32 eps;
    Finish finish;
};

// A block's run of pairs.
struct Run {
    const ResidentParams& p;
    const u32 y_row = (p.first_block + block_index()) / p.parts;
    const u32 part = (p.first_block + block_index()) % p.parts;
    const u32 first_pair = part * p.least_pairs + smaller(part, p.longer_parts);
    const u32 pairs = p.least_pairs + (part < p.longer_parts);
    const u32 outputs = p.finish.has_gate ? pairs : 2 * pairs;
    const Divisor& stretches = p.stretches[WAVE / 64];

    LF_DEVICE const u8* row(u32 pair, u32 half) const {
        return LF_IN_GLOBAL(p.halves[half]) + u64(first_pair + pair) * p.row_step;
    }

    LF_DEVICE void prefetch_from(u32 pair) const {
        if (pair >= pairs) return;
        const u32 bytes = smaller(p.prefetched_pairs, pairs - pair) * p.row_step;
        prefetch_vectors(row(pair, 0), bytes), prefetch_vectors(row(pair, 1), bytes);
    }
};

// A wave's walk through a run. Those with the same stretch take turns.
//
// The eight lanes of a block of q4_k or q5_k have two blocks, and each would load and decode the
// scales of both. Instead four take those of one and four those of the other, and they trade dots.
template <class Reader>
struct Walk {
    static constexpr bool TRADES = Reader::IS_K && !Reader::HAS_TWO_SCALES;
    using Pieces = typename Reader::Held[LANE_PIECES];
    using Item = Pieces[2];
    using Stretch = ByteForm::Codes[LANE_PIECES];

    const Run& run;
    // Known to be the same in all lanes, it takes fewer registers.
    const u32 wave = broadcast(wave_index(), 0);
    const u32 turns = SHARE_WAVES / run.stretches, turn = wave / run.stretches;
    const u32 stretch = wave - turn * run.stretches.value;
    // Waves that are left over have no pair.
    const u32 first = turn < turns ? turn : run.pairs;
    const u8* next[2] = {settled(run.row(first, 0)), settled(run.row(first, 1))};

    LF_DEVICE u32 wanted_piece(u32 at) const {
        return (stretch * LANE_PIECES + at) * WAVE + lane_index();
    }

    // Beyond a row's end, a lane repeats its last piece.
    LF_DEVICE u32 piece(u32 at) const { return smaller(wanted_piece(at), run.p.pieces - 1); }

    // Which of its two blocks a lane has the scales of, and the pieces that it then scales.
    static LF_DEVICE u32 scaled_block() { return lane_index() / 4 % 2; }
    static LF_DEVICE u32 scaled_place(u32 at) { return lane_index() % 4 + 4 * at; }

    LF_DEVICE u32 scaled_piece(u32 at) const {
        return TRADES ? wanted_piece(scaled_block()) / 8 * 8 + scaled_place(at) : wanted_piece(at);
    }

    // Starts to load the wave's next pair, which is this one, if the run has it.
    LF_DEVICE void fetch(u32 pair, Item& to) {
        if (pair >= run.pairs) return;
        LF_UNROLL
        for (u32 half = 0; half < 2; ++half) {
            const u8* row = LF_IN_GLOBAL(next[half]);
            LF_UNROLL
            for (u32 at = 0; at < LANE_PIECES; ++at) {
                if constexpr (TRADES) {
                    to[half][at] = Reader::fetch_codes(row, piece(at), run.p.pieces);
                } else {
                    to[half][at] = Reader::fetch(row, piece(at), run.p.pieces);
                }
            }
            if constexpr (TRADES)
                Reader::fetch_scales(to[half][0], row, piece(scaled_block()), run.p.pieces);
            next[half] += turns * run.p.row_step;
        }
    }

    static LF_DEVICE f32 product(const Pieces& held, const Stretch& x) {
        BlockPiece weights[LANE_PIECES];
        ByteForm::Dots dots[LANE_PIECES];
        LF_UNROLL
        for (u32 at = 0; at < LANE_PIECES; ++at) {
            // WAVE pieces are whole blocks, so a lane always has the same place in them.
            weights[at] = Reader::decode(held[at], lane_index());
            dots[at] = ByteForm::dots<Reader>(weights[at], x[at]);
            if constexpr (TRADES) weights[at] = Reader::decode(held[0], scaled_place(at));
        }
        if constexpr (TRADES) {
            i32 &first = dots[0].of_scale[0], &second = dots[1].of_scale[0];
            const i32 traded = shuffle_xor<4>(u32(scaled_block() ? first : second));
            first = scaled_block() ? traded : first;
            second = scaled_block() ? second : traded;
        }
        f32 sum = 0;
        LF_UNROLL
        for (u32 at = 0; at < LANE_PIECES; ++at)
            sum = ByteForm::add_scaled<Reader>(weights[at], dots[at], x[at].summary, sum);
        return sum;
    }

    // Takes the items, which are the wave's first, and all after them.
    LF_DEVICE void multiply(Item (&items)[PAIRS_IN_FLIGHT], const u8* staged, ItemSums* item_sums) {
        Stretch x;
        LF_UNROLL
        for (u32 at = 0; at < LANE_PIECES; ++at) {
            x[at] = ByteForm::load<Reader>(staged, piece(at), run.p.pieces);
            const u32 scaled = smaller(scaled_piece(at), run.p.pieces - 1);
            x[at].summary = ByteForm::load<Reader>(staged, scaled, run.p.pieces).summary;
            if (scaled != scaled_piece(at)) x[at].summary = {};
        }
        LF_NO_UNROLL
        for (u32 pair = first; pair < run.pairs; pair += PAIRS_IN_FLIGHT * turns) {
            f32 sums[2 * PAIRS_IN_FLIGHT] = {};
            LF_UNROLL
            for (u32 item = 0; item < PAIRS_IN_FLIGHT; ++item) {
                if (pair + item * turns >= run.pairs) break;
                LF_UNROLL
                for (u32 half = 0; half < 2; ++half)
                    sums[2 * item + half] = product(items[item][half], x);
                fetch(pair + (PAIRS_IN_FLIGHT + item) * turns, items[item]);
            }
            const f32 total = wave_sum_of_each(sums);
            const u32 own = pair + lane_index() / 2 * turns;
            if (lane_index() < 2 * PAIRS_IN_FLIGHT && own < run.pairs)
                item_sums[stretch * run.pairs + own][lane_index() % 2] = total;
        }
    }
};

// Stages x times the norm's weight. RMSNorm's factor is the same for all of x, so it can wait for
// the products, and staging needs no barrier.
struct UnscaledStaging {
    static constexpr u32 ROUNDS_AHEAD = 4;

    const FloatRow x;
    const FloatRow weight;
    const u32 groups;
    Bytes16 of_x[ROUNDS_AHEAD];
    Bytes16 of_weight[2];

    LF_DEVICE UnscaledStaging(const Run& run)
        : x{settled(run.p.x.row(run.y_row).start), run.p.x.type},
          weight(run.p.norm_weight.only_row()),
          groups(run.p.pieces * (PIECE_WEIGHTS / GROUP)) {}

    LF_DEVICE u32 column_of(u32 group) const { return smaller(group, groups - 1) * GROUP; }

    LF_DEVICE void load(u32 round) {
        const u32 group = round * SHARE_THREADS + thread_index();
        if (round % ROUNDS_AHEAD == 0) {
            of_x[0] = x.begin_eight(column_of(group));
            if (groups > SHARE_THREADS) {
                LF_UNROLL
                for (u32 at = 1; at < ROUNDS_AHEAD; ++at)
                    of_x[at] = x.begin_eight(column_of(group + at * SHARE_THREADS));
            }
        }
        if (!weight.is_present()) return;
        of_weight[0] = weight.begin_eight(column_of(group));
        if (weight.type == FloatType::F32) of_weight[1] = weight.begin_eight(column_of(group) + 4);
    }

    // The first round must be loaded. It returns the sum of this thread's squares.
    LF_DEVICE f32 store(u32 wave, u8* to) {
        const auto is_in_wave = [&](u32 round) {
            return round * SHARE_THREADS + wave * WAVE < groups;
        };
        f32 squares = 0;
        LF_NO_UNROLL
        for (u32 round = 0; is_in_wave(round);) {
            const u32 group = round * SHARE_THREADS + thread_index();
            f32 values[GROUP], factors[GROUP];
            x.end_eight(column_of(group), of_x[0], values);
            if (weight.is_present()) {
                widen_eight(weight.type, of_weight[0], [&] { return of_weight[1]; }, factors);
                f32 own = 0;
                LF_UNROLL
                for (u32 at = 0; at < GROUP; ++at) {
                    own = mul_add(values[at], values[at], own);
                    values[at] *= factors[at];
                }
                squares += group < groups ? own : 0;
            }
            ByteForm::store(to, group, groups, values);
            if (!is_in_wave(++round)) break;
            LF_UNROLL
            for (u32 at = 1; at < ROUNDS_AHEAD; ++at) of_x[at - 1] = of_x[at];
            load(round);
        }
        return squares;
    }
};

// An element of y, with all but its sums at hand.
struct PlainOutput {
    FloatRow y;
    Sums biases;
    f32 residual;

    LF_DEVICE void write(const Finish& finish, const Sums& sums, f32 factor) const {
        const f32 value = finish.activate(
            {mul_add(sums.up, factor, biases.up), mul_add(sums.gate, factor, biases.gate)});
        y.store(0, mul_add(value, finish.scale, residual));
    }
};

// The same on its way, so that nothing waits for its loads.
struct PendingOutput {
    u32 column;
    u32 bias;
    u32 gate_bias;
    u32 residual;

    LF_DEVICE void load(const Run& run, u32 output) {
        const ResidentParams& p = run.p;
        column =
            run.first_pair + (output < run.pairs ? output : output - run.pairs + p.second_column);
        bias = p.bias.only_row().load_bits(column);
        gate_bias = p.gate_bias.only_row().load_bits(column);
        residual = p.residual.row(run.y_row).load_bits(column);
    }

    LF_DEVICE PlainOutput arrived(const Run& run) const {
        const ResidentParams& p = run.p;
        return {{settled(p.y.row(run.y_row).at(column)), p.y.type},
                {widen(p.bias.type, bias), widen(p.gate_bias.type, gate_bias)},
                widen(p.residual.type, residual)};
    }
};

LF_DEVICE Sums add_up(const Run& run, const ItemSums* item_sums, u32 output) {
    constexpr u32 LOADS = 4;
    const u32 half = output >= run.pairs;
    const ItemSums* item = item_sums + (output - half * run.pairs);
    Sums sums = {};
    LF_NO_UNROLL
    for (u32 first = 0; first < run.stretches.value; first += LOADS) {
        LF_UNROLL
        for (u32 at = 0; at < LOADS; ++at, item += run.pairs) {
            if (first + at < run.stretches.value) sums.up += (*item)[half], sums.gate += (*item)[1];
        }
    }
    return sums;
}

template <class Reader>
LF_DEVICE void resident(const ResidentParams& p) {
    LF_SHARED Bytes16 shared[SHARED_BYTES / sizeof(Bytes16)];
    LF_SHARED f32 squares_of_wave[SHARE_WAVES];
    u8* staged = reinterpret_cast<u8*>(shared);
    const auto item_sums = reinterpret_cast<ItemSums*>(staged + p.x_bytes);
    const Run run = {p};
    Walk<Reader> walk = {run};
    UnscaledStaging staging(run);
    const bool has_norm = staging.weight.is_present();
    // Behind the matrix, the norm's weight would arrive microseconds later.
    if (has_norm && thread_index() == 0)
        prefetch_vectors(staging.weight.start,
                         p.pieces * PIECE_WEIGHTS * staging.weight.element_size());
    typename Walk<Reader>::Item items[PAIRS_IN_FLIGHT];
    LF_UNROLL
    for (u32 at = 0; at < PAIRS_IN_FLIGHT; ++at)
        walk.fetch(walk.first + at * walk.turns, items[at]);
    await_earlier_launches();

    // Memory answers in order, so x would wait for whatever was asked for before it. What is asked
    // for now keeps memory busy while x is staged.
    staging.load(0);
    if (thread_index() == SHARE_THREADS - 1) run.prefetch_from(PAIRS_IN_FLIGHT * walk.turns);
    // The last waves have the fewest pairs, so they take y.
    u32 output = SHARE_THREADS - 1 - thread_index();
    PendingOutput pending;
    if (output < run.outputs) pending.load(run, output);
    const f32 squares = staging.store(walk.wave, staged);
    if (has_norm) {
        const f32 total = wave_sum(squares);
        if (lane_index() == 0) squares_of_wave[walk.wave] = total;
    }
    block_sync();

    walk.multiply(items, staged, item_sums);
    f32 factor = 1;
    PlainOutput ready;
    if (has_norm && (SHARE_WAVES - 1 - walk.wave) * WAVE < run.outputs) {
        const f32 total = wave_sum<SHARE_WAVES>(squares_of_wave[lane_index() % SHARE_WAVES]);
        factor = fast_rsqrt(mul_add(total, p.inverse_columns, p.eps));
    }
    if (output < run.outputs) ready = pending.arrived(run);
    block_sync();
    LF_NO_UNROLL
    while (output < run.outputs) {
        ready.write(p.finish, add_up(run, item_sums, output), factor);
        if ((output += SHARE_THREADS) >= run.outputs) return;
        pending.load(run, output);
        ready = pending.arrived(run);
    }
}

}  // namespace lf::gemv
