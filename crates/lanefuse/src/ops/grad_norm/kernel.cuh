// grad_norm. Blocks that fill the GPU once sum the squares of their parts, which memory bandwidth
// bounds. A second launch of one block adds the parts in a fixed order. Each square is summed at
// three scales, so that neither a second pass nor f64 is needed for the range.
#pragma once

#include "scalar.cuh"
#include "scan.cuh"
#include "terms.cuh"

namespace lf::grad_norm {

constexpr u32 THREADS = 256;

// These are explained on the host.
constexpr f32 NORM_GUARD = 1e-6f;
constexpr f32 LEAST_PLAIN_SUM = 0x1p-60f;
constexpr f32 DOWN = 0x1p-90f, UP = 0x1p90f;

struct Squares {
    f32 plain;
    f32 of_huge;
    f32 of_tiny;

    LF_DEVICE void add(f32 term) {
        plain = mul_add(term, term, plain);
        of_huge = mul_add(term * DOWN, term * DOWN, of_huge);
        of_tiny = mul_add(term * UP, term * UP, of_tiny);
    }

    LF_DEVICE void merge(const Squares& other) {
        plain += other.plain;
        of_huge += other.of_huge;
        of_tiny += other.of_tiny;
    }

    static LF_DEVICE Squares of(double sum) {
        return {f32(sum), f32(sum * DOWN * DOWN), f32(sum * UP * UP)};
    }

    LF_DEVICE double sum() const {
        if (plain > LARGEST_FINITE) return double(of_huge) * UP * UP;
        return plain < LEAST_PLAIN_SUM ? double(of_tiny) * DOWN * DOWN : plain;
    }

    LF_DEVICE f32 root() const {
        if (plain > LARGEST_FINITE) return square_root(of_huge) * UP;
        return plain < LEAST_PLAIN_SUM ? square_root(of_tiny) * DOWN : square_root(plain);
    }
};

// The twin of the host's Call.
struct Call {
    Terms grads;
    Number inv_scale;
    const Squares* prior;
    f32* norm;
    f32* factor;
    Squares* sum_squares;
    Squares* partials;
    u32 parts;
    f32 max_norm;
};

struct Params {
    Call call;
    Divisor row_lanes;
};

LF_DEVICE Squares block_total(const Squares& own) {
    LF_SHARED BlockSum<f32> sums[3];
    return {sums[0].total<THREADS>(own.plain), sums[1].total<THREADS>(own.of_huge),
            sums[2].total<THREADS>(own.of_tiny)};
}

template <bool IN_VECTORS>
LF_DEVICE void parts(const Params& p) {
    await_earlier_launches();
    const Readers team = {block_index() * THREADS + thread_index(), p.call.parts * THREADS,
                          p.row_lanes};
    const Squares total = block_total(share_of_terms<Squares, IN_VECTORS>(p.call.grads, 0, team));
    if (thread_index() == 0) p.call.partials[block_index()] = total;
}

LF_DEVICE void finish(const Params& p) {
    await_earlier_launches();
    const Call& call = p.call;
    const f32 inv_scale = call.inv_scale.get();
    const Squares prior = call.prior == nullptr ? Squares{} : *call.prior;
    Squares own = {};
    for (u32 part = thread_index(); part < call.parts; part += THREADS) {
        own.merge(call.partials[part]);
    }
    own = block_total(own);
    if (thread_index() != 0) return;

    const Squares total = Squares::of(prior.sum() + own.sum() * inv_scale * inv_scale);
    const f32 norm = total.root(), guarded = norm + NORM_GUARD;
    const f32 factor =
        guarded > call.max_norm ? f32(double(inv_scale) * call.max_norm / guarded) : inv_scale;
    *call.norm = norm;
    *call.factor = norm <= LARGEST_FINITE ? factor : not_a_number();
    if (call.sum_squares != nullptr) *call.sum_squares = total;
}

}  // namespace lf::grad_norm
