// What the product kernels share, and their baseline.
#pragma once

#include "floats.cuh"

namespace lf::matmul {

constexpr u32 THREADS = 256;

// The host's Product documents the fields.
struct Params {
    struct Factor {
        Rows rows;
        u64 is_transposed;
    };

    Factor a;
    Factor b;
    Floats bias;
    Floats prior;
    Floats out;
    u32 rows;
    u32 columns;
    u32 depth;
};

namespace plain {

// A block's rows and columns of the output, a thread's, and the depth of a slab.
constexpr u32 SIDE = 64;
constexpr u32 OWN = 4;
constexpr u32 DEPTH = 16;

// A step of the sum in each row. The padding spreads a column over the banks.
struct alignas(16) Slab {
    f32 at[DEPTH][SIDE + OWN];

    // `is_deep` says that the tensor's rows run along the sum. What lies outside it is zero.
    template <class T>
    LF_DEVICE void load(const Rows& tensor, bool is_deep, u32 first, u32 end, u32 start,
                        u32 depth) {
        LF_UNROLL
        for (u32 turn = 0; turn < SIDE * DEPTH / THREADS; ++turn) {
            const u32 index = turn * THREADS + thread_index();
            const u32 step = is_deep ? index % DEPTH : index / SIDE;
            const u32 place = is_deep ? index / DEPTH : index % SIDE;
            const u32 k = start + step, line = first + place;
            f32 value = 0;
            if (k < depth && line < end)
                value = to_f32(tensor.start<const T>(is_deep ? line : k)[is_deep ? k : line]);
            at[step][place] = value;
        }
    }
};

}  // namespace plain

// A block takes 64 x 64 outputs through slabs in shared memory, in f32 multiply-adds.
template <class T>
LF_DEVICE void baseline(const Params& p) {
    using namespace plain;
    LF_SHARED Slab left, right;
    const u32 across = divide_up(p.columns, SIDE);
    const u32 own_row = thread_index() / (SIDE / OWN) * OWN;
    const u32 own_column = thread_index() % (SIDE / OWN) * OWN;
    const u64 patches = u64(divide_up(p.rows, SIDE)) * across;
    for (u64 patch = block_index(); patch < patches; patch += block_count()) {
        const u32 top = patch / across * SIDE, first = patch % across * SIDE;
        f32 sums[OWN][OWN] = {};
        for (u32 start = 0; start < p.depth; start += DEPTH) {
            block_sync();
            left.load<T>(p.a.rows, !p.a.is_transposed, top, p.rows, start, p.depth);
            right.load<T>(p.b.rows, p.b.is_transposed, first, p.columns, start, p.depth);
            block_sync();
            LF_UNROLL
            for (u32 k = 0; k < DEPTH; ++k) {
                LF_UNROLL
                for (u32 at = 0; at < OWN * OWN; ++at) {
                    const u32 i = at / OWN, j = at % OWN;
                    sums[i][j] =
                        mul_add(left.at[k][own_row + i], right.at[k][own_column + j], sums[i][j]);
                }
            }
        }
        LF_UNROLL
        for (u32 i = 0; i < OWN; ++i) {
            const u32 row = top + own_row + i;
            if (row >= p.rows) break;
            const FloatRow bias = p.bias.row(0), prior = p.prior.row(row), out = p.out.row(row);
            LF_UNROLL
            for (u32 j = 0; j < OWN; ++j) {
                const u32 column = first + own_column + j;
                if (column < p.columns)
                    out.store(column, sums[i][j] + bias.load(column) + prior.load(column));
            }
        }
    }
}

}  // namespace lf::matmul
