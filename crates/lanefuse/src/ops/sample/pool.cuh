// The two ways to draw: from a short list that is in order, and from a row that never is.
#pragma once

#include "draw.cuh"
#include "team.cuh"

namespace lf::sample {

// What a draw needs that does not depend on the logits, and so can be made while they are read.
struct Ticket {
    Settings settings;
    // For the first attempt.
    u64 random;
    f32 scale;
};

constexpr u32 MAX_LISTED = 128;

// One wave draws from the k candidates in `best`, which are best first.
LF_DEVICE Entry draw_listed(const Ticket& ticket, const Entry* best, u32 k) {
    constexpr u32 PER_LANE = MAX_LISTED / WAVE;
    const Settings& settings = ticket.settings;
    const Balance balance{value_of(best[0]), ticket.scale};
    const u32 first = lane_index() * PER_LANE;
    u32 masses[PER_LANE];
    u64 before[PER_LANE + 1] = {};
    LF_UNROLL
    for (u32 at = 0; at < PER_LANE; ++at) {
        masses[at] = first + at < k ? balance.mass(value_of(best[first + at])) : 0;
        before[at + 1] = before[at] + masses[at];
    }
    const u64 own = before[PER_LANE], earlier = wave_prefix_sum(own) - own;
    const u64 limit = settings.limit(wave_sum(own));

    u32 first_dropped = MAX_LISTED;
    LF_UNROLL
    for (u32 at = PER_LANE; at-- > 0;) {
        const bool is_dropped = earlier + before[at] >= limit || masses[at] < settings.least_mass();
        if (is_dropped) first_dropped = first + at;
    }
    first_dropped = wave_min(first_dropped);
    u64 kept = 0;
    LF_UNROLL
    for (u32 at = 0; at < PER_LANE; ++at) kept = first + at < first_dropped ? before[at + 1] : kept;

    const u64 point = high_product(wave_sum(kept), ticket.random);
    u32 passed = 0;
    LF_UNROLL
    for (u32 at = 0; at < PER_LANE; ++at) passed += earlier + before[at + 1] <= point;
    return best[wave_sum(passed)];
}

// The tokens that reach a floor in the order, and have some least mass.
struct Pool {
    Balance balance;
    u32 least_mass;
    f32 least_logit = negative_infinity();
    // A token that only equals the least logit must come before this column.
    u32 end_of_ties = ~0u;

    LF_DEVICE u32 mass(f32 logit, u32 column) const {
        const bool reaches = logit > least_logit || (logit == least_logit && column < end_of_ties);
        const u32 mass = balance.mass(logit);
        return reaches && mass >= least_mass ? mass : 0;
    }
};

// In shared memory.
struct Search {
    BlockSum<u64> sums;
    u32 found;
};

// The column within whose mass the running sum passes `point`. Each block finds it for itself.
template <u32 THREADS, class T>
LF_DEVICE u32 find(Search& shared, const Pool& pool, const T* logits, Columns columns, u64 point) {
    const u32 width = divide_up(columns.end - columns.begin, THREADS);
    const u32 begin = columns.begin + thread_index() * width,
              end = smaller(begin + width, columns.end);
    const auto mass_at = [&](u32 column) { return pool.mass(to_f32(logits[column]), column); };
    u64 own = 0;
    for (u32 column = begin; column < end; ++column) own += mass_at(column);
    point -= shared.sums.before(own);
    if (point < own) {
        u32 column = begin;
        LF_NO_UNROLL
        for (u64 through = mass_at(column); through <= point;) through += mass_at(++column);
        shared.found = column;
    }
    block_sync();
    return shared.found;
}

// A team draws from a row by rejection. It draws from the pool in the sequence of the columns, and
// weighs the tokens that come before that one in the order. If they are too heavy for top_p, then
// only they can be in its nucleus, and they become the pool.
template <class Team, class Row>
LF_DEVICE u32 draw_from_row(Team& team, Search& search, const Row& row, Pool pool,
                            const Settings& settings, u32 row_number) {
    const auto segment = [&row](u32 at) { return Columns::part(row.columns, at, Team::SEGMENTS); };
    u64 limit = 0;
    u32 attempt = 0, token = 0;
    pool.least_mass = settings.has_top_p() ? 0 : settings.least_mass();
    for (;;) {
        u64 own = 0;
        row.read(
            segment(Team::segment()), [&](f32 largest) { return largest >= pool.least_logit; },
            [&](f32 logit, u32 column) { own += pool.mass(logit, column); });
        const auto shares = team.exchange(wave_sum(own));
        u64 of_lane = 0;
        LF_UNROLL
        for (u64 share : shares.of_lane) of_lane += share;
        const u64 mass = wave_sum(of_lane);

        if (attempt > 0 && mass < limit) return token;
        if (limit == 0) limit = settings.limit(mass);
        if (pool.least_mass != settings.least_mass()) {
            // top_p is a share of the mass before min_p.
            pool.least_mass = settings.least_mass();
            continue;
        }

        const u64 point = high_product(mass, settings.random(row_number, attempt++));
        u64 through = wave_prefix_sum(of_lane) - of_lane, passed_mass = 0;
        u32 passed = 0;
        LF_UNROLL
        for (u64 share : shares.of_lane) {
            if ((through += share) <= point) passed_mass += share, ++passed;
        }
        const Columns columns = segment(wave_sum(passed));
        token =
            find<Team::THREADS>(search, pool, row.logits, columns, point - wave_sum(passed_mass));
        if (!settings.has_top_p()) return token;
        pool.least_logit = to_f32(row.logits[token]);
        pool.end_of_ties = token;
    }
}

}  // namespace lf::sample
