// adamw. One thread advances the step and works out what all elements share. Then each thread takes
// a few consecutive elements through the update, which memory bandwidth bounds. Each operation is
// rounded alone and in the order of cpu.rs, so that all backends agree to the bit.
#pragma once

#include "rounding.cuh"
#include "scalar.cuh"

namespace lf::adamw {

constexpr u32 THREADS = 256;

// Update, Segments and Call are the twins of the host's, which document the fields.
struct Update {
    const void* old;
    void* updated;
};

struct Segment {
    i64 end;
    f32 decay;
};

struct Segments {
    Integer ends;
    const f32* decays;
    u32 count;
    f32 other_decay;

    LF_DEVICE Segment find(i64 index) const {
        u32 first = 0, last = count;
        i64 end = ~u64{0} >> 1;
        while (first < last) {
            const u32 middle = (first + last) / 2;
            const i64 its_end = ends.get(middle);
            if (its_end > index) {
                last = middle;
                end = its_end;
            } else {
                first = middle + 1;
            }
        }
        return {end, last < count ? decays[last] : other_decay};
    }
};

struct Call {
    const void* grads;
    Update params;
    Update m;
    Update v;
    Update working;
    Segments segments;
    Integer step;
    Integer new_step;
    i64 last_step;
    Number lr;
    Number grad_scale;
    Number grad_norm;
    u64 len;
    u64 seed;
    u64 offset;
    f32 betas[2];
    f32 eps;
    u32 is_stochastic;
};

struct alignas(16) Factors {
    f32 lr;
    f32 grad_scale;
    f32 rate;        // The learning rate over the first bias correction.
    f32 root_scale;  // One over the root of the second.
    u64 step;        // Counted from 1, and 0 if it is skipped.
};
static_assert(sizeof(Factors) == 32, "the host reserves this much");

struct Params {
    Call call;
    Factors* factors;
    u32 first_block;
    u32 lead;
    u32 is_working_f16;
};

// 1 - beta^step, by squaring. It keeps only such differences, so nothing cancels.
LF_DEVICE f32 bias_correction(f32 beta, u64 step) {
    const auto of_sum = [](f32 a, f32 b) { return a + rounded_product(b, 1 - a); };
    f32 so_far = 0;
    for (u32 bit = step >> 32 ? 64 : bit_length(step); bit-- > 0;) {
        so_far = of_sum(so_far, so_far);
        if (step >> bit & 1) so_far = of_sum(so_far, 1 - beta);
    }
    return so_far;
}

LF_DEVICE void begin(const Params& p) {
    await_earlier_launches();
    if (thread_index() != 0) return;
    const Call& call = p.call;
    const i64 taken = call.step.get(), step = clamp<i64>(taken, 0, call.last_step - 1) + 1;
    const f32 lr = call.lr.get(), grad_scale = call.grad_scale.get();
    const bool is_taken = max_magnitude(grad_scale, call.grad_norm.get()) <= LARGEST_FINITE;
    call.new_step.set(is_taken ? step : taken);
    *p.factors = {lr, grad_scale, lr / bias_correction(call.betas[0], step),
                  1 / square_root(bias_correction(call.betas[1], step)), is_taken ? u64(step) : 0};
}

template <u32 N>
LF_DEVICE void find_decays(const Segments& segments, i64 index, const Extent& extent,
                           f32 (&decays)[N]) {
    u32 at = extent.begin;
    LF_NO_UNROLL
    do {
        const Segment segment = segments.find(index + at);
        LF_UNROLL
        for (u32 later = 0; later < N; ++later) {
            if (later >= at) decays[later] = segment.decay;
        }
        at = smaller<u64>(u64(segment.end) - index, N);
    } while (at < extent.end);
}

template <class W, u32 N>
LF_DEVICE void write_working(const Call& call, const Draws& draws, const Extent& extent,
                             const f32 (&params)[N]) {
    const auto rounded = call.is_stochastic ? draws.round<W>(params) : Pack<W, N>::of(params);
    rounded.store(call.working.updated, extent);
}

template <class T, u32 N>
LF_DEVICE void update(const Params& p) {
    using Master = Pack<f32, N>;
    const Call& call = p.call;
    const u64 pack = u64(p.first_block + block_index()) * THREADS + thread_index();
    const Extent extent = extent_of(pack, N, p.lead, call.len);
    await_earlier_launches();
    if (extent.begin >= extent.end) return;
    const auto grads = Pack<T, N>::load(call.grads, extent);
    Master params = Master::load(call.params.old, extent);
    Master m = Master::load(call.m.old, extent), v = Master::load(call.v.old, extent);
    const Factors factors = *p.factors;
    const u64 index = call.offset + extent.start;
    f32 decays[N] = {};
    find_decays(call.segments, index, extent, decays);
    const Draws draws =
        call.is_stochastic ? Noise{call.seed, factors.step}.draw<N>(index) : Draws{};

    if (factors.step != 0) {
        const auto times = [](f32 a, f32 b) { return rounded_product(a, b); };
        const f32 beta1 = call.betas[0], beta2 = call.betas[1];
        f32 new_params[N], new_m[N], new_v[N];
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) {
            const f32 grad = times(grads[at], factors.grad_scale);
            new_m[at] = times(beta1, m[at]) + times(1 - beta1, grad);
            new_v[at] = times(beta2, v[at]) + times(times(1 - beta2, grad), grad);
            const f32 root = times(square_root(new_v[at]), factors.root_scale);
            const f32 change = times(factors.rate, new_m[at] / (root + call.eps));
            new_params[at] = times(params[at], 1 - times(factors.lr, decays[at])) - change;
        }
        params = Master::of(new_params), m = Master::of(new_m), v = Master::of(new_v);
        if (call.working.updated != nullptr && p.is_working_f16) {
            write_working<f16>(call, draws, extent, new_params);
        } else if (call.working.updated != nullptr) {
            write_working<bf16>(call, draws, extent, new_params);
        }
    } else if (call.working.updated != nullptr) {
        Pack<bf16, N>::load(call.working.old, extent).store(call.working.updated, extent);
    }
    params.store(call.params.updated, extent);
    m.store(call.m.updated, extent);
    v.store(call.v.updated, extent);
}

}  // namespace lf::adamw
