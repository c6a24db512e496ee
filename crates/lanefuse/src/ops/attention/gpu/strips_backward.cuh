// Attention's gradients on the matrix units. In the first launch a block takes 64 queries through
// tiles of keys, in three products. In the second it takes 64 keys through tiles of queries, in
// four. There the scores are transposed, so in both they go back to the units from registers.
#pragma once

#include "attention_backward.cuh"
#include "attention_strips.cuh"

namespace lf::attention::strips {

template <u32 PARTS, bool HAS_SUMMARIES = matrix::COPIES_IN_BACKGROUND>
struct QueryStage {
    Tokens<PARTS> q;
    Tokens<PARTS> grad_out;
    Summaries summaries;

    LF_DEVICE void start_summaries(const Summaries* from) {
        const u32 at = thread_index();
        if (at < sizeof(Summaries) / sizeof(Bytes16))
            start_copy(reinterpret_cast<Bytes16*>(&summaries) + at,
                       reinterpret_cast<const Bytes16*>(from) + at, true);
    }

    LF_DEVICE const Summaries& nearest(const Summaries*) const { return summaries; }
};

// Where the tiles take all the room, summaries are read from where they are.
template <u32 PARTS>
struct QueryStage<PARTS, false> {
    Tokens<PARTS> q;
    Tokens<PARTS> grad_out;

    LF_DEVICE void start_summaries(const Summaries*) {}
    LF_DEVICE const Summaries& nearest(const Summaries* far) const { return *far; }
};

// The summaries of a lane's queries, in two steps so that their loads run beside the first copies.
// They are also left for the second launch.
template <class T, u32 PARTS>
struct OwnSummaries {
    f32 lse_log2[Strip::ROWS];
    f32 mean[Strip::ROWS];
    Bytes16 out[Strip::ROWS][2 * PARTS];

    LF_DEVICE OwnSummaries(const BackwardParams& p, const Share& share) {
        const Window window = share.own(p, p.out);
        LF_UNROLL
        for (u32 own = 0; own < Strip::ROWS; ++own) {
            const u32 row = Strip::row(own);
            lse_log2[own] = window.has(row, 0)
                                ? *p.lse.at<f32>(share.sequence, share.first + row, share.head)
                                : 0;
            LF_UNROLL
            for (u32 at = 0; at < 2 * PARTS; ++at)
                out[own][at] = window.load_vector(row, 4 * at + Strip::quarter());
        }
    }

    LF_DEVICE void finish(const BackwardParams& p, const Share& share,
                          const Tokens<PARTS>& grad_out) {
        LF_UNROLL
        for (u32 own = 0; own < Strip::ROWS; ++own) {
            const u32 row = Strip::row(own);
            f32 part = 0;
            LF_UNROLL
            for (u32 at = 0; at < 2 * PARTS; ++at) {
                const Bytes16 grad = grad_out.parts[at / 2].at(row, at % 2 * 4 + Strip::quarter());
                LF_UNROLL
                for (u32 i = 0; i < 8; ++i)
                    part = mul_add(element<T>(out[own][at], i), element<T>(grad, i), part);
            }
            mean[own] = Strip::row_sum(part);
            lse_log2[own] = as_power_of_two(lse_log2[own]);
            if (Strip::quarter() == 0)
                p.summaries_of(share.sequence, share.head, share.first)
                    ->set(row, lse_log2[own], mean[own]);
        }
    }
};

// The queries that see a block's keys, in each head of its group.
struct Audience {
    const Share& share;
    // The first tile that has any, and the first query that sees them all.
    u32 begin;
    u32 unmasked;

    LF_DEVICE Audience(const BackwardParams& p, const Share& share)
        : share(share),
          begin(p.first_to_see(share.first) / SIDE * SIDE),
          unmasked(p.first_to_see(share.last())) {}

    template <u32 PARTS>
    LF_DEVICE auto begin_ring(const BackwardParams& p, QueryStage<PARTS> (&stages)[STAGES]) const {
        // Feeds that were carried from step to step would cost more registers than there are.
        u32 head = share.head * p.group, start = begin;
        const auto fill = [=, &p](QueryStage<PARTS>& stage) mutable {
            stage.q.start(Feed::of(share.window(p, p.q, head, start, p.queries)));
            stage.grad_out.start(Feed::of(share.window(p, p.grad_out, head, start, p.queries)));
            stage.start_summaries(p.summaries_of(share.sequence, head, start));
            start += SIDE;
            if (start >= p.queries) start = begin, ++head;
        };
        return matrix::begin_ring(stages, divide_up(p.queries - begin, SIDE) * p.group, fill);
    }

    // Makes -inf of the scores that are not seen, in the tile from query `start` on. Queries beyond
    // the last need no mask, since their grad_out and their mean are zero.
    LF_DEVICE void mask(const BackwardParams& p, Strip& scores, u32 start) const {
        if (start >= unmasked) return;
        LF_UNROLL
        for (u32 at = 0; at < Strip::VALUES; ++at) {
            const u32 key = smaller(share.first + Strip::row(Strip::own_row(at)), share.last());
            if (i32(Strip::offset(at)) < i32(p.first_to_see(key) - start - Strip::first_column()))
                scores.at[at] = negative_infinity();
        }
    }
};

// Turns scores into weights while the weights' gradients are computed, and those into the scores'.
// `lse_log2` and `mean` give the summary of a value's query.
template <class Lse, class Mean>
LF_DEVICE void weigh(Strip& scores, Strip& grads, f32 scale_log2, Lse lse_log2, Mean mean) {
    LF_UNROLL
    for (u32 at = 0; at < Strip::VALUES; ++at)
        scores.at[at] = fast_exp2(mul_add(scores.at[at], scale_log2, -lse_log2(at)));
    await_products(grads);
    LF_UNROLL
    for (u32 at = 0; at < Strip::VALUES; ++at)
        grads.at[at] = scores.at[at] * (grads.at[at] - mean(at));
}

template <class T, u32 PARTS, bool IS_RAGGED = false>
LF_DEVICE void of_queries(const BackwardParams& p) {
    struct Room {
        Tokens<PARTS> q;
        Tokens<PARTS> grad_out;
        KeyStage<PARTS> stages[STAGES];
    };
    Room& room = matrix::room<Room>();
    const Share share(p, p.heads(), p.queries, true, IS_RAGGED);
    Sight sight(p, share);
    if (!p.grad_q.is_present()) sight.most = 0;
    await_earlier_launches();
    room.q.start(Feed::of(share.own(p, p.q)));
    room.grad_out.start(Feed::of(share.own(p, p.grad_out)));
    auto ring = sight.begin_ring(p, room.stages);
    OwnSummaries<T, PARTS> summaries(p, share);
    matrix::await_tiles();
    summaries.finish(p, share, room.grad_out);

    Sums<T, PARTS> sums;
    for (u32 start = 0; start < sight.most; start += SIDE) {
        const KeyStage<PARTS>& stage = ring.next();
        Strip scores, grads;
        score<T>(scores, room.q, stage.k);
        score<T>(grads, room.grad_out, stage.v);
        ring.refill();
        await_products<PARTS>(scores);
        sight.mask(p, scores, start);
        weigh(
            scores, grads, p.scale_log2,
            [&](u32 at) { return summaries.lse_log2[Strip::own_row(at)]; },
            [&](u32 at) { return summaries.mean[Strip::own_row(at)]; });
        sums.start_adding(rounded<T>(grads), stage.k);
        sums.await();
    }
    sums.for_each([&](u32, f32& sum) { sum *= p.scale; });
    if (p.grad_q.is_present()) sums.store(share.own(p, p.grad_q), room.q);
}

// With heads of four parts, registers hold only one of the two sums, and a launch is asked for one.
template <class T, u32 PARTS, bool IS_RAGGED = false>
LF_DEVICE void of_keys(const BackwardParams& p) {
    constexpr bool HOLDS_BOTH = PARTS <= 2;
    struct Room {
        Tokens<PARTS> k;
        Tokens<PARTS> v;
        QueryStage<PARTS> stages[STAGES];
    };
    Room& room = matrix::room<Room>();
    const Share share(p, p.kv_heads, p.keys, false, IS_RAGGED);
    const Audience audience(p, share);
    await_earlier_launches();
    room.k.start(Feed::of(share.own(p, p.k)));
    room.v.start(Feed::of(share.own(p, p.v)));
    auto ring = audience.begin_ring(p, room.stages);

    Sums<T, PARTS> of_k, second;
    Sums<T, PARTS>& of_v = HOLDS_BOTH ? second : of_k;
    for (u32 head = share.head * p.group; head < (share.head + 1) * p.group; ++head) {
        for (u32 start = audience.begin; start < p.queries; start += SIDE) {
            const QueryStage<PARTS>& stage = ring.next();
            const Summaries& summaries = stage.nearest(p.summaries_of(share.sequence, head, start));
            // Ragged tiles pass through registers, of which the products leave too few.
            if constexpr (IS_RAGGED) ring.refill();
            Strip scores, grads;
            score<T>(scores, room.k, stage.q);
            score<T>(grads, room.v, stage.grad_out);
            if constexpr (!IS_RAGGED) ring.refill();
            await_products<PARTS>(scores);
            audience.mask(p, scores, start);
            weigh(
                scores, grads, p.scale_log2,
                [&](u32 at) {
                    return summaries.lse_log2[Strip::first_column() + Strip::offset(at)];
                },
                [&](u32 at) { return summaries.mean[Strip::first_column() + Strip::offset(at)]; });
            const Factor weights = rounded<T>(scores), grad_scores = rounded<T>(grads);
            if constexpr (HOLDS_BOTH) {
                of_v.start_adding(weights, stage.grad_out);
                of_k.start_adding(grad_scores, stage.q);
                of_k.await();
            } else {
                const bool is_for_k = p.grad_k.is_present();
                Factor factor;
                LF_UNROLL
                for (u32 at = 0; at < Strip::VALUES / 2; ++at)
                    factor.words[at] = is_for_k ? grad_scores.words[at] : weights.words[at];
                of_v.start_adding(factor, is_for_k ? stage.q : stage.grad_out);
            }
            of_v.await();
        }
    }
    // Without a step, the keys may still be on their way to where the sums go.
    if (p.queries == 0) matrix::await_tiles();

    if (p.grad_k.is_present()) {
        of_k.for_each([&](u32, f32& sum) { sum *= p.scale; });
        of_k.store(share.own(p, p.grad_k), room.k);
    }
    if (p.grad_v.is_present()) of_v.store(share.own(p, p.grad_v), room.v);
}

}  // namespace lf::attention::strips
