// embedding. Threads take consecutive columns of consecutive tokens. Writing y bounds it, or for
// one token the two trips to memory.
#pragma once

#include "per_row.cuh"
#include "weights.cuh"

namespace lf::embedding {

constexpr u32 THREADS = 128, GROUP = 8, DEPTH = 4;

// The twin of the host's Lookup.
struct Params {
    Matrix weight;
    Storage storage;
    u32 tokens;
    u32 columns;
    u32 vocabulary;
    u32 places;
    u32 sequence_len;
    f32 scale;
    PerRow ids;
    Floats y;
    Floats float_weight;
    Floats position_weight;
    PerRow positions;
};

struct Token {
    u32 index;
    u32 id;
    u32 place;
    bool is_known;
    bool has_place;

    LF_DEVICE Token(const Params& p, u32 index) : index(index) {
        const u64 given = p.ids.integer(index, 0),
                  position = p.positions.integer(index, index % p.sequence_len);
        id = given, place = position;
        is_known = given < p.vocabulary;
        has_place = is_known && position < p.places;
    }

    LF_DEVICE BlockPiece piece(const Params& p, u32 column) const {
        return p.storage.piece(p.weight.row(0, id), column / PIECE_WEIGHTS,
                               p.columns / PIECE_WEIGHTS);
    }
};

// Calls `work(token, run)` for this thread's runs of columns, of which a token has so many.
template <class Work>
LF_DEVICE void for_each_run(const Params& p, u32 per_token, Work work) {
    u64 run = u64(block_index()) * THREADS + thread_index();
    for (; run < u64(p.tokens) * per_token; run += u64(block_count()) * THREADS) {
        const u32 token = run >> 32 == 0 ? u32(run) / per_token : run / per_token;
        work(Token(p, token), u32(run - u64(token) * per_token));
    }
}

LF_DEVICE void baseline(const Params& p) {
    for_each_run(p, p.columns, [&](const Token& token, u32 column) {
        const f32 weight = !token.is_known ? 0
                           : p.storage.has_blocks()
                               ? token.piece(p, column).weight(column % PIECE_WEIGHTS)
                               : p.float_weight.row_of_matrix(token.id).load(column);
        const f32 added =
            token.has_place ? p.position_weight.row_of_matrix(token.place).load(column) : 0;
        p.y.row(token.index).store(column, mul_add(weight, p.scale, added));
    });
}

LF_DEVICE void write(const Params& p, const FloatRow& y, u32 column, f32 (&values)[GROUP],
                     const f32 (&added)[GROUP]) {
    LF_UNROLL
    for (u32 at = 0; at < GROUP; ++at) values[at] = mul_add(values[at], p.scale, added[at]);
    y.store_eight(column, values);
}

LF_DEVICE void vectors(const Params& p) {
    await_earlier_launches();
    for_each_run(p, p.columns / GROUP, [&](const Token& token, u32 group) {
        const u32 column = group * GROUP;
        const FloatRow of_id = p.float_weight.row_of_matrix(token.id),
                       of_place = p.position_weight.row_of_matrix(token.place);
        const Bytes16 place = token.has_place ? of_place.begin_eight(column) : Bytes16{};
        f32 values[GROUP] = {}, added[GROUP] = {};
        if (token.is_known && p.storage.has_blocks()) {
            const BlockPiece piece = token.piece(p, column);
            LF_UNROLL
            for (u32 at = 0; at < GROUP; ++at)
                values[at] = piece.weight(column % PIECE_WEIGHTS / GROUP * GROUP + at);
        } else if (token.is_known) {
            of_id.end_eight(column, of_id.begin_eight(column), values);
        }
        if (token.has_place) of_place.end_eight(column, place, added);
        write(p, p.y.row(token.index), column, values, added);
    });
}

// For a table of blocks. A thread decodes a piece once, for all its groups.
LF_DEVICE void pieces(const Params& p) {
    await_earlier_launches();
    for_each_run(p, p.columns / PIECE_WEIGHTS, [&](const Token& token, u32 number) {
        const u32 first = number * PIECE_WEIGHTS;
        const BlockPiece piece = token.is_known ? token.piece(p, first) : BlockPiece{};
        const FloatRow of_place = p.position_weight.row_of_matrix(token.place),
                       y = p.y.row(token.index);
        LF_UNROLL
        for (u32 skipped = 0; skipped < PIECE_WEIGHTS; skipped += GROUP) {
            const u32 column = first + skipped;
            f32 values[GROUP], added[GROUP] = {};
            LF_UNROLL
            for (u32 at = 0; at < GROUP; ++at) values[at] = piece.weight(skipped + at);
            if (token.has_place) of_place.end_eight(column, of_place.begin_eight(column), added);
            write(p, y, column, values, added);
        }
    });
}

// For a table of floats. A thread has several groups of its token in flight, which share the trip
// for the id.
LF_DEVICE void floats(const Params& p) {
    const u32 groups = p.columns / GROUP, per_token = divide_up(groups, DEPTH);
    await_earlier_launches();
    for_each_run(p, per_token, [&](const Token& token, u32 first) {
        const FloatRow of_id = p.float_weight.row_of_matrix(token.id),
                       of_place = p.position_weight.row_of_matrix(token.place),
                       y = p.y.row(token.index);
        const auto for_each_group = [&](auto visit) {
            LF_UNROLL
            for (u32 at = 0; at < DEPTH; ++at) {
                if (const u32 group = first + at * per_token; group < groups)
                    visit(at, group * GROUP);
            }
        };
        Bytes16 weights[DEPTH] = {}, places[DEPTH] = {};
        for_each_group([&](u32 at, u32 column) {
            if (token.is_known) weights[at] = of_id.begin_eight(column);
            if (token.has_place) places[at] = of_place.begin_eight(column);
        });
        for_each_group([&](u32 at, u32 column) {
            f32 values[GROUP] = {}, added[GROUP] = {};
            if (token.is_known) of_id.end_eight(column, weights[at], values);
            if (token.has_place) of_place.end_eight(column, places[at], added);
            write(p, y, column, values, added);
        });
    });
}

// The same for rows of any width and alignment, with single elements for groups.
LF_DEVICE void elements(const Params& p) {
    const u32 per_token = divide_up(p.columns, DEPTH * GROUP);
    await_earlier_launches();
    for_each_run(p, per_token, [&](const Token& token, u32 first) {
        const auto for_each_element = [&](auto visit) {
            LF_UNROLL
            for (u32 at = 0; at < DEPTH * GROUP; ++at) {
                if (const u32 column = first + at * per_token; column < p.columns)
                    visit(at, column);
            }
        };
        f32 values[DEPTH * GROUP] = {};
        const auto add = [&](const FloatRow& row, f32 factor) {
            with_float_type(row.type, [&](auto type) {
                using T = decltype(type);
                T loaded[DEPTH * GROUP] = {};
                for_each_element(
                    [&](u32 at, u32 column) { loaded[at] = row.elements<T>()[column]; });
                LF_UNROLL
                for (u32 at = 0; at < DEPTH * GROUP; ++at)
                    values[at] = mul_add(to_f32(loaded[at]), factor, values[at]);
            });
        };
        if (token.has_place) add(p.position_weight.row_of_matrix(token.place), 1);
        if (token.is_known) add(p.float_weight.row_of_matrix(token.id), p.scale);
        const FloatRow y = p.y.row(token.index);
        with_float_type(y.type, [&](auto type) {
            using T = decltype(type);
            for_each_element(
                [&](u32 at, u32 column) { y.elements<T>()[column] = from_f32<T>(values[at]); });
        });
    });
}

}  // namespace lf::embedding
