// MinGRU and its gradient. A block walks its columns through time a tile at a time, and loads all
// of a tile before it computes. The recurrence is linear, so the tile's segments work side by side:
// each finds its own effect on h, learns from the others what enters it, and then takes its steps.
// Backward does that in both directions at once, for h from a checkpoint and for its gradient, and
// so reads everything once. Memory bandwidth bounds both, once there are columns enough.
//
// With too few columns to fill the GPU, time is also cut into chunks, whose effects a first launch
// finds.
#pragma once

#include "relay.cuh"

namespace lf::mingru {

// The parts of `combined`.
constexpr u32 A = 0, B = 1, P = 2;

// A sigmoid and its complement, each precise however small it is.
struct Gate {
    f32 open;
    f32 shut;

    LF_DEVICE static Gate of(f32 logit) {
        const f32 odds = fast_exp2(logit * -LOG2_E), open = fast_reciprocal(1 + odds);
        return {open, logit > 0 ? odds * open : 1 - open};
    }

    LF_DEVICE f32 mix(f32 behind, f32 ahead) const { return mul_add(shut, behind, open * ahead); }
    LF_DEVICE f32 slope() const { return open * shut; }
};

// g. It is never negative, which leaves its sign to tell which branch it came from.
struct Candidate {
    f32 signed_value;

    LF_DEVICE static Candidate of(f32 a) {
        const f32 below = -sigmoid(a);
        return {a >= 0 ? a + 0.5f : below};
    }

    LF_DEVICE f32 value() const { return magnitude(signed_value); }
    LF_DEVICE f32 slope() const {
        return signed_value > 0 ? 1 : mul_add(signed_value, value(), value());
    }
};

// The recurrence on a thread's segment. Steps beyond the end have a shut gate, and change nothing.
template <class Tile>
struct Segment {
    static constexpr u32 STEPS = Tile::STEPS, WIDTH = Tile::WIDTH;
    using Packs = typename Tile::Packs;

    Gate z[STEPS][WIDTH];
    Candidate g[STEPS][WIDTH];
    u32 resets;

    LF_DEVICE Segment(const Packs& a, const Packs& b, u32 resets) : resets(resets) {
        each([&](u32 step, u32 i) {
            g[step][i] = Candidate::of(a[step][i]);
            z[step][i] = Gate::of(b[step][i]);
        });
    }

    // Unrolled by the template: as a loop, it leaves an array in AMD's scratch memory.
    template <u32 AT = 0, class Visit>
    LF_DEVICE static void each(Visit visit) {
        visit(AT / WIDTH, AT % WIDTH);
        if constexpr (AT + 1 < STEPS * WIDTH) each<AT + 1>(visit);
    }

    LF_DEVICE f32 after_reset(u32 step, f32 value) const { return resets >> step & 1 ? 0 : value; }

    LF_DEVICE f32 next_state(u32 step, u32 i, f32 h) const {
        return z[step][i].mix(after_reset(step, h), g[step][i].value());
    }

    // From the gradient of the state after a step to that of the state before it.
    LF_DEVICE f32 previous_gradient(u32 step, u32 i, f32 gradient) const {
        return after_reset(step, gradient * z[step][i].shut);
    }

    LF_DEVICE f32 keep(u32 i) const {
        f32 product = z[0][i].shut;
        LF_UNROLL
        for (u32 step = 1; step < STEPS; ++step) product *= z[step][i].shut;
        return resets != 0 ? Effect::CUT : product;
    }

    LF_DEVICE void effect_on_state(Effect (&effects)[WIDTH]) const {
        each([&](u32 step, u32 i) {
            effects[i] = {keep(i), step == 0 ? z[0][i].open * g[0][i].value()
                                             : next_state(step, i, effects[i].gain)};
        });
    }

    LF_DEVICE void effect_on_gradient(const f32 (&grad_h)[STEPS][WIDTH],
                                      Effect (&effects)[WIDTH]) const {
        each([&](u32 back, u32 i) {
            const u32 step = STEPS - 1 - back;
            const f32 whole = back == 0 ? grad_h[step][i] : grad_h[step][i] + effects[i].gain;
            effects[i] = {keep(i), previous_gradient(step, i, whole)};
        });
    }
};

// Packs a segment's results, which `result(step, i)` gives in order.
template <class Tile, class Result>
LF_DEVICE void pack(typename Tile::Packs& packs, Result result) {
    LF_UNROLL
    for (u32 step = 0; step < Tile::STEPS; ++step) {
        typename Tile::Values values;
        LF_UNROLL
        for (u32 i = 0; i < Tile::WIDTH; ++i) values[i] = result(step, i);
        packs[step] = Pack<typename Tile::Element, Tile::WIDTH>::of(values);
    }
}

template <bool HAS_X, class Tile>
LF_DEVICE void ask_for_inputs(const Tile& tile, u32 first) {
    tile.ask_for(tile.p.combined, A, first);
    tile.ask_for(tile.p.combined, B, first);
    if constexpr (HAS_X) {
        tile.ask_for(tile.p.combined, P, first);
        tile.ask_for(tile.p.x, 0, first);
    }
}

template <class T, bool HAS_X, u32... SHAPE>
LF_DEVICE void forward(const Params& p) {
    using Tile = mingru::Tile<T, SHAPE...>;
    constexpr u32 STEPS = Tile::STEPS, WIDTH = Tile::WIDTH;
    LF_SHARED Relay<Tile> relay;
    const Tile tile{p};

    // Between tiles, only the last segment's counts.
    f32 h[WIDTH] = {};
    if (Tile::SEGMENTS > 1 && p.chunks > 1) {
        Summaries<Tile>{tile}.fold(relay, tile.segment, tile.chunk, h);
    } else if (tile.segment == relay.LAST) {
        tile.load_state(p.state, 0, h);
    }

    const u32 begin = tile.chunk * p.chunk_len, end = smaller(begin + p.chunk_len, p.steps);
    LF_NO_UNROLL
    for (u32 start = begin; start < end; start += Tile::LEN) {
        const u32 first = start + tile.segment * STEPS;
        const u32 resets = tile.load_resets(first);
        typename Tile::Packs a, b, skip, x, y;
        tile.load(p.combined, A, first, a);
        tile.load(p.combined, B, first, b, negative_infinity());
        if constexpr (HAS_X) {
            tile.load(p.combined, P, first, skip);
            tile.load(p.x, 0, first, x);
        }
        ask_for_inputs<HAS_X>(tile, first + Tile::LEN);
        const Segment<Tile> segment(a, b, resets);

        if constexpr (Tile::SEGMENTS > 1) {
            Effect own[WIDTH];
            segment.effect_on_state(own);
            block_sync();
            relay.post(tile, tile.segment, own, h);
            block_sync();
            relay.collect(tile, tile.segment, h);
        }

        f32 states[STEPS][WIDTH];
        pack<Tile>(y, [&](u32 step, u32 i) {
            states[step][i] = h[i];
            h[i] = segment.next_state(step, i, h[i]);
            return HAS_X ? Gate::of(skip[step][i]).mix(x[step][i], h[i]) : h[i];
        });
        tile.store(p.y, 0, first, y);

        u32 checkpoint = divide_up(first, p.interval);
        if (checkpoint * p.interval >= first + STEPS) continue;
        LF_UNROLL
        for (u32 step = 0; step < STEPS; ++step) {
            if (first + step == checkpoint * p.interval && first + step < end) {
                tile.store_state(p.checkpoints, checkpoint++, states[step]);
            }
        }
    }
    if (tile.segment == relay.LAST && end == p.steps) tile.store_state(p.final_state, 0, h);
}

// There is a checkpoint at the start of each tile: every `interval`-th of those in memory.
template <class T, bool HAS_X, u32... SHAPE>
LF_DEVICE void backward(const Params& p) {
    using Tile = mingru::Tile<T, SHAPE...>;
    constexpr u32 STEPS = Tile::STEPS, WIDTH = Tile::WIDTH;
    LF_SHARED Relay<Tile> states, gradients;
    const Tile tile{p};
    const u32 rank = gradients.LAST - tile.segment;

    // The gradient of h. Between tiles, only the first segment's counts.
    f32 carry[WIDTH] = {};
    if (Tile::SEGMENTS > 1 && p.chunks > 1) {
        Summaries<Tile>{tile}.fold(gradients, rank, p.chunks - 1 - tile.chunk, carry);
    } else if (rank == gradients.LAST) {
        tile.load_state(p.grad_final_state, 0, carry);
    }

    const u32 begin = tile.chunk * p.chunk_len, end = smaller(begin + p.chunk_len, p.steps);
    LF_NO_UNROLL
    for (u32 index = divide_up(end, Tile::LEN); index-- > begin / Tile::LEN;) {
        const u32 first = index * Tile::LEN + tile.segment * STEPS;
        f32 h[WIDTH];
        tile.load_state(p.checkpoints, index, h, tile.segment == states.LAST);
        const u32 resets = tile.load_resets(first);
        typename Tile::Packs a, b, skip, x, grad_y;
        tile.load(p.combined, A, first, a);
        tile.load(p.combined, B, first, b, negative_infinity());
        tile.load(p.grad_y, 0, first, grad_y);
        if constexpr (HAS_X) {
            tile.load(p.combined, P, first, skip);
            tile.load(p.x, 0, first, x);
        }
        ask_for_inputs<HAS_X>(tile, first - Tile::LEN);
        tile.ask_for(p.grad_y, 0, first - Tile::LEN);
        const Segment<Tile> segment(a, b, resets);

        // What y passes on to h, and to p for each unit by which h exceeds x.
        f32 grad_h[STEPS][WIDTH], grad_skip[STEPS][WIDTH];
        segment.each([&](u32 step, u32 i) { grad_h[step][i] = grad_y[step][i]; });
        if constexpr (HAS_X) {
            typename Tile::Packs grad_x;
            pack<Tile>(grad_x, [&](u32 step, u32 i) {
                const Gate s = Gate::of(skip[step][i]);
                const f32 grad_x = grad_h[step][i] * s.shut;
                grad_skip[step][i] = grad_x * s.open;
                grad_h[step][i] *= s.open;
                return grad_x;
            });
            tile.store(p.grad_x, 0, first, grad_x);
        }

        if constexpr (Tile::SEGMENTS > 1) {
            Effect on_state[WIDTH], on_gradient[WIDTH];
            block_sync();
            segment.effect_on_state(on_state);
            states.post(tile, tile.segment, on_state, h);
            segment.effect_on_gradient(grad_h, on_gradient);
            gradients.post(tile, rank, on_gradient, carry);
            block_sync();
            states.collect(tile, tile.segment, h);
            gradients.collect(tile, rank, carry);
        }

        segment.each([&](u32 back, u32 i) {
            const u32 step = STEPS - 1 - back;
            carry[i] = segment.previous_gradient(step, i, grad_h[step][i] += carry[i]);
        });
        typename Tile::Packs out;
        pack<Tile>(out, [&](u32 step, u32 i) {
            return grad_h[step][i] * segment.z[step][i].open * segment.g[step][i].slope();
        });
        tile.store(p.grad_combined, A, first, out);

        f32 after[STEPS][WIDTH];
        pack<Tile>(out, [&](u32 step, u32 i) {
            const f32 rise = segment.g[step][i].value() - segment.after_reset(step, h[i]);
            after[step][i] = h[i] = segment.next_state(step, i, h[i]);
            return grad_h[step][i] * segment.z[step][i].slope() * rise;
        });
        tile.store(p.grad_combined, B, first, out);
        if constexpr (HAS_X) {
            pack<Tile>(out, [&](u32 step, u32 i) {
                return grad_skip[step][i] * (after[step][i] - x[step][i]);
            });
            tile.store(p.grad_combined, P, first, out);
        }
    }
    if (rank == gradients.LAST && begin == 0) tile.store_state(p.grad_state, 0, carry);
}

// Fills one slot of the summaries. Each segment takes an unbroken share of the chunk here, so the
// block meets only once.
template <class Tile, bool HAS_X, bool IS_BACKWARD>
LF_DEVICE void summarize(const Params& p) {
    constexpr u32 STEPS = Tile::STEPS, WIDTH = Tile::WIDTH;
    LF_SHARED Relay<Tile> relay;
    const Tile tile{p};
    const u32 slot = tile.chunk, share = p.chunk_len / Tile::SEGMENTS;

    Effect total[WIDTH];
    clear(total);
    if (slot == 0) {
        f32 entering[WIDTH];
        tile.load_state(IS_BACKWARD ? p.grad_final_state : p.state, 0, entering);
        LF_UNROLL
        for (u32 i = 0; i < WIDTH; ++i) total[i] = Effect::constant(entering[i]);
    } else {
        LF_NO_UNROLL
        for (u32 done = 0; done < share; done += STEPS) {
            const u32 passed = (slot - 1) * p.chunk_len + tile.segment * share + done;
            const u32 first = IS_BACKWARD ? p.chunks * p.chunk_len - STEPS - passed : passed;
            const u32 resets = tile.load_resets(first);
            typename Tile::Packs a = {}, b, skip, grad_y;
            tile.load(p.combined, B, first, b, negative_infinity());
            if constexpr (IS_BACKWARD) {
                tile.load(p.grad_y, 0, first, grad_y);
                if constexpr (HAS_X) tile.load(p.combined, P, first, skip);
            } else {
                tile.load(p.combined, A, first, a);
            }
            const Segment<Tile> segment(a, b, resets);

            Effect own[WIDTH];
            if constexpr (IS_BACKWARD) {
                f32 grad_h[STEPS][WIDTH];
                segment.each([&](u32 step, u32 i) {
                    grad_h[step][i] = grad_y[step][i] * (HAS_X ? sigmoid(skip[step][i]) : 1);
                });
                segment.effect_on_gradient(grad_h, own);
            } else {
                segment.effect_on_state(own);
            }
            LF_UNROLL
            for (u32 i = 0; i < WIDTH; ++i) total[i] = total[i].then(own[i]);
        }
        relay.join(tile, tile.segment, total);
    }
    if (tile.segment == relay.LAST && tile.is_real) {
        LF_UNROLL
        for (u32 i = 0; i < WIDTH; ++i) Summaries<Tile>{tile}.at(slot)[i] = total[i];
    }
}

template <class T, bool HAS_X, u32... SHAPE>
LF_DEVICE void summarize_forward(const Params& p) {
    summarize<Tile<T, SHAPE...>, HAS_X, false>(p);
}

template <class T, bool HAS_X, u32... SHAPE>
LF_DEVICE void summarize_backward(const Params& p) {
    summarize<Tile<T, SHAPE...>, HAS_X, true>(p);
}

}  // namespace lf::mingru
