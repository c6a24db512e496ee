// The two ways to draw: from a short list that is in order, and from a row that never is.
#pragma once

#include "draw.cuh"
#include "select.cuh"
#include "span.cuh"

namespace lf::sample {

constexpr u32 MAX_LISTED = 128;

// One wave draws from the k candidates in `best`, which are best first.
LF_DEVICE Entry draw_listed(const Settings& settings, const Entry* best, u32 k, u32 row) {
    constexpr u32 PER_LANE = MAX_LISTED / WAVE;
    const Balance balance = settings.balance(value_of(best[0]));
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

    const u64 point = settings.below(wave_sum(kept), row, 0);
    u32 passed = 0;
    LF_UNROLL
    for (u32 at = 0; at < PER_LANE; ++at) passed += earlier + before[at + 1] <= point;
    return best[wave_sum(passed)];
}

// A row, of which a wave reads any columns: `visit(logit, column)` sees each of them, unless
// `wants(largest)` is false for a few neighbours. With LOADS vectors in flight a lane, or singly.
template <class T, u32 LOADS>
struct Row {
    const T* logits;
    u32 columns;

    template <class Wants, class Visit>
    LF_DEVICE void read(u32 begin, u32 end, Wants wants, Visit visit) const {
        const auto visit_singly = [&](u32 column) {
            if (const f32 logit = to_f32(logits[column]); wants(logit)) visit(logit, column);
        };
        if constexpr (LOADS == 0) {
            for (u32 at = begin + lane_index(); at < end; at += WAVE) visit_singly(at);
        } else {
            const Span<T> span(logits, begin, end);
            LF_NO_UNROLL
            for (u32 first = lane_index(); first < span.vector_count; first += LOADS * WAVE) {
                Bytes16 vectors[LOADS];
                LF_UNROLL
                for (u32 load = 0; load < LOADS; ++load) {
                    vectors[load] =
                        span.vectors[smaller(first + load * WAVE, span.vector_count - 1)];
                }
                LF_UNROLL
                for (u32 load = 0; load < LOADS; ++load) {
                    const u32 position = first + load * WAVE;
                    if (position >= span.vector_count || !wants(vector_max<T>(vectors[load])))
                        continue;
                    const u32 column = span.first_column + position * PER_VECTOR<T>;
                    LF_UNROLL
                    for (u32 at = 0; at < PER_VECTOR<T>; ++at) {
                        visit(element<T>(vectors[load], at), column + at);
                    }
                }
            }
            if (lane_index() < span.loose_count) visit_singly(span.loose_column(lane_index()));
        }
    }
};

// Some columns, which a block's waves share out in turn.
template <u32 THREADS>
struct Columns {
    u32 begin;
    u32 end;

    LF_DEVICE Columns of_wave(u32 wave) const {
        // Whole vectors, while there are enough for that to matter.
        const u32 even = divide_up(end - begin, THREADS / WAVE);
        const u32 width = even > WAVE ? round_up(even, PER_VECTOR<bf16>) : even;
        return {smaller(begin + wave * width, end), smaller(begin + (wave + 1) * width, end)};
    }
};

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

// A block draws from a row by rejection. It draws from the pool in the sequence of the columns, and
// weighs the tokens that come before that one in the order. If they are too heavy for top_p, then
// only they can be in its nucleus, and they become the pool.
template <u32 THREADS, class RowType>
struct RowDraw {
    const RowType& row;
    BlockSum<u64>& sums;

    // Leaves each wave's share in `sums`.
    LF_DEVICE u64 weigh(const Pool& pool, Columns<THREADS> columns) const {
        const auto [begin, end] = columns.of_wave(wave_index());
        u64 sum = 0;
        row.read(
            begin, end, [&](f32 largest) { return largest >= pool.least_logit; },
            [&](f32 logit, u32 column) { sum += pool.mass(logit, column); });
        block_sync();
        return sums.total<THREADS>(sum);
    }

    // After `weigh`, the columns of the wave within whose share the running sum passes `point`.
    LF_DEVICE Columns<THREADS> narrow(Columns<THREADS> columns, u64& point) const {
        const u64 share = lane_index() < THREADS / WAVE ? sums.of_wave[lane_index()] : 0;
        const u32 wave = count_ones(ballot(wave_prefix_sum(share) <= point));
        point -= sums.of_first_waves(wave);
        return columns.of_wave(wave);
    }

    // One lane for each column.
    LF_DEVICE u32 find(const Pool& pool, Columns<THREADS> columns, u64 point) const {
        const u32 column = columns.begin + lane_index();
        const u64 mass = column < columns.end ? pool.mass(to_f32(row.logits[column]), column) : 0;
        return columns.begin + count_ones(ballot(wave_prefix_sum(mass) <= point));
    }

    // The steps are states of one loop, so that the code which reads the row is there only once.
    LF_DEVICE u32 draw(const Settings& settings, Pool pool, u32 row_number) const {
        const Columns<THREADS> all{0, row.columns};
        Columns<THREADS> columns = all;
        u64 limit = 0, point = 0;
        u32 attempt = 0, token = 0;
        pool.least_mass = settings.has_top_p() ? 0 : settings.least_mass();
        for (;;) {
            const u64 mass = weigh(pool, columns);
            if (columns.end - columns.begin == row.columns) {
                if (attempt > 0 && mass < limit) return token;
                if (limit == 0) limit = settings.limit(mass);
                if (pool.least_mass != settings.least_mass()) {
                    pool.least_mass = settings.least_mass();
                    continue;
                }
                point = settings.below(mass, row_number, attempt++);
            }
            columns = narrow(columns, point);
            if (columns.end - columns.begin > WAVE) continue;

            token = find(pool, columns, point);
            if (!settings.has_top_p()) return token;
            pool.least_logit = to_f32(row.logits[token]);
            pool.end_of_ties = token;
            columns = all;
        }
    }
};

}  // namespace lf::sample
