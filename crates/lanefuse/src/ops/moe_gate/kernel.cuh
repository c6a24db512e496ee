// moe_gate. In the tuned kernels a run of lanes holds a token, each lane N consecutive experts as
// integer keys in registers. There is no block barrier.
//
// Each lane sorts its own keys with a network, and in each of k rounds the lane with the greatest
// head gives that up. With few tokens latency bounds this, and 32 lanes share a token. With many it
// is instructions, and teams of 8 or 16 lanes make each round serve several tokens.
#pragma once

#include "mass.cuh"
#include "network.cuh"
#include "per_row.cuh"
#include "runs.cuh"
#include "select.cuh"
#include "sort.cuh"

namespace lf::moe_gate {

constexpr u32 THREADS = 128;
constexpr u32 BASELINE_THREADS = 256;
constexpr u32 QUAD = 4;
constexpr f32 LEAST_TOTAL = 1e-30f;

// A template argument would triple the kernels, to save a branch around the loads.
enum class Type : u32 { F32, F16, BF16 };

// Each group has its own run of lanes where that fits. Any other grouping is worked out apart.
enum class Groups { NONE, IN_LANES, ANY };

// The host's structs document the fields.
struct Params {
    Rows logits;
    Rows weights;
    Rows ids;
    PerRow live_rows;
    const f32* bias;
    Entry* scratch;
    u32 first_block;
    u32 tokens;
    u32 experts;
    u32 k;
    u32 groups;
    u32 kept_groups;
    u32 group_len;
    u32 group_lanes_log2;
    u32 shared_experts;
    u32 index_size;
    Type type;
    u32 is_aligned;
    u32 is_softmax;
    u32 is_renormalized;
    u32 sums_two;
    f32 scale;
};

// Calls `use` with the token's logits, as a pointer to their type.
template <class Use>
LF_DEVICE auto typed(const Params& p, const u8* logits, Use use) {
    if (p.type == Type::F32) return use(reinterpret_cast<const f32*>(logits));
    if (p.type == Type::BF16) return use(reinterpret_cast<const bf16*>(logits));
    return use(reinterpret_cast<const f16*>(logits));
}

LF_DEVICE f32 logit_of(const Params& p, const u8* logits, u32 expert) {
    return typed(p, logits, [expert](auto* row) { return to_f32(row[expert]); });
}

// The mass matters only to a softmax.
LF_DEVICE f32 score_of(const Params& p, Mass mass, f32 logit) {
    return p.is_softmax ? mass.weight(logit, LOG2_E) * fast_reciprocal(mass.sum) : sigmoid(logit);
}

// A group's two greatest keys.
struct Leaders {
    u32 first;
    u32 second;

    LF_DEVICE Leaders with(Leaders other) const {
        const u32 runner_up = larger(smaller(first, other.first), larger(second, other.second));
        return {larger(first, other.first), runner_up};
    }

    LF_DEVICE u32 group_key(const Params& p) const {
        return p.sums_two ? key_of(value_of_key(first) + value_of_key(second)) : first;
    }
};

// A token's outputs.
struct Results {
    const Params& p;
    f32* weights;
    u8* ids;
    bool is_live;

    LF_DEVICE Results(const Params& p, u32 token)
        : p(p),
          weights(p.weights.start<f32>(token)),
          ids(p.ids.start<u8>(token)),
          is_live(token < p.live_rows.integer(0, p.tokens)) {}

    LF_DEVICE void write(u32 place, u32 expert, f32 weight) const {
        weights[place] = is_live ? weight : 0;
        write_index(ids, p.index_size, place, is_live ? i32(expert) : -1);
    }

    // `total` is the sum of the chosen scores, if they are renormalised.
    LF_DEVICE void write_chosen(u32 place, u32 expert, f32 score, f32 total) const {
        const bool is_even = total < LEAST_TOTAL;
        write(place, expert,
              (is_even ? 1 : score) * fast_reciprocal(is_even ? p.k : total) * p.scale);
    }

    LF_DEVICE void write_shared(u32 first, u32 step) const {
        LF_NO_UNROLL
        for (u32 at = first; at < p.shared_experts; at += step) write(p.k + at, p.experts + at, 1);
    }
};

// One lane's experts. Each group has its own aligned run of lanes.
template <u32 LANES, u32 N, bool IS_GROUPED>
struct Share {
    u32 first;
    u32 count;

    LF_DEVICE explicit Share(const Params& p) {
        const u32 lane = thread_index() % LANES,
                  group = IS_GROUPED ? lane >> p.group_lanes_log2 : 0;
        const u32 skipped = (lane - (IS_GROUPED ? group << p.group_lanes_log2 : 0)) * N;
        first = group * p.group_len + skipped;
        const u32 len = IS_GROUPED ? p.group_len : p.experts;
        count = group < p.groups && skipped < len ? len - skipped : 0;
    }

    // Experts that do not exist get -inf.
    template <class T>
    LF_DEVICE void load(const Params& p, const T* row, f32 (&values)[N]) const {
        struct alignas(QUAD * sizeof(T)) Quad {
            T elements[QUAD];
        };
        const T nothing = from_f32<T>(negative_infinity());
        if (p.is_aligned) {
            LF_UNROLL
            for (u32 start = 0; start < N; start += QUAD) {
                Quad quad{{nothing, nothing, nothing, nothing}};
                if (start < count) quad = *reinterpret_cast<const Quad*>(row + first + start);
                LF_UNROLL
                for (u32 at = 0; at < QUAD; ++at) values[start + at] = to_f32(quad.elements[at]);
            }
        } else {
            LF_UNROLL
            for (u32 at = 0; at < N; ++at)
                values[at] = to_f32(at < count ? row[first + at] : nothing);
        }
    }

    // Gives the experts' keys, with 0 for those that do not exist, and returns the token's mass.
    LF_DEVICE Mass rank(const Params& p, const u8* logits, u32 (&keys)[N]) const {
        f32 values[N], bias[N];
        if (p.bias) load(p, p.bias, bias);
        typed(p, logits, [&](auto* row) { load(p, row, values); });

        Mass mass;
        if (p.is_softmax) {
            LF_UNROLL
            for (f32 logit : values) mass.peak = max_number(mass.peak, logit);
            mass.peak = value_of_key(wave_max<LANES>(key_of(mass.peak)));
            LF_UNROLL
            for (f32 logit : values) mass.sum += mass.weight(logit, LOG2_E);
            mass.sum = wave_sum<LANES>(mass.sum);
        }
        if (p.bias && p.is_softmax) {
            LF_UNROLL
            for (u32 at = 0; at < N; ++at) values[at] = score_of(p, mass, values[at]) + bias[at];
        } else if (p.bias) {
            LF_UNROLL
            for (u32 at = 0; at < N; ++at) values[at] = sigmoid(values[at]) + bias[at];
        }
        // Additions are the cheapest way to learn that there is no NaN.
        f32 sum = 0;
        LF_UNROLL
        for (u32 at = 0; at < N; ++at) {
            keys[at] = key_of_number(values[at]);
            sum += values[at];
        }
        if (ballot(sum != sum) != 0) {
            LF_UNROLL
            for (u32 at = 0; at < N; ++at) keys[at] = key_of(values[at]);
        }
        if (p.experts < LANES * N) {
            LF_UNROLL
            for (u32 at = 0; at < N; ++at) keys[at] = at < count ? keys[at] : 0;
        }
        return mass;
    }
};

// Whether this lane's group is among those that stay.
template <u32 LANES>
LF_DEVICE bool stays(const Params& p, Leaders own) {
    const Leaders leaders = reduce_run<LANES>(own, p.group_lanes_log2, [](Leaders it, auto other) {
        return it.with({other(it.first), other(it.second)});
    });
    const u32 key = leaders.group_key(p), lane = thread_index() % LANES;
    const u32 own_group = lane >> p.group_lanes_log2;
    u32 ahead = 0;
    for (u32 group = 0; group < p.groups; ++group) {
        const u32 other = shuffle(key, lane_index() - lane + (group << p.group_lanes_log2));
        ahead += other + (group < own_group) > key;  // A tie goes to the earlier group.
    }
    return ahead < p.kept_groups;
}

// Clears the keys of the experts whose groups do not stay, by way of the run's own shared memory.
template <u32 LANES, u32 N>
LF_DEVICE void drop_groups(const Params& p, u32 (&keys)[N]) {
    LF_SHARED u32 rooms[THREADS / LANES][2][LANES * N];
    auto& [of_expert, of_group] = rooms[thread_index() / LANES];
    const u32 lane = thread_index() % LANES;
    // Transposed, so that the lanes write to different banks.
    const auto place_of = [](u32 expert) { return expert % N * LANES + expert / N; };
    LF_UNROLL
    for (u32 at = 0; at < N; ++at) of_expert[place_of(lane * N + at)] = keys[at];
    wave_sync();
    for (u32 group = lane; group < p.groups; group += LANES) {
        Leaders leaders{0, 0};
        for (u32 at = 0; at < p.group_len; ++at) {
            leaders = leaders.with({of_expert[place_of(group * p.group_len + at)], 0});
        }
        of_group[group] = leaders.group_key(p);
    }
    wave_sync();
    for (u32 group = lane; group < p.groups; group += LANES) {
        u32 ahead = 0;
        for (u32 other = 0; other < p.groups; ++other)
            ahead += of_group[other] + (other < group) > of_group[group];
        if (ahead < p.kept_groups) continue;
        for (u32 at = 0; at < p.group_len; ++at) of_expert[place_of(group * p.group_len + at)] = 0;
    }
    wave_sync();
    LF_UNROLL
    for (u32 at = 0; at < N; ++at) keys[at] = of_expert[place_of(lane * N + at)];
}

// Gives each of the run's first k lanes the expert that takes its place.
template <u32 LANES, u32 N, u32 DEPTH, bool IS_GROUPED>
LF_DEVICE u32 choose(const Params& p, const u32 (&keys)[N], u32 first_expert) {
    u32 queue[DEPTH];
    network::sort_greatest(keys, queue);
    if constexpr (IS_GROUPED) {
        if (!stays<LANES>(p, {queue[0], queue[1]})) queue[0] = 0;
    }

    const u32 place = thread_index() % LANES;
    const LaneMask run = LaneMask(~0u >> (32 - LANES)) << (lane_index() - place);
    const LaneMask earlier = run & ((LaneMask{1} << lane_index()) - 1);
    u32 key = 0;
    LaneMask holders = run;
    LF_NO_UNROLL
    for (u32 round = 0; round < p.k; ++round) {
        const u32 greatest = wave_max<LANES>(queue[0]);
        const LaneMask holding = ballot(queue[0] == greatest);
        const bool gives = queue[0] == greatest && (holding & earlier) == 0;
        if (round == place) key = greatest, holders = holding;
        LF_UNROLL
        for (u32 at = 0; at < DEPTH; ++at) {
            queue[at] = !gives ? queue[at] : at + 1 < DEPTH ? queue[at + 1] : 0;
        }
    }

    // Only keys were sorted, which halves the work, so each is now looked up in the lane that gave
    // it. Where that lane has it more than once, the places just before this took the first ones.
    const u32 giver = first_lane(holders & run);
    u32 slots = 0;
    LF_UNROLL
    for (u32 at = 0; at < N; ++at) slots |= u32(shuffle(keys[at], giver) == key) << at;
    const u32 previous = place == 0 ? lane_index() : lane_index() - 1;
    const bool repeats = (shuffle(key, previous) == key) & (shuffle(giver, previous) == giver);
    const LaneMask repeating = ballot(repeats && place != 0 && place < p.k);
    for (u32 lane = lane_index(); repeating >> lane & 1; --lane) slots &= slots - 1;
    return shuffle(first_expert, giver) + bit_length(slots & -slots) - 1;
}

// A lane keeps its DEPTH greatest keys, which must be all of them or at least k.
template <u32 LANES, u32 N, u32 DEPTH, Groups GROUPS>
LF_DEVICE void route(const Params& p) {
    constexpr bool IS_GROUPED = GROUPS == Groups::IN_LANES;
    // Runs beyond the last token repeat it, since the whole wave must take part.
    const u32 own = (p.first_block + block_index()) * (THREADS / LANES) + thread_index() / LANES;
    const u32 token = smaller(own, p.tokens - 1), place = thread_index() % LANES;
    const u8* logits = p.logits.start<const u8>(token);
    const Share<LANES, N, IS_GROUPED> share(p);
    u32 keys[N];
    const Mass mass = share.rank(p, logits, keys);
    const Results results(p, token);
    if constexpr (GROUPS == Groups::ANY) drop_groups<LANES>(p, keys);
    const u32 expert = choose<LANES, N, DEPTH, IS_GROUPED>(p, keys, share.first);

    const f32 score = place < p.k ? score_of(p, mass, logit_of(p, logits, expert)) : 0;
    const f32 total = p.is_renormalized ? wave_sum<LANES>(score) : 1;
    if (own != token) return;
    if (place < p.k) results.write_chosen(place, expert, score, total);
    results.write_shared(place, LANES);
}

// A block takes a token, and computes an expert's key whenever it needs it.
LF_DEVICE void baseline(const Params& p) {
    constexpr u32 BLOCK = BASELINE_THREADS;
    LF_SHARED BlockMass<BLOCK> block_mass;
    LF_SHARED Selection selection;
    Entry *groups = p.scratch + u64(block_index()) * (p.groups + p.k), *best = groups + p.groups;

    for (u32 token = block_index(); token < p.tokens; token += block_count()) {
        const u8* logits = p.logits.start<const u8>(token);
        const auto logit = [&](u32 expert) { return logit_of(p, logits, expert); };
        const Mass mass = block_mass.of(p.experts, logit, LOG2_E);
        const auto score = [&](u32 expert) { return score_of(p, mass, logit(expert)); };
        const auto key = [&](u32 at) { return p.bias ? score(at) + p.bias[at] : logit(at); };

        for (u32 group = thread_index(); group < p.groups; group += BLOCK) {
            Leaders leaders{0, 0};
            for (u32 at = 0; at < p.group_len && p.groups > 1; ++at) {
                leaders = leaders.with({key_of(key(group * p.group_len + at)), 0});
            }
            groups[group] = lowest_with(larger(leaders.group_key(p), NAN_KEY)) | ~group;
        }
        const auto each_group = each_of<BLOCK>(p.groups, [groups](u32 at) { return groups[at]; });
        const Entry floor = exact_floor<BLOCK>(selection, each_group, p.kept_groups);
        block_sync();
        const auto entry_at = [&](u32 expert) {
            return groups[expert / p.group_len] >= floor ? entry(key(expert), expert) : ABSENT;
        };
        select_best<BLOCK>(selection, p.experts, entry_at, p.k, best);
        sort_best_first<BLOCK>(best, p.k);

        CompensatedSum sum;
        for (u32 at = lane_index(); at < p.k; at += WAVE) sum.add(score(index_of(best[at])));
        const f32 total = p.is_renormalized ? wave_sum(sum.total) : 1;
        const Results results(p, token);
        for (u32 at = thread_index(); at < p.k; at += BLOCK) {
            results.write_chosen(at, index_of(best[at]), score(index_of(best[at])), total);
        }
        results.write_shared(thread_index(), BLOCK);
    }
}

}  // namespace lf::moe_gate
