// cross_entropy. Unless rows are short, a block takes one, and holds as much of it as it can in
// registers from the sum to the gradient. The rest it reads again, from the cache. Memory bandwidth
// bounds it, with each element's two exponentials close behind. The gradient may replace the
// logits.
#pragma once

#include "mass.cuh"
#include "per_row.cuh"
#include "runs.cuh"
#include "span.cuh"

namespace lf::cross_entropy {

// The host's structs document the fields.
struct Params {
    Rows logits;
    Rows grad_logits;
    Rows loss;
    PerRow targets;
    PerRow grad_scales;
    i64 ignore_index;
    u32 first_row;
    u32 rows;
    u32 columns;
    u32 classes;
    f32 grad_scale;
    u32 rows_ahead;
    u32 lanes_log2;
};

// What is looked up for a row. A block's first thread does that, into shared memory.
struct Target {
    u32 column;
    bool is_ignored;
    bool is_class;
    f32 logit;
    f32 scale;

    template <class T>
    LF_DEVICE void look_up(const Params& p, u32 row, const T* logits) {
        const i64 given = p.targets.integer(row, 0);
        scale = p.grad_scale * p.grad_scales.number(row, 1);
        column = given;
        is_ignored = given == p.ignore_index;
        is_class = u64(given) < p.classes;
        logit = u64(given) < p.classes ? to_f32(logits[given]) : 0;
    }

    // A sum of NaN spoils all of a row's results.
    LF_DEVICE void check(Mass& mass) const {
        if (!is_class || !mass.is_distribution()) mass.sum = not_a_number();
    }

    LF_DEVICE f32 loss(const Mass& mass) const {
        return is_ignored ? 0 : mul_add(fast_log2(mass.sum), LN_2, mass.peak - logit);
    }

    LF_DEVICE f32 own_gradient(const Mass& mass, f32 inverse_sum) const {
        return mul_add(mass.weight(logit, LOG2_E), inverse_sum, -1) * scale;
    }
};

// Writes all of a row's results once its mass is known. `write_weights(weigh)` must write
// `weigh(logit)` for this thread's share of the classes.
template <class T, u32 THREADS, class WriteWeights>
LF_DEVICE void finish(const Params& p, u32 row, const Target& target, Mass mass,
                      WriteWeights write_weights) {
    target.check(mass);
    if (thread_index() == 0) *p.loss.start<f32>(row) = target.loss(mass);
    if (!p.grad_logits.is_present()) return;

    T* gradient = p.grad_logits.start<T>(row);
    const u32 first_zero = target.is_ignored ? 0 : p.classes;
    const f32 inverse = fast_reciprocal(mass.sum), factor = inverse * target.scale;
    if (!target.is_ignored)
        write_weights(gradient, [&](f32 logit) { return mass.weight(logit, LOG2_E) * factor; });
    for (u32 column = first_zero + thread_index(); column < p.columns; column += THREADS)
        gradient[column] = T{};
    // Mending the target's element afterwards spares every other one a comparison.
    block_sync();
    if (thread_index() == 0 && target.is_class && !target.is_ignored)
        gradient[target.column] = from_f32<T>(target.own_gradient(mass, inverse));
}

// COUNT vectors of each thread, which lie THREADS apart.
template <class T, u32 THREADS, u32 COUNT>
struct Batch {
    static constexpr u32 LEN = THREADS * COUNT;
    Bytes16 vectors[COUNT];
    u32 first;
    u32 end;

    template <class Visit>
    LF_DEVICE void for_each(Visit visit) {
        LF_UNROLL
        for (u32 at = 0; at < COUNT; ++at) {
            if (first + at * THREADS < end) visit(vectors[at], at * THREADS);
        }
    }

    LF_DEVICE Batch(const Span<T>& span, u32 start)
        : first(start + thread_index()), end(span.vector_count) {
        const Bytes16* own = span.vectors + first;
        for_each([&](Bytes16& vector, u32 offset) { vector = load_once_awaited(own + offset); });
    }

    LF_DEVICE void add_to(RunningMass& running) {
        f32 largest = negative_infinity();
        for_each(
            [&](Bytes16& vector, u32) { largest = max_number(largest, vector_max<T>(vector)); });
        running.expect(largest);
        for_each([&](Bytes16& vector, u32) { running.see<T>(vector); });
    }

    template <class Weigh>
    LF_DEVICE void write(Bytes16* to, Weigh weigh) {
        Bytes16* own = to + first;
        for_each([&](Bytes16& vector, u32 offset) {
            f32 weights[PER_VECTOR<T>];
            LF_UNROLL
            for (u32 at = 0; at < PER_VECTOR<T>; ++at) weights[at] = weigh(element<T>(vector, at));
            own[offset] = vector_from<T>(weights);
        });
    }
};

// A block asks for no memory while it computes. So it has a later block's row fetched meanwhile.
template <class T, u32 THREADS>
LF_DEVICE void prefetch_row(const Params& p, u32 row) {
    constexpr u32 LINE = 128;
    if (lane_index() != 0 || p.rows_ahead == 0 || row >= p.rows) return;
    const u32 bytes = p.classes * sizeof(T),
              share = round_up(divide_up(bytes, THREADS / WAVE), LINE);
    const u32 first = smaller(wave_index() * share, bytes);
    prefetch_span(p.logits.start<const u8>(row) + first, smaller(share, bytes - first));
}

// The gradient's rows must have their aligned vectors at the same columns as the logits'.
template <class T, u32 THREADS, u32 HELD>
LF_DEVICE void in_registers(const Params& p) {
    using Held = Batch<T, THREADS, HELD>;
    using Streamed = Batch<T, THREADS, 4>;
    LF_SHARED BlockMass<THREADS> masses;
    LF_SHARED Target target;
    const u32 row = p.first_row + block_index();
    const T* logits = p.logits.start<const T>(row);
    const Span<T> span(logits, 0, p.classes);
    await_earlier_launches();

    RunningMass running = {{}, LOG2_E};
    LF_NO_UNROLL
    for (u32 start = Held::LEN; start < span.vector_count; start += Streamed::LEN)
        Streamed(span, start).add_to(running);
    Held held(span, 0);
    const bool has_loose = thread_index() < span.loose_count;
    const f32 loose = has_loose ? to_f32(span.load_loose(thread_index())) : negative_infinity();
    if (thread_index() == 0) target.look_up(p, row, logits);
    prefetch_row<T, THREADS>(p, row + p.rows_ahead);
    held.add_to(running);
    running.expect(loose);
    running.see(loose);
    masses.offer(running.mass, LOG2_E);
    block_sync();

    finish<T, THREADS>(p, row, target, masses.total(LOG2_E), [&](T* gradient, auto weigh) {
        Bytes16* vectors = reinterpret_cast<Bytes16*>(gradient + span.first_column);
        held.write(vectors, weigh);
        if (has_loose) gradient[span.loose_column(thread_index())] = from_f32<T>(weigh(loose));
        LF_NO_UNROLL
        for (u32 start = Held::LEN; start < span.vector_count; start += Streamed::LEN)
            Streamed(span, start).write(vectors, weigh);
    });
}

// For few classes: a run of lanes holds a row, and there is no barrier.
template <class T>
LF_DEVICE void in_lanes(const Params& p) {
    constexpr u32 THREADS = 128, MAX_RUN = 32, HELD = 16;
    const u32 lanes = 1 << p.lanes_log2, lane = thread_index() & (lanes - 1);
    const u32 wanted = p.first_row + ((block_index() * THREADS + thread_index()) >> p.lanes_log2);
    // A run with no row has no classes, but still takes part in its wave's sums.
    const bool has_row = wanted < p.rows;
    const u32 row = has_row ? wanted : 0, classes = has_row ? p.classes : 0;
    const T* logits = p.logits.start<const T>(row);
    await_earlier_launches();

    T held[HELD] = {};
    LF_UNROLL
    for (u32 at = 0; at < HELD; ++at) {
        if (at * lanes + lane < classes) held[at] = logits[at * lanes + lane];
    }
    Target target = {};
    if (has_row) target.look_up(p, row, logits);
    Mass mass;
    f32 weights[HELD];
    LF_UNROLL
    for (u32 at = 0; at < HELD; ++at) {
        weights[at] = at * lanes + lane < classes ? to_f32(held[at]) : negative_infinity();
        mass.peak = max_number(mass.peak, weights[at]);
    }
    mass.peak = reduce_run<MAX_RUN>(
        mass.peak, p.lanes_log2, [](f32 own, auto other) { return max_number(own, other(own)); });
    LF_UNROLL
    for (f32& weight : weights) mass.sum += weight = mass.weight(weight, LOG2_E);
    mass.sum = reduce_run<MAX_RUN>(mass.sum, p.lanes_log2,
                                   [](f32 own, auto other) { return own + other(own); });
    target.check(mass);
    // The target's logit may be another lane's to overwrite.
    wave_sync();
    if (has_row && lane == 0) *p.loss.start<f32>(row) = target.loss(mass);
    if (!has_row || !p.grad_logits.is_present()) return;

    T* gradient = p.grad_logits.start<T>(row);
    const u32 first_zero = target.is_ignored ? 0 : classes;
    const f32 inverse = fast_reciprocal(mass.sum), factor = inverse * target.scale;
    const f32 of_target = target.own_gradient(mass, inverse);
    LF_UNROLL
    for (u32 at = 0; at < HELD; ++at) {
        const u32 column = at * lanes + lane;
        const f32 value = column == target.column ? of_target : weights[at] * factor;
        if (column < p.columns) gradient[column] = from_f32<T>(column < first_zero ? value : 0);
    }
}

template <class T>
LF_DEVICE void baseline(const Params& p) {
    constexpr u32 THREADS = 256;
    LF_SHARED BlockMass<THREADS> masses;
    LF_SHARED Target target;
    const u32 row = p.first_row + block_index();
    const T* logits = p.logits.start<const T>(row);
    if (thread_index() == 0) target.look_up(p, row, logits);
    const Mass mass = masses.of(p.classes, [&](u32 at) { return to_f32(logits[at]); }, LOG2_E);
    finish<T, THREADS>(p, row, target, mass, [&](T* gradient, auto weigh) {
        for (u32 at = thread_index(); at < p.classes; at += THREADS)
            gradient[at] = from_f32<T>(weigh(to_f32(logits[at])));
    });
}

}  // namespace lf::cross_entropy
