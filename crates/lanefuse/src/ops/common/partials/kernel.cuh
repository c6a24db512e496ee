// Adds up the partial sums of columns. They are in the cache, so its latency bounds this: a block
// takes a few columns, and shares their parts among many threads.
//
// So that no f32 sum grows long, the host cuts many rows into rounds. In each, an op's kernel sums
// the rows from first_row to end_row, and this one carries the totals on in f64.
#pragma once

#include "gradient.cuh"

namespace lf {

// The twin of the host's Partials.
struct Partials {
    static constexpr u32 MAX_SUMS = 3;
    f32* sums;
    u64 columns;
    u64 parts;
    double* carried;
    u64 rows;
    u64 first_row;
    u64 end_row;
    Gradient gradients[MAX_SUMS];

    LF_DEVICE bool is_wanted(u32 sum) const { return gradients[sum].is_wanted(); }
    LF_DEVICE f32* row(u32 sum, u32 part) const { return sums + (sum * parts + part) * columns; }
};

namespace partials {

constexpr u32 THREADS = 512, COLUMNS = 16, GROUPS = THREADS / COLUMNS, IN_FLIGHT = 8;

struct Params {
    Partials partials;
    u32 first_block;
};

LF_DEVICE void total(const Params& p) {
    LF_SHARED double of_group[GROUPS][COLUMNS];
    const u32 columns = p.partials.columns, parts = p.partials.parts;
    const u32 block = p.first_block + block_index(), strips = divide_up(columns, COLUMNS);
    const u32 sum = block / strips, group = thread_index() / COLUMNS;
    const u32 place = thread_index() % COLUMNS, column = block % strips * COLUMNS + place;
    const Gradient& gradient = p.partials.gradients[sum];
    await_earlier_launches();
    if (!gradient.is_wanted()) return;

    const bool is_writer = group == 0 && column < columns;
    const f32 prior = is_writer ? gradient.prior.row_of_matrix(0).load(column) : 0;
    const u64 carry = u64(sum) * columns + column;
    double own = is_writer && p.partials.first_row > 0 ? p.partials.carried[carry] : 0;
    for (u32 first = group; first < parts && column < columns; first += GROUPS * IN_FLIGHT) {
        f32 terms[IN_FLIGHT];
        LF_UNROLL
        for (u32 at = 0; at < IN_FLIGHT; ++at) {
            const u32 part = first + at * GROUPS;
            terms[at] = part < parts ? p.partials.row(sum, part)[column] : 0;
        }
        f32 batch = 0;
        LF_UNROLL
        for (const f32 term : terms) batch += term;
        own += batch;
    }
    of_group[group][place] = own;
    block_sync();
    if (!is_writer) return;
    LF_UNROLL
    for (u32 other = 1; other < GROUPS; ++other) own += of_group[other][place];
    if (p.partials.end_row < p.partials.rows) {
        p.partials.carried[carry] = own;
    } else {
        gradient.updated.row_of_matrix(0).store(column, prior + f32(own));
    }
}

}  // namespace partials

}  // namespace lf
