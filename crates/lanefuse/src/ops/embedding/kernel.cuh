// embedding. Threads take consecutive columns of consecutive tokens. Writing y bounds it, or for
// one token the two trips to memory.
#pragma once

#include "per_row.cuh"
#include "weights.cuh"

namespace lf::embedding {

constexpr u32 THREADS = 128, GROUP = 8;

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

// Calls `work(token, column)` for this thread's runs of WIDTH columns.
template <u32 WIDTH, class Work>
LF_DEVICE void for_each_run(const Params& p, Work work) {
    const u32 per_token = p.columns / WIDTH;
    u64 run = u64(block_index()) * THREADS + thread_index();
    for (; run < u64(p.tokens) * per_token; run += u64(block_count()) * THREADS) {
        const u32 token = run >> 32 == 0 ? u32(run) / per_token : run / per_token;
        work(Token(p, token), u32(run - u64(token) * per_token) * WIDTH);
    }
}

LF_DEVICE void baseline(const Params& p) {
    for_each_run<1>(p, [&](const Token& token, u32 column) {
        const f32 weight = !token.is_known ? 0
                           : p.storage.has_blocks()
                               ? token.piece(p, column).weight(column % PIECE_WEIGHTS)
                               : p.float_weight.row_of_matrix(token.id).load(column);
        const f32 added =
            token.has_place ? p.position_weight.row_of_matrix(token.place).load(column) : 0;
        p.y.row(token.index).store(column, mul_add(weight, p.scale, added));
    });
}

LF_DEVICE void vectors(const Params& p) {
    await_earlier_launches();
    for_each_run<GROUP>(p, [&](const Token& token, u32 column) {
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
        LF_UNROLL
        for (u32 at = 0; at < GROUP; ++at) values[at] = mul_add(values[at], p.scale, added[at]);
        p.y.row(token.index).store_eight(column, values);
    });
}

}  // namespace lf::embedding
