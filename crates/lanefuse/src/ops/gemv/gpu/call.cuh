// What all of gemv's kernels are given, and how a sum becomes an element of y.
//
// A slot is one token's use of one expert; without experts, each token has one. Kernels take rows
// in pairs, which share their loads of x: a row of `weight` and the same of `gate`, or else one
// from each half of `weight`.
#pragma once

#include "activation.cuh"
#include "divisor.cuh"
#include "per_row.cuh"
#include "weights.cuh"

namespace lf::gemv {

enum class Norm : u32 { NONE, RMS, LAYER };
enum class Form : u32 { F32, F16, BF16, BYTES, WOVEN_F16, WOVEN_BF16, WOVEN_FOR_BLOCKS };
enum class Routing : u32 { NONE, APART, SUMMED };

// A slot's expert, or the number of experts for an id that names none; and its weight in a sum.
struct Route {
    u32 expert;
    f32 share;
};

struct Sums {
    f32 up;
    f32 gate;
};

// The twin of the host's Finish.
struct Finish {
    u32 has_gate;
    Gating gating;
    u32 has_gelu;
    GeluKind gelu_kind;
    f32 scale;

    // A slot's value, from sums that include its biases.
    LF_DEVICE f32 activate(const Sums& sums) const {
        if (has_gate) return gating.apply(sums.gate, sums.up);
        return has_gelu ? gelu(gelu_kind, sums.up) : sums.up;
    }

    // Calls `work` with the same as a function. The usual kinds then need no choice for each value.
    template <class Work>
    LF_DEVICE void with_activation(Work work) const {
        if (has_gate && gating.kind == GluKind::SWIGLU) {
            work([](Sums sums) { return Gating{GluKind::SWIGLU}.apply(sums.gate, sums.up); });
        } else if (has_gate || has_gelu) {
            work([&](Sums sums) { return activate(sums); });
        } else {
            work([](Sums sums) { return sums.up; });
        }
    }
};

// The twin of the host's Call, which documents the fields.
struct Call {
    Matrix weight;
    Matrix gate;
    Storage storage;
    u32 tokens;
    u32 slots_per_token;
    u32 experts;
    u32 rows;
    u32 columns;
    Routing routing;
    u32 x_is_per_slot;
    u32 is_frozen;
    Norm norm;
    f32 eps;
    Finish finish;
    u64 x_slot_step;
    Floats x;
    Floats norm_weight;
    Floats norm_bias;
    Floats bias;
    Floats gate_bias;
    Floats residual;
    Floats y;
    PerRow ids;
    PerRow expert_weights;

    LF_DEVICE bool has_gate() const { return gate.address != nullptr; }
    LF_DEVICE bool has_ids() const { return routing != Routing::NONE; }
    LF_DEVICE bool is_summed() const { return routing == Routing::SUMMED; }
    // The slots in an element of y.
    LF_DEVICE u32 terms() const { return is_summed() ? slots_per_token : 1; }
    LF_DEVICE u32 x_row(u32 slot) const {
        return x_is_per_slot || slots_per_token == 1 ? slot : slot / slots_per_token;
    }

    LF_DEVICE u32 expert_of(u32 slot) const { return smaller<u64>(ids.integer(slot, 0), experts); }

    LF_DEVICE Route route(u32 slot) const {
        return {expert_of(slot), expert_weights.number(slot, 1)};
    }

    LF_DEVICE u32 pairs() const { return has_gate() ? rows : (rows + 1) / 2; }

    // A pair beyond the last, and the missing half of an odd one, repeat a row that exists.
    LF_DEVICE const u8* row_of_pair(u32 expert, u32 pair, u32 half) const {
        const u32 row = half == 1 && !has_gate() ? pair + pairs() : pair;
        return (half == 1 && has_gate() ? gate : weight).row(expert, smaller(row, rows - 1));
    }

    LF_DEVICE u64 second_step() const { return has_gate() ? gate.row_step : weight.row_step; }

    // A run of pairs has one column of y for each with a gate, and otherwise two.
    LF_DEVICE u32 halves() const { return has_gate() ? 1 : 2; }

    // `rows` or more if there is none.
    LF_DEVICE u32 y_column(u32 pair, u32 half) const {
        return pair < pairs() ? pair + half * pairs() : rows;
    }
};

// A run of slots with one expert.
struct Tile {
    u32 expert;
    u32 first;
    u32 count;
};

struct Params {
    u8* staged;
    u64 staged_step;
    f32* sums;
    u64 sums_step;
    u32* order;
    Tile* tiles;
    u32 tile_count;
    u32 tile_slots;
    u32 first_block;
    Divisor parts;
    Form form;
    Call call;

    LF_DEVICE Tile tile(u32 at) const {
        if (tiles != nullptr) return tiles[at];
        return {0, at * tile_slots, smaller(tile_slots, call.tokens - at * tile_slots)};
    }

    // A place beyond the tile's end repeats its last slot.
    LF_DEVICE u32 slot(const Tile& tile, u32 place) const {
        const u32 at = tile.first + smaller(place, tile.count - 1);
        return tiles != nullptr ? order[at] : at;
    }

    LF_DEVICE const u8* staged_row(u32 slot) const {
        return staged + call.x_row(slot) * staged_step;
    }
};

// Where a row of y is, and what it is made of.
struct OutputRow {
    u32 first_slot;
    FloatRow y;
    FloatRow residuals;

    static LF_DEVICE OutputRow at(const Call& call, u32 row) {
        return {row * call.terms(), call.y.row(row), call.residual.row(row)};
    }
};

// An element of y. What it needs besides its sums may be loaded long before they are known.
struct Output {
    const Call& call;
    const OutputRow& row;
    // Those of its slots, if they are at hand.
    const Route* routes;
    u32 column;
    u32 residual = 0;
    // These are of one slot at a time.
    Route route = {0, 1};
    u32 bias = 0;
    u32 gate_bias = 0;

    LF_DEVICE void load(u32 wanted) {
        column = wanted;
        residual = row.residuals.load_bits(column);
        if (call.terms() > 0) load_term(0);
    }

    LF_DEVICE void load_term(u32 term) {
        if (call.has_ids())
            route = routes != nullptr ? routes[term] : call.route(row.first_slot + term);
        if (route.expert == call.experts) return;
        bias = call.bias.row_of_matrix(route.expert).load_bits(column);
        gate_bias = call.gate_bias.row_of_matrix(route.expert).load_bits(column);
    }

    // Its value, from `sums_of(slot, expert)` of each of its slots.
    template <class SumsOf>
    LF_DEVICE f32 finish(SumsOf sums_of) {
        f32 total = 0;
        LF_NO_UNROLL
        for (u32 term = 0; term < call.terms(); ++term) {
            if (term > 0) load_term(term);
            if (route.expert == call.experts) continue;
            const Sums sums = sums_of(row.first_slot + term, route.expert);
            total += route.share *
                     call.finish.activate({sums.up + widen(call.bias.type, bias),
                                           sums.gate + widen(call.gate_bias.type, gate_bias)});
        }
        return mul_add(total, call.finish.scale, widen(call.residual.type, residual));
    }
};

// All of that at once. A thread that is not writing only takes part in the sums.
template <class SumsOf>
LF_DEVICE void write_y(const Call& call, u32 y_row, u32 column, SumsOf sums_of,
                       bool is_writing = true) {
    const OutputRow row = OutputRow::at(call, y_row);
    Output output = {call, row};
    output.load(column);
    const f32 value = output.finish(sums_of);
    if (is_writing) row.y.store(column, value);
}

// Takes the sums of a pair for one slot, and writes one half of what follows from them: to y, or
// unfinished for a later launch.
LF_DEVICE void deliver(const Params& p, u32 slot, u32 pair, u32 half, f32 first, f32 second) {
    const u32 column = p.call.y_column(pair, half);
    if (column >= p.call.rows) return;
    const Sums sums = {half == 0 ? first : second, second};
    if (p.sums == nullptr) return write_y(p.call, slot, column, [&](u32, u32) { return sums; });
    p.sums[slot * p.sums_step + column] = sums.up;
    if (p.call.has_gate()) p.sums[slot * p.sums_step + p.call.rows + column] = sums.gate;
}

}  // namespace lf::gemv
