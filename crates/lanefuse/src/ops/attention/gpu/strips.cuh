// Attention on the matrix units. A block takes 64 queries through tiles of 64 keys. The scores stay
// in registers, and go back to the units as weights.
//
// With heads of 64, the exponentials take as long as the two products. So four blocks share a
// multiprocessor, and all else is kept off the common path: the peak that scores are relative to is
// raised only when weights grow large, and a rare query that goes wrong is done again plainly.
#pragma once

#include "attention.cuh"
#include "strips.cuh"

namespace lf::attention::strips {

using matrix::await_products;
using matrix::Factor;
using matrix::Feed;
using matrix::multiply;
using matrix::rounded;
using matrix::SIDE;
using matrix::STAGES;
using matrix::Strip;
using matrix::Tile;
using matrix::Transposed;
using matrix::Window;

// The heads of 64 tokens, in parts of 64 columns.
template <u32 PARTS>
struct Tokens {
    Tile parts[PARTS];

    LF_DEVICE void start(const Feed& feed) {
        LF_UNROLL
        for (u32 part = 0; part < PARTS; ++part) feed.from(0, part * SIDE).start(parts[part]);
    }
};

// Starts the products of each of the block's own tokens with each of the others.
template <class T, u32 PARTS>
LF_DEVICE void score(Strip& scores, const Tokens<PARTS>& own, const Tokens<PARTS>& others) {
    LF_UNROLL
    for (u32 part = 0; part < PARTS; ++part)
        multiply<T>(scores, own.parts[part], Transposed{others.parts[part]}, part > 0);
}

// A sum of heads for each of a wave's tokens.
template <class T, u32 PARTS>
struct Sums {
    Strip parts[PARTS] = {};

    LF_DEVICE void start_adding(const Factor& weights, const Tokens<PARTS>& others) {
        LF_UNROLL
        for (u32 part = 0; part < PARTS; ++part)
            multiply<T>(parts[part], weights, others.parts[part], true);
    }

    LF_DEVICE void await() {
        LF_UNROLL
        for (Strip& part : parts) await_products(part);
    }

    template <class Visit>
    LF_DEVICE void for_each(Visit visit) {
        LF_UNROLL
        for (u32 at = 0; at < PARTS * Strip::VALUES; ++at)
            visit(Strip::own_row(at % Strip::VALUES),
                  parts[at / Strip::VALUES].at[at % Strip::VALUES]);
    }

    // By way of tokens that the wave is done with.
    LF_DEVICE void store(const Window& window, Tokens<PARTS>& spare) const {
        LF_UNROLL
        for (u32 part = 0; part < PARTS; ++part)
            store_rows(window.from(0, part * SIDE), rounded<T>(parts[part]), spare.parts[part]);
    }
};

// A block's own tokens. Heads go in sections that the cache can hold, and within each the longest
// work starts first.
struct Share {
    u32 sequence;
    u32 head;
    u32 first;
    u32 end;
    bool is_ragged;

    LF_DEVICE Share(const Params& p, u32 heads, u32 tokens, bool work_grows, bool is_ragged)
        : end(tokens), is_ragged(is_ragged) {
        const u32 tiles = divide_up(tokens, SIDE), block = p.first_block + block_index();
        const u32 earlier = block / tiles / p.section_heads * p.section_heads;
        const u32 abreast = smaller(p.section_heads, p.batch * heads - earlier);
        const u32 place = block - earlier * tiles, own = earlier + place % abreast;
        sequence = own / heads;
        head = own % heads;
        first = (work_grows ? tiles - 1 - place / abreast : place / abreast) * SIDE;
    }

    LF_DEVICE u32 last() const { return smaller(first + SIDE, end) - 1; }

    // Some tokens of a head of the same sequence.
    LF_DEVICE Window window(const Params& p, const Heads& tensor, u32 head, u32 from,
                            u32 to) const {
        return {tensor.at<u8>(sequence, from, head), tensor.token_step, i32(to - from),
                i32(p.head_len), is_ragged};
    }

    LF_DEVICE Window own(const Params& p, const Heads& tensor) const {
        return window(p, tensor, head, first, end);
    }
};

template <u32 PARTS>
struct KeyStage {
    Tokens<PARTS> k;
    Tokens<PARTS> v;
};

// The keys that a block's queries see.
struct Sight {
    const Share& share;
    u32 least;
    u32 most;

    LF_DEVICE Sight(const Params& p, const Share& share)
        : share(share),
          least(p.keys_seen(share.first, p.keys)),
          most(p.keys_seen(share.last(), p.keys)) {}

    template <u32 PARTS>
    LF_DEVICE auto begin_ring(const Params& p, KeyStage<PARTS> (&stages)[STAGES]) const {
        Feed k = Feed::of(share.window(p, p.k, share.head / p.group, 0, most));
        Feed v = Feed::of(share.window(p, p.v, share.head / p.group, 0, most));
        return matrix::begin_ring(stages, divide_up(most, SIDE),
                                  [=](KeyStage<PARTS>& stage) mutable {
                                      stage.k.start(k);
                                      stage.v.start(v);
                                      k = k.from(SIDE, 0);
                                      v = v.from(SIDE, 0);
                                  });
    }

    // Makes -inf of the scores that are not seen, in the tile from key `start` on.
    LF_DEVICE void mask(const Params& p, Strip& scores, u32 start) const {
        if (start + SIDE <= least) return;
        i32 ends[Strip::ROWS];
        LF_UNROLL
        for (u32 own = 0; own < Strip::ROWS; ++own) {
            const u32 query = smaller(share.first + Strip::row(own), share.last());
            ends[own] = p.keys_seen(query, p.keys) - start - Strip::first_column();
        }
        LF_UNROLL
        for (u32 at = 0; at < Strip::VALUES; ++at) {
            if (i32(Strip::offset(at)) >= ends[Strip::own_row(at)])
                scores.at[at] = negative_infinity();
        }
    }
};

// The running softmax of a wave's queries.
template <class T, u32 PARTS>
struct Softmax {
    // No lane's weights of a tile add up to more, so f16 holds each.
    static constexpr f32 HEAVIEST = 4096;
    Sums<T, PARTS> sums;
    // A score that the query has had, and the lane's part of the sum of weights relative to it.
    f32 peaks[Strip::ROWS];
    f32 totals[Strip::ROWS] = {};

    LF_DEVICE Softmax() {
        LF_UNROLL
        for (f32& peak : peaks) peak = NO_PEAK;
    }

    LF_DEVICE Factor weigh(const Strip& scores, f32 scale_log2, bool is_first) {
        LF_NO_UNROLL
        for (bool is_raised = is_first;; is_raised = true) {
            if (is_raised) raise_peaks(scores, scale_log2);
            Strip weights;
            f32 added[Strip::ROWS];
            LF_UNROLL
            for (u32 at = 0; at < Strip::VALUES; ++at) {
                const u32 own = Strip::own_row(at);
                weights.at[at] = fast_exp2(mul_add(scores.at[at], scale_log2, -peaks[own]));
                added[own] = Strip::offset(at) == 0 ? weights.at[at] : added[own] + weights.at[at];
            }
            const Factor factor = rounded<T>(weights);
            if (is_raised || !ballot(max_number(added[0], added[Strip::ROWS - 1]) > HEAVIEST)) {
                LF_UNROLL
                for (u32 own = 0; own < Strip::ROWS; ++own) totals[own] += added[own];
                return factor;
            }
        }
    }

    LF_DEVICE void raise_peaks(const Strip& scores, f32 scale_log2) {
        f32 highest[Strip::ROWS], decays[Strip::ROWS];
        LF_UNROLL
        for (u32 at = 0; at < Strip::VALUES; ++at) {
            f32& own = highest[Strip::own_row(at)];
            own = Strip::offset(at) == 0 ? scores.at[at] : max_number(own, scores.at[at]);
        }
        LF_UNROLL
        for (u32 own = 0; own < Strip::ROWS; ++own) {
            const f32 next = max_number(peaks[own], Strip::row_max(highest[own]) * scale_log2);
            decays[own] = fast_exp2(peaks[own] - next);
            totals[own] *= decays[own];
            peaks[own] = next;
        }
        sums.for_each([&](u32 own, f32& sum) { sum *= decays[own]; });
    }

    // Makes means of the sums, and whole `totals`. Gives a bit for each row of the tile that is in
    // doubt: a weight of zero does not keep a hidden NaN out, and vast scores round too coarsely.
    LF_DEVICE u64 finish() {
        f32 factors[Strip::ROWS], zeros[Strip::ROWS] = {};
        LF_UNROLL
        for (u32 own = 0; own < Strip::ROWS; ++own) {
            totals[own] = Strip::row_sum(totals[own]);
            factors[own] = inverse(totals[own]);
        }
        sums.for_each([&](u32 own, f32& sum) {
            sum *= factors[own];
            zeros[own] = mul_add(sum, 0, zeros[own]);
        });
        u64 doubtful = 0;
        LF_UNROLL
        for (u32 own = 0; own < Strip::ROWS; ++own) {
            const bool is_sound = zeros[own] == 0 && totals[own] >= 0.5f;
            // Padding is often NaN, and then so is every score.
            const bool is_padding = totals[own] != totals[own] && peaks[own] == NO_PEAK;
            if (!is_sound && !is_padding) doubtful |= u64(1) << Strip::row(own);
        }
        return doubtful;
    }
};

template <class T, u32 PARTS, bool IS_RAGGED = false>
LF_DEVICE void forward(const Params& p) {
    struct Room {
        Tokens<PARTS> q;
        KeyStage<PARTS> stages[STAGES];
    };
    Room& room = matrix::room<Room>();
    const Share share(p, p.heads(), p.queries, true, IS_RAGGED);
    const Sight sight(p, share);
    await_earlier_launches();
    room.q.start(Feed::of(share.own(p, p.q)));
    auto ring = sight.begin_ring(p, room.stages);

    Softmax<T, PARTS> softmax;
    for (u32 start = 0; start < sight.most; start += SIDE) {
        const KeyStage<PARTS>& stage = ring.next();
        Strip scores;
        score<T>(scores, room.q, stage.k);
        ring.refill();
        await_products(scores);
        sight.mask(p, scores, start);
        softmax.sums.start_adding(softmax.weigh(scores, p.scale_log2, start == 0), stage.v);
        softmax.sums.await();
    }
    // Without a step, the queries may still be on their way to where the sums go.
    if (sight.most == 0) matrix::await_tiles();

    const u64 doubtful = softmax.finish();
    softmax.sums.store(share.own(p, p.out), room.q);
    LF_UNROLL
    for (u32 own = 0; own < Strip::ROWS; ++own) {
        const u32 query = share.first + Strip::row(own);
        if (p.lse.is_present() && Strip::quarter() == 0 && query < p.queries)
            *p.lse.at<f32>(share.sequence, query, share.head) =
                log_sum_exp(softmax.peaks[own], softmax.totals[own]);
    }
    if (!ballot(doubtful != 0)) return;
    wave_sync();
    for (u32 query = share.first; query <= share.last(); ++query) {
        if (ballot(doubtful >> (query - share.first) & 1))
            attend_plainly<T>(p, share.sequence, query, share.head);
    }
}

}  // namespace lf::attention::strips
